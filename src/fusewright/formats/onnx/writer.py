"""Writes a graph as an ONNX model with its source's interface and metadata."""

from collections.abc import Iterable, MutableSequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import onnx

from fusewright.errors import UnsupportedError
from fusewright.formats.network import Network
from fusewright.formats.onnx import files, operators
from fusewright.formats.onnx.assembly import assemble
from fusewright.formats.onnx.declared import declaration
from fusewright.formats.onnx.dialect import MICROSOFT, Dialect
from fusewright.formats.onnx.emitter import Emitter, Tensor
from fusewright.formats.onnx.functions import Functions
from fusewright.formats.onnx.in_place import serialized_around
from fusewright.formats.onnx.scopes import all_nodes
from fusewright.formats.onnx.versions import opset_imports, opsets_of
from fusewright.ir import Array, Value, constant
from fusewright.staging import staging

operators.register()


@dataclass(frozen=True)
class Draft:
    """A model whose initializers are still empty. It serves once, for `inline` or `save`."""

    model: onnx.ModelProto
    weights: list[tuple[onnx.TensorProto, Array]]

    @classmethod
    def of(cls, network: Network) -> Self:
        model = onnx.ModelProto()
        model.CopyFrom(network.header)
        graph, proto = network.graph, model.graph
        emitter = Emitter(network.opset, network.dialect)
        inputs = [Tensor(value.name, network.defaults.get(value.name)) for value in graph.inputs]
        try:
            outputs = emitter.graph(graph, inputs)
        except UnsupportedError:
            _refuse_barred(network)
            raise
        constants = assemble(proto, emitter.emitted, inputs, dict(zip(graph.output_names, outputs)))
        del model.functions[:]
        model.functions.extend(Functions(network.header.functions).needed_by(proto.node))
        may_lack_import = network.dialect.microsoft and MICROSOFT not in opsets_of(model.opset_import)
        if may_lack_import and any(node.domain == MICROSOFT for node in all_nodes(proto.node)):
            model.opset_import.extend(opset_imports({MICROSOFT: 1}))
        _declare(proto.input, graph.inputs, (value.name for value in graph.inputs))
        _declare(proto.output, graph.outputs, graph.output_names)
        weights = []
        for name, array, home in constants:
            if model.ir_version < 4:  # Every weight had to be listed as an input.
                (home := proto).input.add(name=name, type=declaration(constant(array).type))
            weights.append((home.initializer.add(name=name), array))
        return cls(model, weights)

    @property
    def fits_one_file(self) -> bool:
        return sum(array.nbytes for _, array in self.weights) <= files.MAX_INLINE_BYTES

    def inline(self) -> onnx.ModelProto:
        for tensor, array in self.weights:
            files.store_inline(tensor, array)
        return self.model

    def save(self, path: Path) -> None:
        """Weights that one file cannot hold go to a second one, named like `path` plus ".data"."""
        raw_data = {}
        if self.fits_one_file:
            outermost = {tensor.name for tensor in self.model.graph.initializer}
            for tensor, array in self.weights:
                if tensor.name not in outermost:
                    files.store_inline(tensor, array)
                elif raw := files.store_apart(tensor, array):
                    raw_data[tensor.name] = raw
        else:
            location = path.name + ".data"
            with path.with_name(location).open("wb") as data:
                for tensor, array in self.weights:
                    files.store_external(tensor, array, data, location)
        with path.open("wb") as file:
            file.writelines(serialized_around(self.model, raw_data))


def to_onnx(network: Network) -> onnx.ModelProto:
    if not (draft := Draft.of(network)).fits_one_file:
        raise UnsupportedError("the model is too large for one ModelProto; save it to a path")
    return draft.inline()


def save_onnx(network: Network, path: Path) -> None:
    with staging(path) as staged:
        Draft.of(network).save(staged)


def _refuse_barred(network: Network) -> None:
    """Names at once all the operators that the model would have, were it not for its dialect."""
    if (free := Dialect(microsoft=network.dialect.microsoft)) == network.dialect:
        return
    used = {node.op_type for node in all_nodes(Draft.of(replace(network, dialect=free)).model.graph.node)}
    if barred := sorted(name for name in used if not network.dialect.permits(name)):
        raise UnsupportedError(
            f"the model cannot be written without {', '.join(barred)}; "
            "name each in --allow, or leave it out of --decompose"
        ) from None


def _declare(
    interface: MutableSequence[onnx.ValueInfoProto], values: Iterable[Value], names: Iterable[str]
) -> None:
    """Keeps the source's declarations, labels included."""
    declared = {info.name: onnx.ValueInfoProto.FromString(info.SerializeToString()) for info in interface}
    del interface[:]
    for name, value in zip(names, values):
        interface.append(declared.get(name) or onnx.ValueInfoProto(name=name, type=declaration(value.type)))
