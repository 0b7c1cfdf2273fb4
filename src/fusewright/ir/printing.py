"""A graph as text, and as Graphviz DOT."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from fusewright.ir.graph import Graph
from fusewright.ir.node import Op, Value
from fusewright.text import printable


def describe(op: Op) -> str:
    """An operator with those attributes that differ from their defaults."""
    attributes = ((field, getattr(op, field.name)) for field in dataclasses.fields(op) if field.repr)
    shown = [
        f"{field.name}={describe(value) if isinstance(value, Op) else value}"
        for field, value in attributes
        if value != field.default
    ]
    return f"{op.name}<{', '.join(shown)}>" if shown else op.name


def to_text(graph: Graph) -> str:
    """One line for each node, with its nested graphs indented below it."""
    return "\n".join(map(printable, _lines(graph, defaultdict(count().__next__))))


def _lines(graph: Graph, numbers: Mapping[Value, int]) -> Iterator[str]:
    def mention(value: Value) -> str:
        if value.array is None:
            return f"%{value.name if value.name and not value.producer else numbers[value]}"
        return str(value.array.tolist() if value.array.size <= 4 else value.type)

    def declare(values: Iterable[Value]) -> str:
        return ", ".join(f"{mention(value)}: {value.type}" for value in values)

    yield f"graph({declare(graph.inputs)}):"
    for node in graph.nodes():
        yield f"  {declare(node.outputs)} = {describe(node.op)}({', '.join(map(mention, node.inputs))})"
        for inner in node.op.nested:
            yield from (f"    {line}" for line in _lines(inner, numbers))
    outputs = (f"{name}={mention(value)}" for name, value in zip(graph.output_names, graph.outputs))
    yield f"  return {', '.join(outputs)}"


def to_dot(graph: Graph) -> str:
    import graphviz

    dot = graphviz.Digraph(node_attr={"shape": "box"})
    sources: dict[Value, str] = {}
    identifiers = (f"n{number}" for number in count())

    def draw(label: str, reads: list[Value], defines: tuple[Value, ...], **style: str) -> None:
        identifier = next(identifiers)
        dot.node(identifier, graphviz.escape(label), **style)
        sources.update(dict.fromkeys(defines, identifier))
        for value in reads:
            if value in sources:
                dot.edge(sources[value], identifier, graphviz.escape(str(value.type)))

    for value in graph.inputs:
        draw(value.name, [], (value,), shape="oval")
    for node in graph.nodes():
        draw(
            node.op.name,
            node.inputs,
            node.outputs,
            tooltip=graphviz.escape(f"{node.name} {describe(node.op)}"),
        )
    for name, value in zip(graph.output_names, graph.outputs):
        draw(name, [value], (), shape="oval")
    return str(dot.source)
