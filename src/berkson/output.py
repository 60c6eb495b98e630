"""Writing files so that a failure leaves the old file, and never harms an input."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from berkson.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` if the block succeeds."""
    target = Path(path).expanduser()
    check_output(target)
    if target.exists() and not target.is_file():
        # A pipe or a device such as /dev/stdout can be written to but must not be replaced.
        yield target
        return
    target = target.resolve()  # Write through a symbolic link.
    scratch = target.with_name(f".berkson-{secrets.token_hex(6)}{target.suffix}")
    try:
        scratch.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def check_output(path: PathLike | None, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, a path that cannot be written or is one of the inputs."""
    if path is None:
        return
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not target.is_file():
        return
    if any(os.path.exists(source) and target.samefile(source) for source in inputs):
        raise InputError(f"Refusing to overwrite {path}, which is an input. Choose another name.")
    if not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.")


def check_outputs(paths: Iterable[PathLike | None], inputs: Collection[PathLike]) -> None:
    """Check each of a command's outputs, and that no two are the same file."""
    seen = set()
    for path in filter(None, paths):
        if str(path) == "-":
            raise InputError("This output cannot go to standard output. Give the name of a file.")
        check_output(path, inputs)
        if (real := os.path.realpath(path)) in seen:
            raise InputError(f"Two outputs are both named {path}. Give each its own name.")
        seen.add(real)
