"""The model file: round trips, old files, the schema, and files that must be refused."""

import json
import pickle
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from r_cases import read_data

import berkson
from berkson import InputError, Penalty
from berkson.model import file
from berkson.model.format.records import schema
from berkson.tables import limits
from berkson.tables.sample import training_sample

OLD = Path(__file__).parent / "format1"
SCHEMA = json.loads(Path(file.__file__).with_name("model.schema.json").read_text())
EVERY_FEATURE = (
    "low ~ rcs(age, 3) + poly(lwt, 2):smoke + C(race, ref='white') * scale(log(lwt)) + C(ftv > 0)"
    " + rcs(ftv, knots=[0, 1, 3]) + poly(ptl, 1, raw=True) + I(race == 'black'):ui"
)
ROW = {"age": 20, "lwt": 120, "race": "white", "smoke": 1, "ftv": 1, "ptl": 0, "ui": 0}
# name -> formula, data, options
KINDS = {
    "plain": ("low ~ age + race", "birthwt", {}),
    "features": (EVERY_FEATURE, "birthwt", {}),
    "aliased": ("low ~ age + lwt + I(age + lwt)", "birthwt", {}),
    "offset": ("I(low == 0) ~ race - 1", "birthwt", {"offset": "lwt_offset", "cov": "HC3"}),
    "imputed": ("diabetes ~ insulin + mass", "pima", {"missing": "impute"}),
    "counts": ("Cont ~ Sat + Infl", "housing", {"counts": "Freq", "positive": "High"}),
    "weights": ("Sat ~ Infl", "housing", {"weights": "Freq", "positive": "Low"}),
    "trials": ("ncases ~ alcgp", "esoph", {"trials": "ntotal"}),
    "cluster": ("y ~ trt + week", "bacteria", {"cluster": "ID"}),
    "infinite": ("HG ~ NV + PI + EH", "endometrial", {"method": "ml"}),
    "all_infinite": ("I(bwt < 2500) ~ low + age", "birthwt", {"method": "ml"}),
    "firth": ("HG ~ NV + PI + EH", "endometrial", {}),
    "multinomial": ("race ~ age + smoke", "birthwt", {"baseline": "white"}),
    "multinomial_infinite": ("race ~ C(ptl)", "birthwt", {"method": "ml"}),
    "multinomial_firth": ("race ~ C(ptl)", "birthwt", {}),
    "ridge": ("low ~ age + race", "birthwt", {"penalty": "ridge"}),
    "elastic_net": (
        "low ~ age + lwt + race",
        "birthwt",
        {"penalty": Penalty(0.5, 0.01, factors={"age": 0}, lower={"lwt": -0.01})},
    ),
    "multinomial_lasso": ("race ~ age + smoke", "birthwt", {"penalty": Penalty(strength=0.02)}),
    "sparse": ("label ~ .", OLD / "rows.libsvm", {"penalty": Penalty(0, 0.1)}),
}


def data_of(kind):
    source = KINDS[kind][1]
    return read_data(source) if isinstance(source, str) else source


@cache
def fitted(kind):
    formula, _, options = KINDS[kind]
    with warnings.catch_warnings(action="ignore", category=berkson.SeparationWarning):
        return berkson.fit(formula, data_of(kind), **options)


def predictions(model, kind):
    return model.predict(data_of(kind), interval=None if model.penalty else 0.95)


def strictly(path):
    return json.loads(path.read_text(encoding="utf-8"), parse_constant=pytest.fail)


def write_with_checksum(content, path):
    path.write_text(json.dumps(content | {"checksum": file.checksum(json.dumps(content))}))


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_trip_changes_nothing(kind, tmp_path):
    model, path = fitted(kind), tmp_path / "model.json"
    model.save(path)
    jsonschema.validate(strictly(path), SCHEMA)
    for loaded in (berkson.load(path), pickle.loads(pickle.dumps(model))):
        assert predictions(loaded, kind).equals(predictions(model, kind))
        assert loaded.coef.equals(model.coef) and loaded.se.equals(model.se)
        assert (loaded.settings, loaded.recipe) == (model.settings, model.recipe)
        assert str(loaded.summary()) == str(model.summary())
        loaded.save(tmp_path / "again.json")
        assert (tmp_path / "again.json").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_format_1_files_still_load_and_predict(kind):
    model = berkson.load(OLD / f"{kind}.json")
    expected = np.array(strictly(OLD / "predictions.json")[kind], dtype=float)
    np.testing.assert_allclose(predictions(model, kind)[:4], expected, rtol=1e-12)
    assert "Intercept" in str(model.summary()) or not model.design.intercept
    assert training_sample(model.recipe, data_of(kind)).nobs == model.nobs


def without_prose(content):
    return json.loads(json.dumps(content), object_hook=lambda part: part | {"description": ""})


def test_the_published_schema_is_current():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    assert without_prose(schema()) == without_prose(SCHEMA)


def test_a_new_process_predicts_the_same_without_the_heavy_libraries(tmp_path):
    fitted("features").save(tmp_path / "model.json")
    data_of("features").to_csv(tmp_path / "data.csv", index=False)
    script = (
        "import sys, berkson; from berkson.model.scoring import score;"
        "print(score(berkson.load('model.json'), 'data.csv').probability.tolist());"
        "print({'formulaic', 'numba', 'sklearn', 'scipy'} & sys.modules.keys() or [])"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).splitlines()
    expected = fitted("features").predict(data_of("features")).tolist()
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
    st.sampled_from(["features", "multinomial_infinite"]),
    st.integers(0, 10_000),
    st.sampled_from([None, -1, 0, 3, 10**30, 1e300, "", "age", "poly", [], {}, [[]], True, ...]),
)
def test_any_forged_field_scores_or_is_refused(tmp_path_factory, kind, position, value):
    content, path = strictly(OLD / f"{kind}.json"), tmp_path_factory.getbasetemp() / "forged.json"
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
