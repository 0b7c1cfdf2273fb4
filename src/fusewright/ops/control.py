"""Control flow.

A nested graph is closed: each outer value that it reads is an operand of its node and an input of
the graph, so a capture is a use like any other. Outer *sizes* are visible inside without that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fusewright.errors import InputError, ModelError, UnsupportedError
from fusewright.ir import Array, Dim, Graph, Op, Require, Symbol, TensorType, Value, constant, dims
from fusewright.ir.dims import Substitution
from fusewright.ir.evaluate import Evaluation
from fusewright.ir.node import map_dims
from fusewright.ir.types import BOOL, I64
from fusewright.ops.nesting import Captures, Fragment
from fusewright.ops.sizes import contents, sizes

#: Takes the iteration, the state and the captures. Gives the condition, the new state and the rows to stack.
type Body = Callable[[Value, list[Value], list[Value]], Fragment]


class BranchesDiffer(UnsupportedError):
    """No one type describes a result of both branches."""


@dataclass(frozen=True)
class Fail(Op):
    """Stops the run with an error. It stands for a branch that cannot be typed."""

    message: str
    results: tuple[TensorType, ...] = field(repr=False)

    @property
    def pure(self) -> bool:
        return False

    def infer(self, require: Require, /, *_: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def evaluate(self, /, *_: Any) -> Array:
        raise InputError(self.message)


@dataclass(frozen=True)
class Control(Op):
    graphs: tuple[Graph, ...] = field(repr=False)
    results: tuple[TensorType, ...] = field(repr=False)
    #: The symbols that first appear in `results`, each as a whole dimension.
    fresh: tuple[Symbol, ...] = field(repr=False)

    @property
    def first_capture(self) -> int:
        """The position among the operands from which they are only passed on to the graphs."""
        return 1

    def captured(self, graph: Graph) -> Sequence[Value]:
        """The inputs of one of the graphs that receive those operands. It never receives the condition."""
        return graph.inputs[self.first_capture - 1 :]

    @property
    def nested(self) -> tuple[Graph, ...]:
        return self.graphs

    @property
    def pure(self) -> bool:
        return all(node.op.pure for graph in self.graphs for node in graph.nodes())

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self.fresh

    @property
    def mentions(self) -> list[Symbol]:
        found = {symbol for graph in self.graphs for node in graph.nodes() for symbol in node.op.mentions}
        sizes = [dim for graph in self.graphs for r in graph.requirements for dim in (r.left, r.right)]
        sizes += [dim for result in self.results for dim in result.shape]
        return sorted(found.union(*map(dims.symbols_of, sizes)), key=hash)

    def infer(self, require: Require, /, *_: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def map_dims(self, change: Callable[[Dim], Dim]) -> Self:
        graphs = tuple(_changed(graph, change) for graph in self.graphs)
        return replace(self, graphs=graphs, results=map_dims(self.results, change))


@dataclass(frozen=True)
class If(Control):
    """Takes a condition of one element, then the operands that both of its two graphs take."""

    def evaluate(self, condition: Array, *operands: Array) -> list[Array]:
        return _run(self.graphs[0 if condition.item() else 1], operands)


@dataclass(frozen=True)
class Loop(Control):
    """Runs its graph while a condition holds, at most a given number of times.

    operands: limit, condition, *state, *captures      graph inputs:  iteration, *state, *captures
    results:  *state, *stacked                         graph outputs: condition, *state, *one of each stacked

    The limit and the iteration are int64 scalars. A size of the state that changes between iterations
    is a symbol of its own among the graph's inputs.
    """

    state_count: int

    @property
    def first_capture(self) -> int:
        return 2 + self.state_count

    def evaluate(self, limit: Array, condition: Array, *operands: Array) -> list[Array]:
        state, captures = list(operands[: self.state_count]), operands[self.state_count :]
        rows: list[list[Array]] = []
        while len(rows) < limit.item() and condition.item():
            condition, *results = _run(self.graphs[0], [np.array(len(rows), I64), *state, *captures])
            state = results[: self.state_count]
            rows.append(results[self.state_count :])
        if rows:
            return [*state, *map(np.stack, zip(*rows))]
        unknown = Substitution(dict.fromkeys(self.fresh, 0))
        stacked = map_dims(self.results[self.state_count :], unknown)
        shapes = [(0, *map(dims.as_number, result.shape[1:])) for result in stacked]
        return [*state, *(np.empty(shape, result.dtype) for shape, result in zip(shapes, stacked))]


def branch(
    condition: Value, then: Graph, otherwise: Graph, operands: Sequence[Value], name: str
) -> Sequence[Value]:
    """An `If` of two graphs. `name` labels the sizes that their outputs differ in."""
    fresh = _FreshSizes(name, [then, otherwise])
    taken = [graph for graph in (then, otherwise) if not fails(graph)] or [then]
    results = []
    for a, b in zip(taken[0].outputs, taken[-1].outputs, strict=True):
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise BranchesDiffer(f"one branch gives {a.type} and the other {b.type}")
        results.append(a.type.with_shape(tuple(map(fresh.either, a.shape, b.shape))))
    return If((then, otherwise), tuple(results), fresh.symbols).outputs(condition, *operands)


def repeat(
    limit: Value, condition: Value, state: Sequence[Value], captures: Sequence[Value], body: Body, name: str
) -> Sequence[Value]:
    """A `Loop`. `body` is called again whenever a size of the state turns out to change."""
    captured = Captures(captures)
    shapes = [list(value.shape) for value in state]
    changing: dict[tuple[int, int], Symbol] = {}
    while True:
        iteration = Value(TensorType(I64, ()))
        before = [Value(value.type.with_shape(tuple(shape))) for value, shape in zip(state, shapes)]
        inputs, inner = captured.enter()
        graph = body(iteration, before, inner).graph([iteration, *before, *inputs])
        differing = [place for place in _differing_sizes(before, graph.outputs[1:]) if place not in changing]
        if not differing:
            break
        for number, axis in differing:
            changing[number, axis] = Symbol(f"{name}.state{number}[{axis}]")
            shapes[number][axis] = dims.of_atom(changing[number, axis])
    proceed = graph.outputs[0]
    Require().that(proceed.dtype == BOOL and proceed.rank == 0, "a body that gives one boolean condition")
    fresh = _FreshSizes(name, [graph], changing.values())
    results = [value.type.with_shape(tuple(map(fresh.outside, value.shape))) for value in before]
    if rows := graph.outputs[1 + len(state) :]:
        known = contents(limit) if runs_to_limit(condition, graph) else None
        count = fresh.new() if known is None else dims.maximum(known.item(), 0)
        results += [row.type.with_shape((count, *map(fresh.outside, row.shape))) for row in rows]
    loop = Loop((graph,), tuple(results), fresh.symbols, len(state))
    return loop.outputs(limit, condition, *state, *captured.operands)


def scan(
    count: Dim, state: Sequence[Value], captures: Sequence[Value], step: Body, name: str
) -> Sequence[Value]:
    """Repeats `step`, which gives no condition, `count` times."""

    def body(iteration: Value, before: list[Value], inner: list[Value]) -> Fragment:
        fragment = step(iteration, before, inner)
        return replace(fragment, outputs=[constant(True), *fragment.outputs])

    return repeat(sizes(count), constant(True), state, captures, body, name)


def runs_to_limit(condition: Value, body: Graph) -> bool:
    """Whether only the limit ends a loop with this first condition and this body."""
    return bool(condition.scalar and body.outputs[0].scalar)


def _differing_sizes(before: Sequence[Value], after: Sequence[Value]) -> list[tuple[int, int]]:
    """The positions of the values, and the axes, in which the new state differs from the old."""
    Require().that(len(after) >= len(before), "a body that gives all of its state")
    differing = []
    for number, (old, new) in enumerate(zip(before, after)):
        if (old.dtype, old.rank) != (new.dtype, new.rank):
            raise UnsupportedError(f"its state changes from {old.type} to {new.type}")
        differing += [(number, axis) for axis in range(old.rank) if old.shape[axis] != new.shape[axis]]
    return differing


def failing(inputs: Iterable[TensorType], results: Iterable[TensorType], message: str) -> Graph:
    """A graph that only raises `message`."""
    empty = (
        result.with_shape(tuple(dim if isinstance(dim, int) else 0 for dim in result.shape))
        for result in results
    )
    outputs = Fail(message, tuple(empty)).outputs()
    return Fragment(outputs).graph([Value(type) for type in inputs])


def fails(graph: Graph) -> bool:
    return isinstance(graph.outputs[0].op, Fail)


class _FreshSizes:
    """Names the sizes of results that cannot be spelled outside the nested graphs."""

    def __init__(self, name: str, graphs: Iterable[Graph], inner: Iterable[Symbol] = ()) -> None:
        self.symbols: tuple[Symbol, ...] = ()
        self._name = name
        self._inner = {*inner, *(symbol for graph in graphs for symbol in graph.definitions)}

    def new(self) -> Dim:
        self.symbols += (Symbol(f"{self._name}[{len(self.symbols)}]"),)
        return dims.of_atom(self.symbols[-1])

    def outside(self, dim: Dim) -> Dim:
        return self.new() if dims.symbols_of(dim) & self._inner else dim

    def either(self, a: Dim, b: Dim) -> Dim:
        return self.outside(a) if a == b else self.new()


def _changed(graph: Graph, change: Callable[[Dim], Dim]) -> Graph:
    """Sizes that a nested graph cannot take are an error only if it comes to run."""
    try:
        return graph.copy(change)
    except ModelError as error:
        inputs, outputs = (
            map_dims(tuple(v.type for v in values), change) for values in (graph.inputs, graph.outputs)
        )
        return failing(inputs, outputs, str(error))


def _run(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    evaluation = Evaluation(dict(zip(graph.inputs, arrays, strict=True)))
    evaluation.expect(graph.requirements)
    return evaluation.run(graph.nodes(), graph.outputs)
