"""berkson fit"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from berkson.cli import options, surveys
from berkson.cli.console import notify
from berkson.cli.evaluate import By, Costs, Site, Threshold, Time, assessment_options
from berkson.cli.options import Data, Json, Names, formula_for, option, reads_data, split_names
from berkson.cli.placing import Memory, Scheduler, Workers, placing
from berkson.cli.show import model_printer
from berkson.cli.shown_command import shown_command
from berkson.errors import InputError

if TYPE_CHECKING:
    from berkson.model.penalised import Penalty

EXAMPLES = [
    "berkson fit data.xlsx --target outcome -o model.json",
    "berkson fit data.csv --target died --exclude id,notes --report report.html",
    'berkson fit data.csv --formula "low ~ rcs(age, 4) + race * smoke"',
    'berkson fit visits.csv --formula "died ~ age + (1 | clinic)"',
    "berkson fit wine.csv --target rating --ordered --proportional-odds-test",
    'berkson fit "logs/*.parquet" --target clicked --memory 2GB',
    "berkson fit wdbc.csv --target diagnosis --penalty ridge --json",
]

L1_RATIOS = {"ridge": 0.0, "lasso": 1.0, "elastic-net": 0.5}


@reads_data
def fit(
    context: typer.Context,
    data: Data,
    target: options.Target = None,
    formula: Annotated[
        str | None, option("FORMULA", 'The model, as in "y ~ age + sex".', "--formula", "-f")
    ] = None,
    features: options.Features = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    positive: options.Positive = None,
    baseline: Annotated[
        str | None, option("LABEL", "Of three or more classes, the one to compare with.")
    ] = None,
    link: Annotated[str, option("NAME", "The link: logit, probit or cloglog.")] = "logit",
    ordered: Annotated[
        bool, option(None, "Fit an ordinal model: the outcome's values have an order.", "--ordered")
    ] = False,
    order: Annotated[Names, option("LOW,...,HIGH", "The same, with the classes in order.")] = None,
    quadrature: Annotated[
        str, option("N", "Points for each group of a mixed model; 1 is Laplace's approximation.")
    ] = "auto",
    group_effects: Annotated[
        bool, option(None, "Keep the groups' names and effects in the saved model.")
    ] = True,
    output: Annotated[
        Path | None, option("MODEL.json", "Save the model to this file.", "--output", "-o")
    ] = None,
    report: options.Report = None,
    validate: Annotated[
        bool, option(None, "Print how the model should do on new data.", "--validate")
    ] = False,
    exposure: Annotated[
        str | None, option("COLUMN", "Make --report one on this variable's effect.")
    ] = None,
    resamples: Annotated[
        int | None, option("N", "The number of bootstrap resamples for validation.")
    ] = None,
    threshold: Threshold = None,
    costs: Costs = None,
    by: By = None,
    time: Time = None,
    site: Site = None,
    groups: Annotated[
        str | None,
        option("WHICH", "To validate a mixed model: new or known groups, or the new factor."),
    ] = None,
    as_json: Json = False,
    level: options.Level = 0.95,
    profile: Annotated[
        bool,
        option(None, "Give profile-likelihood intervals, and a test of each term.", "--profile"),
    ] = False,
    proportional_odds_test: Annotated[
        bool,
        option(
            None,
            "Test an ordinal model's terms for equal slopes at every threshold.",
            "--proportional-odds-test",
        ),
    ] = False,
    method: Annotated[
        Literal["auto", "ml", "firth"],
        option(None, "auto: maximum likelihood if that exists, else Firth's estimate."),
    ] = "auto",
    penalty: Annotated[
        Literal["ridge", "lasso", "elastic-net"] | None, option(None, "Shrink the coefficients.")
    ] = None,
    strength: Annotated[
        float | None, option("LAMBDA", "The penalty's strength, if not cross-validated.")
    ] = None,
    l1_ratio: Annotated[
        float | None, option("R", "The lasso's share of an elastic net, if not 0.5.")
    ] = None,
    folds: Annotated[
        int | None,
        option("N", "Cross-validation's folds, all fitted; by default 10, or some on large data."),
    ] = None,
    rule: Annotated[
        Literal["min", "1se"] | None,
        option(None, "Choose the best strength, or the largest within one standard error of it."),
    ] = None,
    standardize: Annotated[
        bool | None,
        option(None, "Penalise every column on one scale, or none; by default all but indicators."),
    ] = None,
    lower: Annotated[
        Names, option("NAME=VALUE", "The least coefficient of a column or term; repeatable.")
    ] = None,
    upper: Annotated[Names, option("NAME=VALUE", "The greatest, likewise.")] = None,
    seed: Annotated[int, option("N", "The seed for folds, resamples and imputations.")] = 0,
    counts: Annotated[str | None, option("COLUMN", "How many cases each row stands for.")] = None,
    weights: Annotated[str | None, option("COLUMN", "Sampling weights.")] = None,
    trials: Annotated[
        str | None, option("COLUMN", "The outcome counts successes out of this many.")
    ] = None,
    offset: Annotated[
        str | None, option("COLUMN", "Added to the linear predictor as it is.")
    ] = None,
    negative_rate: options.NegativeRate = None,
    cov: Annotated[
        str | None, option("KIND", "Standard errors: model, HC0, HC1, HC2, HC3, cluster or CR2.")
    ] = None,
    cluster: Annotated[Names, option("A,B", "Rows that share these values are related.")] = None,
    strata: surveys.Strata = None,
    psu: surveys.Psu = None,
    fpc: surveys.Fpc = None,
    domain: surveys.Domain = None,
    replicates: surveys.Replicates = None,
    scale: surveys.Scale = None,
    mse: surveys.Mse = False,
    lonely: surveys.Lonely = "fail",
    missing: Annotated[
        Literal["drop", "impute", "indicator", "multiple", "error"],
        option(None, "What to do with incomplete rows."),
    ] = "drop",
    imputations: Annotated[str, option("N", "How many, for --missing multiple.")] = "auto",
    memory: Memory = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Fit a model to a file and print its summary.

    Give --target to use every usable column as a predictor, or write the model with --formula.
    """
    import berkson
    from berkson.model.combinations import unstreamable
    from berkson.output import check_extension, check_outputs, written_together
    from berkson.progress import working
    from berkson.tables.learning.request import predictors_named

    check_outputs([output, report], data.paths)
    check_extension(output, "a model")
    check_extension(report, "a report")
    asked = {"resamples": resamples, "threshold": threshold, "costs": costs, "by": by}
    split = {role: name for role, name in (("time", time), ("site", site)) if name is not None}
    asked |= split | {"groups": groups, "exposure": exposure}
    if exposure is not None and (report is None or validate):
        raise InputError("--exposure has no effect without --report, or with --validate.")
    is_assessed = validate or report is not None
    if not is_assessed and (unused := [name for name in asked if asked[name] is not None]):
        raise InputError(f"--{unused[0]} has no effect without --report or --validate.")
    if proportional_odds_test and (penalty or lower or upper or not (ordered or order)):
        raise InputError(
            "--proportional-odds-test needs --ordered or --order, and no --penalty or bounds."
        )
    checks = assessment_options(data, threshold, costs, by) if is_assessed else {}
    checks |= {name: asked[name] for name in ("resamples", "groups") if asked[name] is not None}
    checks |= {role: data.resolve(name) for role, name in split.items()}
    checks |= {"seed": seed} if exposure is None else {"exposure": data.resolve(exposure)}
    tuning = {
        "strength": strength,
        "l1_ratio": l1_ratio,
        "folds": folds,
        "rule": rule,
        "standardize": standardize,
    }
    bounds = {"lower": _bounds("--lower", lower), "upper": _bounds("--upper", upper)}
    shrinkage = _penalty(penalty, tuning, bounds, seed)
    if profile and shrinkage is not None and (shrinkage.strength != 0 or any(bounds.values())):
        raise InputError("--penalty and bounds leave no intervals or tests. Drop --profile.")
    roles = dict(counts=counts, weights=weights, trials=trials, offset=offset)  # noqa: C408
    data.options = replace(data.options, categorical=tuple(split_names(categorical, data)))
    clusters = split_names(cluster, data)
    reserved = [name for name in (*roles.values(), *clusters, psu) if name]
    design = dict(strata=strata, psu=psu, fpc=fpc, domain=domain, scale=scale, mse=mse)  # noqa: C408
    if survey := surveys.survey_of(data, weights, replicates, lonely, design):
        roles["weights"] = None
        reserved += survey.reserved(data)
    if formula is not None and (target or features or exclude):
        raise InputError(
            "--formula names the outcome and the predictors, so it does not go with --target, "
            '--features or --exclude. To use all columns but one, write "y ~ . - id".'
        )
    n_named = len(split_names(features, data)) if formula is None else predictors_named(formula)
    n_columns = 1 + n_named + len(reserved) if n_named else None
    in_memory_only = ["--report" if report else "--validate"] * is_assessed + [
        "--profile"
    ] * profile
    in_memory_only += ["--proportional-odds-test"] * proportional_odds_test
    in_memory_only += unstreamable(formula, missing, survey, trials, shrinkage)
    place = placing(data, n_columns, memory, scheduler, workers, in_memory_only)
    with working("Fitting"), place as rows:
        if formula is None:
            reserved += [] if features else split.values()
            or_else, penalised = ", or give --formula", shrinkage is not None
            formula = formula_for(rows, target, features, exclude, reserved, or_else, penalised)
        model = berkson.fit(
            formula,
            rows,
            positive=positive,
            baseline=baseline,
            method=method,
            penalty=shrinkage,
            cov=cov,
            missing=missing,
            imputations=int(imputations) if imputations.isdecimal() else imputations,
            seed=seed if missing == "multiple" or not is_assessed else 0,
            link=link,
            ordered=_classes(order) if order else ordered,
            quadrature=int(quadrature) if quadrature.isdecimal() else quadrature,
            cluster=clusters or None,
            survey=survey,
            negative_rate=negative_rate,
            **roles,
        )
    with working("Summarising"), written_together():
        if output:
            model.save(output, group_effects)
        validation = None
        if report:
            command = shown_command(context.params)
            shown = berkson.report(model, data, report, command=command, **checks)
            validation = None if exposure else shown
        elif validate:
            validation = berkson.validate(model, data, **checks)
        tests = []
        if proportional_odds_test:
            from berkson.model.proportional import nominal_tests

            tests.append(nominal_tests(model, data))
        print_model = model_printer(
            model, level, as_json, validation, data if profile else None, tests, in_full=validate
        )
    # Files come first: a reader that closes the pipe early must not cost the user the model.
    print_model()
    notify(*(f"Wrote {path}." for path in (output, report) if path))


def _classes(order: list[str]) -> list[str]:
    """One --order lists them with commas. Given for each class, a name may hold a comma."""
    return [name.strip() for name in (order[0].split(",") if len(order) == 1 else order)]


def _bounds(flag: str, given: Names) -> dict[str, float]:
    bounds = {}
    for text in given or ():
        name, _, value = text.rpartition("=")
        try:
            bounds[name.strip()] = float(value if name.strip() else "")
        except ValueError:
            raise InputError(f"{flag} is {text!r}. Give NAME=VALUE, as in {flag} age=0.") from None
    return bounds


def _penalty(
    name: str | None, tuning: dict[str, Any], bounds: dict[str, Any], seed: int
) -> "Penalty | None":
    given = {key: value for key, value in tuning.items() if value is not None}
    if name is None and given:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} needs --penalty.")
    if name is None and not any(bounds.values()):
        return None
    if "l1_ratio" in given and name != "elastic-net":
        raise InputError("--l1-ratio needs --penalty elastic-net.")
    from berkson.model.penalised import Penalty

    if name is None:
        return Penalty(strength=0, **bounds)
    return Penalty(l1_ratio=given.pop("l1_ratio", L1_RATIOS[name]), seed=seed, **given, **bounds)
