"""The kinds of grouped model, by the name that a recipe gives them."""

from berkson.model.grouped import absorbed, conditional, mixed
from berkson.model.grouped.protocol import GroupedKind
from berkson.tables.recipe.recipe import HasRecipe

_KINDS: dict[str, GroupedKind] = {"conditional": conditional, "absorbed": absorbed, "mixed": mixed}


def kind_of(subject: HasRecipe) -> GroupedKind:
    assert subject.recipe.grouping is not None
    return _KINDS[subject.recipe.grouping.kind]
