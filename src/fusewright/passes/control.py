"""Moves work and values across the borders of nested graphs."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from fusewright.ir import Graph, Node, Value, dims
from fusewright.ir.graph import producers, upstream
from fusewright.ir.types import is_integer
from fusewright.ops.control import Control, If, Loop, fails
from fusewright.ops.elementwise import div, rem
from fusewright.ops.foreign import Imported
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.movement import Expand, Reshape, Slice, Transpose
from fusewright.ops.nesting import Captures, inlined, presented, replay, stand_in
from fusewright.ops.padding import PadWithData
from fusewright.ops.sequential import Scatter
from fusewright.ops.sizes import Iota, Sizes, contents
from fusewright.rewrite import Pass, Proposal, op

simplify_control = Pass(
    "simplify_control",
    "Inlines the branch that is always taken, and passes nested graphs only what they need.",
)
hoist_invariants = Pass(
    "hoist_invariants", "Computes once, before a loop, what every iteration would compute."
)

#: These cost nothing where they are, but would have to be stored if they were passed to a loop.
_FREE = (Reshape, Transpose, Slice, Expand, Sizes, Iota)


@simplify_control.rule(op(If, name="choice"))
def inline_taken_branch(node: Node, choice: If) -> Proposal:
    condition, *operands = node.inputs
    if condition.scalar is None or fails(taken := choice.graphs[0 if condition.scalar else 1]):
        return None
    return presented(inlined(taken, dict(zip(taken.inputs, operands))), choice.results, choice.fresh)


@simplify_control.rule(op(Control, name="control"))
def trim_captures(node: Node, control: Control) -> Proposal:
    """Copies constants in, passes each other value once, and drops those that nothing reads."""
    captures = node.inputs[control.first_capture :]
    meanings = [dict(zip(control.captured(graph), captures)) for graph in control.graphs]
    read = (outer for meaning in meanings for inner, outer in meaning.items() if inner.uses)
    return _recaptured(node, control, meanings) if len(Captures(read).operands) < len(captures) else None


@hoist_invariants.rule(op(Loop, name="loop"))
def hoist_invariant(node: Node, loop: Loop) -> Proposal:
    (body,), captures = loop.graphs, node.inputs[loop.first_capture :]
    invariant = _invariant_nodes(loop, surely_runs=_surely_runs(*node.inputs[:2]))
    worthwhile = [inner for inner in invariant if not isinstance(inner.op, _FREE)]
    if not worthwhile:
        return None
    outer = dict(zip(loop.captured(body), captures))
    replay(upstream(worthwhile), outer)
    inner_values = (*loop.captured(body), *(value for inner in worthwhile for value in inner.outputs))
    meanings = {value: outer[value] for value in inner_values}
    return _recaptured(node, loop, [meanings])


def _surely_runs(limit: Value, condition: Value) -> bool:
    known = contents(limit)
    return bool(condition.scalar) and known is not None and dims.provably_le(1, known.item())


def _invariant_nodes(loop: Loop, *, surely_runs: bool) -> list[Node]:
    """Those that give the same in every iteration, and may run even if the loop does not."""
    (body,) = loop.graphs
    varying = set(body.inputs).difference(loop.captured(body))
    state = body.inputs[1 : 1 + loop.state_count]
    # Sizes of the state that change are symbols of their own, and so are those that the body defines.
    changing = (
        dim
        for value, result in zip(state, loop.results)
        for dim, last in zip(value.shape, result.shape)
        if dim != last
    )
    inner_sizes = set(body.definitions).union(*map(dims.symbols_of, changing))
    invariant = []
    for node in body.nodes():
        is_fixed = varying.isdisjoint(node.inputs) and inner_sizes.isdisjoint(node.op.mentions)
        if is_fixed and node.op.pure and not node.op.defines and (surely_runs or not _may_fail(node)):
            invariant.append(node)
        else:
            varying.update(node.outputs)
    return invariant


def _may_fail(node: Node) -> bool:
    if node.op in (div, rem) and is_integer(node.output.dtype) and not node.inputs[1].scalar:
        return True  # ONNX Runtime refuses a divisor of 0.
    return bool(node.requirements) or isinstance(
        node.op, Gather | GatherElements | Scatter | Control | Imported | PadWithData
    )


def _recaptured(node: Node, control: Control, meanings: Sequence[Mapping[Value, Value]]) -> Proposal:
    """`node`, with the outer value that `meanings` gives in the place of some values of each graph."""
    read = (
        meaning[value]
        for graph, meaning in zip(control.graphs, meanings)
        for value in _read_among(graph, meaning)
    )
    captures = Captures(read)
    graphs = []
    for graph, meaning in zip(control.graphs, meanings):
        inputs, inner = captures.enter()
        stand_ins = dict(zip(captures.outer, inner))
        own = {value: stand_in(value) for value in graph.inputs if value not in meaning}
        copies = own | {value: stand_ins.get(outer) or stand_in(outer) for value, outer in meaning.items()}
        graphs.append(inlined(graph, copies).graph([*own.values(), *inputs]))
    return replace(control, graphs=tuple(graphs)).outputs(
        *node.inputs[: control.first_capture], *captures.operands
    )


def _read_among(graph: Graph, values: Container[Value]) -> list[Value]:
    """Those of `values` that `graph` still reads once none of them has to be computed."""
    roots = [*producers(graph.outputs), *graph.definitions.values()]
    remaining = upstream(roots, skip=lambda node: node.outputs[0] in values)
    return [
        value
        for value in (*(v for node in remaining for v in node.inputs), *graph.outputs)
        if value in values
    ]
