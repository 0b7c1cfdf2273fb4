"""The error that a wrong call raises."""

from collections.abc import Iterable
from typing import Self

from fusewright.errors import InputError


class InvalidArgument(InputError, ValueError):
    """Also a `ValueError`, which is what ONNX Runtime's clients catch for a missing input or bad provider."""

    @classmethod
    def unknown(cls, role: str, name: str, known: Iterable[str]) -> Self:
        return cls(f"the model has no {role} {name!r}; its {role}s are {', '.join(map(repr, known))}")
