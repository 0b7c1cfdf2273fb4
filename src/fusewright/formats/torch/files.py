"""Finds a saved exported program."""

from pathlib import Path

from fusewright.formats.naming import refuse_several


def model_files(path: Path) -> list[Path] | None:
    """None if `path` is neither a `.pt2` file nor a folder with one."""
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    found = [file for file in candidates if file.suffix.lower() == ".pt2" and file.is_file()]
    refuse_several(found, "PyTorch programs")
    return found or None
