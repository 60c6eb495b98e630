"""How much memory a fit may use."""

import re
from numbers import Real

from berkson.engine.storage.cgroups import headrooms
from berkson.errors import InputError

_SHARE_OF_FREE = 0.5
_SIZE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?([kmgt])(i?)b?", re.IGNORECASE)


def default_memory() -> int:
    """Half of what is free, in bytes. A container or a batch job has less than the machine."""
    import psutil

    free = [psutil.virtual_memory().available, *headrooms()]
    return max(1, int(_SHARE_OF_FREE * min(free)))


def parse_memory(size: object) -> int:
    """Bytes, from their number or from text such as "1.5GB" or "512 MiB"."""
    count = float(size) if isinstance(size, Real) else 0.0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip())):
        number, prefix, binary = match.groups()
        count = float(number) * (1024 if binary else 1000) ** (1 + "kmgt".index(prefix.lower()))
    if not 1000 <= count < 2**63:
        raise InputError(f"memory is {size!r}. Give a size with its unit, such as 500MB or 1.5GB.")
    return int(count)


def readable_size(n_bytes: float) -> str:
    unit, scale = next(pair for pair in _UNITS if n_bytes >= pair[1] or pair[1] == 1e3)
    return f"{n_bytes / scale:.3g} {unit}"


_UNITS = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
