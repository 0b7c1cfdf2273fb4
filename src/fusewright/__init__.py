"""Fusewright: an inference compiler for neural networks."""

import importlib
from typing import TYPE_CHECKING

from fusewright import runtime  # noqa: F401  (it notes when the package was imported)
from fusewright.errors import Error, InputError, ModelError, UnsupportedError

if TYPE_CHECKING:
    from fusewright.api import Engine, Model, compare, compile, load, optimize
    from fusewright.onnxruntime.patch import patch_onnxruntime

__all__ = [
    "Engine",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "UnsupportedError",
    "compare",
    "compile",
    "load",
    "optimize",
    "patch_onnxruntime",
]


def __getattr__(name: str) -> object:
    """Imports the compiler on first use, so that `fusewright --help` answers at once."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module 'fusewright' has no attribute {name!r}")
    module = "onnxruntime.patch" if name == "patch_onnxruntime" else "api"
    return getattr(importlib.import_module(f"fusewright.{module}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
