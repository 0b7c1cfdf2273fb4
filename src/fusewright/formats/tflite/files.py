"""Finds a TFLite model, given its file or its folder."""

from pathlib import Path

from fusewright.formats.naming import refuse_several

#: The second four bytes of every model.
IDENTIFIER = b"TFL3"


def model_files(path: Path) -> list[Path] | None:
    """The one file. None if `path` is no TFLite model."""
    if not path.is_dir():
        return [path] if _has_suffix(path) or _has_identifier(path) else None
    models = sorted(filter(_has_suffix, path.iterdir()))
    refuse_several(models, "TFLite models")
    return models or None


def _has_suffix(path: Path) -> bool:
    return path.suffix.lower() == ".tflite" and path.is_file()


def _has_identifier(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] == IDENTIFIER
