"""Finds a saved exported program."""

from pathlib import Path

from fusewright.errors import ModelError


def model_files(path: Path) -> list[Path] | None:
    """None if `path` is neither a `.pt2` file nor a folder with one."""
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    found = [file for file in candidates if file.suffix.lower() == ".pt2" and file.is_file()]
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise ModelError(f"the folder holds several PyTorch programs ({names}); give the path of one")
    return found or None
