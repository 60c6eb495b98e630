"""What Numba's cache does not check: the source in other files, and damage to its own."""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from berkson import __version__

_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


@cache
def source_digest(module: str) -> str:
    """A hash of `module` and of all that it imports from its package, directly or not.

    That covers whatever a kernel can inline, and the constants that are frozen into it.
    """
    package = module.partition(".")[0]
    digest, modules = hashlib.sha256(__version__.encode()), [module]
    for name in modules:  # grows as imports are found
        source = Path(sys.modules[name].__file__ or "").read_bytes()
        digest.update(source)
        for home, members in _IMPORT.findall(source.decode("latin-1")):
            if home.partition(".")[0] == package:
                named = [home, *(f"{home}.{each}" for each in re.findall(r"\w+", members))]
                modules += [each for each in named if each in sys.modules and each not in modules]
    return digest.hexdigest()[:12]


def holds(module: str) -> bool:
    """Whether the cache seems to hold loops of this engine module. Numba is too slow to ask."""
    source = Path(__file__).parent.joinpath(*module.split(".")).with_suffix(".py")
    seals = f"{source.stem}.*.sha256"
    with suppress(OSError, RuntimeError):
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            found = Path(chosen).glob(f"{source.parent.name}_*/{seals}")
        elif os.access(source.parent, os.W_OK):
            found = source.with_name("__pycache__").glob(seals)
        else:
            user = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            found = user.glob(f"numba/{source.parent.name}_*/{seals}")
        return any(seal.stat().st_mtime >= source.stat().st_mtime for seal in found)
    return False


class CacheFiles:
    """The files of one kernel, with a checksum: damaged machine code would crash the process."""

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self._folder, module = Path(folder), Path(function.__code__.co_filename).stem
        self._any_version = f"{module}.{function.__name__}[.-]*"
        self._this_version = f"{module}.{function.__qualname__}-*.nb[ic]"
        self._seal = self._folder / f"{module}.{function.__qualname__}.sha256"

    def discard_unusable(self) -> None:
        """Delete all the files unless they match the checksum, and with them older versions'."""
        if not self._is_sealed():
            for path in self._folder.glob(self._any_version):
                if path.suffix in (".nbi", ".nbc", ".sha256"):
                    path.unlink(missing_ok=True)

    def seal(self) -> None:
        """Record the checksum, after Numba may have written."""
        with suppress(OSError):
            if self._is_sealed():
                self._seal.touch()  # for `holds`, if the source was rewritten unchanged
            else:
                self._seal.write_bytes(self._checksum())

    def _is_sealed(self) -> bool:
        try:
            return self._seal.read_bytes() == self._checksum()
        except OSError:
            return False

    def _checksum(self) -> bytes:
        paths = sorted(self._folder.glob(self._this_version))
        return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
