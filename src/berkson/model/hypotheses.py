"""Wald tests of linear hypotheses: written out by coefficient, or about all of one variable."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.contrasts import JointTest, contrast, joint_test
from berkson.inference.tails import check_level
from berkson.model.comparisons import wald_test
from berkson.model.contrasts import explained_frame
from berkson.model.fitted import Fitted
from berkson.model.training import require_unpenalised
from berkson.model.wording import result_in_words
from berkson.present.records import Estimate, Heading, Table
from berkson.tables.formula import expression as formulas
from berkson.tables.recipe.design import Design
from berkson.tables.wording import did_you_mean

LONGEST_HYPOTHESIS = 10_000
_NO_REFERENCE = (
    "A factor has a column for every level here, so zeros would not mean equal effects. "
    "Keep the intercept, and write interactions as a * b."
)
_TOKEN = r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<sign>==?|[-+*/(),])|[^\s=,+*/-]+"


@dataclass(frozen=True, repr=False, kw_only=True)
class Hypothesis(Table):
    """A joint test, and for each equation its left side less its right."""

    statistic: float  # Wald's chi-squared
    df: int
    p: float
    error_df: float  # finite if p is from F
    reason: str  # why there is no statistic

    @property
    def estimates(self) -> pd.DataFrame:
        """Columns estimate, lower, upper, se and p."""
        frame: pd.DataFrame = self.to_frame()
        return frame.rename(columns=lambda name: name.removeprefix("estimate_"))


def hypothesis(model: Fitted, text: str, level: float) -> Hypothesis:
    require_unpenalised(model, "Tests")
    labels, equations = zip(*_equations(text, model.names), strict=True)
    weights, constants = np.array(equations)[:, :-1], np.array(equations)[:, -1]
    n_thresholds = model.family.n_thresholds
    if not model.has_joint_covariance and weights[:, -n_thresholds:].any():
        raise InputError("So many thresholds keep no joint covariance. Test only the slopes.")
    jacobian = np.zeros((len(labels), model.estimates.size))
    jacobian[:, model.reported.ravel()] = weights
    coef = model.estimates.copy()
    if model.null_space is not None:  # they count as 0 in whatever is estimable
        coef[:, model.null_space.columns] = 0.0
    with np.errstate(invalid="ignore"):
        value = np.where(jacobian != 0, jacobian * coef.ravel(), 0.0).sum(axis=1) + constants
    found = contrast(model.inference, value, jacobian, check_level(level))
    needed = _independent(weights)
    if len(_independent(np.array(equations))) > len(needed):
        raise InputError(f"The equations in {text!r} contradict each other. Drop one.")
    test = joint_test(model.inference, value[needed], jacobian[needed])
    note = test.reason or f"Wald's test gives {result_in_words(*test[:3])}."
    columns = [
        Heading("equation", "Equation", "text"),
        Heading("estimate", f"Left minus right ({100 * level:g}% CI)"),
        Heading("se", "SE"),
        Heading("p", "p", "p"),
    ]
    numbers = np.column_stack([found.value, *found.limits, found.se, found.p]).tolist()
    rows = [(name, Estimate(*n[:3]), *n[3:]) for name, n in zip(labels, numbers, strict=True)]
    return Hypothesis("hypothesis", "Hypothesis", columns, rows, [note], **test._asdict())


def _independent(rows: Array) -> list[int]:
    """The rows that do not follow from those before them."""
    sizes = np.abs(rows).max(axis=0)
    rows, kept = rows[:, sizes > 0] / sizes[sizes > 0], list[int]()
    for row in range(len(rows)):
        if np.linalg.matrix_rank(rows[[*kept, row]]) > len(kept):
            kept.append(row)
    return kept


def _equations(text: str, names: Sequence[str]) -> Iterator[tuple[str, Array]]:
    """Each one's text, and its left side less its right: a weight for each name, and a constant."""
    if not isinstance(text, str) or len(text) > LONGEST_HYPOTHESIS:
        raise InputError(
            f"A hypothesis is text such as 'a = b, c = 0', of {LONGEST_HYPOTHESIS:,} characters "
            "at most."
        )
    # A name may hold commas, signs and brackets, so names are found first, the longest first.
    places = {name.replace(" ", ""): k for k, name in enumerate(names)}
    places |= {name: k for k, name in enumerate(names)}
    present = sorted((name for name in places if name in text), key=len, reverse=True)
    known = "|".join(map(re.escape, present)) or "(?!)"
    equations, sides, code, start = [], [], "", 0
    for token in re.finditer(rf"`?(?P<name>{known})`?(?![\w.:\[])|{_TOKEN}", text + ","):
        if token.lastgroup is None:
            advice = did_you_mean(token[0], names, "Its coefficients")
            raise InputError(f"The model has no coefficient {token[0]!r}. {advice}")
        if token["sign"] not in ("=", "==", ","):
            code += f" b{places[token['name']]}" if token["name"] else f" {token[0]}"
            continue
        sides.append((text[start : token.start()].strip(), code.strip()))
        code, start = "", token.end()
        if token[0] == ",":
            equations += list(pairwise(sides)) or [(sides[0], ("0", "0"))]
            sides = []
    for (left, first), (right, second) in equations:
        try:
            with np.errstate(all="ignore"):
                row = _linear(ast.parse(f"({first}) - ({second})", mode="eval").body, len(names))
        except (SyntaxError, ValueError, RecursionError, OverflowError, MemoryError):
            row = np.array([np.nan])
        if not (np.isfinite(row).all() and row[:-1].any()):
            raise InputError(
                f"{f'{left} = {right}'!r} is not a linear equation in the coefficients. Write "
                "sums and multiples of their names, such as 'a = b, 2 * c + d = 1'."
            )
        yield f"{left} = {right}", row


