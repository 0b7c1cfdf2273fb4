"""NumPy files. Nothing here pickles or unpickles, so a file cannot run code."""

import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from fusewright.errors import Error, InputError


def read_inputs(files: Mapping[str, Path]) -> dict[str, np.ndarray]:
    """The array in each input's `.npy` file."""
    return {name: _read_array(name, path) for name, path in files.items()}


def read_samples(files: Mapping[str, Path]) -> list[dict[str, np.ndarray]]:
    """The files as one sample, or no sample without any."""
    return [read_inputs(files)] if files else []


def _read_array(name: str, path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            return npy.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"Cannot read input {name!r} from {path}: {error.strerror or error}.") from error
    except Exception as error:  # the header is parsed as Python, which can fail in many ways
        raise InputError(
            f"Cannot read input {name!r} from {path}: {error}. Write one array of numbers with numpy.save."
        ) from error


def write_outputs(path: Path, outputs: Mapping[str, np.ndarray]) -> None:
    """Writes an `.npz` archive. A failure leaves whatever was at `path` as it was."""
    try:
        if path.exists() and not path.is_file():
            raise Error(f"Cannot write {path}: it is not a regular file. Name a file, such as out.npz.")
        target = path.resolve()  # replace what a link points to, not the link
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder) / target.name
            _write_archive(draft, outputs)
            draft.replace(target)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from error


def _write_archive(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # np.savez takes names as keywords, so it cannot store an array called "file" or "allow_pickle".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            storable = array.astype(str) if array.dtype == object else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, storable, allow_pickle=False)
