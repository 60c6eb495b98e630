"""`berkson.report`: assess a model, and write the page."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from berkson.assess.assessment import check_model
from berkson.assess.evaluation import Evaluation, evaluate
from berkson.assess.groups import kind_name, recipe_for
from berkson.assess.validation import Validation, validate
from berkson.errors import InputError
from berkson.manuscript.effects import first_table
from berkson.manuscript.sheet import Labels
from berkson.model.effects import effects_of, leading_variables
from berkson.model.model import Model
from berkson.model.training import require_own_fit
from berkson.output import PathLike, check_extension, check_output, write_text
from berkson.present.records import Block, Document
from berkson.report_page import (
    about_data,
    about_groups,
    about_model,
    about_performance,
    checklists,
    effect_study,
    opening,
    reproduction,
)
from berkson.report_page.layout import render
from berkson.tables.opening import open_source
from berkson.tables.sample import new_sample, training_sample
from berkson.tables.wording import did_you_mean

AUTOMATIC_SUBGROUPS = 3
MOST_AUTOMATIC_LEVELS = 6


def report(
    model: Model,
    data: Any,
    path: PathLike,
    *,
    exposure: str | None = None,
    external: bool = False,
    by: str | Sequence[str] | None = None,
    title: str | None = None,
    labels: Mapping[str, str] | None = None,
    validation: Validation | None = None,
    command: Sequence[str] | None = None,
    **options: Any,
) -> Any:
    """Write one self-contained HTML page on `model`, and return the assessment that it shows.

    `data` is the training data and `options` are those of `validate`; or, with `external=True`,
    it is new data and they are those of `evaluate`. Without `by`, the subgroups are those of a few
    categorical predictors. `command` is the command line to show in place of Python code.
    `labels` are as in `table`. A `validation` of this model is shown as it is, and not repeated.

    With an `exposure`, the page is on that variable's effect, and its tables are returned. `by`
    then names the subgroups of the standardised risks.
    """
    check_model(model)
    require_own_fit(model, "A report")
    source = open_source(first := first_table([model], data))
    check_output(path, source.paths)
    check_extension(path, "a report")
    _check_options(model, exposure, external, options)
    own_options: dict[str, Any]
    own_options = {"exposure": exposure, "external": external or None, "by": by, "title": title}
    own_options |= {"labels": labels, "validation": validation}
    given = options | {name: value for name, value in own_options.items() if value is not None}
    if validation is not None:
        _check_validation(model, validation, given)
    hidden = {name: ... for name in ("reference", "validation") if name in given}  # they hold rows
    code = reproduction.section(model, source.paths, command, given | hidden)
    summary, words = model.summary(), Labels(labels, source)
    named = Labels(labels, None).of  # a file's own labels may be too long for a title
    outcome = named(model.outcome.label)
    groups = about_groups.section(model, summary)
    if exposure is not None:
        exposure = model.design.variable(exposure).name
        sample = replace(training_sample(model.recipe, source), account=model.rows)
        tables = source if first is data else data
        sections = effect_study.sections(model, tables, sample, exposure, by, words, labels)
        diagnostics = about_model.diagnostics_section(model, summary, source, sample)
        sections += [groups, diagnostics, code, checklists.strobe()]
        heading = title or f"The association of {named(exposure)} with {outcome}"
        write_text(path, render(heading, opening.subtitle(model), sections))
        return Document([part for s in sections for part in s.parts if isinstance(part, Block)])
    effects = effects_of(model)
    leading = leading_variables(effects)
    subgroups = _automatic_subgroups(model, leading) if by is None else by
    assess = evaluate if external else validate
    result = validation or assess(model, source, by=subgroups, **options)
    sample = (training_sample if validation else new_sample)(recipe_for(model, source), source)
    account = result.account if isinstance(result, Evaluation) else model.rows
    sample = replace(sample, account=account) if model.groups else sample
    sections = [
        opening.section(model, sample, result),
        about_data.by_outcome(sample, result.predictions.views, leading, words),
        about_model.effects_section(model, summary, effects, leading),
        groups,
        *about_performance.sections(result),
        about_model.diagnostics_section(model, summary, None if external else source, sample),
        about_model.equation_section(model),
        code,
        checklists.tripod(result.tables, external),
    ]
    kind = "conditional" if kind_name(model) == "conditional" else "prediction"
    heading = title or f"A {kind} model for {outcome}"
    write_text(path, render(heading, opening.subtitle(model, result), sections))
    return result


def _check_options(
    model: Model, exposure: str | None, external: bool, given: Iterable[str]
) -> None:
    known = list(inspect.signature(evaluate if external else validate).parameters)[2:]
    if unknown := [name for name in given if name not in known]:
        advice = did_you_mean(unknown[0], ["exposure", "title", "labels", *known], "Its options")
        raise InputError(f"This report has no option {unknown[0]!r}. {advice}")
    if exposure is not None and (others := [*given, *["external"] * external]):
        raise InputError(
            f"{others[0]} is for a report on predictions, and exposure asks for one on an effect. "
            "Leave out one of the two."
        )
    if exposure is not None and model.penalty is not None:
        raise InputError(
            "A penalty shrinks the exposure's effect and, like a bound, leaves it no valid "
            "interval. Fit without one for a report on an effect."
        )


def _check_validation(model: Model, validation: object, given: Iterable[str]) -> None:
    if not isinstance(validation, Validation) or validation.model is not model:
        raise InputError("validation must be what berkson.validate returned for this very model.")
    if others := [name for name in given if name not in ("validation", "title", "labels")]:
        raise InputError(
            f"The validation is done, so {others[0]} cannot apply. Leave out one of the two."
        )


def _automatic_subgroups(model: Model, leading: Sequence[str]) -> list[str]:
    if kind_name(model) == "conditional":  # a predictor's levels would split the sets
        return []
    variables = (model.design.variables[name] for name in leading if name in model.design.variables)
    few_valued = [
        variable.name
        for variable in variables
        if variable.kind == "binary" or 2 <= len(variable.levels) <= MOST_AUTOMATIC_LEVELS
    ]
    # Within a level of the only predictor there is nothing left to rank by.
    return few_valued[:AUTOMATIC_SUBGROUPS] if len(leading) > 1 else []
