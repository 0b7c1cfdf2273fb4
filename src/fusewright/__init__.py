"""Fusewright: an inference compiler for neural networks."""

from typing import TYPE_CHECKING

from fusewright.errors import Error, InputError, ModelError, UnsupportedError

if TYPE_CHECKING:
    from fusewright.api import Engine, Model, compile, load

__all__ = ["Engine", "Error", "InputError", "Model", "ModelError", "UnsupportedError", "compile", "load"]


def __getattr__(name: str) -> object:
    """Imports the compiler on first use, so that `fusewright --help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'fusewright' has no attribute {name!r}")
    import fusewright.api

    return getattr(fusewright.api, name)
