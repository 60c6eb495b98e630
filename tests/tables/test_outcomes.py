"""The event, outcomes that are slips, classes lost to gaps, ordered classes and wide designs."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import berkson
from berkson import InputError
from berkson.tables.opening import in_use, placed, with_memory
from berkson.tables.reading.source import Source
from berkson.tables.recipe.recipe import Roles
from berkson.tables.sample import make_sample, new_sample
from berkson.tables.streamed_sample import stream_sample

RANDOM = np.random.default_rng(0)
N = 3000


def outcome_of(labels, **options):
    return make_sample("y ~ 1", {"y": labels}, **options).outcome


@pytest.fixture(params=["in memory", "streamed"])
def learn(request, tmp_path, monkeypatch):
    def sample_of(formula, frame, roles=Roles(), ordered=False):  # noqa: B008
        if request.param == "in memory":
            return make_sample(formula, frame, roles, ordered=ordered)
        frame.to_parquet(tmp_path / "rows.parquet")
        with monkeypatch.context() as patch:
            patch.setattr(Source, "fits_in_memory", lambda *_, **__: False)
            source = placed(with_memory(tmp_path / "rows.parquet", "1MB"), None)
        assert source.is_streamed
        with in_use(source):
            return stream_sample(formula, source, roles, None, None, ordered)

    return sample_of


@pytest.mark.parametrize(
    ("other", "event"), [("benign", "malignant"), ("Good", "Bad"), ("control", "CASE"), (2, 4)]
)
@pytest.mark.parametrize("n_events", [1, 5, 9])
def test_a_known_pair_has_one_event_whatever_the_counts(other, event, n_events):
    assert outcome_of([event] * n_events + [other] * (10 - n_events)).positive == str(event)


@pytest.mark.parametrize("store", [list, pa.array, lambda x: pa.array(x).dictionary_encode()])
def test_no_subgroup_reverses_the_event(store):
    def outcome(labels):
        return make_sample("y ~ 1", pa.table({"y": store(labels)})).outcome

    assert outcome(["Went", "stayed", "stayed"]).positive == "Went"
    for labels in (["went", "went", "stayed"], ["stayed", "went", "went"], ["went", "stayed"]):
        with pytest.raises(InputError, match="positive="):
            outcome(labels)


def test_counts_say_which_label_is_rarer():
    counted = {"y": ["a", "b", "b"], "n": [9, 1, 1]}
    assert make_sample("y ~ 1", counted, Roles(counts="n")).outcome.positive == "b"


def test_a_model_keeps_its_event_on_other_counts(tmp_path):
    rows = pd.DataFrame({"y": ["went"] * 29 + ["stayed"] * 31, "x": RANDOM.normal(size=60)})
    berkson.fit("y ~ x", rows).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    assert new_sample(model.recipe, rows[:35]).y.tolist() == [1] * 29 + [0] * 6
    berkson.validate(model, rows, resamples=20)  # where "went" is often the commoner


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("y", RANDOM.integers(18, 100, N), r"measurements.*ordered=True.*I\(y > \d+\).*C\(y\)"),
        ("AgeAtVisit", RANDOM.integers(90, size=N), "measurements"),
        ("y", RANDOM.geometric(0.2, N) - 1, "measurements"),
        ("y", RANDOM.choice(np.arange(99, 3000, 100), N), "measurements"),
        ("y", RANDOM.normal(size=N), "measurements or proportions"),
        ("y", np.arange(N), "3,000 different values.*identifiers"),
        ("patient_id", np.arange(N) % 60, "identifiers"),
        ("y", [f"P{k % 500}" for k in range(N)], "identifiers"),
        ("y", [f"seen on visit {k}" for k in range(N)], "free text"),
        ("y", pd.date_range("2020-01-01", periods=12).repeat(N // 12), "dates"),
    ],
)
def test_a_slip_is_refused(learn, name, values, message):
    with pytest.raises(InputError, match=f"outcome '{name}'.*{message}"):
        learn(f"{name} ~ 1", pd.DataFrame({name: values}))


@pytest.mark.parametrize(
    ("left", "values"),
    [
        ("y", np.arange(N) % 100),
        ("y", 1 + RANDOM.choice(26, N, p=RANDOM.dirichlet([5] * 26))),
        ("y", [f"species {k % 99}" for k in range(N)]),
        ("job_code", np.arange(N) % 40 * 110),
        ("C(y)", 18 + np.arange(N) % 80),
        ("C(y)", np.arange(N) % 3 / 2),
    ],
)
def test_real_classes_are_kept(learn, left, values):
    frame = pd.DataFrame({"y": values, "job_code": values})
    assert learn(f"{left} ~ 1", frame).outcome.n_classes == len(set(values))


def test_the_gaps_that_removed_a_class_are_named(learn):
    y = np.arange(90) % 3
    rows = pd.DataFrame({"y": y, "dose": np.where(y == 2, np.nan, 1.0), "x": np.arange(90.0)})
    rows.loc[0, "x"] = np.nan
    cause = "'2' as its outcome was left out: missing dose (30 rows)."
    assert any(cause in notice for notice in learn("y ~ x + dose", rows).notices)
    assert not learn("y ~ x", rows).notices
    with pytest.raises(InputError, match=r"one class.*missing dose"):
        learn("I(y == 2) ~ x + dose", rows)
    with pytest.raises(InputError, match=r"one class.*'b'.*zero n"):
        learn("y ~ 1", pd.DataFrame({"y": ["a", "b"], "n": [3, 0]}), Roles(counts="n"))
    with pytest.raises(InputError, match=r"one class.*missing dose"):
        learn("y ~ dose", rows.assign(y=y // 2, n=2), Roles(trials="n"))


GRADES = ["low", "medium", "high"]


def test_an_order_is_never_guessed(learn):
    for values in (GRADES, pd.Categorical(GRADES, GRADES)):
        with pytest.raises(InputError, match=r"no order of their own: .*'medium'"):
            learn("y ~ 1", pd.DataFrame({"y": values}), ordered=True)


def test_ordered_categories_keep_their_order_and_empty_classes(learn):
    frame = pd.DataFrame({"y": pd.Categorical(GRADES[::-1], ["none", *GRADES], ordered=True)})
    sample = learn("y ~ 1", frame, ordered=True)
    assert (sample.outcome.classes, sample.outcome.empty) == (tuple(GRADES), ("none",))
    assert "'none'" in sample.notices[0]
    assert "ordered=True" in learn("y ~ 1", frame).notices[0]


def test_other_columns_that_have_an_order(tmp_path):
    labels = {"y": dict(enumerate(GRADES, 1))}
    frame = pd.DataFrame({"y": [3.0, 1.0, 2.0]})
    pyreadstat.write_sav(frame, str(tmp_path / "a.sav"), variable_value_labels=labels)
    enum = pl.DataFrame({"y": ["high", "low", "medium"]}, schema={"y": pl.Enum(GRADES)})
    for data in (tmp_path / "a.sav", enum):
        sample = make_sample("y ~ 1", data, ordered=True)
        assert (sample.outcome.classes, sample.y.tolist()) == (tuple(GRADES), [2, 0, 1])
    assert outcome_of([10, 9, -1.5], ordered=True).values == (-1.5, 9, 10)


def test_listed_classes_that_differ_in_case_stay_apart(learn):
    frame = pd.DataFrame({"y": ["aaa", "AAA", "Aaa", "aaa"]})
    order = ("aaa", "aAA", "Aaa", "AAA")
    assert learn("y ~ 1", frame, ordered=order).outcome.declared == order
    assert outcome_of(["High", "Low"], ordered=["low", "high"]).classes == ("low", "high")


def test_a_list_gives_the_order(learn):
    frame = pd.DataFrame({"y": ["high", "low", "medium", "low"], "k": [1, 3, 2, 3]})
    assert learn("y ~ 1", frame, ordered=GRADES).outcome.classes == tuple(GRADES)
    assert make_sample("k ~ 1", frame, ordered=np.arange(4, 0, -1)).y.tolist() == [2, 0, 1, 0]
    with pytest.raises(InputError, match=r"row 3.*found 'medium'"):
        learn("y ~ 1", frame, ordered=["low", "high"])
    with pytest.raises(InputError, match=r"row 2.*found '3'"):
        learn("k ~ 1", frame, ordered=[1, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordered": True, "positive": 1}, "positive does not go"),
        ({"ordered": [0, 1], "baseline": 1}, "baseline does not go"),
        ({"ordered": True, "roles": Roles(trials="n")}, "trials does not go"),
        ({"ordered": "0,1"}, "list of the classes"),
        ({"ordered": [0, 1, 1.0]}, "more than once"),
    ],
)
def test_what_does_not_go_with_an_order(options, message):
    with pytest.raises(InputError, match=message):
        make_sample("y ~ 1", {"y": [0, 1], "n": [2, 2]}, **options)


def test_a_continuous_outcome_is_ranked(learn):
    y = RANDOM.normal(size=110_000)
    sample = learn("y ~ 1", pd.DataFrame({"y": y}), ordered=True)
    assert sample.outcome.values == tuple(np.sort(y))
    assert np.array_equal(new_sample(sample.recipe, {"y": y}).y, y.argsort().argsort())


def test_a_wide_design_is_refused_unbuilt():
    frame = pd.DataFrame(RANDOM.normal(size=(2000, 200))).add_prefix("x").assign(y=[0, 1] * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"20,101 parameters.*penalty="):
            berkson.fit("y ~ .**2", frame)
        assert tracemalloc.get_traced_memory()[1] < 100e6  # the matrix alone is 320 MB
    finally:
        tracemalloc.stop()
    codes = frame.assign(a=np.arange(2000) % 300, b=np.arange(2000) % 301)
    with pytest.raises(InputError, match=r"C\(a\):C\(b\) alone has 89,700 columns"):
        berkson.fit("y ~ C(a) * C(b)", codes)
