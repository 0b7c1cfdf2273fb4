"""From a network to the blueprint of an engine."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx

from fusewright.cpu.backend import compile_graph
from fusewright.cpu.hosts import HostCallable
from fusewright.cpu.isa import ISAS
from fusewright.errors import UnsupportedError
from fusewright.formats.network import Network
from fusewright.formats.onnx.external import external_files
from fusewright.formats.onnx.in_place import parse_in_place
from fusewright.formats.onnx.reader import read_onnx
from fusewright.ir import Graph, Op
from fusewright.ops.foreign import Opaque
from fusewright.pipeline.caches import grow_in_place
from fusewright.pipeline.sources import reading
from fusewright.pipeline.specialising import Shapes, Specialiser
from fusewright.pipeline.targets import CPU
from fusewright.runtime.blueprint import Blueprint, Variant
from fusewright.runtime.program import Program


class ParsedModel:
    """The bytes of a model, understood no further than the cache asks."""

    def __init__(self, data: bytes, path: Path | None, shapes: Shapes, isa: str) -> None:
        self._data, self._path, self._shapes, self._isa = data, path, shapes, isa
        with reading(path):
            self._model = parse_in_place(data)

    @property
    def external_files(self) -> list[str]:
        return external_files(self._model)

    @cached_property
    def blueprint(self) -> Blueprint:
        with reading(self._path):
            network = read_onnx(self._model, self._path, own_bytes=self._data)
        self._model, self._data = onnx.ModelProto(), b""  # The graph holds what it needs of them.
        return blueprint_of(network, self._shapes, self._isa)


def blueprint_of(network: Network, shapes: Shapes, isa: str) -> Blueprint:
    specialiser = Specialiser(network, shapes)
    network = specialiser.network
    if specialiser.decisive:  # What no input can change is reported now, not on first use.
        _refuse_unsupported(network.graph, undecided_too=False)

    def build(variant: Variant) -> Program:
        graph = specialiser.graph_for(variant.given)
        _refuse_unsupported(graph, undecided_too=True)
        rewriter = CPU.rewrite(graph)
        graph, growths = grow_in_place(graph, dict(variant.carry))
        program = compile_graph(graph, ISAS[isa], _stand_in, exact_places=variant.exact_places)
        return replace(program, rewrites=dict(rewriter.counts), notes=rewriter.notes, growths=growths)

    return Blueprint(
        network.inputs, network.outputs, frozenset(network.defaults), specialiser.decisive, build
    )


def _stand_in(op: Op) -> HostCallable | None:
    if not isinstance(op, Opaque):
        return None
    from fusewright.formats.onnx.host import host_function  # ONNX's reference is slow to import.

    return host_function(op)


def _refuse_unsupported(graph: Graph, *, undecided_too: bool) -> None:
    opaque = (node.op for node in graph.all_nodes() if isinstance(node.op, Opaque))
    certain = (
        op for op in opaque if undecided_too or (op.reason and not op.undecided and not op.awaits_shapes)
    )
    missing = Counter((op.name, op.reason) for op in certain if _stand_in(op) is None)
    if missing:
        listed = (
            f"{name} ({count} node{'s' * (count > 1)}: {reason or 'an operand has an unknown type'})"
            for (name, reason), count in missing.items()
        )
        raise UnsupportedError(
            f"the model uses operators that Fusewright cannot run: {'; '.join(listed)}. "
            "Export it with standard ONNX operators only"
        )
