"""The statistical models: how a row's scores become probabilities, a loss and its derivatives.

Every solver minimises

    sum_i w_i * loss(score_i, y_i)  +  sum_j (l1_j * |b_j| + l2_j / 2 * b_j^2)

where the loss is minus the log-likelihood, and intercepts and thresholds have no penalty.
Coefficients have shape (K, 1 + columns + thresholds), the intercept first.

    Family      K        Thresholds   A row's scores                     y
    Binary      1        none         a + x b                            0, 1 or a proportion
    Softmax     classes  none         a_k + x b_k for each class         a class code
    Cumulative  1        classes - 1  its class's two limits less x b    a class code

A family sees scores and outcomes, never columns.
"""

from berkson.engine.families.binary import LOGIT, Binary, binary_family
from berkson.engine.families.cumulative import Cumulative
from berkson.engine.families.family import Curvature, Family
from berkson.engine.families.links import LINKS
from berkson.engine.families.softmax import Softmax

__all__ = ["LINKS", "LOGIT", "Binary", "Cumulative", "Curvature", "Family", "Softmax", "family_for"]


def family_for(n_classes: int, link: str = "logit", ordered: bool = False) -> Family:
    if ordered:
        return Cumulative(n_classes, LINKS[link])
    if n_classes == 2:
        return binary_family(LINKS[link])
    assert link == "logit"
    return Softmax(n_classes)
