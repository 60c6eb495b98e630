"""The first pass over the training rows: how many are used, and which values they hold."""

from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from berkson.engine.arrays import Array, in_blocks
from berkson.engine.storage.shards import Shards
from berkson.engine.storage.sums import ByKey
from berkson.tables import limits
from berkson.tables.reading.columns import Factor
from berkson.tables.recipe.recipe import RowAccount
from berkson.tables.recipe.variables import values_of
from berkson.tables.rows import ChosenRows, require_rows


@dataclass
class Census:
    account: RowAccount
    outcomes: ByKey  # the frequency of each value, or of each share of successes
    left_out: ByKey  # likewise, of the rows that are not used
    n_trials: float
    levels: dict[str, Array]  # for each factor, the individuals in each level
    binary: set[str]  # the other predictors that hold only 0 and 1

    def __iadd__(self, other: "Census") -> Self:
        self.account += other.account
        self.outcomes += other.outcomes
        self.left_out += other.left_out
        self.n_trials += other.n_trials
        self.levels = {name: totals + other.levels[name] for name, totals in self.levels.items()}
        self.binary &= other.binary
        return self


def take_census(pieces: Shards[ChosenRows], predictors: list[str]) -> Census:
    census = pieces.map_sum(_census, predictors)
    require_rows(census.account, predictors)
    return census


def _census(chosen: ChosenRows, predictors: list[str]) -> Census:
    counts, trials = chosen.role("counts"), chosen.role("trials")
    y = chosen.shares() if trials is not None else values_of(chosen.outcome)[chosen.rows]
    values, totals = np.unique(y, return_counts=True) if counts is None else (y, counts)
    outcomes = ByKey(values, totals, limits.ORDERED_CLASSES + 1)
    unused = y[:0]
    if len(y) < chosen.table.n_rows:
        unused = outcome_values(chosen)[~(chosen.keep | chosen.outcome.missing)]
        unused = unused[np.isfinite(unused)]
    left_out = ByKey(unused, np.ones(len(unused)), limits.CLASSES)
    levels, numbers, sizes = {}, [], chosen.individuals()
    for name in predictors:
        if isinstance(column := chosen.table[name], Factor):
            levels[name] = np.bincount(chosen.values(name) + 1, sizes, len(column.levels) + 1)[1:]
        else:
            numbers.append(name)
    # The first rows rule out nearly every column that is not binary.
    binary = _binary(chosen, _binary(chosen, numbers, 20), None)
    n_trials = 0.0 if trials is None else float(trials.sum())
    return Census(chosen.account(), outcomes, left_out, n_trials, levels, set(binary))


@np.errstate(all="ignore")
def outcome_values(chosen: ChosenRows) -> Array:
    """Every row's number, code or share of successes, unchecked."""
    values, trials = values_of(chosen.outcome), chosen.roles.trials
    return values if trials is None else values / values_of(chosen.table[trials])


def _binary(chosen: ChosenRows, names: list[str], n_rows: int | None) -> list[str]:
    found: list[str] = []
    for run, block in in_blocks([chosen.values(name)[:n_rows] for name in names]):
        found += compress(names[run], ((block == 0) | (block == 1) | np.isnan(block)).all(axis=1))
    return found
