"""The format's records against the live classes, the migration, and what the manual promises."""

import math
from dataclasses import fields
from itertools import pairwise
from statistics import NormalDist

import msgspec
import numpy as np
import pandas as pd
import pytest
from model_files import (
    FORMAT_1_KINDS,
    OLD,
    SAMPLES,
    data_of,
    fitted,
    strictly,
    write_with_checksum,
)

import berkson
from berkson import InputError
from berkson.inference.estimability import NullSpace
from berkson.inference.records import Separation
from berkson.model.format import records
from berkson.model.format.conversion import COPIED
from berkson.model.settings import METHODS

RECORD = msgspec.inspect.StructType | msgspec.inspect.DataclassType
FILE = msgspec.inspect.type_info(records.ModelFile)


def records_in(info):
    """The records that a type holds directly, or in a union, list or dict."""
    if isinstance(info, RECORD):
        return [info]
    inner = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
    return [r for part in (*getattr(info, "types", ()), *inner) if part for r in records_in(part)]


def pairs_of_records():
    """Each live record that is copied to the file, and the format's record for it."""
    stored = {field.name: field.type for field in FILE.fields}
    waiting = [(msgspec.inspect.type_info(kind), stored[name]) for name, kind in COPIED.items()]
    found = {}
    while waiting:
        for live, own in zip(*map(records_in, waiting.pop()), strict=True):
            if live.cls not in found:
                found[live.cls] = live, own
                types = {field.name: field.type for field in own.fields}
                waiting += [(f.type, types[f.name]) for f in live.fields if f.name in types]
    return list(found.values())


def test_the_format_has_every_field_of_the_live_classes():
    """If this fails, add the field to model/format/, with a default that means "as before"."""
    assert COPIED.keys() <= {field.name for field in FILE.fields}
    for live, own in pairs_of_records():
        assert {f.name for f in live.fields} == {f.name for f in own.fields}, live.cls
    # These are converted by hand, in conversion.py and layout.py.
    assert {f.name for f in fields(Separation)} == set(records.Separation.__struct_fields__)
    assert len(fields(NullSpace)) == 5


def test_a_field_that_is_left_out_means_the_same_on_both_sides():
    def default(field):
        return field.default_factory() if callable(field.default_factory) else field.default

    for live, own in pairs_of_records():
        omits = (
            getattr(live.cls, "__struct_config__", None)
            and live.cls.__struct_config__.omit_defaults
        )
        stored = {field.name: field for field in own.fields}
        for field in live.fields:
            if (omits and not field.required) or not stored[field.name].required:
                assert default(field) == default(stored[field.name]), (live.cls, field.name)


def test_the_format_has_every_choice_of_the_live_classes():
    def choices(info):
        own = getattr(info, "values", ())
        return {*own}.union(*map(choices, getattr(info, "types", ())))

    checked_in_code = {"method": METHODS}
    for live, own in pairs_of_records():
        stored = {field.name: choices(field.type) for field in own.fields}
        for field in live.fields:
            wanted = {*checked_in_code.get(field.name, choices(field.type))}
            assert wanted <= stored[field.name], (live.cls, field.name)


def test_every_record_is_the_formats_own_and_closed():
    waiting, seen = [FILE], set()
    while waiting:
        record = waiting.pop()
        if record.cls not in seen:
            seen.add(record.cls)
            assert record.cls.__module__.startswith("berkson.model.format.")
            assert record.forbid_unknown_fields and record.cls.__struct_config__.frozen
            waiting += [inner for field in record.fields for inner in records_in(field.type)]
    assert len(seen) == len(records.schema()["$defs"])


def objects_in(node):
    if isinstance(node, dict):
        yield node
    for part in node.values() if isinstance(node, dict) else node if type(node) is list else ():
        yield from objects_in(part)


@pytest.mark.parametrize("folder", [OLD, SAMPLES], ids=["format1", "format2"])
@pytest.mark.parametrize("kind", ["features", "firth", "ridge", "aliased"])
def test_an_unknown_field_is_refused_at_every_depth(folder, kind, tmp_path):
    content, path = strictly(folder / f"{kind}.json"), tmp_path / "model.json"
    for node in list(objects_in(content)):
        node["novel"] = [True]
        write_with_checksum(content, path)
        with pytest.raises(InputError):
            berkson.load(path)
        del node["novel"]


@pytest.mark.parametrize(
    ("place", "field", "value"),
    [
        (lambda file: file["settings"], "link", "probit"),
        (lambda file: file["settings"], "link", "logit"),
        (lambda file: file, "averages_unseen_levels", True),
        (lambda file: file, "error_df", 3.0),
        (lambda file: file["recipe"]["outcome"], "ordered", True),
        (lambda file: file["recipe"]["outcome"]["columns"][0], "decimal", ","),
        (lambda file: file["recipe"]["design"]["predictors"][0], "largest", 1.0),
    ],
)
def test_format_1_has_none_of_format_2s_fields(place, field, value, tmp_path):
    content = strictly(OLD / "plain.json")
    place(content)[field] = value
    write_with_checksum(content, tmp_path / "model.json")
    with pytest.raises(InputError, match=f"format 1 has no field '{field}'"):
        berkson.load(tmp_path / "model.json")


