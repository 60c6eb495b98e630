"""Between a model's arrays and the file's named numbers."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.estimability import NullSpace
from berkson.model.format.records import Estimability, Number, Relation
from berkson.tables.recipe.recipe import Recipe


class _Group(NamedTuple):
    """Adjacent entries of one row of an array."""

    row: int
    start: int
    names: tuple[str, ...]


class CoefficientLayout:
    """Names the entries of arrays that have the shape of `Fitted.estimates`."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, outcome = recipe, recipe.outcome
        n_rows = 1 if outcome.ordered or outcome.n_classes == 2 else outcome.n_classes
        self.shape = n_rows, 1 + recipe.design.n_columns + outcome.ordered * (outcome.n_classes - 1)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return ("Intercept", *self._recipe.design.column_names)

    @cached_property
    def _groups(self) -> dict[str, _Group]:
        classes, columns = self._recipe.outcome.classes, self.columns
        if self._recipe.outcome.ordered:
            # Apart, and by one class: a name such as "low|high" could be a column's, or repeat.
            thresholds = _Group(0, len(columns), classes[:-1])
            return {"slopes": _Group(0, 0, columns), "thresholds": thresholds}
        modelled = classes[1:] if len(classes) == 2 else classes
        return {name: _Group(k, 0, columns) for k, name in enumerate(modelled)}

    @cached_property
    def _positions(self) -> dict[int, dict[str, int]]:
        """By a group's start, each name's position in the row."""
        names = {group.start: group.names for group in self._groups.values()}
        return {at: {name: j for j, name in enumerate(own, at)} for at, own in names.items()}

    def named(self, array: Array, wanted: Array) -> dict[str, dict[str, Any]]:
        named = {}
        for key, (row, start, names) in self._groups.items():
            chosen = np.flatnonzero(wanted[row, start : start + len(names)])
            if len(chosen):
                pairs = zip(chosen.tolist(), array[row, start + chosen].tolist(), strict=True)
                named[key] = {names[j]: number(value) for j, value in pairs}
        return named

    def array(self, named: dict[str, dict[str, Any]], elsewhere: Array | float = 0.0) -> Array:
        array = np.full(self.shape, elsewhere)
        for key, numbers in named.items():
            group = self._groups.get(key)
            if group is None or not numbers.keys() <= self._positions[group.start].keys():
                raise InputError(f"the numbers under {key!r} do not match the model's columns")
            positions = self._positions[group.start]
            values = [math.nan if each is None else float(each) for each in numbers.values()]
            array[group.row, [positions[name] for name in numbers]] = values
        return array

    def estimability(self, space: NullSpace) -> Estimability:
        relations = {}
        for own, row, tolerance in zip(
            space.columns, space.relations, space.tolerances, strict=True
        ):
            weights = {self.columns[j]: float(row[j]) for j in np.flatnonzero(row) if j != own}
            relations[self.columns[own]] = Relation(weights, float(tolerance))
        return Estimability(relations, space.means.tolist(), space.scales.tolist())

    def null_space(self, stored: Estimability) -> NullSpace:
        positions, relations = self._positions[0], stored.relations
        named = set(relations).union(*(relation.weights for relation in relations.values()))
        sizes = {len(stored.means), len(stored.scales), len(positions)}
        if not relations or not named <= positions.keys() or len(sizes) > 1:
            raise InputError("the aliased columns' relations do not match the model's columns")
        rows = np.zeros((len(relations), len(positions)))
        for row, (own, relation) in zip(rows, relations.items(), strict=True):
            weights = relation.weights | {own: -1.0}
            row[[positions[column] for column in weights]] = list(weights.values())
        columns = np.array([positions[own] for own in relations])
        tolerances = np.array([relation.tolerance for relation in relations.values()])
        return NullSpace(columns, rows, tolerances, np.array(stored.means), np.array(stored.scales))


def number(value: float) -> Number:
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    return None if math.isnan(value) else value
