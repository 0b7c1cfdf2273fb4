"""What each family of operators means. One function serves both generations."""

import importlib
import pkgutil


def register() -> None:
    """Fills the table of operators."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
