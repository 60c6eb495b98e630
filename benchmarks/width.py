"""Time each feature at three sizes, to find what grows faster than its job.

    python -m benchmarks.width                      # every feature, through Python
    python -m benchmarks.width --via command mixed  # those with "mixed" in their name, as commands
    python -m benchmarks.width --via r --rows 20000 # R's call for the same job

Times are CPU milliseconds on one thread. A command's time includes its start; R's does not.
The rows are drawn from the General Social Survey (stevedata's gss_wages), with made-up designs.
"""

import argparse
import ctypes
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from contextlib import chdir
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.needs import Missing, need_r

ROWS = (500, 20_000, 200_000)
LIMIT = 15  # CPU seconds for one call
TERMS = "age + prestige + childs + gender + educcat + maritalcat"
PLAIN = f"working ~ {TERMS}"
HUGE = "working ~ age + person + job * wave"
BANDS = "working ~ cut(age, 5) + cut(income, 4) + prestige + gender + educcat"
REPLICATES = [f"r{k}" for k in range(40)]


class Feature(NamedTuple):
    python: Callable[["Inputs"], Any]
    command: str | None = None
    r: str | None = None


def fit(formula: str, flags: str = "", r: str | None = None, **options: Any) -> Feature:
    """`r` has %s for the formula."""
    return Feature(
        lambda x: x.bk.fit(formula, x.data, **options),
        f"fit data.csv -f '{formula}' {flags}",
        r and r.replace("%s", formula),
    )


def survey(flags: str, r: str, **design: Any) -> Feature:
    return Feature(
        lambda x: x.bk.fit(PLAIN, x.data, survey=x.bk.Survey("weight", **design)),
        f"fit data.csv -f '{PLAIN}' --weights weight {flags}",
        f"survey::svyglm({PLAIN}, survey::{r}, family=quasibinomial)",
    )


def validation(flags: str = "", **options: Any) -> Feature:
    return Feature(
        lambda x: x.bk.validate(x.plain, x.data, **options),
        f"fit data.csv -f '{PLAIN}' --report out.html {flags}",
    )


def export(name: str) -> Feature:
    return Feature(lambda x: x.bands.export(name), f"export bands.json -o {name}")


