"""How far predictions, and the lasso's choice of columns, move when the model is refitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from berkson.assess.cases import Cases, Predictions
from berkson.assess.metrics import known_mean
from berkson.engine.arrays import Array
from berkson.engine.families.links import sigmoid
from berkson.present.records import Heading, Labelled, Table

MOST_WATCHED = 1000
MOST_LISTED = 30


def watched_cases(cases: Cases, random: np.random.Generator) -> Array:
    """The positions of the cases whose predictions are followed through the refits."""
    if len(cases) <= MOST_WATCHED:
        return np.arange(len(cases))
    return np.sort(random.choice(len(cases), MOST_WATCHED, replace=False))


class Spread(NamedTuple):
    """Along the model's own risk: where the middle 95% and 50% of the refits' risks lie."""

    risk: Array
    outer: Array  # (2, points)
    inner: Array


@dataclass(frozen=True)
class Stability:
    original: Predictions  # the model's own, for the watched cases
    refitted: Array  # (views, refits, watched cases) scores

    def risks(self) -> tuple[Array, Array]:
        """The original (views, 1, cases) and refitted (views, refits, cases) probabilities."""
        log_odds = self.original.views.log_odds
        return sigmoid(log_odds(self.original.scores[:, None])), sigmoid(log_odds(self.refitted))

    def table(self, thresholds: Sequence[float]) -> Table:
        cases = self.original.cases
        original, refitted = self.risks()
        # A fixed-effect refit gives no risk in a group whose outcome no longer varies.
        moves = known_mean(np.abs(refitted - original).reshape(-1, len(cases)))
        cases = replace(cases, counts=cases.counts * ~np.isnan(moves))
        moves, views = np.nan_to_num(moves), self.original.views
        worst = float(cases.quantiles(moves, [0.95])[0])
        rows = [
            (Labelled("mean", f"Average change in {views.predicted}"), cases.mean(moves)),
            (Labelled("worst_twentieth", "95th percentile of that change"), worst),
        ]
        if views.kind in ("multinomial", "ordinal"):
            chances = views.log_probabilities
            changed = chances(self.refitted).argmax(0) != chances(self.original.scores).argmax(0)
            label = Labelled("changed", "Chance that the most probable class changes")
            rows.append((label, cases.mean(changed.mean(axis=0))))
        for threshold in thresholds:
            changed = (refitted[0] >= threshold) != (original[0] >= threshold)
            text = f"Chance that the decision at {threshold:.3g} changes"
            shares = np.nan_to_num(known_mean(np.where(np.isnan(refitted[0]), np.nan, changed)))
            rows.append((Labelled(f"changed:{threshold}", text), cases.mean(shares)))
        note = (
            f"Another sample would give another model. Over {refitted.shape[1]:,} refits to "
            f"bootstrap resamples, {views.predicted} changed by {rows[0][1]:.3g} on average, and "
            f"for one row in twenty by {worst:.3g} or more."
        )
        columns = [Heading("measure", "", "text"), Heading("value", "", ".4f")]
        return Table("stability", "Stability of individual predictions", columns, rows, [note])

    def spread(self, n_groups: int = 20) -> Spread:
        original, refitted = self.risks()
        risks = original.ravel()
        moves = np.moveaxis(refitted - original, 1, 0).reshape(-1, len(risks))
        # Groups of equal size, split further where the risks are sparse.
        edges = np.linspace(0, 1, n_groups // 2 + 1)[1:-1]
        edges = np.union1d(np.quantile(risks, edges), risks.min() + edges * np.ptp(risks))
        groups = np.searchsorted(edges, risks)
        members = [groups == group for group in np.unique(groups)]
        centres = np.array([risks[each].mean() for each in members])
        levels = [0.025, 0.975, 0.25, 0.75]
        bands = centres + np.transpose([np.nanquantile(moves[:, each], levels) for each in members])
        return Spread(centres, *np.split(np.clip(bands, 0, 1), 2))


def selection_table(names: Sequence[str], selected: Array, refitted: Array) -> Table:
    """`selected` (columns,) and `refitted` (refits, columns) say which coefficients are not 0."""
    shares = refitted.mean(axis=0)
    listed = np.flatnonzero((shares > 0) | selected)
    listed = listed[np.argsort(-shares[listed], kind="stable")[:MOST_LISTED]]
    marks = Labelled(False, "no"), Labelled(True, "yes")
    rows = [(names[j], marks[bool(selected[j])], shares[j]) for j in listed.tolist()]
    columns = [
        Heading("column", "Column", "text"),
        Heading("selected", "In the model", "text"),
        Heading("frequency", "Selected in refits", ".0%"),
    ]
    low, high = np.quantile(refitted.sum(axis=1), [0.025, 0.975], method="nearest")
    note = (
        f"The model keeps {selected.sum():,} of {len(names):,} columns. Of {len(refitted):,} "
        f"bootstrap refits, 95% kept from {low:,} to {high:,}. The table lists up to "
        f"{MOST_LISTED} columns, those most often selected."
    )
    return Table("selection", "Stability of the selection", columns, rows, [note])
