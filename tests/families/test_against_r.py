"""Probit, cloglog and ordinal fits against what make.R recorded of glm, clm and brglm2."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from r_cases import read_data

import berkson

EXPECTED = json.loads(Path(__file__).with_name("expected.json").read_text())
BIRTHS = read_data("birthwt").assign(
    visits=lambda d: d.ftv.clip(upper=3),
    site=lambda d: (d.index + 1) % 27,
    known=lambda d: d.lwt / 200,
)
BINARY = "low ~ age + lwt + race + smoke + ht"
ORDINAL = "visits ~ age + lwt + race + smoke"

binary_links = pytest.mark.parametrize("link", ["probit", "cloglog"])
ordinal_links = pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])


def check(model, expected):
    for name, values in expected.items():
        assert_allclose(getattr(model, name), values, rtol=1e-6, atol=1e-9, err_msg=name)


@binary_links
def test_binary_estimates(link):
    expected = EXPECTED["binary"][link]
    check(berkson.fit(BINARY, BIRTHS, link=link), expected["plain"])
    check(berkson.fit("low ~ age + smoke", BIRTHS, link=link, offset="known"), expected["offset"])
    grouped = berkson.fit("ncases ~ agegp + alcgp", read_data("esoph"), link=link, trials="ntotal")
    check(grouped, expected["trials"])


@binary_links
def test_binary_errors_tests_and_diagnostics(link):
    expected, model = EXPECTED["binary"][link], berkson.fit(BINARY, BIRTHS, link=link)
    for cov in ("HC0", "HC3", "cluster"):
        cluster = "site" if cov == "cluster" else None
        robust = berkson.fit(BINARY, BIRTHS, link=link, cov=cov, cluster=cluster)
        assert_allclose(robust.se, expected[cov], rtol=1e-6)
    assert_allclose(model.term_tests(BIRTHS).statistic, expected["lr"], rtol=1e-6)
    rows = model.diagnostics(BIRTHS)[:5]
    assert_allclose(rows.leverage, expected["leverage"], rtol=1e-6)
    assert_allclose(rows.cooks_distance, expected["cook"], rtol=1e-6)
    assert_allclose(model.predict(BIRTHS[:3], interval=0.95), expected["risks"], rtol=1e-6)


@binary_links
def test_separation_brings_jeffreys_penalty(link):
    data = read_data("endometrial")
    with pytest.warns(berkson.SeparationWarning, match="'NV'"):
        check(
            berkson.fit("HG ~ NV + PI + EH", data, link=link), EXPECTED["binary"][link]["jeffreys"]
        )
    with pytest.warns(berkson.SeparationWarning):
        limit = berkson.fit("HG ~ NV + PI + EH", data, link=link, method="ml")
    rest = berkson.fit("HG ~ PI + EH", data[data.NV == 0], link=link)
    assert limit.coef["NV"] == np.inf
    assert_allclose(limit.coef.drop("NV"), rest.coef, rtol=1e-6)


@ordinal_links
def test_ordinal_estimates(link):
    expected, options = EXPECTED["ordinal"][link], {"link": link, "ordered": True}
    model = berkson.fit(ORDINAL, BIRTHS, **options)
    check(model, expected["plain"])
    assert list(model.coef.index[-3:]) == ["0|1", "1|2", "2|3"]
    check(
        berkson.fit("visits ~ age + smoke", BIRTHS, offset="known", **options), expected["offset"]
    )
    check(berkson.fit(ORDINAL.replace("visits", "bwt"), BIRTHS, **options), expected["continuous"])
    options["ordered"] = ["Low", "Medium", "High"]
    counted = berkson.fit(
        "Sat ~ Infl + Type + Cont", read_data("housing"), counts="Freq", **options
    )
    check(counted, expected["counts"])


@ordinal_links
def test_ordinal_errors_and_tests(link):
    expected, options = EXPECTED["ordinal"][link], {"link": link, "ordered": True}
    assert_allclose(berkson.fit(ORDINAL, BIRTHS, cov="HC0", **options).se, expected["HC0"], 1e-6)
    clustered = berkson.fit(ORDINAL, BIRTHS, cluster="site", cov="cluster", **options)
    assert_allclose(clustered.se, expected["cluster"], 1e-6)
    tests = berkson.fit(ORDINAL, BIRTHS, **options).term_tests(BIRTHS)
    assert_allclose(tests.statistic, expected["lr"], 1e-6)
