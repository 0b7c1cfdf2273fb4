"""NumPy files. Nothing here pickles or unpickles, so a file cannot run code."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from fusewright.errors import InputError
from fusewright.staging import staging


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


def check_room(path: Path, outputs: Collection[object]) -> None:
    if _holds_one_array(path) and len(outputs) != 1:
        raise InputError(
            f"{path} can hold one array, and the model has {len(outputs)} outputs. Name an .npz file."
        )


def write_outputs(path: Path, outputs: Mapping[str, np.ndarray]) -> None:
    """Writes an `.npy` file, or else an `.npz` archive. A failure leaves whatever was at `path` as it was."""
    with staging(path.resolve()) as draft:  # Replace what a link points to, not the link.
        if _holds_one_array(path):
            with draft.open("wb") as file:
                _write_array(file, *outputs.values())
        else:
            _write_archive(draft, outputs)


def _holds_one_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _write_archive(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # np.savez takes names as keywords, so it cannot store an array called "file" or "allow_pickle".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)


def _write_array(file: IO[bytes], array: np.ndarray) -> None:
    npy.write_array(file, array.astype(str) if array.dtype == object else array, allow_pickle=False)
