"""berkson evaluate, and the options that it shares with fit --report."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from berkson.cli.console import notify, print_document, print_json
from berkson.cli.options import (
    Data,
    Json,
    ModelFile,
    NegativeRate,
    Report,
    option,
    reads_data,
    split_names,
)
from berkson.cli.placing import Memory, Scheduler, Workers, placing
from berkson.cli.shown_command import shown_command
from berkson.errors import InputError

EXAMPLES = [
    "berkson evaluate model.json new.csv",
    "berkson evaluate model.json new.csv --threshold 0.1,0.2 --by sex",
    "berkson evaluate model.json new.csv --against old.json",
    "berkson evaluate model.json applications.csv --no-outcome",
    "berkson evaluate model.json new.csv --costs 1,9 --report external.html",
]

Threshold = Annotated[str | None, option("P,...", "Tabulate decisions at these risks.")]
Costs = Annotated[
    str | None,
    option("FP,FN", "The costs of a false positive and a false negative; they imply a threshold."),
]
By = Annotated[list[str] | None, option("A,B", "Show performance in these columns' subgroups.")]
Time = Annotated[str | None, option("COLUMN", "To validate, predict later rows from earlier ones.")]
Site = Annotated[str | None, option("COLUMN", "To validate, leave out one site at a time.")]


@reads_data
def evaluate(
    context: typer.Context,
    model: ModelFile,
    data: Data,
    threshold: Threshold = None,
    costs: Costs = None,
    by: By = None,
    groups: Annotated[
        Literal["average", "typical"] | None,
        option(None, "Judge a mixed model's risks averaged over groups, or for an effect of 0."),
    ] = None,
    against: Annotated[
        list[Path] | None, option("MODEL", "Compare with this model on the same rows; repeatable.")
    ] = None,
    negative_rate: NegativeRate = None,
    reference: Annotated[
        str | None, option("DATA", "Measure stability against these rows, not the training ones.")
    ] = None,
    no_outcome: Annotated[
        bool, option(None, "Give only the population's stability, bin by bin.", "--no-outcome")
    ] = False,
    report: Report = None,
    as_json: Json = False,
    memory: Memory = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Measure a saved model's performance on new data.

    DATA must hold the outcome as well as the predictors, unless --no-outcome is given.
    """
    import berkson
    from berkson.output import check_extension, check_outputs
    from berkson.present.records import Document
    from berkson.progress import working

    if against and report:
        raise InputError("A report is on one model. Leave out either --against or --report.")
    earlier = None if reference is None else berkson.open_source(reference, data.options)
    check_outputs([report], [model, *data.paths, *(earlier.paths if earlier else ())])
    check_extension(report, "a report")
    options = assessment_options(data, threshold, costs, by)
    options |= {"groups": groups} if groups else {}
    options |= {} if negative_rate is None else {"negative_rate": negative_rate}
    if no_outcome and (options or against or report):
        raise InputError("--no-outcome gives only stability. Leave out the options that need one.")
    options |= {"reference": earlier} if earlier else {}
    fitted = berkson.load(model)
    models = {str(path): berkson.load(path) for path in against or ()} | {str(model): fitted}
    n_columns = len({name for each in models.values() for name in each.recipe.scoring_kinds()}) + 1
    has_groups = any(each.groups for each in models.values())
    in_memory_only = ["--report"] * bool(report) + ["A model with groups"] * has_groups
    place = placing(data, n_columns, memory, scheduler, workers, in_memory_only)
    with working("Evaluating"), place as rows:
        result: Document
        if no_outcome:
            result = berkson.population_stability(fitted, rows, earlier)
        elif report:
            command = shown_command(context.params)
            result = berkson.report(fitted, rows, report, external=True, command=command, **options)
        else:
            result = berkson.evaluate(models if against else fitted, rows, **options)
    if as_json:
        notify(*result.notices)
        print_json(fitted.as_dict() | {"evaluation": result.to_dict()})
    else:
        print_document(result)
    if report:
        notify(f"Wrote {report}.")


def assessment_options(
    data: Data, threshold: str | None, costs: str | None, by: list[str] | None
) -> dict[str, Any]:
    """The options that were given, checked, as keywords for `validate`, `evaluate` or `report`."""
    from berkson.assess.decisions import chosen_thresholds

    numbers = {"threshold": _numbers("--threshold", threshold), "costs": _numbers("--costs", costs)}
    chosen_thresholds(**numbers)
    return {key: value for key, value in (numbers | {"by": split_names(by, data)}).items() if value}


def _numbers(name: str, text: str | None) -> Any:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"{name} is {text!r}. Give numbers, with commas between them.") from None
