"""The file's records under `recipe`: how a table becomes a model's numbers."""

from typing import Literal

import msgspec


class Stored(msgspec.Struct, frozen=True, gc=False, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every record in the file."""

    # Records form no cycles, and a wide model has too many of them for the collector to search.


class Column(Stored, frozen=True, tag="column"):
    """The values of a column of the data."""

    name: str


class Call(Stored, frozen=True, tag="call"):
    """A function or operator, with any numbers that it learnt from the training data."""

    function: str
    arguments: "tuple[Column | Call | float | str, ...]"
    learnt: tuple[float, ...] = ()


class Reading(Stored, frozen=True, kw_only=True):
    """How a column is read: as categories if it has levels, and otherwise as numbers."""

    name: str
    levels: tuple[str, ...] = ()
    spellings: dict[str, str] = {}
    na: tuple[str, ...] | None = None
    unit: str = ""
    decimal: str = ""
    largest: float | None = None


class Variable(Reading, frozen=True, kw_only=True):
    """A predictor. `typical` is its median or commonest level, and fills gaps when imputing."""

    kind: Literal["number", "binary", "factor"]
    typical: float | str
    reference: str | None = None
    quantiles: tuple[float, float, float, float, float] | None = None
    imputed: bool = False
    missing_as: str | None = None  # set if gaps are modelled; a factor's level for them
    min_count: int = 0


class Feature(Stored, frozen=True):
    """Something that terms multiply together. It is categorical if it has a reference level."""

    label: str
    expression: Column | Call
    reference: str | None = None
    levels: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()  # the expression's value at each level, unless that is its name


class Product(Stored, frozen=True):
    """Adjacent columns: every product of one column from each feature."""

    features: tuple[str, ...]
    all_levels: tuple[str, ...] = ()
    cells: bytes = b""  # if only some combinations of levels have columns: which, as int64


class Term(Stored, frozen=True):
    """A term of the formula. It has several products only when lower terms are left out."""

    label: str
    products: tuple[Product, ...]


class Design(Stored, frozen=True):
    """The predictors, and how they become columns."""

    intercept: bool
    imputes: bool
    predictors: tuple[Variable, ...]
    features: tuple[Feature, ...]
    terms: tuple[Term, ...]
    sparse_columns: int = 0
    sparse_from_zero: bool = False


class Outcome(Stored, frozen=True):
    """What is modelled. With two classes the second is the event; ordered ones run upward."""

    label: str
    expression: Column | Call
    columns: tuple[Reading, ...]
    classes: tuple[str, ...]
    values_are: Literal["text", "numbers", "booleans"]
    baseline: int
    reason: Literal["given", "conventional", "larger", "rarer", "successes"] | None = None
    pooled: tuple[str, ...] = ()
    ordered: bool = False
    declared: tuple[str, ...] = ()


class Roles(Stored, frozen=True):
    """The columns that are neither outcome nor predictor, and what to do about gaps."""

    counts: str | None
    weights: str | None
    trials: str | None
    offset: str | None
    cluster: str | None
    missing: Literal["drop", "impute", "indicator", "multiple", "error"]
    outer: tuple[str, ...] = ()  # columns that name a cluster together with `cluster`
    domain: str | None = None  # a survey's: the condition that rows must meet
    reserved: tuple[str, ...] = ()  # other columns that . did not stand for
    negative_rate: float | None = None  # the share of non-events that the training rows kept


class Fingerprint(Stored, frozen=True):
    """Sums over the training rows, by which they are recognised in any order."""

    n_rows: int
    outcome: float
    predictors: dict[str, float]
    joint: float


class GroupTerm(Stored, frozen=True):
    """The columns that together name some groups, and the effects that vary between those."""

    columns: tuple[str, ...]
    intercept: bool = True
    terms: tuple[Term, ...] = ()
    correlated: bool = True


class Grouping(Stored, frozen=True):
    """Matched sets, absorbed factors or random effects."""

    kind: Literal["conditional", "absorbed", "mixed"]
    terms: tuple[GroupTerm, ...]


class Recipe(Stored, frozen=True):
    """How a table becomes the numbers of one model."""

    design: Design
    outcome: Outcome
    roles: Roles
    fingerprint: Fingerprint
    grouping: Grouping | None = None
