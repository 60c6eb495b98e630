"""What a model keeps of its table: enough to read new data, and to know the training data again."""

from collections import Counter
from typing import Literal

from berkson.errors import InputError
from berkson.tables.reading.columns import Kind
from berkson.tables.reading.values import AMOUNT
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.fingerprint import Fingerprint
from berkson.tables.recipe.grouping import Grouping, GroupTerm
from berkson.tables.recipe.outcome import Outcome
from berkson.tables.record import Record


class Roles(Record, frozen=True, omit_defaults=False):
    """The columns that are neither outcome nor predictor, and what to do about gaps."""

    counts: str | None = None
    weights: str | None = None
    trials: str | None = None
    offset: str | None = None
    cluster: str | None = None
    missing: Literal["drop", "impute", "indicator", "multiple", "error"] = "drop"
    outer: tuple[str, ...] = ()  # columns that name a cluster together with `cluster`
    domain: str | None = None  # a survey's: the condition that rows must meet
    reserved: tuple[str, ...] = ()  # other columns that . does not stand for
    negative_rate: float | None = None  # the share of non-events that the rows keep

    def __post_init__(self) -> None:
        if self.missing not in ("drop", "impute", "indicator", "multiple", "error"):
            raise InputError(
                "missing must be 'drop', 'impute', 'indicator', 'multiple' or 'error', not "
                f"{self.missing!r}."
            )
        for role, name in self.columns.items():
            if not isinstance(name, str):
                raise InputError(
                    f"{role} must be the name of a column, not a {type(name).__name__}. "
                    "Add the values to the table as a column, and pass its name."
                )

    @property
    def fills_gaps(self) -> bool:
        """Whether the training rows' gaps are each given one value."""
        return self.missing in ("impute", "indicator")

    @property
    def columns(self) -> dict[str, str]:
        """The column of each role that has one."""
        roles = ("counts", "weights", "trials", "offset", "cluster")
        return {role: name for role in roles if (name := getattr(self, role)) is not None}

    @property
    def amounts(self) -> list[str]:
        """Those of the columns that hold numbers."""
        return [name for role, name in self.columns.items() if role != "cluster"]


OUTSIDE_DOMAIN = "outside the domain"


class RowAccount(Record, frozen=True):
    """What became of the table's rows. A row left out may count under several reasons."""

    n_read: int
    n_used: int
    left_out: dict[str, int]
    imputed: dict[str, int]
    n_blank: int = 0  # rows used with no predictor at all, where gaps have indicators

    @property
    def n_in_domain(self) -> int:
        """The rows that were meant to be used: all, unless a survey has a domain."""
        return self.n_read - self.left_out.get(OUTSIDE_DOMAIN, 0)

    def __add__(self, other: "RowAccount") -> "RowAccount":
        return RowAccount(
            self.n_read + other.n_read,
            self.n_used + other.n_used,
            dict(Counter(self.left_out) + Counter(other.left_out)),
            dict(Counter(self.imputed) + Counter(other.imputed)),
            self.n_blank + other.n_blank,
        )


class Recipe(Record, frozen=True):
    """How a table becomes the numbers of one model."""

    design: Design
    outcome: Outcome
    roles: Roles
    fingerprint: Fingerprint
    grouping: Grouping | None = None

    @property
    def is_conditional(self) -> bool:
        return self.grouping is not None and self.grouping.kind == "conditional"

    def scoring_kinds(self) -> dict[str, Kind]:
        """The columns that scoring needs, and how to read them."""
        offset = {} if self.roles.offset is None else {self.roles.offset: AMOUNT}
        return offset | self.design.kinds


class HasRecipe:
    recipe: Recipe

    @property
    def design(self) -> Design:
        return self.recipe.design

    @property
    def outcome(self) -> Outcome:
        return self.recipe.outcome

    @property
    def group_terms(self) -> tuple[GroupTerm, ...]:
        return () if self.recipe.grouping is None else self.recipe.grouping.terms
