"""Writing files so that a failure leaves the old ones, and never harms an input.

A new file has no name until it is whole, so the system frees it even if the process is killed.
"""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from berkson.errors import InputError

PathLike = str | os.PathLike[str]

_EXTENSIONS = {"a model": (".json",), "a report": (".html", ".htm")}


class _Draft:
    """The new content of a file, in the same folder."""

    def __init__(self, path: PathLike, cleanup: ExitStack) -> None:
        self.path = path
        self._target = Path(path).expanduser().resolve()  # Write through a symbolic link.
        self._new, self._old = (
            self._target.with_name(f".berkson-{secrets.token_hex(6)}") for _ in range(2)
        )
        self._cleanup = cleanup
        self.file = _unnamed_file(self._target.parent)
        cleanup.callback(self._close)

    def _close(self) -> None:
        with suppress(OSError):  # what a full disk refused is still in the buffer
            self.file.close()

    def sync(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def name(self, keep_old: bool) -> None:
        """Give the draft a hidden name, and with `keep_old` the file that it will replace."""
        for path in (self._new, self._old):
            self._cleanup.callback(path.unlink, missing_ok=True)
        number = self.file.fileno()
        try:
            # Only when given a descriptor does Python ask the system to follow this link.
            os.link(f"/proc/self/fd/{number}", self._new, src_dir_fd=number)
            self._copy_mode()
        except (OSError, NotImplementedError):
            with self._new.open("xb") as named:
                self._copy_mode()
                self.file.seek(0)
                shutil.copyfileobj(self.file, named)
                named.flush()
                os.fsync(named.fileno())
        if keep_old and self._target.exists():
            try:
                os.link(self._target, self._old)
            except OSError:
                shutil.copy2(self._target, self._old)

    def _copy_mode(self) -> None:
        if self._target.exists():
            shutil.copymode(self._target, self._new)

    def replace(self) -> None:
        self._new.replace(self._target)

    def undo(self) -> None:
        if self._new.exists():
            return
        if self._old.exists():
            self._old.replace(self._target)
        else:
            self._target.unlink()


_batch: ContextVar[tuple[list[_Draft], ExitStack] | None] = ContextVar("batch", default=None)


@contextmanager
def written_together() -> Iterator[tuple[list[_Draft], ExitStack]]:
    """The files written in this block all replace the old ones as it ends, or none does."""
    if outer := _batch.get():
        yield outer
        return
    drafts: list[_Draft] = []
    with ExitStack() as cleanup:
        cleanup.callback(_batch.reset, _batch.set((drafts, cleanup)))
        yield drafts, cleanup
        is_several = len(drafts) > 1
        for draft in drafts:
            with _naming(draft.path):
                draft.name(keep_old=is_several)
        with ExitStack() as on_failure:  # Windows does not replace a file that is open
            for draft in drafts:
                if is_several:
                    on_failure.callback(draft.undo)
                with _naming(draft.path):
                    draft.replace()
            on_failure.pop_all()


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` if the block succeeds."""
    check_output(path)
    if _is_stream(path):
        with Path(path).expanduser().open("ab") as stream:
            yield stream
        return
    with written_together() as (drafts, cleanup), _naming(path):
        draft = _Draft(path, cleanup)
        yield draft.file
        draft.sync()
        drafts.append(draft)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with writing(path) as file:
        file.write(text.encode())


def check_extension(path: PathLike | None, what: str, extensions: Sequence[str] = ()) -> None:
    """Refuse a name that promises another format than `what` has. One with no extension passes."""
    extensions = extensions or _EXTENSIONS[what]
    if path is None or not Path(path).suffix or _is_stream(path):
        return
    if not Path(path).name.lower().endswith(tuple(extensions)):
        hint = " A table of probabilities comes from `predict`." * (what == "a model")
        raise InputError(
            f"Cannot write {what} as {Path(path).suffix}. Give {path} the extension "
            f"{' or '.join(extensions)}.{hint}"
        )


def check_output(path: PathLike | None, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, a path that cannot be written or is one of the inputs."""
    if path is None:
        return
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_file():
        if any(os.path.exists(source) and target.samefile(source) for source in inputs):
            raise InputError(
                f"Refusing to overwrite {path}, which is an input. Choose another name."
            )
        if not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only.")
    if not _is_stream(path) and not os.access(target.resolve().parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only.")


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


def check_folder(folder: Path, names: Iterable[str], inputs: Collection[PathLike] = ()) -> None:
    """Check a folder that will get files with these names, and be made if need be."""
    if folder.is_dir():
        check_outputs([folder / name for name in names], inputs)
    elif folder.exists():
        raise InputError(f"{folder} is a file. Give --output a folder.")
    elif re.fullmatch(r"\.[a-z]{2,7}", folder.suffix, re.IGNORECASE):
        raise InputError(f"{folder} is a name for one file. Give --output a folder for several.")


def _is_stream(path: PathLike) -> bool:
    """A pipe, a device or a redirected descriptor can be written to but must not be replaced."""
    target = Path(path).expanduser()
    is_descriptor = target.as_posix().startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/"))
    return is_descriptor or (target.exists() and not target.is_file())


def _unnamed_file(folder: Path) -> IO[bytes]:
    if hasattr(os, "O_TMPFILE"):  # Linux can name this kind later, with no copy
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return tempfile.TemporaryFile(dir=folder, prefix=".berkson-")


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
