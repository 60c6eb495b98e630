"""Keeping a short run short."""

import sys
from typing import Any


class _WithoutPandas:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def spare_arrow_pandas() -> None:
    """Let Arrow conclude that pandas is absent, for a command that hands it no pandas objects.

    Arrow imports pandas the first time that it converts any value, only to ask whether that value
    comes from pandas. The import takes as long as all the rest of a small fit. Arrow has no switch
    for this, and fails on the usual one, `sys.modules["pandas"] = None`.
    """
    if "pandas" in sys.modules:
        return
    import pyarrow as pa

    finder = _WithoutPandas()
    sys.meta_path.insert(0, finder)
    try:
        pa.array([None], from_pandas=True)
    finally:
        sys.meta_path.remove(finder)
