"""Opening a text file, compressed or not."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from berkson.errors import InputError


def _open_plain(path: Path) -> Any:
    return path.open("rb")


def _open_zipped(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        names = [name for name in names if not name.endswith("/")]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack the one that you need.")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda path: pa.input_stream(str(path), compression="zstd"),
    "zip": _open_zipped,
}


@dataclass(frozen=True)
class TextFile:
    path: Path
    title: str
    compression: str | None = None
    encoding: str | None = None

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """The file's text, without a byte-order mark, and with any line ending as a newline."""
        encoding = self.encoding or "UTF-8"
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        opener = DECOMPRESSORS[self.compression] if self.compression else _open_plain
        try:
            with opener(self.path) as stream, io.TextIOWrapper(stream, codec) as text:
                yield text
        except UnicodeError as error:
            raise InputError(
                f"{self.title} is not {encoding} text. Name its encoding, such as --encoding "
                "cp1252, utf-16 or gb18030, or save it as UTF-8. If it is not plain text at all, "
                "give --format, such as xlsx or csv.gz."
            ) from error
        except (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read {self.title}: {reason}.") from error
