"""Prints the JSON Schema of the model file."""

import msgspec

from berkson.model.format.records import schema

print(msgspec.json.format(msgspec.json.encode(schema())).decode())
