"""The model file: round trips, old files, the schema, and files that must be refused."""

import json
import pickle
import subprocess
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_files import (
    FORMAT_1_KINDS,
    KINDS,
    OLD,
    SAMPLES,
    data_of,
    fitted,
    predictions,
    strictly,
    write_with_checksum,
)
from r_cases import read_data

import berkson
from berkson import InputError
from berkson.model import file
from berkson.model.format.records import schema
from berkson.tables import limits
from berkson.tables.sample import training_sample

SCHEMA = json.loads(Path(file.__file__).with_name("model.schema.json").read_text())
ROW = {"age": 20, "lwt": 120, "race": "white", "smoke": 1, "ftv": 1, "ptl": 0, "ui": 0}


def all_fields(value):
    if isinstance(value, tuple):
        return list(map(all_fields, value))
    if not is_dataclass(value):
        return value
    return {field.name: all_fields(getattr(value, field.name)) for field in fields(value)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_trip_changes_nothing(kind, tmp_path):
    model, path = fitted(kind), tmp_path / "model.json"
    model.save(path)
    jsonschema.validate(strictly(path), SCHEMA)
    for loaded in (berkson.load(path), pickle.loads(pickle.dumps(model))):
        assert predictions(loaded, kind).equals(predictions(model, kind))
        assert loaded.coef.equals(model.coef) and loaded.se.equals(model.se)
        np.testing.assert_equal(all_fields(loaded), all_fields(model))
        assert str(loaded.summary()) == str(model.summary())
        loaded.save(tmp_path / "again.json")
        assert (tmp_path / "again.json").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("folder", "kind"),
    [(OLD, kind) for kind in FORMAT_1_KINDS] + [(SAMPLES, kind) for kind in KINDS],
    ids=lambda value: getattr(value, "name", value),
)
def test_saved_samples_still_load_and_predict(folder, kind):
    model = berkson.load(folder / f"{kind}.json")
    expected = np.array(strictly(folder / "predictions.json")[kind], dtype=float)
    np.testing.assert_allclose(predictions(model, kind)[:4], expected, rtol=1e-12)
    assert "Intercept" in str(model.summary()) or "Intercept" not in model.names
    uninformative = sum(model.rows.left_out.values()) if model.is_within_groups else 0
    assert training_sample(model.recipe, data_of(kind)).nobs == model.nobs + uninformative


def without_prose(content):
    return json.loads(json.dumps(content), object_hook=lambda part: part | {"description": ""})


def test_the_published_schema_is_current():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    assert without_prose(schema()) == without_prose(SCHEMA)


@pytest.mark.parametrize("kind", ["features", "cloglog", "ordinal", "conditional", "mixed_slopes"])
def test_a_new_process_predicts_the_same_without_the_heavy_libraries(kind, tmp_path):
    fitted(kind).save(tmp_path / "model.json")
    data_of(kind).to_csv(tmp_path / "data.csv", index=False)
    script = (
        "import sys, berkson; from berkson.model.scoring import score;"
        "print(score(berkson.load('model.json'), 'data.csv').probability.tolist());"
        "print({'formulaic', 'numba', 'pandas', 'sklearn', 'scipy'} & sys.modules.keys() or [])"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).splitlines()
    expected = fitted(kind).predict(data_of(kind)).to_numpy().tolist()
    assert [json.loads(line) for line in lines] == [expected, []]


def test_size_does_not_grow_with_the_rows(tmp_path):
    small = pd.DataFrame({"x": np.repeat([0, 0, 1, 1], [30, 10, 10, 30])})
    small["y"] = np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
    sizes = []
    for data in (small, pd.concat([small] * 1000)):
        model = berkson.fit("y ~ x", data)
        model.save(tmp_path / "model.json")
        sizes.append([(tmp_path / "model.json").stat().st_size, len(pickle.dumps(model))])
    np.testing.assert_allclose(*sizes, rtol=0.1)


def test_odd_text_is_kept_and_cannot_drive_a_terminal(tmp_path):
    levels = ["北京", "a\x1b[2J", "b\x9b2J", 'c"\\\u202e']
    data = {"y": [0, 1] * 8, "城市": np.repeat(levels, 4).tolist()}
    berkson.fit("y ~ 城市", data).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text(encoding="utf-8")
    assert "北京" in text and not set(text) & set("\x1b\x9b\u202e")
    assert berkson.load(tmp_path / "model.json").predict(data).notna().all()


