"""Which columns name a model's groups, and what varies between them."""

from functools import cached_property

from msgspec.structs import replace

from berkson.tables.formula.groups import GroupingKind
from berkson.tables.recipe.design import Design, Term
from berkson.tables.record import Record


class GroupTerm(Record, frozen=True):
    """A grouping factor. Only a random term may have effects other than an intercept."""

    columns: tuple[str, ...]
    intercept: bool = True
    terms: tuple[Term, ...] = ()  # of the design's features
    correlated: bool = True

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    def design(self, whole: Design) -> Design:
        return replace(whole, intercept=self.intercept, terms=self.terms)

    def effect_names(self, whole: Design) -> list[str]:
        return ["Intercept"] * self.intercept + list(self.design(whole).column_names)


class Grouping(Record, frozen=True, dict=True, gc=True):
    kind: GroupingKind
    terms: tuple[GroupTerm, ...]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms for name in term.columns))
