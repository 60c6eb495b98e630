"""The base of everything that is stored in a model file."""

import msgspec


class Record(msgspec.Struct, frozen=True, gc=False, forbid_unknown_fields=True, omit_defaults=True):
    """Field names, types and defaults are the file format: read model/format.py before a change."""

    # Records form no cycles, and a wide model has too many of them for the collector to search.
