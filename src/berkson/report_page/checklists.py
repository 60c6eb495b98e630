"""Where a report meets the TRIPOD+AI or STROBE checklist, and what it leaves to the author."""

from collections.abc import Container

from berkson.present.records import Heading, Table
from berkson.report_page.layout import Section

_HEADS = {
    "item": "Item",
    "topic": "Topic",
    "covered": "In this report",
    "to_add": "For the author to add",
}
_TRIPOD = """\
1-4 | Title, abstract, background, objectives | | All of them
5-6 | Data and participants | | Sources, dates, setting, eligibility, treatment
7 | Data preparation | Rows left out | Cleaning and checks done beforehand
8 | Outcome | The class modelled | Definition, time horizon, assessors, blinding
9 | Predictors | Those in the model | Why they were chosen; how and when measured
10 | Sample size | {size} | How the size was arrived at
11 | Missing data | Counts by column; their handling | Why values are missing
12 | Analytical methods | Model, tuning, validation, measures | Any steps tried before
13 | Class imbalance | No rebalancing is applied | Any that was done beforehand
14 | Fairness | {subgroups} | Which groups matter, and what was done for them
15 | Model output | Probabilities and decisions from them | Why a threshold was chosen
16 | Training and evaluation data | {new_data} | How {compared} differ
17 | Ethical approval | | Approval and consent
18 | Open science | Code and versions | Funding, interests, protocol, data sharing
19 | Patient and public involvement | | Its extent
20 | Participants | Rows used; predictors by outcome | The flow into the data{training}
21 | Model development | Observations and events |
22 | Model specification | The full equation | Any limits on its use
23 | Model performance | Estimates with intervals; plots{sites} | {variation}
24 | Model updating | | Any recalibration
25-27 | Interpretation, limitations, usability | Automatic warnings | The discussion"""
_STROBE = """\
1-3 | Title, abstract, background, aims | | All of them, with the hypothesis
4-6 | Design, setting, participants | | Places, dates, eligibility, any matching
7 | Variables | Outcome, exposure, adjustment | Definitions; why these confounders
8 | Measurement | | Each variable's source; whether alike in all groups
9 | Bias | | What was done to limit it
10 | Study size | Rows and events | How the size was arrived at
11 | Quantitative variables | Units and curves in the formula | Why that form
12 | Statistical methods | Model, intervals, handling of gaps | Sensitivity analyses
13 | Flow of participants | Rows left out, and why | The stages before the data
14 | Descriptive data | Characteristics by exposure; gaps | Length of follow-up
15 | Outcome data | Events |
16 | Main results | Crude and adjusted effects; any risks | The period of the risks
17 | Other analyses | Any interactions in the model | Any others that were tried
18-21 | Findings, limitations, reach | Automatic warnings | The discussion
22 | Funding | | Its source, and the funders' role"""


def tripod(tables: Container[str], is_external: bool) -> Section:
    items = _TRIPOD.format(
        size="Riley's criteria" if "sample_size" in tables else "Observations and events",
        subgroups="Performance by subgroup" * ("subgroups" in tables),
        new_data="The predictors in the new data" * is_external,
        compared="the two" if is_external else "any external data",
        training="; a comparison with the training data" * is_external,
        sites="; each site" * ("sites" in tables),
        variation="Variation between sites" * ("sites" not in tables),
    )
    scope = "studies of clinical prediction models"
    return _section("tripod", "TRIPOD+AI", "Collins and others, BMJ, 2024", scope, items)


def strobe() -> Section:
    scope = "cohort, case-control and cross-sectional studies; a randomised trial follows CONSORT"
    return _section("strobe", "STROBE", "von Elm and others, 2007", scope, _STROBE)


def _section(key: str, name: str, source: str, scope: str, items: str) -> Section:
    rows = [[cell.strip() or "\N{EM DASH}" for cell in x.split("|")] for x in items.splitlines()]
    rows = [[item.replace("-", "\N{EN DASH}\N{WORD JOINER}"), *rest] for item, *rest in rows]
    columns = [Heading(*head, "text") for head in _HEADS.items()]
    note = "This is a guide by topic. The checklist itself has sub-items, and is the authority."
    introduction = (
        f"{name} ({source}) is the reporting guideline for {scope}. This report supplies the parts "
        "that come from the data."
    )
    table = Table(key, f"{name} items", columns, rows, [note])
    return Section(key, "Reporting checklist", [introduction, table])
