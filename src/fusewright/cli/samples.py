"""The options that ask for a narrower precision, and the folder of samples that goes with them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusewright.errors import InputError

if TYPE_CHECKING:
    import numpy as np

Precision = Annotated[
    str, Option("--precision", metavar="TYPE", help="f32, bf16, auto; cpu: i16, int8; cuda: f16.")
]
FilePrecision = Annotated[str, Option("--precision", metavar="TYPE", help="f32, f16, bf16 or int8.")]
Tolerance = Annotated[
    float | None,
    Option("--tolerance", metavar="ERROR", help="The relative error that you accept, such as 2e-3."),
]
Samples = Annotated[
    Path | None,
    Option("--samples", metavar="FOLDER", help="Real inputs: .npz files with an array for each input."),
]

_REMEDY = "Write each sample with numpy.savez(file, NAME=array)."


def read_sample_folder(folder: Path | None) -> list[dict[str, np.ndarray]]:
    """One sample for each `.npz` file, in the order of their names. A single file will do for a folder."""
    if folder is None:
        return []
    try:
        paths = [folder] if folder.is_file() else sorted(filter(_is_sample, folder.iterdir()))
    except OSError as error:
        raise InputError(f"Cannot read the samples in {folder}: {error.strerror or error}.") from error
    if not paths:
        raise InputError(f"There is no .npz file in {folder}. {_REMEDY}")
    return [_read_sample(path) for path in paths]


def _is_sample(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.name.startswith(".")


def _read_sample(path: Path) -> dict[str, np.ndarray]:
    from numpy.lib.npyio import NpzFile

    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            return {name: archive[name].view() for name in archive}  # Any other member is read as bytes.
    except Exception as error:  # a header is parsed as Python, which can fail in many ways
        raise InputError(f"Cannot read the sample {path}: {error}. {_REMEDY}") from error
