"""Tells whether users have added readers. A warm start imports this, and so nothing heavy."""

import sys
from collections.abc import Iterator

#: Where each format's decorator registers its readers.
_TABLES = {
    "onnx.call": "READERS",
    "paddle.call": "OPERATORS",
    "tensorflow.operators.call": "MEANINGS",
    "tflite.operators": "MEANINGS",
}


def has_foreign_readers() -> bool:
    """Such a reader may depend on any code or data, so no cache key can stand for it."""
    return any(str(reader.__module__).partition(".")[0] != "fusewright" for reader in _readers())


def _readers() -> Iterator[object]:
    """Nobody has added to a table without having imported it."""
    for module, name in _TABLES.items():
        table = getattr(sys.modules.get(f"{__package__}.{module}"), name, {})
        for entry in list(table.values()):  # Another thread may be importing readers.
            yield getattr(entry, "read", entry)
