"""Saving a model as JSON, and loading one. A file is data only: nothing in it is ever run."""

import hashlib
import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from berkson import __version__
from berkson.errors import InputError
from berkson.model.fitted import Fitted
from berkson.model.format import NAME, VERSION
from berkson.model.format.conversion import from_file, to_file
from berkson.model.format.covariance import LEAST_BYTES_PER_NUMBER
from berkson.model.format.migration import from_format_1
from berkson.model.format.records import ModelFile
from berkson.output import PathLike, check_extension, write_text
from berkson.tables import limits

_LINE = 100
_one_line = json.JSONEncoder(ensure_ascii=False).encode


def write(model: Fitted, path: PathLike) -> None:
    check_extension(path, "a model")
    root = model.covariance_root
    n_numbers = model.estimates.size + (0 if root is None else root.size)
    what, remedy = "bytes in the model file", "A penalised model has no covariance to store."
    limits.refuse_past(limits.MODEL_FILE_BYTES, n_numbers * LEAST_BYTES_PER_NUMBER, what, remedy)
    content = msgspec.to_builtins(to_file(model))
    content["checksum"] = checksum(json.dumps(content, allow_nan=False))
    text = _readable(content) + "\n"
    if not text.isascii() or "\x7f" in text:  # JSON leaves these bare, and a terminal obeys them
        text = re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", _escape, text)
    limits.refuse_past(limits.MODEL_FILE_BYTES, len(text.encode()), what, remedy)
    write_text(path, text)


def read(path: PathLike) -> Fitted:
    text = _text_of(Path(path).expanduser())
    version, writer = _verify(text, path)
    try:
        return from_file(_decode(text, version))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        # An intact file from another release may use a field or a value that was added since.
        is_foreign = version == VERSION and writer != f"berkson {__version__}"
        if is_foreign and isinstance(error, msgspec.ValidationError):
            raise InputError(
                f"{path} was written by {writer!r:.40}, and holds something that Berkson "
                f"{__version__} does not know: {_clause(error)}. Upgrade Berkson to use it."
            ) from None
        raise _damaged(path, error) from None


def _decode(text: str, version: object) -> ModelFile:
    """Unlike the json module, msgspec refuses NaN and numbers beyond float64."""
    if version == 1:
        return msgspec.convert(from_format_1(msgspec.json.decode(text)), ModelFile)
    return msgspec.json.decode(text, type=ModelFile)


def _verify(text: str, path: PathLike) -> tuple[object, object]:
    """The format version and the writer of a file that is a model, not too new, and intact."""
    try:
        content = json.loads(text, parse_int=float)
        is_model = isinstance(content, dict) and content.get("format") == NAME
        is_intact = is_model and content.get("checksum") == _digest(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a model file, or is damaged: {error}.") from None
    if not is_model:
        raise InputError(f"{path} is not a Berkson model file. Make one with berkson fit -o.")
    version = content.get("version")
    if not isinstance(version, float):
        raise _damaged(path, "its version is not a number")
    if version > VERSION:
        raise InputError(
            f"{path} is in model format version {version:g}, which is newer than Berkson "
            f"{__version__} reads (version {VERSION}). Upgrade Berkson to use it."
        )
    if not is_intact:
        raise _damaged(path, "its content does not match its checksum")
    return version, content.get("written_by")


def _damaged(path: PathLike, cause: object) -> InputError:
    return InputError(
        f"{path} is damaged or has been edited: {_clause(cause)}. "
        "Use an unchanged copy, or fit the model again."
    )


def _clause(cause: object) -> str:
    return str(cause)[:300].rstrip(".")


def checksum(text: str) -> str:
    """A digest that survives re-indenting, reordering keys, and writing 1.0 as 1."""
    return _digest(json.loads(text, parse_int=float))


def _digest(content: dict[str, Any]) -> str:
    content.pop("checksum", None)
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"), check_circular=False)
    return hashlib.sha256(canonical.encode()).hexdigest()


def _text_of(path: Path) -> str:
    what = f"bytes for a model file in {path}"
    try:
        limits.refuse_past(limits.MODEL_FILE_BYTES, path.stat().st_size, what)
        with path.open(encoding="utf-8-sig") as stream:  # a pipe has no size to check
            return stream.read(limits.MODEL_FILE_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not a model file: those are JSON text in UTF-8.") from None


def _readable(value: Any, indent: str = "") -> str:
    """JSON in which short objects, lists of numbers and items of long lists stay on one line."""
    inner = indent + "  "
    is_list = isinstance(value, list | tuple)
    if not value or not (isinstance(value, dict) or (is_list and not isinstance(value[0], float))):
        return _one_line(value)
    if indent and _size(value, _LINE) < _LINE and len(line := _one_line(value) + inner) <= _LINE:
        return line[: -len(inner)]
    first = value[0] if is_list else next(iter(value.values()))
    if len(value) >= _LINE and isinstance(first, str | float):  # levels or estimates, in one call
        listed = json.dumps(value, ensure_ascii=False, separators=(f",\n{inner}", ": "))
        return f"{listed[0]}\n{inner}{listed[1:-1]}\n{indent}{listed[-1]}"
    each = partial(_readable, indent=inner) if len(value) < _LINE or not is_list else _one_line
    if is_list:
        return f"[\n{inner}" + f",\n{inner}".join(map(each, value)) + f"\n{indent}]"
    pairs = [f"{_one_line(key)}: {each(part)}" for key, part in value.items()]
    return f"{{\n{inner}" + f",\n{inner}".join(pairs) + f"\n{indent}}}"


def _size(value: Any, most: int) -> int:
    """At most its length as JSON. Counting stops at about `most`."""
    if not isinstance(value, dict | list | tuple) or len(value) >= most:
        return len(value) if isinstance(value, str | dict | list | tuple) else 1
    return sum(_size(part, most) for part in (value.values() if isinstance(value, dict) else value))


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"
