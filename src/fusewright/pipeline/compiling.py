"""From a network to an engine."""

from collections import Counter
from dataclasses import replace

from fusewright.cpu.backend import compile_graph
from fusewright.cpu.hosts import HostCallable
from fusewright.cpu.isa import ISAS, Isa
from fusewright.errors import UnsupportedError
from fusewright.formats.network import Network
from fusewright.ir import Graph, Op
from fusewright.ops.foreign import Opaque
from fusewright.pipeline.caches import grow_in_place
from fusewright.pipeline.sources import Source, read_source
from fusewright.pipeline.specialising import Shapes, Specialiser
from fusewright.pipeline.targets import CPU
from fusewright.runtime.engine import Blueprint, Engine, Variant
from fusewright.runtime.machine import chosen_isa
from fusewright.runtime.program import Program


def compile_source(source: Source, *, threads: int | None = None, shapes: Shapes | None = None) -> Engine:
    return compile_network(read_source(source), threads=threads, shapes=shapes)


def compile_network(
    network: Network,
    *,
    threads: int | None = None,
    shapes: Shapes | None = None,
    seed: int | None = None,
    isa: Isa | None = None,
) -> Engine:
    target = isa or ISAS[chosen_isa()]
    specialiser = Specialiser(network, shapes or {})
    network = specialiser.network
    if specialiser.decisive:  # What no input can change is reported now, not on first use.
        _refuse_unsupported(network.graph, undecided_too=False)

    def build(variant: Variant) -> Program:
        graph = specialiser.graph_for(variant.given)
        _refuse_unsupported(graph, undecided_too=True)
        rewriter = CPU.rewrite(graph)
        graph, growths = grow_in_place(graph, dict(variant.carry))
        program = compile_graph(graph, target, _stand_in, exact_places=variant.exact_places)
        return replace(program, rewrites=dict(rewriter.counts), notes=rewriter.notes, growths=growths)

    blueprint = Blueprint(
        network.inputs, network.outputs, frozenset(network.defaults), specialiser.decisive, build
    )
    return Engine(blueprint, threads, seed)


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
