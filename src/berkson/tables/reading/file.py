"""One file's bytes or text, whether it is on disk, compressed or piped."""

import bz2
import codecs
import gzip
import io
import lzma
import shutil
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from berkson.errors import InputError


def _unzip(stream: IO[bytes], title: str) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    members = [m for m in archive.infolist() if not (m.is_dir() or "__MACOSX/" in m.filename)]
    if len(members) != 1:
        raise InputError(f"{title} holds {len(members)} files. Unpack the one that you need.")
    if members[0].flag_bits & 1:
        raise InputError(f"{title} is encrypted. Unpack it with its password first.")
    return archive.open(members[0])


DECOMPRESSORS: dict[str, Callable[[IO[bytes], str], Any]] = {
    "gz": lambda stream, _: gzip.open(stream),  # noqa: SIM115
    "bz2": lambda stream, _: bz2.open(stream),  # noqa: SIM115
    "xz": lambda stream, _: lzma.open(stream),  # noqa: SIM115
    "zst": lambda stream, _: pa.input_stream(stream, compression="zstd"),
    "zip": _unzip,
}


class Spool:
    """A pipe's bytes, in a file that has no name, so that it goes however the process ends."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._file = tempfile.TemporaryFile(prefix="berkson-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        shutil.copyfileobj(pipe, self._file)
        self.size, self._lock = self._file.tell(), threading.Lock()

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (io.BytesIO(self.read(0, self.size)),)  # a Dask worker has no name to open


class _SpoolReader(io.RawIOBase):
    """Each reader of a spool keeps its own position."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._position = spool, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._spool.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._spool.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@dataclass(frozen=True)
class File:
    path: Path
    title: str
    compression: str | None = None
    encoding: str | None = None
    spool: Spool | None = None

    @property
    def size(self) -> int:
        return self.spool.size if self.spool else self.path.stat().st_size

    def binary(self) -> IO[bytes]:
        return io.BufferedReader(_SpoolReader(self.spool)) if self.spool else self.path.open("rb")

    @contextmanager
    def reading(self, format: str) -> Iterator[Any]:
        """The path, or a pipe's bytes, for a library to read. Its failures name the file."""
        try:
            yield self.binary() if self.spool else str(self.path)
        except BaseException as error:
            # A damaged file can raise anything in a parser, and a panic in Rust is no Exception.
            is_failure = isinstance(error, Exception) or type(error).__name__ == "PanicException"
            if not is_failure or isinstance(error, InputError | MemoryError):
                raise
            reason = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
            raise InputError(
                f"Cannot read {self.title} as {format} ({reason}). If it is of another kind, give "
                "--format, such as csv or xlsx."
            ) from error

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The file's text, without a byte-order mark, and with any line ending as a newline."""
        encoding = self.encoding or "UTF-8"
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with self.reading(self.compression or "text"), self.binary() as stream:
            unpack = DECOMPRESSORS.get(self.compression or "")
            try:
                with io.TextIOWrapper(
                    unpack(stream, self.title) if unpack else stream, codec
                ) as text:
                    yield text
            except UnicodeError as error:
                raise InputError(
                    f"{self.title} is not {encoding} text. Name its encoding, such as --encoding "
                    "cp1252, utf-16 or gb18030, or save it as UTF-8. If it is not plain text at "
                    "all, give --format, such as xlsx or csv.gz."
                ) from error
