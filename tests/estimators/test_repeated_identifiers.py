"""An identifier with a few rows for each value is no outcome."""

import numpy as np
import pytest

from berkson import InputError, LogisticRegression
from berkson.engine.storage import memory

VISITS = np.arange(15_000) // 3


@pytest.mark.parametrize("y", [VISITS + 1, VISITS * 7, np.char.add("P", VISITS.astype(str))])
def test_it_is_refused_however_much_memory_is_free(y, monkeypatch):
    monkeypatch.setattr(memory, "default_memory", lambda: 10**12)
    with pytest.raises(InputError, match=r"looks like an identifier.*number them from 0"):
        LogisticRegression().fit(np.zeros((len(y), 1)), y)


def test_classes_numbered_from_0_are_held_only_to_the_memory(monkeypatch):
    monkeypatch.setattr(memory, "default_memory", lambda: 10**8)
    with pytest.raises(InputError, match="of memory"):
        LogisticRegression().fit(np.zeros((len(VISITS), 1)), VISITS)
