"""Where, when and with which versions a result was measured."""

import datetime
import os
import platform
import shutil
import subprocess
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.needs import CACHE
from berkson import __version__

_PACKAGES = (
    *("berkson", "numpy", "scipy", "numba", "scikit-learn", "scikit-learn-intelex"),
    *("glum", "skglm", "statsmodels", "firthmodels", "adelie", "mixedlm", "gpboost", "xlogit"),
)
_R_VERSIONS = (
    "cat(paste('R', getRversion()));"
    "for (name in c('glmnet', 'rms', 'fixest', 'glmmTMB', 'survival', 'mice',"
    "'marginaleffects')) if (nzchar(system.file(package=name)))"
    "cat(',', name, format(packageVersion(name)))"
)


@cache
def describe_run() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    processor = cpuinfo.partition("model name")[2].partition("\n")[0].strip(":\t ")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = len(os.sched_getaffinity(0))
    kernels = os.environ.get("OPENBLAS_CORETYPE")
    held = f", with OpenBLAS set to its {kernels} kernels for both sides" if kernels else ""
    return {
        "date": datetime.date.today().isoformat(),
        "machine": f"{processor or platform.machine()}, {cores} cores, {memory:.0f} GiB{held}",
        "versions": ", ".join(_versions()),
    }


def _versions() -> list[str]:
    apart = [str(folder) for folder in CACHE.glob("*/lib/*/site-packages")]
    found = {one.name: one.version for one in (*distributions(path=apart), *distributions())}
    found["berkson"] = __version__  # an editable install's metadata can be stale
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{name} {found[name]}" for name in _PACKAGES if name in found]
    if shutil.which("Rscript"):
        versions.append(subprocess.check_output(["Rscript", "-e", _R_VERSIONS], text=True))
    return versions
