"""Checks what a caller passes against what a model declares."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from fusewright.errors import InputError
from fusewright.runtime.interface import TensorSpec


def check_names(given: object, required: Sequence[TensorSpec], optional: Iterable[str] = ()) -> None:
    expected = ", ".join(f"{spec.name!r}" for spec in required) or "none"
    if not isinstance(given, Mapping):
        raise InputError(f"pass the inputs as a dict from name to array; the model's inputs are {expected}")
    known = {*(spec.name for spec in required), *optional}
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"the model has no input {', '.join(map(repr, unknown))}; its inputs are {expected}")
    if missing := [str(spec) for spec in required if spec.name not in given]:
        raise InputError(f"no value was given for input {', '.join(missing)}")


def as_tensor(value: Any, spec: TensorSpec) -> npt.NDArray[Any]:
    """An array must have the declared type. Python numbers take it, unless that changes their kind."""
    try:
        array = np.asarray(value)
        if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
            kinds = {"b": "b", "i": "biu", "u": "biu"}.get(spec.dtype.kind, "biuf")
            array = np.array(value, spec.dtype) if array.dtype.kind in kinds or not array.size else array
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"input {spec.name!r} is not an array of {spec.dtype}: {error}") from None
    if array.dtype.kind in "UST" and spec.dtype.hasobject:
        return array.astype(object)
    if array.dtype != spec.dtype and array.dtype.newbyteorder() != spec.dtype:
        raise InputError(
            f"input {spec.name!r} is {array.dtype}, but the model takes {spec.dtype}; use .astype()"
        )
    return np.asarray(array, spec.dtype, order="C")


def bind_sizes(specs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]]) -> list[int]:
    """The size behind each label, in the order in which the labels first appear."""
    sizes: dict[str, tuple[int, str]] = {}
    for spec, shape in zip(specs, shapes):
        if not spec.is_tensor:
            continue
        if len(shape) != len(spec.shape):
            raise InputError(
                f"input {spec.name!r} has rank {len(shape)}, shape {list(shape)}, but the model takes {spec}"
            )
        for axis, (size, declared) in enumerate(zip(shape, spec.shape)):
            if isinstance(declared, int) and size != declared:
                raise InputError(f"input {spec.name!r} has shape {list(shape)}, but the model takes {spec}")
            if isinstance(declared, str):
                first, origin = sizes.setdefault(declared, (size, f"axis {axis} of input {spec.name!r}"))
                if size != first:
                    raise InputError(
                        f"axis {axis} of input {spec.name!r} is {size} and {origin} is {first}, "
                        f"but the model declares both to be {declared!r}"
                    )
    return [size for size, _ in sizes.values()]
