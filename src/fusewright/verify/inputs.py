"""Seeded inputs for a model of which only the interface is known."""

from collections.abc import Mapping, Sequence

import numpy as np

from fusewright.errors import InputError
from fusewright.runtime.interface import TensorSpec

DEFAULT_BATCH = 1
DEFAULT_SIZE = 64  # divisible by the total stride of most convolutional networks


def generate_inputs(
    specs: Sequence[TensorSpec], test_shapes: Mapping[str, Sequence[int]] | None = None, *, seed: int = 0
) -> dict[str, np.ndarray]:
    """One array per input, in the shape given by `test_shapes` where it has one.

    Any other dynamic dimension follows an equal one in `test_shapes`, or else takes a default size.
    """
    test_shapes = test_shapes or {}
    sizes = _dynamic_sizes(specs, test_shapes)
    random = np.random.default_rng(seed)
    inputs = {}
    for spec in specs:
        inferred = [sizes[dim] if isinstance(dim, str) else dim for dim in spec.shape]
        shape = tuple(test_shapes.get(spec.name, inferred))
        try:
            inputs[spec.name] = _random_array(random, shape, spec.dtype)
        except (MemoryError, ValueError) as error:
            raise InputError(f"Cannot make input {spec.name!r} of shape {list(shape)}: {error}") from error
    return inputs


def _dynamic_sizes(specs: Sequence[TensorSpec], test_shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    declared = {spec.name: spec.shape for spec in specs}
    sizes: dict[str, int] = {}
    for name, shape in test_shapes.items():
        if name not in declared:
            raise InputError(f"The model has no input {name!r}. Its inputs are {list(declared)}.")
        dims = declared[name]
        if len(shape) != len(dims) or any(isinstance(d, int) and d != size for d, size in zip(dims, shape)):
            raise InputError(f"Input {name!r} has shape {list(dims)}, which {list(shape)} does not fit.")
        sizes.update((dim, size) for dim, size in zip(dims, shape) if isinstance(dim, str))
    for dims in declared.values():
        for axis, dim in enumerate(dims):
            if isinstance(dim, str):
                sizes.setdefault(dim, DEFAULT_SIZE if axis else DEFAULT_BATCH)
    return sizes


def _random_array(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    # 0 and 1 are legal both as a mask and as an index into nearly anything.
    values = random.integers(0, 2, shape) if dtype.kind in "biu" else random.standard_normal(shape)
    return values.astype(dtype)
