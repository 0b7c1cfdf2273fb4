"""A graph as text, and as Graphviz DOT."""

import dataclasses
from collections import defaultdict
from itertools import count

from fusewright.ir.graph import Graph
from fusewright.ir.node import Op, Value


def describe(op: Op) -> str:
    """An operator with those attributes that differ from their defaults."""
    shown = [
        f"{field.name}={getattr(op, field.name)}"
        for field in dataclasses.fields(op)
        if field.repr and getattr(op, field.name) != field.default
    ]
    return f"{op.name}<{', '.join(shown)}>" if shown else op.name


def to_text(graph: Graph) -> str:
    numbers: dict[Value, int] = defaultdict(count().__next__)

    def mention(value: Value) -> str:
        if value.array is None:
            return f"%{numbers[value]}" if value.producer else f"%{value.name}"
        return str(value.array.tolist() if value.array.size <= 4 else value.type)

    lines = [f"graph({', '.join(f'{mention(value)}: {value.type}' for value in graph.inputs)}):"]
    for node in graph.nodes():
        results = ", ".join(f"{mention(value)}: {value.type}" for value in node.outputs)
        lines.append(f"  {results} = {describe(node.op)}({', '.join(map(mention, node.inputs))})")
    outputs = (f"{name}={mention(value)}" for name, value in zip(graph.output_names, graph.outputs))
    return "\n".join([*lines, f"  return {', '.join(outputs)}"])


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
