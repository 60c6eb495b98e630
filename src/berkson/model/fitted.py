"""The record of a fit, which holds no training rows, and what follows from it at once."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families import Family
from berkson.inference.contrasts import Contrast, Estimates, Selection, contrast
from berkson.inference.estimability import NullSpace
from berkson.inference.grouped.between_within import BetweenWithin
from berkson.inference.records import MOST_JOINT_THRESHOLDS, Separation, Statistics, SurveyCounts
from berkson.inference.rubin import Pooling, Rubin
from berkson.inference.variance.protocol import Covariance
from berkson.inference.variance.satterthwaite import Satterthwaite
from berkson.model.group_results import GroupResults
from berkson.model.penalised import PenaltyRecord
from berkson.model.population import LazyPopulation
from berkson.model.scale import Scale
from berkson.model.settings import Settings
from berkson.tables.recipe.recipe import HasRecipe, Recipe, RowAccount

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(HasRecipe):
    """A `Model` without its verbs, which are written as functions of this record.

    Arrays have the engine's shape (K, 1 + p): one row if the outcome is binary, else one for each
    class, and the intercept first. An ordinal model has one row, an intercept of 0, and its
    thresholds after the columns.
    """

    settings: Settings
    recipe: Recipe
    rows: RowAccount
    method: str  # "ml", "firth", "ridge", "lasso", "elastic net", "bounded", or "given"
    estimates: Array  # as reported: NaN if aliased; infinite or NaN if no finite estimate exists
    scoring_coef: Array  # what predictions use; always finite
    statistics: Statistics
    aliased: dict[str, tuple[str, ...]]  # each aliased column, and the columns that it repeats
    covariance: Covariance | None = None  # with K * (1 + p) rows; see `has_errors`
    separation: Separation | None = None
    profile: Array | None = None  # (3, K, 1 + p): Firth's 95% limits and p-values
    penalty: PenaltyRecord | None = None
    notices: tuple[str, ...] = ()
    null_space: NullSpace | None = None  # if a column is aliased
    survey_counts: SurveyCounts | None = None
    averages_unseen_levels: bool = False
    refuses_blank_rows: bool = False  # those in which every predictor would be imputed
    groups: GroupResults | None = None  # if the recipe has a grouping
    pooling: Pooling | None = None  # if it combines fits to several imputed tables
    derivation: tuple[str, ...] = ()  # where the coefficients came from, if not from one fit
    population: LazyPopulation | None = None  # what new data's stability is measured against

    @property
    def formula(self) -> str:
        return self.settings.formula

    @property
    def family(self) -> Family:
        return self.settings.family(self.outcome)

    @property
    def scale(self) -> Scale:
        return Scale(self.family)

    @property
    def classes(self) -> tuple[str | float | bool, ...]:
        return self.outcome.values

    @property
    def positive(self) -> str | float | bool | None:
        """The event, as the data had it; None if the model is multinomial or ordinal."""
        return self.classes[1] if self.family.name == "binary" else None

    @property
    def n_columns(self) -> int:
        """1 + p: the entries of an array's row that come before any thresholds."""
        return int(self.estimates.shape[1]) - self.family.n_thresholds

    @property
    def is_slope(self) -> Array:
        """Along an array's row: neither the intercept nor a threshold."""
        places = np.arange(self.estimates.shape[1])
        return (places > 0) & (places < self.n_columns)

    @property
    def has_joint_covariance(self) -> bool:
        """False if thresholds are too many for their covariances with each other to be kept."""
        return self.family.n_thresholds <= MOST_JOINT_THRESHOLDS

    @property
    def baseline(self) -> str | float | bool | None:
        """The class that the others are compared with; None if there is none, as with a penalty."""
        symmetric = self.penalty is not None and self.outcome.n_classes > 2
        return None if symmetric or self.outcome.ordered else self.classes[self.outcome.baseline]

    @property
    def is_within_groups(self) -> bool:
        """Whether sets or absorbed factors hold the intercept, so that slopes compare like rows."""
        return self.recipe.grouping is not None and self.recipe.grouping.kind != "mixed"

    @property
    def has_intercept(self) -> bool:
        return self.design.intercept and not (self.outcome.ordered or self.is_within_groups)

    @property
    def information(self) -> str:
        """The kind that the standard errors come from."""
        is_mixed = self.groups is not None and not self.is_within_groups
        return "observed" if is_mixed else self.scale.information

    @property
    def reported(self) -> Array:
        """(K, 1 + p): which entries of the arrays are coefficients of the model."""
        mask = np.ones(self.estimates.shape, dtype=bool)
        mask[:, 0] = self.has_intercept
        if len(mask) > 1 and self.penalty is None:
            mask[self.outcome.baseline] = False
        return mask

    @property
    def names(self) -> list[str]:
        """The coefficients' names: "column", "class:column" if multinomial, or "low|high"."""
        if self.outcome.ordered:
            return [*self.design.column_names, *map("|".join, pairwise(self.outcome.classes))]
        columns = ["Intercept"] * self.has_intercept + list(self.design.column_names)
        if len(self.estimates) == 1:
            return columns
        classes = np.array(self.outcome.classes, dtype=object)[self.reported.any(axis=1)]
        return [f"{name}:{column}" for name in classes for column in columns]

    @property
    def inference(self) -> Estimates:
        """What `contrast` needs to judge a function of the coefficients."""
        covariance, n_clusters = self.covariance, self.statistics.n_clusters
        if covariance is not None and self.pooling is not None:
            covariance = replace(covariance, freedom=self.rubin)
        max_rank = math.inf if n_clusters is None else n_clusters - 1
        return Estimates(covariance, self.null_space, max_rank, self.family.n_thresholds)

    @property
    def covariance_root(self) -> Array | None:
        return None if self.covariance is None else self.covariance.root

    @property
    def error_df(self) -> float:
        return math.inf if self.covariance is None else self.covariance.df

    @property
    def between_within(self) -> BetweenWithin | None:
        freedom = self.covariance and self.covariance.freedom
        return freedom if isinstance(freedom, BetweenWithin) else None

    @property
    def satterthwaite(self) -> Satterthwaite | None:
        freedom = self.covariance and self.covariance.freedom
        return freedom if isinstance(freedom, Satterthwaite) else None

    @property
    def rubin(self) -> Rubin | None:
        if self.pooling is None or self.covariance is None:
            return None
        return Rubin(self.covariance.root, self.pooling, self.covariance.freedom)

    @property
    def has_errors(self) -> bool:
        """False under a penalty, and if the coefficients were given, recalibrated or shrunk."""
        return self.covariance is not None

    @property
    def tests_by_likelihood(self) -> bool:
        """Whether likelihood ratios and profiles agree with its errors, and so are the default."""
        return self.settings.cov == "model" and self.pooling is None and not self.derivation

    def wald(self, level: float = 0.95) -> Contrast:
        """The coefficients, end to end. As in R, they are as if aliased columns were absent."""
        return contrast(self.inference.reduced, self.estimates.ravel(), Selection(), level)

    @property
    def errors(self) -> Array:
        """(K, 1 + p) standard errors; NaN where there is no finite estimate, or a penalty."""
        return self.wald().se.reshape(self.estimates.shape)

    @property
    def is_estimable(self) -> Array:
        """(1 + p,): the columns whose coefficient is the same whichever columns are aliased."""
        estimable = np.ones(self.estimates.shape[1], dtype=bool)
        if self.null_space is not None:
            estimable[: self.n_columns] = ~self.null_space.members.any(axis=0)
            estimable[self.n_columns :] = estimable[0]
        return estimable

    @property
    def coef(self) -> "pd.Series":
        return self._series(self.estimates, "coef")

    @property
    def se(self) -> "pd.Series":
        return self._series(self.errors, "se")

    @property
    def loglik(self) -> float:
        """NaN for a pooled or derived model, as are the deviances, criteria and R2."""
        return math.nan if self.pooling or self.derivation else self.statistics.loglik

    @property
    def null_loglik(self) -> float:
        return math.nan if self.pooling or self.derivation else self.statistics.null_loglik

    @property
    def nobs(self) -> int | float:
        return self.statistics.nobs

    @property
    def df_resid(self) -> int | float:
        return self.nobs - self.statistics.n_parameters

    @property
    def deviance(self) -> float:
        return max(2 * (self.statistics.saturated_loglik - self.loglik), 0.0)

    @property
    def null_deviance(self) -> float:
        return max(2 * (self.statistics.saturated_loglik - self.null_loglik), 0.0)

    @property
    def dispersion(self) -> float:
        """Pearson's chi-squared over `df_resid`, if rows have several trials; otherwise NaN."""
        return math.nan if self.statistics.dispersion is None else self.statistics.dispersion

    @property
    def aic(self) -> float:
        """NaN under a penalty or sampling weights, where counting parameters would mislead."""
        return self._criterion(2.0)

    @property
    def bic(self) -> float:
        return self._criterion(math.log(self.nobs or 1))

    @property
    def pseudo_r2(self) -> dict[str, float]:
        """McFadden's, Cox and Snell's, and Nagelkerke's, with each trial as one observation."""
        totals = self.statistics
        gain, null = self.loglik - self.null_loglik, self.null_loglik - totals.log_arrangements
        size = sum(totals.class_totals) or math.nan
        with np.errstate(all="ignore"):  # a model file may hold any numbers
            cox_snell, most = -np.expm1([-2 * gain / size, 2 * null / size])
            nagelkerke = float(cox_snell / most)
        return {"mcfadden": gain / -null, "cox_snell": float(cox_snell), "nagelkerke": nagelkerke}

    def _series(self, values: Array, name: str) -> "pd.Series":
        import pandas as pd

        return pd.Series(values[self.reported], index=self.names, name=name)

    def _criterion(self, price: float) -> float:
        if self.penalty is not None or self.settings.weights is not None or self.settings.survey:
            return math.nan
        return price * self.statistics.n_parameters - 2 * self.loglik