GLM, TMB = "fixest::feglm(%s, d, binomial)", "glmmTMB::glmmTMB(%s, d, binomial)"
CR2 = "clubSandwich::coef_test(glm(%s, binomial, d), 'CR2', cluster=d$town)"
FEATURES = {
    "plain": fit(PLAIN, r=GLM),
    "probit": fit(PLAIN, "--link probit", GLM.replace("al)", "al('probit'))"), link="probit"),
    "cloglog": fit(PLAIN, "--link cloglog", GLM.replace("al)", "al('cloglog'))"), link="cloglog"),
    "ordinal": fit("childs ~ age + gender + educcat", "--ordered", "rms::orm(%s, d)", ordered=True),
    "ordinal, 600 classes": fit(f"income ~ {TERMS}", "--ordered", "rms::orm(%s, d)", ordered=True),
    "conditional, sets of 5": fit(f"{PLAIN} + strata(set)", r="survival::clogit(%s, d)"),
    "conditional, sets of 50": fit(f"{PLAIN} + strata(town)", r="survival::clogit(%s, d)"),
    "conditional, uneven sets": fit(f"{PLAIN} + strata(job)", r="survival::clogit(%s, d)"),
    "fixed": fit(f"{PLAIN} | town", r=GLM),
    "fixed, crossed": fit(f"{PLAIN} | town + job", r=GLM),
    "mixed": fit(f"{PLAIN} + (1 | job)", r=TMB),
    "mixed, small groups": fit(f"{PLAIN} + (1 | set)", r=TMB),
    "mixed, slope": fit(f"{PLAIN} + (1 + childs | job)", r=TMB),
    "mixed, nested": fit(f"{PLAIN} + (1 | wave/field)", r=TMB),
    "mixed, crossed": fit(f"{PLAIN} + (1 | job) + (1 | town)", r=TMB),
    "CR2": fit(PLAIN, "--cluster town", CR2, cluster="town"),
    "CR2, weights": fit(PLAIN, "--weights weight", weights="weight"),
    "CR2, weights, small clusters": fit(
        PLAIN, "--weights weight --cluster set", weights="weight", cluster="set"
    ),
    "five classes": fit("maritalcat ~ age + gender + educcat"),
    "CR2, five classes": fit(
        "maritalcat ~ age + gender + educcat", "--cluster town", cluster="town"
    ),
    "300 levels": fit(f"{PLAIN} + region", r=GLM),
    "CR2, 300 levels": fit(f"{PLAIN} + region", "--cluster town", CR2, cluster="town"),
    "CR2, 300 levels, 30 clusters": fit(f"{PLAIN} + region", "--cluster wave", cluster="wave"),
    "CR2, 300 levels, weights": fit(f"{PLAIN} + region", "--weights weight", weights="weight"),
    "survey, linearised": survey(
        "--strata field --psu town",
        "svydesign(~town, strata=~field, weights=~weight, data=d, nest=TRUE)",
        strata="field",
        psu="town",
    ),
    "survey, replicates": survey(
        f"--replicates {','.join(REPLICATES)} --scale 0.025",
        "svrepdesign(data=d, weights=~weight, repweights='r[0-9]+', type='bootstrap')",
        replicates=REPLICATES,
        scale=0.025,
    ),
    "multiple imputation": fit(
        f"{PLAIN} + income",
        "--missing multiple --imputations 20",
        "mice::pool(with(mice::mice(d[all.vars(%s)], 20, printFlag=FALSE), glm(%s, binomial)))",
        missing="multiple",
        imputations=20,
    ),
    "cut and indicators": fit(BANDS, "--missing indicator", missing="indicator"),
    "bounds": Feature(
        lambda x: x.bk.fit(PLAIN, x.data, penalty=x.bk.Penalty(strength=0, lower={"age": 0})),
        f"fit data.csv -f '{PLAIN}' --lower age=0",
    ),
    "contrasts": Feature(lambda x: x.plain.contrast("educcat", by="gender")),
    "adjusted risks": Feature(
        lambda x: x.plain.adjusted_risks(x.data, "educcat"),
        r=f"marginaleffects::avg_predictions(glm({PLAIN}, binomial, d), variables='educcat')",
    ),
    "adjusted risks, mixed": Feature(lambda x: x.mixed.adjusted_risks(x.data, "educcat")),
    "variable tests": Feature(lambda x: x.plain.variable_tests()),
    "diagnostics": Feature(lambda x: x.plain.diagnostics(x.data)),
    "describe": Feature(
        lambda x: x.bk.describe(x.data, by="gender", columns=["age", "income", "educcat", "field"]),
        "table --data data.csv --by gender --only age,income,educcat,field -o out.docx",
    ),
    "table": Feature(
        lambda x: x.bk.table(x.plain, x.data, crude=True).save("out.docx"),
        "table plain.json --data data.csv --crude -o out.docx",
    ),
    "comparison": Feature(
        lambda x: x.bk.evaluate({"plain": x.plain, "bands": x.bands}, x.new),
        "evaluate plain.json new.csv --against bands.json",
    ),
    "validation": validation(),
    "validation by time": validation("--time year", time="year"),
    "validation by site": validation("--site field", site="field"),
    "validation, mixed": Feature(lambda x: x.bk.validate(x.mixed, x.data)),
    "report": Feature(lambda x: x.bk.report(x.plain, x.data, "out.html")),
    "report on an effect": Feature(
        lambda x: x.bk.report(x.plain, x.data, "out.html", exposure="gender"),
        f"fit data.csv -f '{PLAIN}' --report out.html --exposure gender",
    ),
    "predict, mixed": Feature(
        lambda x: x.mixed.predict(x.new),
        "predict mixed.json new.csv -o out.csv",
    ),
    "explain": Feature(
        lambda x: x.bands.explain(x.new, top=3), "predict bands.json new.csv --explain 3 -o out.csv"
    ),
    "scorecard": Feature(
        lambda x: x.bands.scorecard(data=x.new), "scorecard bands.json --data new.csv -o out.csv"
    ),
    "stability": Feature(
        lambda x: x.bk.population_stability(x.bands, x.new),
        "evaluate bands.json new.csv --no-outcome",
    ),
    **{f"export, {kind}": export(f"out.{kind}") for kind in ("sql", "onnx", "py", "html")},
    "save and load": Feature(
        lambda x: (x.mixed.save("out.json"), x.bk.load("out.json")), "show mixed.json"
    ),
    "huge": Feature(
        lambda x: x.bk.fit(HUGE, x.data, penalty=x.ridge),
        f"fit data.csv -f '{HUGE}' --penalty ridge --strength 1e-4",
    ),
    "huge, tuned": fit(HUGE, "--penalty ridge", penalty="ridge"),
    "huge, validation": Feature(lambda x: x.bk.validate(x.huge, x.data)),
    "huge, report": Feature(lambda x: x.bk.report(x.huge, x.data, "out.html")),
    "huge, explain": Feature(lambda x: x.huge.explain(x.new, top=3)),
    "huge, save": Feature(lambda x: x.huge.save("out.json")),
    "huge, load and score": Feature(
        lambda x: x.huge and x.bk.load("huge.json").predict(x.new[:1].assign(person="?", job="?")),
        "predict huge.json new.csv -o out.csv",
    ),
}


