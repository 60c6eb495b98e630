"""From format 1 to format 2, on the decoded JSON. Format 1 is closed, so this never changes.

Every field keeps its place. Those that only format 2 has are absent, and their defaults score as
format 1 did: classes have no order, an unseen level has no risk, and an aliased model scores
every row.
"""

from typing import Any, NamedTuple

from berkson.errors import InputError


class _Record(NamedTuple):
    plain: str  # its fields that hold no record, apart from those below
    nested: dict[str, str] = {}  # noqa: RUF012 (by field, the record that it holds or lists)
    defaults: dict[str, Any] = {}  # noqa: RUF012 (fields that format 2 does not let a file omit)


_ROLES = dict.fromkeys(["counts", "weights", "trials", "offset", "cluster"]) | {"missing": "drop"}
_READING = "name levels spellings na unit"
_FORMAT_1 = {
    "file": _Record(
        "format version written_by checksum event method notices coefficients "
        "scoring_coefficients standard_errors aliased covariance_root",
        {"penalty": "fitted penalty"}
        | {n: n for n in ("settings", "separation", "profile", "statistics", "rows", "recipe")},
    ),
    "settings": _Record(
        "formula",
        {"penalty": "penalty"},
        _ROLES
        | dict.fromkeys(["positive", "baseline", "penalty"])
        | {"method": "auto", "cov": "model"},
    ),
    "penalty": _Record(
        "",
        defaults={"l1_ratio": 1.0, "strength": None, "standardize": True, "grid": []}
        | {"factors": {}, "lower": {}, "upper": {}, "folds": 10, "rule": "min", "seed": 0},
    ),
    "fitted penalty": _Record(
        "strength", {"asked": "penalty", "tuning": "tuning"}, {"tuning": None}
    ),
    "tuning": _Record("strengths mean standard_error n_folds rule"),
    "separation": _Record("complete n_rows signs direction finite_part"),
    "profile": _Record("lower upper p"),
    "statistics": _Record(
        "loglik null_loglik saturated_loglik nobs n_parameters class_totals iterations",
        defaults={"log_arrangements": 0.0, "n_clusters": None, "penalised_loglik": None},
    ),
    "rows": _Record("n_read n_used left_out imputed"),
    "recipe": _Record("", {name: name for name in ("design", "outcome", "roles", "fingerprint")}),
    "design": _Record(
        "intercept imputes sparse_columns sparse_from_zero",
        {"predictors": "predictor", "features": "feature", "terms": "term"},
    ),
    "predictor": _Record(f"{_READING} kind typical reference quantiles imputed"),
    "feature": _Record("label reference levels", {"expression": "expression"}),
    "expression": _Record("type name function learnt", {"arguments": "expression"}),
    "term": _Record("label", {"products": "product"}),
    "product": _Record("features all_levels"),
    "outcome": _Record(
        "label classes values_are baseline reason pooled",
        {"expression": "expression", "columns": "column"},
    ),
    "column": _Record(_READING),
    "roles": _Record("", defaults=_ROLES),
    "fingerprint": _Record("n_rows outcome predictors joint"),
}


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Changes `content` in place. Its types are checked afterwards, as those of format 2."""
    _complete([content], "file")
    content["version"] = 2
    if isinstance(content.get("settings"), dict):
        content["settings"]["link"] = "logit"
    return content


def _complete(values: list[Any], name: str) -> None:
    """Refuse the fields that format 1 lacks and fill its defaults, in all records of one kind."""
    plain, nested, defaults = _FORMAT_1[name]
    records = [value for value in values if type(value) is dict]
    if unknown := set().union(*records).difference(plain.split(), nested, defaults):
        raise InputError(f"format 1 has no field {min(unknown)!r} in its {name}")
    for record in records if defaults else ():
        record.update(defaults | record)
    for field, inner in nested.items():
        held = [record[field] for record in records if field in record]
        if held:
            _complete([x for one in held for x in (one if type(one) is list else (one,))], inner)
