"""Estimators of the covariance. To add one, write a `Variance` in a file here and list it below.

Importing this loads no solver: only scores.py does.
"""

from berkson.inference.variance.bias_reduced import BiasReduced
from berkson.inference.variance.classical import Clustered, ModelBased, Robust
from berkson.inference.variance.protocol import Variance

VARIANCES: dict[str, Variance] = {
    "model": ModelBased(),
    "HC0": Robust(),
    "HC1": Robust(corrects_size=True),
    "HC2": Robust(leverage_power=0.5),
    "HC3": Robust(leverage_power=1.0),
    "cluster": Clustered(),
    "CR2": BiasReduced(),
}
