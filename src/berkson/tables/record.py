"""The base of everything that is stored in a model file."""

import msgspec


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Field names, types and defaults are the file format: read model/format.py before a change."""
