import os

import pytest

# Left to itself, a process changes route as it works, and a test would depend on those before it.
os.environ.setdefault("BERKSON_COMPILE", "always")


@pytest.fixture(params=["numpy", "compiled"])
def tier(request, monkeypatch):
    """Runs a test on NumPy's routines, and again on compiled loops."""
    from berkson.engine import tiers

    monkeypatch.setattr(tiers, "_process", tiers.Ledger(fixed=request.param == "compiled"))
    return request.param
