"""The command line as a report shows it. A folder may name a person, and an address a machine."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

_PLACES = ("model", "data", "output", "report", "scheduler")


def shown_command(parameters: Mapping[str, Any]) -> list[str]:
    """What was typed, with files by name alone. `parameters` has the parsed values as text."""
    words = sys.argv[1:]
    for name in _PLACES:
        if not (value := parameters.get(name)):
            continue
        hidden = name == "scheduler" or os.path.isdir(os.path.expanduser(value))
        shown = name.upper() if hidden else os.path.basename(value)
        typed = re.compile(rf"(--[\w-]+=|-o)?{re.escape(str(value))}")
        for position, word in enumerate(words):
            if position and (found := typed.fullmatch(word)):  # the first is the command's name
                words[position] = (found[1] or "") + shown
                break
    return ["berkson", *words]
