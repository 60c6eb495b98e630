"""Learning the levels of a cut(): the bands that have rows, and one for gaps."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
from msgspec.structs import replace

from berkson.tables.formula.bands import band_call, band_names, edges_of
from berkson.tables.formula.bases import band_of
from berkson.tables.formula.expression import Call, Column, columns_in
from berkson.tables.formula.observed import Observed
from berkson.tables.formula.syntax import Written
from berkson.tables.learning.variables import reference_level
from berkson.tables.recipe.design import Feature
from berkson.tables.recipe.variables import MISSING, Variable


def banded_feature(
    written: Written, call: Call, variables: Mapping[str, Variable], x: Observed
) -> Feature:
    """`call` has learnt its edges. An empty band is no level, so a new row in it gets no score."""
    edges, names = edges_of(call), band_names(call)
    filled = np.flatnonzero(x.band_sizes(edges)).tolist()
    levels, expression = {names[band]: float(band) for band in filled}, call
    own = (variables[name] for name in columns_in(call))
    if gaps := [Call("missing", (Column(v.name),)) for v in own if v.has_indicator]:
        levels[MISSING] = float(len(names))
        any_gap = reduce(lambda first, second: Call("or", (first, second)), gaps)
        expression = Call("where", (any_gap, levels[MISSING], call))
    reference = reference_level(with_named_band(written, call), tuple(levels))
    return Feature(written.label, expression, reference, tuple(levels), tuple(levels.values()))


def with_named_band(written: Written, call: Call) -> Written:
    """The reference may be written as any number in its band."""
    try:
        band = band_of(np.array([float(written.reference or "")]), edges_of(call))
        return replace(written, reference=band_names(call)[int(band[0])])
    except ValueError:
        return written


def keeps_bands(old: Call, new: Call) -> bool:
    """Whether ties in a resample left as many bands, and so as many columns, as the model has."""
    before, after = band_call(old), band_call(new)
    return before is None or after is None or len(before.learnt) == len(after.learnt)
