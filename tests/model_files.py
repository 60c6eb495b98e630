"""A model of every kind that a file can hold, and the saved samples of them.

Run as a script, this adds the samples that tests/model/format2 lacks. It rewrites none.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from r_cases import read_data

import berkson
from berkson import Penalty
from berkson.model import file

OLD = Path(__file__).parent / "model" / "format1"
SAMPLES = OLD.with_name("format2")
EVERY_FEATURE = (
    "low ~ rcs(age, 3) + poly(lwt, 2):smoke + C(race, ref='white') * scale(log(lwt)) + C(ftv > 0)"
    " + rcs(ftv, knots=[0, 1, 3]) + poly(ptl, 1, raw=True) + I(race == 'black'):ui"
)
# name -> formula, data, options
FORMAT_1_KINDS = {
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
ORDERED = {"ordered": True}
KINDS = FORMAT_1_KINDS | {
    "rare_levels": ("low ~ lwt + C(age, min_count=10)", "birthwt", {}),
    "occurring_pairs": ("low ~ C(age) * C(ftv)", "birthwt", {"penalty": Penalty(0, 0.01)}),
    "few_clusters": ("low ~ age + lwt + race", "birthwt", {"cluster": "smoke"}),
    "pooled": ("diabetes ~ insulin + mass", "pima", {"missing": "multiple", "imputations": 5}),
    "nested_clusters": ("low ~ age", "birthwt", {"cluster": ["race", "ftv"]}),
    "survey": (
        "low ~ age",
        "birthwt",
        {"survey": berkson.Survey("lwt", "race", "ftv", domain="age > 15")},
    ),
    "probit": ("low ~ age + race", "birthwt", {"link": "probit"}),
    "cloglog": ("low ~ age + smoke", "birthwt", {"link": "cloglog", "offset": "lwt_offset"}),
    "probit_firth": ("HG ~ NV + PI + EH", "endometrial", {"link": "probit"}),
    "ordinal": ("Sat ~ Infl", "housing", {"ordered": ["Low", "Medium", "High"], "counts": "Freq"}),
    "ordinal_probit": ("ptl ~ age + smoke", "birthwt", ORDERED | {"link": "probit"}),
    "ordinal_cloglog": ("ptl ~ age + smoke", "birthwt", ORDERED | {"link": "cloglog"}),
    "ordinal_two_classes": ("low ~ age", "birthwt", ORDERED),
    "ordinal_aliased": ("ptl ~ age + lwt + I(age + lwt)", "birthwt", ORDERED),
    "ordinal_empty_class": ("ftv ~ age", "birthwt", {"ordered": list(range(7))}),
    "ordinal_infinite": ("I(low * (1 + smoke)) ~ I(bwt < 2500) + age", "birthwt", ORDERED),
    "ordinal_ridge": ("ptl ~ age + race", "birthwt", ORDERED | {"penalty": Penalty(0, 0.1)}),
    "conditional": ("y ~ week + trt + strata(ID)", "bacteria", {"cov": "HC0"}),
    "absorbed": ("y ~ I(week > 2) + trt | ID", "bacteria", {"link": "probit"}),
    "mixed": ("y ~ trt + week + (1 | ID)", "bacteria", {}),
    "mixed_slopes": ("y ~ week + (1 + week | ID) + (1 | trt:hilo)", "bacteria", {}),
    "mixed_ordinal": ("ptl ~ age + (1 | race:smoke)", "birthwt", ORDERED),
    "population": ("diabetes ~ insulin + C(pregnant > 2)", "pima", {}),
    "ordinal_many_robust": ("bwt ~ age + smoke", "birthwt", ORDERED | {"cov": "HC0"}),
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
    has_intervals = not (model.penalty or model.groups) and kind != "ordinal_many_robust"
    return model.predict(data_of(kind), interval=0.95 if has_intervals else None)


def strictly(path):
    return json.loads(path.read_text(encoding="utf-8"), parse_constant=pytest.fail)


def write_with_checksum(content, path):
    path.write_text(json.dumps(content | {"checksum": file.checksum(json.dumps(content))}))


def add_samples():
    path = SAMPLES / "predictions.json"
    expected = strictly(path) if path.exists() else {}
    for kind in (kind for kind in KINDS if kind not in expected):
        fitted(kind).save(SAMPLES / f"{kind}.json")
        numbers = predictions(fitted(kind), kind)[:4].to_numpy()
        expected[kind] = np.where(np.isnan(numbers), None, numbers).tolist()
    lines = [f"{json.dumps(kind)}: {json.dumps(rows)}" for kind, rows in expected.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    add_samples()
