"""How each family of operators is read and written. The two directions stand side by side."""

import importlib
import pkgutil


def register() -> None:
    """Fills the tables of readers and writers."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
