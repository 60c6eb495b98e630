"""Where the report meets the TRIPOD+AI checklist (Collins and others, BMJ, 2024)."""

from collections.abc import Container, Sequence

from berkson.present.records import Column, Table

NOTHING = "\N{EM DASH}"


def tripod_table(is_external: bool, tables: Container[str]) -> Table:
    has_subgroups, has_sites = "subgroups" in tables, "sites" in tables
    subgroups = "Performance by subgroup" if has_subgroups else NOTHING
    flow = "The flow into the data" + "; a comparison with the training data" * is_external
    items = [
        ("1-4", "Title, abstract, background, objectives", NOTHING, "All of them"),
        (
            "5-6",
            "Data and participants",
            NOTHING,
            "Sources, dates, setting, eligibility, treatment",
        ),
        ("7", "Data preparation", "Rows left out", "Cleaning and checks done beforehand"),
        ("8", "Outcome", "The class modelled", "Definition, time horizon, assessors, blinding"),
        ("9", "Predictors", "Those in the model", "Why they were chosen; how and when measured"),
        (
            "10",
            "Sample size",
            "Riley's criteria" if "sample_size" in tables else "Observations and events",
            "How the size was arrived at",
        ),
        ("11", "Missing data", "Counts by column; their handling", "Why values are missing"),
        (
            "12",
            "Analytical methods",
            "Model, tuning, validation, measures",
            "Any steps tried before",
        ),
        ("13", "Class imbalance", "No rebalancing is applied", "Any that was done beforehand"),
        ("14", "Fairness", subgroups, "Which groups matter, and what was done for them"),
        (
            "15",
            "Model output",
            "Probabilities and decisions from them",
            "Why a threshold was chosen",
        ),
        (
            "16",
            "Training and evaluation data",
            "The predictors in the new data" if is_external else NOTHING,
            "How the two differ" if is_external else "How any external data differ",
        ),
        ("17", "Ethical approval", NOTHING, "Approval and consent"),
        ("18", "Open science", "Code and versions", "Funding, interests, protocol, data sharing"),
        ("19", "Patient and public involvement", NOTHING, "Its extent"),
        ("20", "Participants", "Rows used; predictors by outcome", flow),
        ("21", "Model development", "Observations and events", NOTHING),
        ("22", "Model specification", "The full equation", "Any limits on its use"),
        (
            "23",
            "Model performance",
            "Estimates with intervals; plots" + "; each site" * has_sites,
            NOTHING if has_sites else "Variation between sites",
        ),
        ("24", "Model updating", NOTHING, "Any recalibration"),
        ("25-27", "Interpretation, limitations, usability", "Automatic warnings", "The discussion"),
    ]
    return checklist_table("tripod", "TRIPOD+AI items", items)


def checklist_table(key: str, title: str, items: Sequence[Sequence[str]]) -> Table:
    columns = [
        Column("item", "Item", "text"),
        Column("topic", "Topic", "text"),
        Column("covered", "In this report", "text"),
        Column("to_add", "For the author to add", "text"),
    ]
    rows = [(item.replace("-", "\N{EN DASH}\N{WORD JOINER}"), *rest) for item, *rest in items]
    note = "A guide by topic. The checklist itself has sub-items, and is the authority."
    return Table(key, title, columns, rows, [note])
