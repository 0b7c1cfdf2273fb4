"""Reads an exported program."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from fusewright.errors import UnsupportedError
from fusewright.formats.naming import TORCH
from fusewright.formats.network import Network

if TYPE_CHECKING:
    from torch.export import ExportedProgram


def read(source: Path | ExportedProgram) -> Network:
    """A path must be one that the user trusts. The network has its own copy of the weights."""
    require_extra()
    from fusewright.formats.torch.programs import program_of
    from fusewright.formats.torch.translation import Translation

    return Translation.of(program_of(source)).network()


def require_extra() -> None:
    if missing := [name for name in ("torch", "onnxscript") if not importlib.util.find_spec(name)]:
        raise UnsupportedError(
            f"PyTorch models need {' and '.join(missing)}; in a clone of Fusewright, "
            f"run pip install {TORCH.requirement}"
        )
