"""The arguments of `fit`, checked, and kept so that a model can be fitted again."""

from dataclasses import dataclass

from berkson.engine.families import LINKS, Family, family_for
from berkson.errors import InputError
from berkson.inference.variance import VARIANCES
from berkson.model.penalised import Penalty, as_penalty
from berkson.tables.recipe.outcome import Outcome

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
    cluster: str | None = None
    missing: str = "drop"
    link: str = "logit"
    quadrature: int | str = "auto"
    imputations: int | str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in (("method", METHODS), ("cov", VARIANCES), ("link", LINKS)):
            value = getattr(self, name)
            if not isinstance(value, str) or value not in choices:
                raise InputError(f"{name} is {value!r}. Choose from {', '.join(choices)}.")
        self._check_imputation()
        if self.penalty is None:
            self._check_covariance()
        elif self.method != "auto":
            raise InputError(f"method={self.method!r} is for unpenalised fits. Drop it or penalty.")

    def family(self, outcome: Outcome) -> Family:
        """Refuses the settings that have no meaning for this outcome."""
        if outcome.n_classes > 2 and not outcome.ordered and self.link != "logit":
            raise InputError(
                f"link={self.link!r} needs two classes or ordered ones, and {outcome.label!r} has "
                f"{outcome.n_classes:,}. Give ordered, or positive to model one against the rest."
            )
        if outcome.ordered and self.method == "firth":
            raise InputError(
                "method='firth' does not apply to an ordinal model. For finite estimates on "
                "separated data, pass penalty='ridge'."
            )
        if outcome.ordered and self.cov in ("HC2", "HC3"):
            raise InputError(f"cov={self.cov!r} does not apply to an ordinal model. Use 'HC1'.")
        return family_for(outcome.n_classes, self.link, outcome.ordered)

    @property
    def has_likelihood(self) -> bool:
        """Whether rows are independent and equally sampled, as likelihood-based tests assume."""
        return self.weights is None and self.cluster is None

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
            raise InputError("imputations has no effect without missing='multiple'.")
        if self.missing == "multiple" and self.penalty is not None:
            raise InputError(
                "missing='multiple' pools standard errors, and a penalised fit has none. Drop the "
                "penalty, or use missing='impute'."
            )

    def _check_covariance(self) -> None:
        if self.cov == "cluster" and self.cluster is None:
            raise InputError("cov='cluster' needs cluster=, the column that names the clusters.")
        if self.cov != "cluster" and self.cluster is not None:
            raise InputError(f"cov={self.cov!r} would ignore the clusters. Leave cov out.")
        if self.cov == "model" and self.weights is not None:
            raise InputError(
                "cov='model' would be wrong with sampling weights. Leave cov out, or pass the "
                "column as counts= if each row stands for that many identical rows."
            )


def chosen_penalty(penalty: object, cov: str | None) -> Penalty | None:
    if penalty is None:
        return None
    if cov is not None:
        raise InputError("A penalised fit has no standard errors, so cov does not apply. Drop it.")
    return as_penalty(penalty)


def chosen_covariance(cov: str | None, weights: str | None, cluster: str | None) -> str:
    if cov is None:
        return "cluster" if cluster is not None else "HC0" if weights is not None else "model"
    return {name.lower(): name for name in VARIANCES}.get(str(cov).lower(), cov)
