"""Work in another interpreter: a whole timed process, or a peer that keeps its own clock."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.needs import SCRATCH
from benchmarks.worker import Failed, watch_memory
from benchmarks.workload import Timed

REPORT_MEMORY = """
import atexit, sys
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
"""

_R_SERVER = """
suppressMessages({{
{setup}
}})
.requests <- file("stdin", "r")
repeat {{
  invisible(gc())
  cat("ready\\n")
  if (!length(readLines(.requests, 1))) break
  .start <- Sys.time()
  {{ {timed} }}
  .seconds <- as.numeric(Sys.time() - .start, units = "secs")
  writeBin(as.double(c(.seconds, {answer})), "reply")
}}
"""


def new_folder() -> Path:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(dir=SCRATCH))


def run(
    script: str,
    *arguments: object,
    answer: Path | None = None,
    limit: float | None = None,
    **environment: str,
) -> Timed:
    """Time a whole Python process. Past `limit` seconds it raises subprocess.TimeoutExpired."""
    command = [sys.executable, "-c", REPORT_MEMORY + script, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=limit, env=os.environ | environment
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        raise Failed(done.stderr.partition("Name:\t")[0])
    return Timed(seconds, answer, int(done.stderr.split("VmHWM:")[1].split()[0]) * 1024)


def served_call(
    command: Sequence[str | Path], folder: Path, decode: Callable[[Any], Any]
) -> Callable[[], Timed]:
    """Start a program that prints "ready", then works once for each line that it reads.

    It leaves float64 values in the file `reply`: its seconds, then the answer.
    """
    process = subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def wait() -> None:
        if "ready\n" not in (process.stdout or ()):
            raise RuntimeError(f"{command[0]} stopped")

    def call() -> Timed:
        peak = watch_memory(process.pid)
        print(file=process.stdin, flush=True)
        wait()
        reply = np.fromfile(folder / "reply")
        return Timed(float(reply[0]), decode(reply[1:]), peak())

    wait()
    return call


def r_call(
    setup: str,
    timed: str,
    answer: str = "NULL",
    arrays: Mapping[str, Any] | None = None,
    decode: Callable[[Any], Any] = np.asarray,
    rscript: str = "Rscript",
) -> Callable[[], Timed]:
    """A call that runs `timed` in R. `arrays` become R variables; `answer` is a numeric vector."""
    folder = new_folder()
    loads = [f"{name} <- {_to_r(array, folder / name)}" for name, array in (arrays or {}).items()]
    script = _R_SERVER.format(setup="\n".join([*loads, setup]), timed=timed, answer=answer)
    (folder / "server.R").write_text(script)
    return served_call([rscript, "server.R"], folder, decode)


def _to_r(array: Any, path: Path) -> str:
    """Write the array, and return the R expression that reads it."""
    if hasattr(array, "columns"):
        columns = [
            f"`{name}`={_column_to_r(array[name], path.with_suffix(f'.{place}'))}"
            for place, name in enumerate(array)
        ]
        return f"data.frame({', '.join(columns)})"
    if sparse.issparse(array):
        entries = array.tocoo()
        parts = {"i": entries.row + 1, "j": entries.col + 1, "x": entries.data}
        arguments = [f"{key}={_to_r(v, path.with_suffix('.' + key))}" for key, v in parts.items()]
        return f"Matrix::sparseMatrix({', '.join(arguments)}, dims=c{array.shape})"
    values = np.asarray(array, float)
    path.write_bytes(values.tobytes(order="F"))
    vector = f"readBin('{path.name}', 'double', {values.size})"
    return vector if values.ndim == 1 else f"matrix({vector}, {len(values)})"


def _column_to_r(column: Any, path: Path) -> str:
    """Text and categories become factors, whose levels are numbered in order."""
    if column.dtype.kind in "biuf":
        return _to_r(column, path)
    return f"factor({_to_r(column.astype('category').cat.codes, path)})"