def _linear(node: ast.expr, count: int) -> Array:
    match node:
        case ast.Name(name):
            return np.eye(1, count + 1, int(name[1:])).ravel()
        case ast.Constant(int(value) | float(value)):
            return np.append(np.zeros(count), float(value))
        case ast.UnaryOp(sign, operand):
            return _linear(operand, count) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right):
            a, b = _linear(left, count), _linear(right, count)
            if isinstance(operator, ast.Add | ast.Sub):
                return np.asarray(a + b if isinstance(operator, ast.Add) else a - b)
            if isinstance(operator, ast.Mult) and not a[:-1].any():
                a, b = b, a
            if not b[:-1].any():
                return np.asarray(a * b[-1] if isinstance(operator, ast.Mult) else a / b[-1])
    raise ValueError


def variable_tests(model: Fitted) -> pd.DataFrame:
    """Harrell's chunk tests, as in rms::anova."""
    require_unpenalised(model, "Tests")
    tests = {}
    for name in model.design.variables:
        for kind, columns, is_sound in _chunks(model.design, name):
            mask = np.isin(np.arange(model.estimates.shape[1]) - 1, columns)
            test = wald_test(model, mask)
            blank = JointTest(math.nan, test.df, math.nan, _NO_REFERENCE)
            tests[name, kind] = test if is_sound else blank
    fields = ["df", "statistic", "p"]
    fields += ["error_df"] * any(math.isfinite(test.error_df) for test in tests.values())
    index = pd.MultiIndex.from_tuples(list(tests), names=["variable", "test"])
    table = {field: [getattr(test, field) for test in tests.values()] for field in fields}
    return explained_frame(table, index, [test.reason for test in tests.values()])


def _chunks(design: Design, name: str) -> Iterator[tuple[str, list[int], bool]]:
    """Each kind of test, its columns, and whether their being 0 is what the test means."""
    terms = [term for term in design.terms if name in design.term_variables[term.label]]
    joint = [term for term in terms if len(design.term_variables[term.label]) > 1]
    own = [f for f in design.features if formulas.columns_in(f.expression) == [name]]
    bases = {f.label: basis for f in own if (basis := formulas.basis_names(f.expression))}
    lines = {f.label for f in own if f.reference is None and _is_line(f.expression)}
    curves = (
        {f.label for f in own if not f.is_indicator} - lines - set(bases)
        if lines or bases
        else set()
    )
    bends = [f":{label}[{k}]:" for label, basis in bases.items() for k in basis[1:]]
    nonlinear = [
        column
        for term in terms
        for column in design.term_columns[term.label]
        if curves.intersection(term.features)
        or any(bend in f":{design.column_names[column]}:" for bend in bends)
    ]
    in_full = {label for term in terms for part in term.products for label in part.all_levels}
    is_nested = any(part.all_levels for term in joint for part in term.products)
    overall, interaction = (
        [column for term in some for column in design.term_columns[term.label]]
        for some in (terms, joint)
    )
    chunks = [
        ("overall", overall, in_full.isdisjoint(f.label for f in own)),
        ("nonlinear", nonlinear, True),
        ("interaction", interaction, not is_nested),
    ]
    yield from (chunk for chunk in chunks if chunk[1])


def _is_line(expression: formulas.Expression) -> bool:
    """Whether it only shifts and rescales one column."""
    if not isinstance(expression, formulas.Call):
        return True
    varying = [part for part in expression.arguments if formulas.columns_in(part)]
    is_linear = expression.function in ("I", "scale", "negative", "+", "-", "*") or (
        expression.function == "/" and varying == [expression.arguments[0]]
    )
    return is_linear and len(varying) == 1 and _is_line(varying[0])
