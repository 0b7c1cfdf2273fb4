"""What a model's file declares about itself, as plain data in ONNX Runtime's spelling."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A dynamic dimension is the file's label for it, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Declarations:
    required_inputs: list[NodeArg]
    overridable_inputs: list[NodeArg]
    outputs: list[NodeArg]
    metadata: ModelMetadata
