"""Format 2 of the model file, as types. They validate a file and generate its JSON Schema.

The format is a promise, so it shares no type with the code that fits and scores. A record may gain
a field whose default means what its absence meant; nothing may be renamed, removed or given
another meaning. See "Changing the format" in docs/model-file.md.
"""

from typing import Annotated, Any, Literal

import msgspec

from berkson.model.format.recipe import Recipe, Stored

# JSON has no infinity or NaN.
Number = float | Literal["inf", "-inf"] | None
# By class (the event alone if there are two), then by column. An ordinal model has "slopes" by
# column, and "thresholds" by the class below each.
Numbers = dict[str, dict[str, Number]]
Finite = dict[str, dict[str, float]]
Root = list[list[float] | None]  # a row is null if its coefficient has no variance


def _about(text: str) -> msgspec.Meta:
    return msgspec.Meta(description=text)


class Penalty(Stored, frozen=True):
    """The penalty that was asked for, on glmnet's scale."""

    l1_ratio: float
    strength: float | None
    standardize: bool | Literal["auto"]
    factors: dict[str, float]
    lower: dict[str, float]
    upper: dict[str, float]
    folds: int | None
    rule: Literal["min", "1se"]
    seed: int
    grid: tuple[float, ...]


class Survey(Stored, frozen=True):
    """The arguments of Survey()."""

    weights: str | None
    strata: str | None = None
    psu: str | None = None
    fpc: str | None = None
    domain: str | None = None
    replicates: tuple[str, ...] = ()
    scale: float | tuple[float, ...] | None = None
    lonely: Literal["fail", "certainty", "adjust"] = "fail"
    mse: bool = False


class Settings(Stored, frozen=True):
    """The arguments of fit(). The order of the classes is in the recipe's outcome."""

    formula: str
    positive: str | None
    baseline: str | None
    method: Literal["auto", "ml", "firth"]
    penalty: Penalty | None
    counts: str | None
    weights: str | None
    trials: str | None
    offset: str | None
    cov: Annotated[str, _about("Such as model, HC0 to HC3, cluster, CR2 or survey.")]
    cluster: str | tuple[str, ...] | None
    missing: Literal["drop", "impute", "indicator", "multiple", "error"]
    link: Annotated[str, _about("Such as logit, probit or cloglog. Refuse one that is unknown.")]
    quadrature: int | Literal["auto"] = "auto"
    imputations: int | Literal["auto"] = "auto"
    seed: int = 0
    survey: Survey | None = None
    negative_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None


class Pooling(Stored, frozen=True):
    """The model pools fits to several imputed tables, by Rubin's rules."""

    imputations: Annotated[int, msgspec.Meta(ge=2, le=1_000_000)]
    n_within: Annotated[
        int,
        _about("The covariance root's first columns are within tables, and the rest between them."),
        msgspec.Meta(ge=1),
    ]
    complete_df: Annotated[float, msgspec.Meta(ge=0, le=1e100)]


class Tuning(Stored, frozen=True):
    """The held-out loss at each strength, strongest first."""

    strengths: tuple[float, ...]
    mean: tuple[float, ...]
    standard_error: tuple[float, ...]
    n_folds: int
    rule: Literal["min", "1se"]


class FittedPenalty(Stored, frozen=True):
    """The strength that was used, and the cross-validation that chose it."""

    asked: Penalty
    strength: float
    tuning: Tuning | None


class Statistics(Stored, frozen=True):
    """Log-likelihoods and counts."""

    loglik: float
    null_loglik: float
    saturated_loglik: float
    nobs: int | float
    n_parameters: int
    class_totals: tuple[float, ...]
    iterations: int
    log_arrangements: float
    n_clusters: int | None
    penalised_loglik: float | None
    dispersion: float | None = None


class SurveyCounts(Stored, frozen=True):
    """The design's degrees of freedom, and its strata and units among the rows fitted."""

    df: int
    n_strata: int = 0
    n_units: int = 0
    n_lonely: int = 0


class Rows(Stored, frozen=True):
    """What became of the table's rows. A row left out may count under several reasons."""

    n_read: int
    n_used: int
    left_out: dict[str, int]
    imputed: dict[str, int]
    n_blank: int = 0


class Separation(Stored, frozen=True):
    """The data are separated, so maximum likelihood has no finite estimate for some columns."""

    complete: bool
    n_rows: int
    signs: Annotated[Numbers, _about("Toward which infinity each such column goes; null: either.")]
    direction: Annotated[Finite, _about("Moves the separated rows by 1 or more, and no others.")]
    finite_part: Annotated[Finite | None, _about("Scores those others, in the limit.")] = None
    edges: Annotated[
        list[Finite] | None, _about("Other such directions. Where they disagree there is no risk.")
    ] = None


class Profile(Stored, frozen=True):
    """95% profile penalised-likelihood limits and p-values of a Firth fit."""

    lower: Numbers
    upper: Numbers
    p: Numbers


class Relation(Stored, frozen=True):
    """In every training row, an aliased column equalled this sum of other columns."""

    weights: dict[str, float]
    tolerance: Annotated[float, msgspec.Meta(ge=0)]


class Estimability(Stored, frozen=True):
    """What tells whether the data determine a risk or an effect."""

    relations: Annotated[dict[str, Relation], _about("By aliased column.")]
    means: Annotated[list[float], _about("The intercept's 0, then each column's.")]
    scales: Annotated[list[float], _about("Likewise: 1, then the standard deviations.")]


