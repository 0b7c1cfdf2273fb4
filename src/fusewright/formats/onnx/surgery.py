"""Changes to a model's interface that are made on the file's own nodes, with no need to understand them."""

from collections.abc import Collection, Iterable, Mapping, MutableSequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import onnx

from fusewright.formats.naming import Original
from fusewright.formats.onnx import files
from fusewright.formats.onnx.scopes import captured_names


@dataclass(frozen=True)
class OnnxFile:
    model: onnx.ModelProto
    #: Where it was read from. External data lies beside that.
    path: Path | None = None
    is_edited: bool = False
    #: The model of another format that it is a translation of.
    original: Original | None = None
    #: The temporary folder that `path` lies in, which lasts as long as this does.
    home: object = None
    #: What `model` was parsed from in place, if it was. Its large weights lie there.
    own_bytes: bytes = field(default=b"", repr=False)

    def draft(self) -> Self:
        """A copy that may be edited, and that holds its weights."""
        model = files.parse(self.own_bytes) if self.own_bytes else deepcopy(self.model)
        return replace(self, model=model, is_edited=True, own_bytes=b"")


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def stored_inputs(model: onnx.ModelProto) -> list[str]:
    """Those that a caller may leave out. Before IR version 4 they were no inputs, and only listed as such."""
    graph = model.graph
    stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [info.name for info in graph.input if info.name in stored and model.ir_version >= 4]


def add_outputs(graph: onnx.GraphProto, names: Iterable[str]) -> None:
    present = {output.name for output in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=n) for n in dict.fromkeys(names) if n not in present)


def cut(
    graph: onnx.GraphProto, inputs: Mapping[str, onnx.TypeProto], outputs: Mapping[str, onnx.TypeProto]
) -> None:
    """Leaves what lies between the new `inputs` and `outputs`, with those old inputs that it reads."""
    producers = {name: node for node in graph.node for name in node.output if name and name not in inputs}
    needed, pending = set(), list(outputs)
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            if name in producers:
                pending += [*producers[name].input, *captured_names(producers[name])]
    computed = needed & producers.keys()
    _retain(graph.node, [not computed.isdisjoint(node.output) for node in graph.node])
    for node in graph.node:  # One that stays for another of its results must not define a new input.
        node.output[:] = [f"{name} (cut off)" if name in inputs else name for name in node.output]
    old = needed - inputs.keys()
    for named in (graph.input, graph.initializer, graph.value_info):
        retain_named(named, old)
    del graph.output[:]
    for interface, types in ((graph.input, inputs), (graph.output, outputs)):
        interface.extend(declared(name, type) for name, type in types.items())


def declared(name: str, type: onnx.TypeProto) -> onnx.ValueInfoProto:
    return onnx.ValueInfoProto(name=name, type=type if type.WhichOneof("value") else None)


def retain_named(items: MutableSequence[Any], names: Collection[str]) -> None:
    _retain(items, [item.name in names for item in items])


def _retain(items: MutableSequence[Any], stays: list[bool]) -> None:
    for position in reversed(range(len(stays))):
        if not stays[position]:
            del items[position]