def drawn(rows: int, seed: int) -> Any:
    """Respondents in order of year. Sets, towns and persons grow in number with the rows."""
    import numpy as np

    from benchmarks.tables import r_table

    table, random = r_table("stevedata", "gss_wages"), np.random.default_rng(seed)
    table = table.dropna(subset=table.columns.drop("realrinc"))
    table = table.iloc[random.integers(len(table), size=rows)]
    table = table.sort_values("year", kind="stable", ignore_index=True)
    weight = random.lognormal(7, 0.5, rows).round(1)
    return table.rename(
        columns={"realrinc": "income", "prestg10": "prestige", "occrecode": "field"}
    ).assign(
        working=(table["wrkstat"] == "Full-Time") * 1,
        job="j" + table["occ10"].astype(int).astype(str),
        wave="w" + table["year"].astype(str),
        set=np.arange(rows) // 5,
        town=np.arange(rows) // 50,
        region=[f"r{k}" for k in random.integers(min(300, rows // 50), size=rows)],
        person=[f"p{k}" for k in (rows / 3 * random.random(rows) ** 2).astype(int)],
        weight=weight,
        **{name: (weight * random.exponential(size=rows)).round(1) for name in REPLICATES},
    )


class Inputs:
    """Tables and models of one size, each also a file in the working folder once it is used."""

    def __init__(self, rows: int) -> None:
        import berkson

        self.bk, self.data, self.new = berkson, drawn(rows, 0), drawn(rows, 1)
        self.ridge = berkson.Penalty(l1_ratio=0, strength=1e-4)

    def _saved(self, name: str, formula: str, **options: Any) -> Any:
        model = self.bk.fit(formula, self.data, **options)
        model.save(f"{name}.json")
        return model

    plain = cached_property(lambda x: x._saved("plain", PLAIN))
    bands = cached_property(lambda x: x._saved("bands", BANDS, missing="indicator"))
    mixed = cached_property(lambda x: x._saved("mixed", f"{PLAIN} + (1 | job)"))
    huge = cached_property(lambda x: x._saved("huge", HUGE, penalty=x.ridge))

    def write(self, *names: str) -> None:
        for path in map(Path, names):
            if path.suffix in (".csv", ".json") and path.stem != "out":
                value = getattr(self, path.stem)
                if path.suffix == ".csv" and not path.exists():
                    value.to_csv(path, index=False)


def in_python(feature: Feature, inputs: Inputs) -> tuple[float, float]:
    """The best of up to four calls, since the first ones may import or load compiled loops."""
    from benchmarks.worker import watch_memory

    times: list[float] = []
    while len(times) < 4 and sum(times) < 1.5:
        if len(times) < 2:
            ctypes.CDLL(None).malloc_trim(0)  # freed pages would hide part of the peak
            peak = watch_memory(os.getpid())
        start = _cpu_seconds()
        signal.setitimer(signal.ITIMER_PROF, LIMIT)
        try:
            feature.python(inputs)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        times.append(_cpu_seconds() - start)
    return min(times), peak()


def _cpu_seconds() -> float:
    """Not `time.process_time`, which moves in whole ticks while a CPU timer is set."""
    return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def as_command(feature: Feature, inputs: Inputs) -> tuple[float, float]:
    words = shlex.split(feature.command or "")
    inputs.write(*words)
    return _process([sys.executable, "-m", "berkson", *words])[1:]


def in_r(feature: Feature, inputs: Inputs) -> tuple[float, float]:
    inputs.write("data.csv")
    library = re.findall(r"(\w+)::", feature.r or "")[0]
    script = (
        f"library({library}); d <- read.csv('data.csv', stringsAsFactors=TRUE);"
        f"call <- quote({feature.r});"
        "cat('', sum(system.time(eval(call))[1:2]))"
    )
    printed, _, memory = _process([need_r(library, f"r-cran-{library.lower()}"), "-e", script])
    return float(printed[-1]), memory


def _process(words: list[str]) -> tuple[list[str], float, float]:
    """The words that it printed, its CPU seconds and its peak bytes."""
    launcher = (  # a child of this large process would inherit its peak memory
        f"import resource as r, subprocess, sys; r.setrlimit(r.RLIMIT_CPU, ({LIMIT}, {LIMIT}));"
        "print('', subprocess.call(sys.argv[1:]), *r.getrusage(r.RUSAGE_CHILDREN)[:3])"
    )
    ran = subprocess.run([sys.executable, "-c", launcher, *words], capture_output=True, text=True)
    *printed, status, user, system, kilobytes = ran.stdout.split()
    if int(status):
        raise TimeoutError if int(status) < 0 else ChildProcessError(ran.stderr.strip())
    return printed, float(user) + float(system), 1024 * int(kilobytes)


def _stop(*_: object) -> None:
    raise TimeoutError


def main() -> None:
    ways = {"python": in_python, "command": as_command, "r": in_r}
    parser = argparse.ArgumentParser(description="Time each feature at three sizes.")
    parser.add_argument("words", nargs="*", default=[""], help="parts of the features' names")
    parser.add_argument("--via", choices=ways, default="python")
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    signal.signal(signal.SIGPROF, _stop)
    warnings.simplefilter("ignore")
    sizes = [(Inputs(rows), TemporaryDirectory()) for rows in arguments.rows]
    print(f"{'ms at rows':30}", *(f"{rows:9,}" for rows in arguments.rows), "   growth  peak MB")
    for name, feature in FEATURES.items():
        if not getattr(feature, arguments.via) or not any(w in name for w in arguments.words):
            continue
        times, note = [], ""
        try:
            for inputs, folder in sizes:
                with chdir(folder.name):
                    seconds, memory = ways[arguments.via](feature, inputs)
                times.append(seconds)
            note = f"{times[-1] / times[-2:][0]:9.1f} {memory / 1e6:8.0f}"
        except (TimeoutError, ChildProcessError, Missing, ValueError) as error:
            note = f"  {str(error)[:150] or f'over {LIMIT} s'}"
        print(f"{name:30}", *(f"{1e3 * each:9,.1f}" for each in times), note, flush=True)


if __name__ == "__main__":
    main()
