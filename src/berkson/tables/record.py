"""The base of the records that a model keeps of its table."""

import msgspec


class Record(msgspec.Struct, frozen=True, gc=False, forbid_unknown_fields=True, omit_defaults=True):
    """Copied to the model file by field name, so a new field also needs one in model/format/."""

    # Records form no cycles, and a wide model has too many of them for the collector to search.
