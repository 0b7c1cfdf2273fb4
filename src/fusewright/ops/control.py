"""Control flow.

A nested graph is closed: each outer value that it reads is an operand of its node and an input of
the graph, so a capture is a use like any other. Outer *sizes* are visible inside without that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fusewright.errors import InputError, ModelError
from fusewright.ir import Array, Dim, Graph, Op, Require, Symbol, TensorType, Value, dims
from fusewright.ir.dims import Substitution
from fusewright.ir.evaluate import Evaluation
from fusewright.ir.node import map_dims
from fusewright.ir.types import BOOL, I64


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
        return [*state, *(np.empty((0, *result.shape[1:]), result.dtype) for result in stacked)]  # type: ignore[arg-type]


def branch(
    condition: Value, then: Graph, otherwise: Graph, operands: Sequence[Value], name: str
) -> Sequence[Value]:
    """An `If` of two graphs whose outputs agree in type and rank. `name` labels the sizes that they differ in."""
    fresh = _FreshSizes(name, [then, otherwise])
    taken = [graph for graph in (then, otherwise) if not fails(graph)] or [then]
    results = []
    for a, b in zip(taken[0].outputs, taken[-1].outputs, strict=True):
        Require().that(
            (a.dtype, a.rank) == (b.dtype, b.rank), "branches whose results agree in type and rank"
        )
        results.append(a.type.with_shape(tuple(map(fresh.either, a.shape, b.shape))))
    return If((then, otherwise), tuple(results), fresh.symbols).outputs(condition, *operands)


def repeat(
    limit: Value,
    condition: Value,
    state: Sequence[Value],
    captures: Sequence[Value],
    body: Callable[[list[Value]], Graph],
    name: str,
    count: Dim | None = None,
) -> Sequence[Value]:
    """A `Loop` whose graph `body` builds from the inputs that it is given, again if a size turns out to change.

    `count` is the number of iterations, where the caller knows it.
    """
    shapes = [list(value.shape) for value in state]
    changing: set[tuple[int, int]] = set()
    while True:
        types = [TensorType(I64, ()), *(v.type.with_shape(tuple(s)) for v, s in zip(state, shapes))]
        graph = body([Value(type) for type in (*types, *(value.type for value in captures))])
        Require().that(graph.outputs[0].dtype == BOOL, "a boolean condition")
        for before, after in zip(state, graph.outputs[1:]):
            Require().that(
                (before.dtype, before.rank) == (after.dtype, after.rank), "state of one type and rank"
            )
        outputs = enumerate(zip(shapes, graph.outputs[1:]))
        differing = {(n, axis) for n, (s, v) in outputs for axis in range(len(s)) if s[axis] != v.shape[axis]}
        if differing <= changing:
            break
        for n, axis in sorted(differing - changing):
            shapes[n][axis] = dims.symbol(f"{name}.state{n}[{axis}]")
        changing |= differing
    fresh = _FreshSizes(
        name, [graph], (symbol for n, axis in changing for symbol in dims.symbols_of(shapes[n][axis]))
    )
    results = [value.type.with_shape(tuple(map(fresh.outside, shape))) for value, shape in zip(state, shapes)]
    if rows := graph.outputs[1 + len(state) :]:
        count = fresh.new() if count is None else count
        results += [
            row.type.with_shape((count, *(fresh.new() if fresh.hides(d) else d for d in row.shape)))
            for row in rows
        ]
    return Loop((graph,), tuple(results), fresh.symbols, len(state)).outputs(
        limit, condition, *state, *captures
    )


def failing(inputs: Iterable[TensorType], results: Iterable[TensorType], message: str) -> Graph:
    """A graph that only raises `message`."""
    empty = (
        result.with_shape(tuple(dim if isinstance(dim, int) else 0 for dim in result.shape))
        for result in results
    )
    outputs = Fail(message, tuple(empty)).outputs()
    return Graph([Value(type) for type in inputs], {f"result{n}": value for n, value in enumerate(outputs)})


def fails(graph: Graph) -> bool:
    return isinstance(graph.outputs[0].op, Fail)


class _FreshSizes:
    """Names the sizes of results that cannot be spelled outside the nested graphs."""

    def __init__(self, name: str, graphs: Iterable[Graph], inner: Iterable[Symbol] = ()) -> None:
        self.symbols: tuple[Symbol, ...] = ()
        self._name, self._inner = (
            name,
            {*inner, *(symbol for graph in graphs for symbol in graph.definitions)},
        )

    def hides(self, dim: Dim) -> bool:
        return bool(dims.symbols_of(dim) & self._inner)

    def new(self) -> Dim:
        self.symbols += (Symbol(f"{self._name}[{len(self.symbols)}]"),)
        return dims.of_atom(self.symbols[-1])

    def outside(self, dim: Dim) -> Dim:
        return self.new() if self.hides(dim) else dim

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
