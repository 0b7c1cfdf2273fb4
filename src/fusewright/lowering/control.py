"""Lowers `If` and `Loop` to branches and loops over sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fusewright.ir import Dim, Expr, Node, Relation, Requirement, Shape, Symbol, Value, dims
from fusewright.lowering.memory import View
from fusewright.lowering.region import Region
from fusewright.lowering.schedule import Assign, Branch, Check, Reserve, Step, While
from fusewright.lowering.terms import Size
from fusewright.ops.control import If, Loop, fails
from fusewright.ops.sizes import contents

if TYPE_CHECKING:
    from fusewright.lowering.lower import Block


def sizes_named(
    symbols: Iterable[Symbol], named: Iterable[Shape], actual: Iterable[Shape]
) -> dict[Symbol, Dim]:
    """The size that each of `symbols` stands for, where it is a whole dimension of the `named` shapes."""
    wanted = set(symbols)
    pairs = (pair for shapes in zip(named, actual) for pair in zip(*shapes))
    return {dim.atom: size for dim, size in pairs if isinstance(dim, Expr) and dim.atom in wanted}


def lower_if(block: Block, node: Node, op: If) -> None:
    condition, *operands = node.inputs
    taken, places = _as_size(block, condition), [block.place(value) for value in operands]
    results = [block.home(value) for value in node.outputs]
    branches = []
    for graph in op.graphs:
        inner = block.nested()
        outputs = inner.run(graph, dict(zip(graph.inputs, places)), results)
        if not fails(graph):
            inner.steps.append(Assign(sizes_named(op.fresh, _shapes(results), _shapes(outputs))))
            for value, result in zip(outputs, results):
                inner.store(value, result)
        branches.append(inner.steps)
    block.steps.append(Branch(taken, *branches))
    block.reserved.update(result.buffer for result in results)
    block.bind(node.outputs, results)


def lower_loop(block: Block, node: Node, op: Loop) -> None:
    (graph,), count = op.graphs, op.state_count
    initial, captures = node.inputs[2 : 2 + count], [block.place(value) for value in node.inputs[2 + count :]]
    index, going = Symbol(f"{node.name}.iteration"), Symbol(f"{node.name}.condition")
    iteration = dims.of_atom(index)
    limit, starts = _as_size(block, node.inputs[0]), _as_size(block, node.inputs[1])

    counter, *state = (View.allocate(value.type) for value in graph.inputs[: 1 + count])
    changing = {symbol for view in state for symbol in view.symbols} - block.known
    block.steps.append(
        Assign({index: 0, going: starts} | sizes_named(changing, _shapes(state), _shapes(initial)))
    )
    block.define({index, going, *changing})
    for value, view in zip(initial, state):
        block.store(value, view)
    stacks = [View.allocate(value.type) for value in node.outputs[count:]]
    row_sizes = sizes_named(
        op.fresh, (stack.shape[1:] for stack in stacks), _shapes(graph.outputs[1 + count :])
    )
    block.steps.append(Assign(dict.fromkeys(row_sizes, 0)))
    for stack in stacks:
        block.steps.append(Reserve(stack.buffer, stack.buffer.size if stack.symbols <= block.known else 0))
    rows = [_row(stack, iteration) for stack in stacks]

    body = block.nested()
    body.reserved.update(stack.buffer for stack in stacks)
    if graph.inputs[0].uses:
        body.write(
            Region(counter, Size(counter.buffer.dtype, iteration), name=node.name, operators=("Loop",)),
            counter,
        )
    # The next state is complete before it replaces the last, of which it may be a view.
    following = [View.allocate(value.type) for value in graph.outputs[1 : 1 + count]]
    places = dict(zip(graph.inputs, [counter, *state, *captures]))
    goes_on, *results = body.run(graph, places, [None, *following, *rows])
    if not fails(graph):
        body.steps += _same_every_time(row_sizes, iteration, node)
        for value, stack, row in zip(results[count:], stacks, rows):
            if not stack.symbols <= block.known:
                body.steps.append(Reserve(stack.buffer, row.offset + row.type.size, keep=True))
            body.store(value, row)
        for value, view in zip(results, following):
            body.store(value, view)
        next_sizes = sizes_named(changing, _shapes(state), _shapes(following))
        body.steps += _advance(
            following, state, {index: iteration + 1, going: _as_size(body, goes_on)} | next_sizes, node
        )
    block.steps.append(While(dims.minimum(dims.of_atom(going), limit - iteration), body.steps))

    final = [*_shapes(state), *((iteration,) for _ in stacks)]
    block.steps.append(Assign(sizes_named(op.fresh, _shapes(node.outputs), final)))
    block.reserved.update(stack.buffer for stack in stacks)
    block.bind(
        node.outputs, [*(View.of(view.buffer, v.shape) for view, v in zip(state, node.outputs)), *stacks]
    )


def _advance(
    following: Sequence[View], state: Sequence[View], sizes: dict[Symbol, Dim], node: Node
) -> list[Step]:
    steps: list[Step] = []
    for source, destination in zip(following, state):
        steps.append(Reserve(destination.buffer, source.buffer.size))
        steps.append(Region.copy(source, replace(source, buffer=destination.buffer), node.name))
    return [*steps, Assign(sizes)]


def _same_every_time(sizes: dict[Symbol, Dim], iteration: Dim, node: Node) -> list[Step]:
    """The first iteration decides the size of the rows of a stack."""
    later = dims.is_positive(iteration)
    same = (
        Requirement(Relation.EQUAL, dims.of_atom(symbol) * later, size * later)
        for symbol, size in sizes.items()
    )
    return [*(Check(requirement, node.label) for requirement in same), Assign(sizes)]


def _row(stack: View, iteration: Dim) -> View:
    shape = stack.shape[1:]
    return replace(View.of(stack.buffer, shape), offset=iteration * dims.product(shape))


def _as_size(block: Block, value: Value) -> Dim:
    if (known := contents(value)) is not None:
        size = known.item()
        return size if isinstance(size, Expr) else int(size)
    symbol = Symbol(value.name or "condition", signed=True)
    block.read(value, (symbol,))
    return dims.of_atom(symbol)


def _shapes(items: Iterable[View | Value]) -> list[Shape]:
    return [item.shape for item in items]
