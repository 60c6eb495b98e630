"""Results go to standard output; notices and errors go to standard error."""

import re
import shutil
import sys
from dataclasses import replace
from typing import Any

# The library's messages name its arguments, which here are options: method='firth', positive=.
_ARGUMENT = re.compile(
    r"(?<![\w'`-])(positive|baseline|method|penalty|counts|weights|trials|offset|cov|cluster|missing)"
    r"=(?:'([\w.]+)'|(?=[ ,.)])|$)(?: \(--\1\)| or --\1\b)?"
)
_CALLS = {
    "summary(data)": "fit --profile",
    "(berkson.validate)": "(fit --validate)",
    "validate()": "fit --validate",
}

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
    from berkson.present.records import to_text

    if sys.stdout.isatty():
        _said.update(document.notices)
    blocks = [_reworded(block) for block in document.blocks]
    print(to_text(blocks, _width() if sys.stdout.isatty() else 80))


def print_json(content: Any) -> None:
    import json

    from berkson.present.records import json_ready

    print(json.dumps(json_ready(content), indent=2))


def _in_options(text: str) -> str:
    for call, command in _CALLS.items():
        text = text.replace(call, command)
    return _ARGUMENT.sub(lambda found: f"--{found[1]} {found[2] or ''}".rstrip(), text)


def _reworded(block: Any) -> Any:
    if isinstance(block, str):
        return _in_options(block)
    if hasattr(block, "notes"):
        return replace(block, notes=[_in_options(note) for note in block.notes])
    return replace(block, text=_in_options(block.text))


def _say(message: str) -> None:
    from berkson.present.cells import printable
    from berkson.progress import erase

    erase()
    message = _in_options(message)
    if sys.stderr.isatty():
        from berkson.present.records import to_text

        print(to_text([message], _width()), file=sys.stderr)
    else:
        print(printable(message), file=sys.stderr)  # one line each, for logs and grep


def _width() -> int:
    return min(max(shutil.get_terminal_size().columns, 40), 100)
