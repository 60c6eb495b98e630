"""The wait for Numba: a first fit with nothing compiled, then in a second process, then again."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.machine import describe_run

RESULTS = Path(__file__).with_name("startup.json")
FITS = {
    "cancer": "LogisticRegression()",
    "tall": "LogisticRegression()",
    "flights": "LogisticRegression()",
    "gloss": "LogisticRegression(C=10)",
    "leukaemia": "LogisticRegression(l1_ratio=1)",
    "shirts": "GradientDescentClassifier(batch_size=1, max_iter=1, tol=0, C=1)",
}
_SCRIPT = """
import time
from benchmarks import data
from berkson import GradientDescentClassifier, LogisticRegression
X, y = data.{name}()
for _ in range(2):
    start = time.perf_counter()
    {model}.fit(X, y)
    print(time.perf_counter() - start)
"""


def _two_fits(name: str, cache: str) -> list[float]:
    command = [sys.executable, "-c", _SCRIPT.format(name=name, model=FITS[name])]
    output = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    return [float(line) for line in output.split()]


def stored_rows() -> list[list[str]]:
    times = json.loads(RESULTS.read_text())["seconds"] if RESULTS.exists() else {}
    return [[name, f"`{FITS[name]}`", *(f"{t:.2g} s" for t in times[name])] for name in times]


def main() -> None:
    seconds = {}
    for name in FITS:
        with tempfile.TemporaryDirectory() as cache:
            seconds[name] = [_two_fits(name, cache)[0], *_two_fits(name, cache)]
        print(name, seconds[name], flush=True)
    RESULTS.write_text(json.dumps({"seconds": seconds} | describe_run(), indent=1) + "\n")


if __name__ == "__main__":
    main()
