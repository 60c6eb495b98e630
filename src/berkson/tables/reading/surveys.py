"""The rows of questions and tags that survey platforms put under an export's header."""

import re
from itertools import zip_longest

_QUALTRICS_TAG = re.compile(r"""\{["']ImportId["']""")
_QUALTRICS_COLUMNS = {"startdate", "enddate", "recordeddate", "responseid", "ipaddress", "progress"}
_SURVEYMONKEY_TAGS = {"Response", "Open-Ended Response"}


def holds_import_tags(row: list[str]) -> bool:
    return any(map(_QUALTRICS_TAG.match, row))


def survey_header(rows: list[list[str]]) -> tuple[list[str], int] | None:
    """If these rows open as an export does: its column names, and how many rows they take."""
    if len(rows) < 3:
        return None
    header, second, *body = rows
    if holds_import_tags(second) or holds_import_tags(body[0]):
        return header, 2 + holds_import_tags(body[0])
    pairs = list(zip_longest(header[:100], second[:100], fillvalue=""))
    if any(_letters(name) == "collectorid" and not cell for name, cell in pairs) and any(second):
        return _with_choices(header, second), 2
    # A question is not among the answers below it, nor is it a number.
    prompts = [
        (name, cell)
        for field, (name, cell) in enumerate(pairs)
        if _letters(cell) and not any(cell in row[field : field + 1] for row in body)
    ]
    if any(_letters(name) == _letters(cell) in _QUALTRICS_COLUMNS for name, cell in prompts):
        return header, 2  # Qualtrics leaves the tags out of a workbook
    if any(cell and not _letters(cell) for _, cell in pairs):
        return None
    if any(cell in _SURVEYMONKEY_TAGS for _, cell in prompts):
        return _with_choices(header, second), 2
    n_asked = sum(
        " " in cell and ("?" in cell or bool(re.match(r"Q[0-9]", name))) for name, cell in prompts
    )
    is_all_prompts = len(prompts) == sum(map(bool, second[:100])) > 1
    return (header, 2) if is_all_prompts and n_asked > max(1, len(prompts) / 3) else None


def _with_choices(header: list[str], choices: list[str]) -> list[str]:
    """SurveyMonkey asks a question once, above the columns of all its choices."""
    names, question = [], ""
    for name, choice in zip_longest(header, choices, fillvalue=""):
        question = name or question
        is_choice = choice and choice not in _SURVEYMONKEY_TAGS
        names.append(f"{question} - {choice}" if is_choice else name)
    return names


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).lower()
