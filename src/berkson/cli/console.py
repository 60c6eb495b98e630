"""Results go to standard output; notices and errors go to standard error."""

import shutil
import sys
from typing import Any

_said: set[str] = set()


def notify(*notices: str) -> None:
    """Tell the user each of these, once."""
    for notice in notices:
        if notice not in _said:
            _said.add(notice)
            _say(f"Note: {notice}")


def complain(message: str) -> None:
    _say(f"Error: {message}")


def print_document(document: Any) -> None:
    from berkson.present.terminal import to_text

    print(to_text(document.blocks, _width() if sys.stdout.isatty() else 80))


def print_json(content: Any) -> None:
    import json

    from berkson.present.records import json_ready

    print(json.dumps(json_ready(content), indent=2))


def _say(message: str) -> None:
    from berkson.present.cells import printable

    if sys.stderr.isatty():
        from berkson.present.terminal import to_text

        print(to_text([message], _width()), file=sys.stderr)
    else:
        print(printable(message), file=sys.stderr)  # one line each, for logs and grep


def _width() -> int:
    return min(max(shutil.get_terminal_size().columns, 40), 100)