def test_reformatting_is_no_edit(tmp_path):
    content = strictly(OLD / "features.json")
    text = json.dumps(content, indent=1, sort_keys=True).replace(".0,", ",").replace("\n", "\r\n")
    (tmp_path / "model.json").write_text(text, encoding="utf-8-sig", newline="")
    original = berkson.load(OLD / "features.json")
    assert berkson.load(tmp_path / "model.json").coef.equals(original.coef)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "not a model file"),
        (lambda text: "[1, 2]", "not a Berkson model"),
        (lambda text: "[" * 100_000, "not a model file"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "Upgrade"),
        (lambda text: text.replace('"version": 1', '"version": "1"'), "version"),
        (lambda text: text.replace('"age": -0.0', '"age": -0.1'), "checksum"),
        (lambda text: text.replace('"age": -0.0', '"age": NaN, "x": 0.0'), "damaged"),
        (lambda text: text.replace('"recipe"', '"recipes"'), "checksum"),
    ],
)
def test_damage_is_reported(change, message, tmp_path):
    (tmp_path / "model.json").write_text(change((OLD / "plain.json").read_text()))
    with pytest.raises(InputError, match=message):
        berkson.load(tmp_path / "model.json")


def test_other_things_that_are_no_model(tmp_path, monkeypatch):
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(fitted("plain")))
    for name in ("model.pickle", "absent.json", "."):
        with pytest.raises(InputError, match=r"not a model file|Cannot read"):
            berkson.load(tmp_path / name)
    monkeypatch.setattr(limits, "MODEL_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="limit is 1,000"):
        berkson.load(OLD / "plain.json")
    with pytest.raises(InputError, match="limit is 1,000"):
        fitted("plain").save(tmp_path / "large.json")


def test_a_file_cannot_run_code(tmp_path):
    attack = f"open({str(tmp_path / 'made')!r}, 'w')"
    content, path = strictly(OLD / "aliased.json"), tmp_path / "model.json"
    content["settings"]["formula"] = f"low ~ I({attack})"
    write_with_checksum(content, path)
    assert berkson.load(path).predict(data_of("aliased")).notna().all()
    content["recipe"]["design"]["features"][2]["expression"] |= {
        "function": "eval",
        "arguments": [attack],
    }
    write_with_checksum(content, path)
    with pytest.raises(InputError, match="'eval' is not a function"):
        berkson.load(path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "change", [{"n_parameters": 10**400}, {"nobs": 10**400}, {"null_loglik": -1e308}]
)
def test_impossible_statistics_are_refused(change, tmp_path):
    content = strictly(OLD / "features.json")
    content["statistics"] |= change
    write_with_checksum(content, tmp_path / "forged.json")
    with pytest.raises(InputError, match="statistics"):
        berkson.load(tmp_path / "forged.json")


def test_a_forged_likelihood_cannot_crash_the_summary(tmp_path):
    content = strictly(OLD / "features.json")
    content["statistics"]["loglik"] = -1e9
    write_with_checksum(content, tmp_path / "forged.json")
    assert "-1,000,000,000" in str(berkson.load(tmp_path / "forged.json").summary())


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        if key != "covariance_root":
            yield from places(node[key])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from(
        [
            OLD / "features.json",
            SAMPLES / "multinomial_infinite.json",
            SAMPLES / "ordinal_aliased.json",
        ]
    ),
    st.integers(0, 10_000),
    st.sampled_from([None, -1, 0, 3, 10**30, 1e300, "", "age", "poly", [], {}, [[]], True, ...]),
)
def test_any_forged_field_scores_or_is_refused(tmp_path_factory, sample, position, value):
    content, path = strictly(sample), tmp_path_factory.getbasetemp() / "forged.json"
    everywhere = list(places(content))
    node, key = everywhere[position % len(everywhere)]
    if value is ...:
        del node[key]
    else:
        node[key] = value
    write_with_checksum(content, path)
    try:
        found = berkson.load(path).predict(ROW, interval=0.9)
    except InputError:
        return
    assert len(found) == 1


def test_a_misleading_extension_is_refused(tmp_path):
    model = berkson.fit("low ~ age", read_data("birthwt"))
    with pytest.raises(InputError, match="json"):
        model.save(tmp_path / "model.pkl")
    assert not list(tmp_path.iterdir())
