"""Between ONNX's declarations of types and ours."""

import re
from collections.abc import Callable

import onnx
from onnx import helper

from fusewright.formats.onnx.files import dtype_of
from fusewright.ir import Dim, TensorType, dims
from fusewright.ir.limits import check_shape
from fusewright.ir.requirements import blaming
from fusewright.ir.types import UNKNOWN

#: Labels that exporters give to unrelated dimensions.
_PLACEHOLDER = re.compile(r"|\?|\*|None|-\d+|unk|unk__|unknown|dynamic", re.IGNORECASE)


def declared_type(declared: onnx.TypeProto, name: str, labels: dict[str, Dim]) -> TensorType:
    """Dimensions with one label share a symbol through `labels`."""
    tensor = declared.tensor_type
    if not tensor.elem_type or not tensor.HasField("shape"):
        return UNKNOWN

    def size(axis: int, dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        label = f"{name}[{axis}]" if _PLACEHOLDER.fullmatch(dim.dim_param) else dim.dim_param
        return labels.setdefault(label, dims.symbol(label))

    shape = tuple(size(*item) for item in enumerate(tensor.shape.dim))
    with blaming(f"the declaration of {name!r}"):
        check_shape(shape)
    return TensorType(dtype_of(tensor.elem_type), shape)


def declaration(type: TensorType, label: Callable[[Dim], str | None] = str) -> onnx.TypeProto:
    if type == UNKNOWN:
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else label(dim) for dim in type.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(type.dtype), shape)
