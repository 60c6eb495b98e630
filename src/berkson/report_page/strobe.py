"""Where the report on an effect meets the STROBE checklist (von Elm and others, 2007)."""

from berkson.report_page.layout import Section
from berkson.report_page.tripod import NOTHING, checklist_table

_ITEMS = [
    ("1-3", "Title, abstract, background, aims", NOTHING, "All of them, with the hypothesis"),
    ("4-6", "Design, setting, participants", NOTHING, "Places, dates, eligibility, any matching"),
    ("7", "Variables", "Outcome, exposure, adjustment", "Definitions; why these confounders"),
    ("8", "Measurement", NOTHING, "Each variable's source; whether alike in all groups"),
    ("9", "Bias", NOTHING, "What was done to limit it"),
    ("10", "Study size", "Rows and events", "How the size was arrived at"),
    ("11", "Quantitative variables", "Units and curves in the formula", "Why that form"),
    ("12", "Statistical methods", "Model, intervals, handling of gaps", "Sensitivity analyses"),
    ("13", "Flow of participants", "Rows left out, and why", "The stages before the data"),
    ("14", "Descriptive data", "Characteristics by exposure; gaps", "Length of follow-up"),
    ("15", "Outcome data", "Events", NOTHING),
    ("16", "Main results", "Crude and adjusted effects; any risks", "The period of the risks"),
    ("17", "Other analyses", "Any interactions in the model", "Any others that were tried"),
    ("18-21", "Findings, limitations, reach", "Automatic warnings", "The discussion"),
    ("22", "Funding", NOTHING, "Its source, and the funders' role"),
]


def section() -> Section:
    introduction = (
        "STROBE (von Elm and others, 2007) is the reporting guideline for cohort, case-control "
        "and cross-sectional studies; a randomised trial follows CONSORT instead. This report "
        "supplies the parts that come from the data."
    )
    table = checklist_table("strobe", "STROBE items", _ITEMS)
    return Section("strobe", "Reporting checklist", [introduction, table])
