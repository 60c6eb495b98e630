"""What each kind of grouped model supplies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from berkson.engine.arrays import Array
from berkson.model.fitted import Fitted
from berkson.model.ordinal_scoring import Question
from berkson.model.settings import Settings
from berkson.present.records import Table
from berkson.tables.groups import Groups
from berkson.tables.recipe.design import Values

if TYPE_CHECKING:
    from berkson.tables.sample import Sample

Held = Mapping[int, float]  # coefficients that are kept fixed, by position; 0 is the intercept


class Optimum(Protocol):
    @property
    def loglik(self) -> float: ...

    @property
    def n_parameters(self) -> int: ...


class RowsToScore(NamedTuple):
    X: Any
    scores: Array  # x b with the offset; NaN for a row that is unusable
    values: Values
    groups: Sequence[Groups]  # for each group term, or none if they are not needed


@dataclass(frozen=True, eq=False)
class GroupScores:
    scores: Array  # with the groups' effects
    risks: Array
    limits: tuple[Array | None, Array | None] = (None, None)
    reasons: dict[str, Array] = field(default_factory=dict)  # masks of the rows that have no risk
    notes: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Description:
    method: str = ""
    tables: Sequence[Table] = ()
    content: dict[str, Any] = field(default_factory=dict)  # for as_dict


class GroupedKind(Protocol):
    """Each is a module. They import their solvers late, since scoring does without them."""

    def maximise(
        self, sample: "Sample", settings: Settings, start: Any = None, held: Held | None = None
    ) -> Optimum:
        """The numerical fit. `start` is an earlier one."""

    def record(self, sample: "Sample", settings: Settings, found: Any) -> Fitted:
        """The model for what `maximise` found, with the notices that are particular to its kind."""

    def needs_groups(self, model: Fitted, question: Question, has_interval: bool) -> bool:
        """Whether scoring reads the groups' names. Refuses a question that has no answer."""

    def score(
        self, model: Fitted, rows: RowsToScore, question: Question, level: float | None
    ) -> GroupScores: ...

    def describe(self, model: Fitted, level: float) -> Description: ...
