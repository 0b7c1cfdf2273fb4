"""Reads what a file declares about itself. It is cached, so that a session starts without the compiler."""

from dataclasses import replace

import onnx

from fusewright.formats.network import Network
from fusewright.runtime.declarations import Declarations, ModelMetadata, NodeArg
from fusewright.runtime.interface import TensorSpec

_NO_VERSION = 2**63 - 1


def declarations_of(network: Network) -> Declarations:
    graph, names = network.header.graph, {spec.name for spec in network.inputs}
    required = [_argument(info) for info in graph.input if info.name in names]
    overridable = [_argument(info) for info in graph.input if info.name in network.defaults]
    labels = {size for each in required + overridable for size in each.shape}
    inferred = {spec.name: spec for spec in network.outputs}  # A file may list an output twice.
    outputs = [_output(info, inferred[info.name], labels) for info in graph.output]
    return Declarations(required, overridable, outputs, _metadata(network.header))


def _argument(info: onnx.ValueInfoProto) -> NodeArg:
    content = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
    return NodeArg(info.name, type_name(info.type), list(map(_size, content.tensor_type.shape.dim)))


def _output(info: onnx.ValueInfoProto, spec: TensorSpec, labels: set[int | str | None]) -> NodeArg:
    """Inference supplies what the file leaves out, and a number for a label that can stand for only one."""
    declared = _argument(info)
    if not spec.is_tensor or info.type.WhichOneof("value") not in (None, "tensor_type"):
        return declared
    shape = [size if isinstance(size, int) or size in labels else None for size in spec.shape]
    if not info.type.tensor_type.HasField("shape"):
        return NodeArg(info.name, tensor_type_name(onnx.helper.np_dtype_to_tensor_dtype(spec.dtype)), shape)
    if len(shape) != len(declared.shape):
        return declared
    return replace(declared, shape=[min(sizes, key=_vagueness) for sizes in zip(declared.shape, shape)])


def _vagueness(size: int | str | None) -> int:
    return 0 if isinstance(size, int) else 2 if size is None else 1


def _metadata(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        domain=model.domain,
        description=model.doc_string,
        graph_description=model.graph.doc_string,
        version=model.model_version if model.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )


def type_name(declared: onnx.TypeProto) -> str:
    """As in `tensor(float)` or `seq(map(int64,tensor(float)))`."""
    match declared.WhichOneof("value"):
        case "sequence_type":
            return f"seq({type_name(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_name(declared.optional_type.elem_type)})"
        case "map_type":
            key, value = declared.map_type.key_type, declared.map_type.value_type
            return f"map({_element_name(key)},{type_name(value)})"
        case "sparse_tensor_type":
            return f"sparse_{tensor_type_name(declared.sparse_tensor_type.elem_type)}"
        case _:
            return tensor_type_name(declared.tensor_type.elem_type)


def tensor_type_name(element_type: int) -> str:
    return f"tensor({_element_name(element_type)})"


def _element_name(element_type: int) -> str:
    """Every model that is compiled gets here, so a number that ONNX lacks must not fail."""
    known = onnx.TensorProto.DataType
    return str(known.Name(element_type) if element_type in known.values() else element_type).lower()


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
