"""The kinds of grouped model, by the name that a recipe gives them."""

from berkson.model.grouped import absorbed, conditional, mixed
from berkson.model.grouped.protocol import Kind
from berkson.tables.recipe.recipe import HasRecipe

_KINDS: dict[str, Kind] = {"conditional": conditional, "absorbed": absorbed, "mixed": mixed}


def kind_of(subject: HasRecipe) -> Kind:
    assert subject.recipe.grouping is not None
    return _KINDS[subject.recipe.grouping.kind]