@pytest.mark.parametrize("kind", FORMAT_1_KINDS)
def test_format_1_opens_whole_and_every_field_keeps_its_place(kind, tmp_path):
    berkson.load(OLD / f"{kind}.json").save(tmp_path / "model.json")
    old, new = strictly(OLD / f"{kind}.json"), strictly(tmp_path / "model.json")
    assert (new["version"], new["settings"].pop("link")) == (2, "logit")
    for name, errors in (old.pop("standard_errors", None) or {}).items():
        found = pd.Series(new["standard_errors"][name], dtype=float)
        pd.testing.assert_series_equal(found, pd.Series(errors, dtype=float), rtol=1e-12, atol=0)
    anew = {"version", "written_by", "checksum", "standard_errors"}
    assert {k: new[k] for k in new.keys() - anew} == {k: old[k] for k in old.keys() - anew}


def test_format_1_keeps_its_own_defaults(tmp_path):
    content = strictly(OLD / "ridge.json")
    content["settings"] = {"formula": "low ~ age + race", "penalty": {"l1_ratio": 0}}
    content["recipe"]["roles"] = {}
    write_with_checksum(content, tmp_path / "model.json")
    model, whole = berkson.load(tmp_path / "model.json"), berkson.load(OLD / "ridge.json")
    assert (model.settings, model.recipe) == (whole.settings, whole.recipe)
    assert model.settings.penalty.standardize is True
    assert model.predict({"age": 20, "race": "unseen"}).isna().all()


@pytest.mark.parametrize("change", [{"link": "cauchit"}, {"cov": "novel"}, {"novel": 7}])
def test_a_later_releases_addition_asks_for_an_upgrade(change, tmp_path):
    content = strictly(SAMPLES / "plain.json") | {"written_by": "berkson 99.0"}
    content["settings"] |= change
    write_with_checksum(content, tmp_path / "model.json")
    with pytest.raises(InputError, match=r"berkson 99\.0.*(cauchit|novel).*Upgrade"):
        berkson.load(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("multinomial", lambda f: f["settings"].update(link="probit"), "two classes or ordered"),
        ("ordinal", lambda f: f["coefficients"]["thresholds"].update(Low=9.0), "out of order"),
        ("ordinal", lambda f: f["coefficients"]["thresholds"].pop("Low"), "number of coeff"),
        ("ordinal", lambda f: f["recipe"]["outcome"].pop("ordered"), "number of coeff"),
        ("ordinal", lambda f: f["covariance_root"].pop(), "covariance"),
    ],
)
def test_parts_that_disagree_are_refused(kind, change, message, tmp_path):
    content = strictly(SAMPLES / f"{kind}.json")
    change(content)
    write_with_checksum(content, tmp_path / "model.json")
    with pytest.raises(InputError, match=message):
        berkson.load(tmp_path / "model.json")


DISTRIBUTIONS = {
    "logit": lambda t: 1 / (1 + math.exp(-t)),
    "probit": NormalDist().cdf,
    "cloglog": lambda t: -math.expm1(-math.exp(t)),
}


@pytest.mark.parametrize("link", DISTRIBUTIONS)
@pytest.mark.parametrize("ordered", [False, True])
def test_the_manuals_arithmetic_gives_the_predictions(link, ordered, tmp_path):
    formula = f"{'ptl' if ordered else 'low'} ~ age + smoke"
    model = berkson.fit(formula, data_of("plain"), link=link, ordered=ordered, offset="lwt_offset")
    model.save(tmp_path / "model.json")
    stored, row = strictly(tmp_path / "model.json"), {"age": 31, "smoke": 1, "lwt_offset": 0.3}
    cdf, groups = DISTRIBUTIONS[stored["settings"]["link"]], stored["coefficients"]
    slopes = groups["slopes" if ordered else stored["event"]]
    score = row["lwt_offset"] + sum(b * row.get(name, 1) for name, b in slopes.items())
    expected = [cdf(score)]
    if ordered:
        classes = stored["recipe"]["outcome"]["classes"]
        below = [cdf(groups["thresholds"][name] - score) for name in classes[:-1]]
        expected = [[high - low for low, high in pairwise([0, *below, 1])]]
    np.testing.assert_allclose(model.predict(row), expected, rtol=1e-10)


def test_names_that_look_alike_stay_apart(tmp_path):
    random, order = np.random.default_rng(0), ["a", "b|c", "a|b", "c"]
    data = {"y": random.choice(order, 80), "a|b|c": random.normal(size=80)}
    data["c"] = random.normal(size=80)
    model = berkson.fit("y ~ .", data, ordered=order)
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(berkson.load(tmp_path / "model.json").estimates, model.estimates)


def test_unknown_variances_are_null_rows(tmp_path):
    model = fitted("ordinal_many_robust")
    model.save(tmp_path / "model.json")
    root = strictly(tmp_path / "model.json")["covariance_root"]
    assert None not in root[:3] and root[3:] == [None] * (model.outcome.n_classes - 1)


def test_the_file_grows_only_in_step_with_the_classes(tmp_path):
    random, n = np.random.default_rng(0), 11_602
    data = pd.DataFrame({"x": random.normal(size=n), "z": random.normal(size=n)})
    model = berkson.fit("y ~ x + z", data.assign(y=data.x + random.logistic(size=n)), ordered=True)
    model.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 250 * n
    loaded = berkson.load(tmp_path / "model.json")
    assert loaded.se.equals(model.se) and loaded.predict(data[:2]).equals(model.predict(data[:2]))