class GroupEffects(Stored, frozen=True):
    """Lists run over the groups, and within a group over the term's effects."""

    labels: Annotated[list[list[str]], _about("For each column that names the groups.")]
    values: Annotated[list[Number], _about("Infinite if the outcome never varied; null: unknown.")]
    errors: list[Number] | None = None
    null_values: Annotated[list[Number] | None, _about("See null_coefficients.")] = None


class RandomEffects(Stored, frozen=True):
    """The distribution of a term's k effects. Matrices are written row by row."""

    sd: list[Annotated[float, msgspec.Meta(ge=0, le=1e100)]]
    correlation: list[Number]
    singular: bool
    variance_se: list[Number]
    sampling_variance: list[Number]
    correlation_se: Annotated[list[Number], _about("Of Fisher's z.")]
    variance_root: Annotated[list[Number], _about("The k * k more rows of covariance_root.")]
    rows_per_group: float
    nested_in: tuple[int, ...]


class GroupFactor(Stored, frozen=True):
    """What was found for one term of the recipe's grouping."""

    n_groups: int
    n_without_events: int = 0
    n_with_only_events: int = 0
    random: RandomEffects | None = None
    effects: GroupEffects | None = None


class Groups(Stored, frozen=True):
    """What is particular to a conditional, fixed-effect or mixed model."""

    factors: list[GroupFactor]
    points: Annotated[int, _about("Of the quadrature; 1 is Laplace's approximation.")] = 0
    ordinary_loglik: Annotated[float | None, _about("With no random effect.")] = None
    laplace_loglik: float | None = None
    null_coefficients: Annotated[
        list[float] | None,
        _about("With the null_values, moves no fitted score. A row that it moves has none."),
    ] = None
    between_within: Annotated[
        list[tuple[Annotated[int, msgspec.Meta(ge=0)], Annotated[int, msgspec.Meta(ge=1)]] | None]
        | None,
        _about("For each coefficient that is judged between groups, its df and those groups."),
    ] = None


class Satterthwaite(Stored, frozen=True):
    """A contrast's degrees of freedom under CR2 are 1 / (Q(c) + floor), from 1 to most."""

    axes: Annotated[
        list[list[float]],
        _about("A root of the model's own covariance. c is a gradient times it, at length 1."),
    ]
    unseen: Annotated[list[list[float]], _about("Directions of c that one unit alone determines.")]
    form: Annotated[
        list[float],
        _about(
            "The upper triangle of T, by rows. Q is v'Tv, where v is the upper triangle of cc' "
            "with its off-diagonal entries doubled; or, with by_coefficient, c itself."
        ),
    ]
    by_coefficient: Annotated[list[float] | None, _about("Q for each coefficient alone.")]
    floor: Annotated[float, msgspec.Meta(ge=0)]
    most: Annotated[float, msgspec.Meta(ge=1)]


class Bins(Stored, frozen=True):
    """A number's bins end at its edges, and a factor's are its commonest levels."""

    shares: Annotated[
        tuple[Annotated[float, msgspec.Meta(ge=0, le=1)], ...],
        _about("Of those bins, then of other values, of unseen or unusable ones, and of gaps."),
    ]
    edges: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()


class Population(Stored, frozen=True):
    """How the training table was distributed, for the population stability index."""

    n_rows: Annotated[int, _about("That the shares rest on."), msgspec.Meta(ge=1)]
    scores: Annotated[tuple[Bins, ...], _about("The linear predictor, or each class's risk.")]
    predictors: dict[str, Bins]


class ModelFile(Stored, frozen=True, kw_only=True):
    """A regression model for classes, fitted by Berkson."""

    format: Literal["berkson-model"]
    version: Literal[2]
    written_by: str
    checksum: Annotated[str, _about("SHA-256 of the rest of the file in canonical form.")]
    settings: Settings
    event: Annotated[str | None, _about("The second of two classes; null if there are more.")]
    method: Literal["ml", "firth", "ridge", "lasso", "elastic net", "bounded", "given"]
    notices: tuple[str, ...] = ()
    coefficients: Annotated[
        Numbers,
        _about(
            "By class, then column. If ordinal: slopes by column, and thresholds by the class "
            "below each. null: aliased or no limit."
        ),
    ]
    scoring_coefficients: Annotated[
        Finite, _about("Where predictions use another value than the coefficient.")
    ]
    packed_coefficients: Annotated[
        bytes | None,
        _about(
            "For a wide model with no errors, in place of both: little-endian float64. For each "
            "class: the intercept, then the columns."
        ),
    ] = None
    standard_errors: Annotated[Numbers | None, _about("For people; not read back.")] = None
    aliased: dict[str, tuple[str, ...]]
    separation: Separation | None = None
    profile: Profile | None = None
    statistics: Statistics
    rows: Rows
    penalty: FittedPenalty | None = None
    recipe: Recipe
    covariance_root: Annotated[
        Root | None,
        _about(
            "R, where the covariance is R R'. For each class: the intercept, then the columns, "
            "then any thresholds. A null row is unknown."
        ),
    ] = None
    covariance_null_root: Annotated[
        Root | None,
        _about("Likewise, the model's own variance where a robust covariance has none."),
    ] = None
    error_df: Annotated[float, msgspec.Meta(ge=0)] | None = None
    satterthwaite: Satterthwaite | None = None
    survey_counts: SurveyCounts | None = None
    estimability: Estimability | None = None
    averages_unseen_levels: bool = False
    refuses_blank_rows: bool = False
    pooling: Pooling | None = None
    groups: Groups | None = None
    population: Population | None = None
    derivation: Annotated[
        tuple[str, ...], _about("If the method is given: where the coefficients came from.")
    ] = ()


def schema() -> dict[str, Any]:
    generated = msgspec.json.schema(ModelFile)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **generated}
