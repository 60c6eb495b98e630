"""What a benchmark needs beyond Berkson, and how to install it."""

import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

CACHE = Path(__file__).parent / ".cache"
SCRATCH = CACHE / f"scratch-{os.getpid()}"  # removed when the run ends


class Missing(Exception):
    """Something is not installed. The message is the command that installs it."""


def need_module(module: str, package: str | None = None) -> Path:
    """The file of a top-level module, without importing it."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise Missing(f"pip install {package or module}")
    return Path(spec.origin)


def need_file(path: str, debian_package: str) -> Path:
    if not Path(path).exists():
        raise Missing(f"apt-get install {debian_package}")
    return Path(path)


def need_r(library: str, debian_package: str) -> str:
    """The Rscript of the library's own environment in the cache folder, or else the path's."""
    rscript = shutil.which(CACHE / library / "bin" / "Rscript") or shutil.which("Rscript")
    probe = ["-e", f"find.package('{library}')"]
    if not rscript or subprocess.run([rscript, *probe], capture_output=True).returncode:
        raise Missing(f"apt-get install {debian_package}")
    return str(rscript)


def need_environment(package: str) -> Path:
    """The Python of a virtual environment for a peer whose pins conflict with Berkson's."""
    folder = CACHE / package
    if not (folder / "bin" / "python").exists():
        raise Missing(f"python -m venv {folder} && {folder}/bin/pip install {package} pandas")
    return folder / "bin" / "python"
