"""Gives the results of opaque nodes the best types that can be had, so that what reads them is understood."""

from collections.abc import Sequence

import onnx
from onnx import numpy_helper, shape_inference

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Source
from fusewright.formats.onnx.declared import declaration, declared_type
from fusewright.formats.onnx.versions import opset_imports, schema_of
from fusewright.formats.reading import Undecided
from fusewright.ir import Dim, Symbol, TensorType, Value, dims
from fusewright.ir.types import UNKNOWN
from fusewright.ops.folding import SMALL
from fusewright.ops.foreign import Opaque


class OpaqueNodes:
    """Makes the opaque nodes of one graph."""

    def __init__(self) -> None:
        #: ONNX's types of the values that ours cannot describe, such as sequences.
        self._foreign_types: dict[Value, onnx.TypeProto] = {}
        self._labels: dict[Dim, str] = {}
        self._sizes: dict[str, Dim] = {}

    def make(
        self,
        source: Source,
        operands: Sequence[Value],
        declared: Sequence[onnx.TypeProto | None],
        obstacle: UnsupportedError,
    ) -> Sequence[Value]:
        inferred = self._infer(source, operands)
        # What follows from the operands comes first, since a declaration may be stale.
        candidates = [
            [proto for proto in (inferred.get(name), stated) if proto is not None]
            for name, stated in zip(source.node.output, declared)
        ]
        types = tuple(map(self._type, source.node.output, candidates))
        unseen = (dim for result in types for dim in result.shape if dim not in self._labels)
        fresh: dict[Symbol, None] = {symbol: None for dim in unseen for symbol in dims.symbols_of(dim)}
        undecided = obstacle.causes_among(operands) if isinstance(obstacle, Undecided) else ()
        label = f"{source.domain}.{source.node.op_type}".lstrip(".")
        awaits_shapes = isinstance(obstacle, Undecided) and not undecided
        op = Opaque(label, source, types, tuple(fresh), str(obstacle), undecided, awaits_shapes)
        results = op.outputs(*operands)
        self._foreign_types.update(
            (value, protos[0])
            for value, protos in zip(results, candidates)
            if protos and value.type == UNKNOWN
        )
        return results

    def _type(self, name: str, candidates: Sequence[onnx.TypeProto]) -> TensorType:
        for proto in candidates:
            labels = {dim.dim_param for dim in proto.tensor_type.shape.dim} & self._sizes.keys()
            found = declared_type(proto, name, {label: self._sizes[label] for label in labels})
            if found != UNKNOWN:
                return found
        return UNKNOWN

    def _infer(self, source: Source, operands: Sequence[Value]) -> dict[str, onnx.TypeProto]:
        named = dict(zip(source.operand_names, operands))
        types = {
            name: self._foreign_types.get(value) or declaration(value.type, self._label)
            for name, value in named.items()
        }
        schema = schema_of(source.node.op_type, source.opset, source.domain)
        if schema is None or not all(proto.WhichOneof("value") for proto in types.values()):
            return {}
        data = {
            name: numpy_helper.from_array(value.array)
            for name, value in named.items()
            if value.array is not None and value.array.size <= SMALL
        }
        imports = opset_imports(source.opsets)
        try:
            return shape_inference.infer_node_outputs(schema, source.node, types, data, opset_imports=imports)
        except Exception:  # Its exceptions share no narrower base, and the node may still run.
            return {}

    def _label(self, dim: Dim) -> str:
        """A label that no file uses, by which a size finds its way through ONNX's inference."""
        label = self._labels.setdefault(dim, f"fusewright size {len(self._labels)}")
        self._sizes[label] = dim
        return label
