"""Moves inputs and weights by one unit in the last place, to learn how much rounding alone can change."""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto, numpy_helper

from fusewright.formats.onnx.external import tensors_in
from fusewright.formats.onnx.surgery import OnnxFile
from fusewright.ir import Array

#: A smaller constant may be an exponent, a scale of Resize or a bound, which rounding never touches.
_MIN_WEIGHTS = 9
_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def nudged_inputs(inputs: Mapping[str, Array], random: np.random.Generator) -> dict[str, Array]:
    return {name: _nudged(x, random) if x.dtype.kind == "f" else x for name, x in inputs.items()}


def nudged_weights(file: OnnxFile, random: np.random.Generator) -> OnnxFile:
    """External data stays as it is."""
    file = file.draft()
    for tensor in tensors_in(file.model):
        is_inline = tensor.data_location != TensorProto.EXTERNAL
        if is_inline and tensor.data_type in _FLOATS and np.prod(tensor.dims) >= _MIN_WEIGHTS:
            moved = _nudged(numpy_helper.to_array(tensor), random)
            tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
    return file


def _nudged(x: Array, random: np.random.Generator) -> Array:
    """Whole numbers stay, since they may be masks, counts or indices."""
    directions = np.where(random.integers(2, size=x.shape, dtype=bool), np.inf, -np.inf).astype(x.dtype)
    return np.where(x == np.rint(x), x, np.nextafter(x, directions))
