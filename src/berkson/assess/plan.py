"""Which resampling suits a model, and how much of it. Shapes decide, never the clock."""

from dataclasses import dataclass
from numbers import Integral

from berkson.errors import InputError

METHODS = ("auto", "bootstrap", "cross-validation")
LARGE = 20_000  # cases: optimism is then slight, and a few folds measure it
# `python -m benchmarks.optimism` is the evidence for these two. With fewer events, the bootstrap
# leaves optimism in every metric; with less signal, in those of the ranking and the slope.
EVENTS_PER_PARAMETER = 10
SIGNAL_PER_PARAMETER = 10  # likelihood-ratio chi-squared
NEED_SIGNAL = (
    "auc",
    "concordance",
    "average_precision",
    "calibration_intercept",
    "calibration_slope",
)
# Costs are in units of one small fit.
BUDGET = 10_000
TUNING_COST = 200
FIRTH_COST = 10
MOST_REPEATS = 10
MOST_FOR_STABILITY = 200
MOST_FOR_STABILITY_IF_LARGE = 30


@dataclass(frozen=True)
class Problem:
    n_cases: int
    n_independent: int  # clusters, or else individuals
    n_parameters: int  # candidates, apart from the intercepts
    n_classes: int
    rarest_class: float  # individuals in it, or on the smaller side of the most even cut
    signal: float  # the likelihood-ratio chi-squared
    is_tuned: bool
    is_firth: bool
    selects: bool  # has an L1 penalty
    is_separated: bool  # completely
    has_clusters: bool = False
    relative_cost: float = 1.0  # of a fit with groups
    has_known_groups: bool = False  # rows are resampled, and scored with their groups' effects

    @property
    def cost(self) -> float:
        """Roughly, of one refit."""
        size = self.n_parameters + 1
        per_case = size * (20 + min(size, self.n_cases))
        if self.is_tuned:
            return (1 + self.n_cases * per_case / 1e7) * TUNING_COST
        per_case += 2000 * (self.n_classes - 1)  # drawing, copying and exponentials
        slowness = FIRTH_COST if self.is_firth else self.relative_cost
        return (1 + self.n_cases * per_case / 1e7) * slowness

    @property
    def is_weak(self) -> bool:
        return self.signal < SIGNAL_PER_PARAMETER * self.n_parameters

    def against_bootstrap(self) -> str | None:
        """Why the bootstrap would leave the estimate too hopeful, if it would."""
        if self.is_tuned:
            return "the penalty was tuned on these data"
        if self.has_known_groups:
            return "a group's effect is learnt from the very rows that would test it"
        if min(self.rarest_class, self.n_independent) < EVENTS_PER_PARAMETER * self.n_parameters:
            units = "events" if self.rarest_class <= self.n_independent else "clusters"
            return f"there are fewer than {EVENTS_PER_PARAMETER} {units} for each parameter"
        return "the predictors separate the classes" if self.is_separated else None


@dataclass(frozen=True)
class Plan:
    """Both schemes always run: folds give held-out predictions, and the bootstrap stability."""

    method: str  # the one that corrects the metrics
    reason: str | None  # why it is not the bootstrap
    resamples: int
    stability: int  # how many of them show the stability of predictions
    folds: int
    repeats: int
    cross_validated: tuple[str, ...] = ()  # metrics that the bootstrap would leave too hopeful

    def bootstraps(self, key: str) -> bool:
        return self.method == "bootstrap" and key.partition(":")[0] not in self.cross_validated

    @property
    def cross_validation(self) -> str:
        again = {1: "", 2: ", repeated twice"}.get(self.repeats, f", repeated {self.repeats} times")
        return f"{self.folds}-fold cross-validation{again}"

    @property
    def description(self) -> str:
        if self.method == "bootstrap":
            return f"the optimism bootstrap with {self.resamples:,} resamples"
        return self.cross_validation


def make_plan(
    problem: Problem,
    method: str,
    resamples: int,
    folds: int | None,
    repeats: int | None,
    stability: int | None,
) -> Plan:
    if method not in METHODS:
        raise InputError(f"method is {method!r}. Choose from: {', '.join(METHODS)}.")
    check_whole("resamples", resamples, 1, 100_000)
    if problem.n_independent < 3:
        raise InputError("Validation needs at least 3 rows, or 3 clusters, to resample.")
    if method == "bootstrap" and problem.has_known_groups:
        raise InputError(
            f"The bootstrap cannot validate predictions in known groups, because "
            f"{problem.against_bootstrap()}. Leave out method."
        )
    affordable = int(BUDGET / problem.cost)
    is_large = problem.n_cases > LARGE
    reason = None
    cross_validated: tuple[str, ...] = ()
    if method == "auto":
        if problem.is_weak:
            cross_validated = NEED_SIGNAL
        reason = problem.against_bootstrap()
        if is_large or (affordable < 100 and not reason):
            reason = "the data are large"
        method = "cross-validation" if reason else "bootstrap"
    if folds is None:
        folds = min(5 if is_large or affordable < 40 else 10, problem.n_independent)
        # Where overfitting is marked, a tenth fewer rows make a clearly worse fit.
        events = min(problem.rarest_class, problem.n_independent / 2)
        is_strained = problem.is_weak or events < EVENTS_PER_PARAMETER * problem.n_parameters
        if is_strained and events >= 20 and not is_large:
            folds = 20 if min(resamples, affordable // 2) >= 60 else folds
        if problem.has_clusters and problem.n_independent >= 8:
            folds = min(folds, problem.n_independent // 2)  # so that pairs span clusters
    check_whole("folds", folds, 2, min(problem.n_independent, 1000))
    if repeats is None:
        most = min(MOST_REPEATS, max(1, 2 * LARGE // problem.n_cases))
        repeats = max(1, min(most, min(resamples, affordable // 2, 10 * most) // folds))
    check_whole("repeats", repeats, 1, 1000)
    if stability is None:
        # Each refit shows every prediction move, but a column's selection only once.
        fewest = 20 if problem.selects and not is_large else 5
        wanted = resamples if method == "bootstrap" else max(fewest, affordable // 2)
        most = MOST_FOR_STABILITY_IF_LARGE if is_large else MOST_FOR_STABILITY
        stability = min(resamples, wanted, MOST_FOR_STABILITY if method == "bootstrap" else most)
    check_whole("stability", stability, 1, min(resamples, 1000) if method == "bootstrap" else 1000)
    resamples = resamples if method == "bootstrap" else stability
    return Plan(method, reason, resamples, stability, folds, repeats, cross_validated)


def check_whole(name: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not (
        isinstance(value, Integral) and lowest <= int(value) <= highest
    ):
        raise InputError(f"{name} is {value!r}. Give a whole number from {lowest} to {highest:,}.")
