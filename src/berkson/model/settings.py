"""The arguments of `fit`, checked, and kept so that a model can be fitted again."""

from dataclasses import dataclass, replace

import msgspec

from berkson.engine.families import LINKS, Family, family_for
from berkson.errors import InputError
from berkson.inference.variance import VARIANCES
from berkson.model.combinations import refuse_unsupported
from berkson.model.penalised import Penalty, as_penalty
from berkson.model.survey_design import Survey
from berkson.tables.reading.source import Source
from berkson.tables.recipe.outcome import Outcome
from berkson.tables.recipe.recipe import Roles

METHODS = ("auto", "ml", "firth")
MOST_IMPUTATIONS = 1000


@dataclass(frozen=True)
class Settings:
    formula: str
    positive: str | None = None
    baseline: str | None = None
    method: str = "auto"
    penalty: Penalty | None = None
    counts: str | None = None
    weights: str | None = None
    trials: str | None = None
    offset: str | None = None
    cov: str = "model"
    cluster: str | tuple[str, ...] | None = None
    missing: str = "drop"
    link: str = "logit"
    quadrature: int | str = "auto"
    imputations: int | str = "auto"
    seed: int = 0
    survey: Survey | None = None
    negative_rate: float | None = None

    def __post_init__(self) -> None:
        kinds = VARIANCES if self.survey is None else ("survey",)
        for name, choices in (("method", METHODS), ("cov", kinds), ("link", LINKS)):
            value = getattr(self, name)
            if not isinstance(value, str) or value not in choices:
                raise InputError(f"{name} is {value!r}. Choose from {', '.join(choices)}.")
        self._check_imputation()
        refuse_unsupported(self)
        if self.penalty is None:
            self._check_covariance()

    def family(self, outcome: Outcome) -> Family:
        """Refuses the settings that have no meaning for this outcome."""
        if outcome.n_classes > 2 or outcome.ordered:
            refuse_unsupported(self, outcome=outcome)
        return family_for(outcome.n_classes, self.link, outcome.ordered)

    @property
    def is_penalised(self) -> bool:
        return self.penalty is not None and not self.is_bounded

    @property
    def is_bounded(self) -> bool:
        """Whether the fit is by maximum likelihood within bounds."""
        return self.penalty is not None and self.penalty.strength == 0

    @property
    def has_likelihood(self) -> bool:
        """Whether rows are independent and equally sampled, as likelihood-based tests assume."""
        return self.weights is None and self.cluster is None and self.survey is None

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        """Those that together name a cluster or a survey's primary unit, the innermost last."""
        if self.survey is not None and self.survey.psu is not None:
            return tuple(name for name in (self.survey.strata, self.survey.psu) if name)
        return (self.cluster,) if isinstance(self.cluster, str) else self.cluster or ()

    def roles(self, source: Source) -> Roles:
        *outer, cluster = self.cluster_columns or (None,)
        columns = self.counts, self.weights, self.trials, self.offset, cluster
        design = () if self.survey is None else (self.survey.domain, self.survey.reserved(source))
        roles = Roles(*columns, self.missing, tuple(outer), *design)  # type: ignore[arg-type]
        return msgspec.structs.replace(roles, negative_rate=self.negative_rate)

    def _check_imputation(self) -> None:
        count, seed = self.imputations, self.seed
        if count != "auto" and not (type(count) is int and 2 <= count <= MOST_IMPUTATIONS):
            raise InputError(
                f"imputations is {count!r}. Give 'auto', or a whole number from 2 to "
                f"{MOST_IMPUTATIONS:,}."
            )
        if not (type(seed) is int and 0 <= seed < 2**63):
            raise InputError(f"seed is {seed!r}. Give a whole number, 0 or more.")
        if self.missing != "multiple" and count != "auto":
            raise InputError("imputations has no effect without missing='multiple'. Drop it.")

    def _check_covariance(self) -> None:
        if self.cov == "cluster" and self.cluster is None:
            raise InputError("cov='cluster' needs cluster=, the column that names the clusters.")
        if self.cov not in ("cluster", "CR2") and self.cluster is not None:
            raise InputError(f"cov={self.cov!r} would ignore the clusters. Leave cov out.")
        if self.cov == "model" and self.weights is not None:
            raise InputError(
                "cov='model' would be wrong with sampling weights. Leave cov out, or pass the "
                "column as counts= if each row stands for that many identical rows."
            )


def chosen_penalty(penalty: object, cov: str | None, seed: int) -> Penalty | None:
    """`seed` deals the folds, unless the penalty has one of its own."""
    if penalty is None:
        return None
    chosen = as_penalty(penalty)
    if chosen.strength == 0 and not (chosen.lower or chosen.upper):
        return None
    if cov is not None:
        kind = "bounded" if chosen.strength == 0 else "penalised"
        raise InputError(f"A {kind} fit has no standard errors, so cov does not apply. Drop it.")
    return replace(chosen, seed=chosen.seed or seed) if chosen.strength is None else chosen


def chosen_cluster(cluster: object) -> str | tuple[str, ...] | None:
    if cluster is None or isinstance(cluster, str):
        return cluster
    if not (
        isinstance(cluster, list | tuple) and cluster and all(isinstance(n, str) for n in cluster)
    ):
        raise InputError(
            "cluster must be the name of a column, or a list of names. Add the values to the "
            "table as a column, and pass its name."
        )
    return cluster[0] if len(set(cluster)) == 1 else tuple(dict.fromkeys(cluster))


def chosen_survey(survey: object, **others: object) -> Survey | None:
    """`others` are the arguments that a design replaces."""
    if survey is None:
        return None
    if not isinstance(survey, Survey):
        raise InputError(f"survey must be a berkson.Survey, not a {type(survey).__name__}.")
    if given := [name for name, value in others.items() if value is not None]:
        role = {"cluster": "psu", "weights": "weights"}.get(given[0])
        remedy = f"Give that column as the design's {role} instead." if role else "Drop it."
        raise InputError(
            f"A survey's design gives the weights, clusters and errors, so {given[0]} does not go "
            f"with it. {remedy}"
        )
    return survey


def chosen_covariance(
    cov: str | None, weights: str | None, cluster: object, survey: Survey | None = None
) -> str:
    if survey is not None:
        return "survey"
    if cov is None:
        return "model" if cluster is None and weights is None else "CR2"
    return {name.lower(): name for name in VARIANCES}.get(str(cov).lower(), cov)
