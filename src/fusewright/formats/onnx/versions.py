"""How each operator is spelled in each opset: one table for the reader and the writer.

Over the opsets, parameters have moved from attributes to inputs. ONNX's schemas say where each one is
by name, so operators ask for a parameter by its newest name and do not care which it is.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, SupportsInt, cast

import onnx
from onnx import defs, helper

from fusewright.ir import DType

OLDEST_OPSET = 7
NEWEST_OPSET = 29

#: The former names of parameters that were renamed when they moved.
FORMER_NAMES: Mapping[str, Mapping[str, str]] = {
    "Pad": {"constant_value": "value"},
    "Scan": {"scan_input_directions": "directions"},
    "TopK": {"K": "k"},
}


@dataclass(frozen=True)
class Signature:
    """One version of an operator."""

    since: int
    #: The position of each input.
    inputs: Mapping[str, int]
    required_inputs: tuple[int, ...]
    max_inputs: int
    max_outputs: int
    #: The spelling and the default of each attribute.
    attributes: Mapping[str, tuple[str, Any]]
    attribute_types: Mapping[str, int]
    required_attributes: tuple[str, ...]
    #: The types that each input may have, spelled like "tensor(float)". The last serves any further ones.
    input_types: tuple[frozenset[str], ...]

    def accepts(self, position: int, dtype: DType) -> bool:
        return _type_name(dtype) in self.input_types[min(position, len(self.input_types) - 1)]


@cache
def _type_name(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


def schema_of(op_type: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    """None if the opset has no such operator."""
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):  # A name that is not text, or a version beyond 32 bits.
        return None


@cache
def signature(op_type: str, opset: int, domain: str = "") -> Signature | None:
    if (schema := schema_of(op_type, opset, domain)) is None:
        return None
    optional = defs.OpSchema.FormalParameterOption.Optional
    newest = {former: name for name, former in FORMER_NAMES.get(op_type, {}).items()}
    return Signature(
        since=schema.since_version,
        inputs={parameter.name: position for position, parameter in enumerate(schema.inputs)},
        required_inputs=tuple(
            position
            for position, parameter in enumerate(schema.inputs[: schema.min_input])
            if parameter.option != optional
        ),
        max_inputs=schema.max_input,
        max_outputs=schema.max_output,
        attributes={
            newest.get(name, name): (name, attribute_value(attribute.default_value))
            for name, attribute in schema.attributes.items()
        },
        attribute_types={
            name: int(cast(SupportsInt, attribute.type)) for name, attribute in schema.attributes.items()
        },
        required_attributes=tuple(
            name for name, attribute in schema.attributes.items() if attribute.required
        ),
        input_types=tuple(frozenset(parameter.types) for parameter in schema.inputs),
    )


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def standard_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {standard_domain(entry.domain): entry.version for entry in imports}


def opset_imports(opsets: Mapping[str, int]) -> list[onnx.OperatorSetIdProto]:
    return [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
