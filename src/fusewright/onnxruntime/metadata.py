"""What a file declares about itself, in ONNX Runtime's spelling."""

from dataclasses import dataclass
from typing import Self

import onnx

from fusewright.formats.network import Network
from fusewright.runtime.interface import TensorSpec


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A dynamic dimension is the file's label for it, or None."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def declared(cls, info: onnx.ValueInfoProto) -> Self:
        content = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
        return cls(info.name, type_name(info.type), list(map(_size, content.tensor_type.shape.dim)))


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    @classmethod
    def declared(cls, model: onnx.ModelProto) -> Self:
        no_version = 2**63 - 1
        return cls(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            domain=model.domain,
            description=model.doc_string,
            graph_description=model.graph.doc_string,
            version=model.model_version if model.HasField("model_version") else no_version,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )


def required_inputs(network: Network) -> list[NodeArg]:
    names = {spec.name for spec in network.inputs}
    return [NodeArg.declared(info) for info in network.header.graph.input if info.name in names]


def overridable_inputs(network: Network) -> list[NodeArg]:
    return [NodeArg.declared(info) for info in network.header.graph.input if info.name in network.defaults]


def outputs(network: Network) -> list[NodeArg]:
    """Where the file leaves out an output's type or rank, inference supplies it."""
    labels = {size for each in required_inputs(network) for size in each.shape}

    def described(info: onnx.ValueInfoProto, spec: TensorSpec) -> NodeArg:
        is_complete = info.type.WhichOneof("value") and (
            not info.type.HasField("tensor_type") or info.type.tensor_type.HasField("shape")
        )
        if is_complete or not spec.is_tensor:
            return NodeArg.declared(info)
        shape = [size if isinstance(size, int) or size in labels else None for size in spec.shape]
        return NodeArg(info.name, tensor_type_name(onnx.helper.np_dtype_to_tensor_dtype(spec.dtype)), shape)

    return list(map(described, network.header.graph.output, network.outputs))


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
    return str(onnx.TensorProto.DataType.Name(element_type)).lower()


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
