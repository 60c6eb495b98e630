"""The command line as a report shows it. A folder may name a person, and an address a machine."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_PLACES = ("model", "data", "output", "report", "scheduler")
_WITH_VALUE = re.compile(r"(--[\w-]+=|-o)?(.+)", re.DOTALL)


def shown_command(parameters: Mapping[str, Any]) -> list[str]:
    """What was typed, with files by name alone. `parameters` has the parsed values."""
    words = sys.argv[1:]
    for name in _PLACES:
        if not (value := parameters.get(name)):
            continue
        hidden = name == "scheduler" or os.path.isdir(os.path.expanduser(value))
        shown = name.upper() if hidden else Path(value).name
        for position, word in enumerate(words[1:], 1):  # the first is the command's name
            if (found := _WITH_VALUE.fullmatch(word)) and Path(found[2]) == Path(value):
                words[position] = (found[1] or "") + shown
                break
    return ["berkson", *words]
