"""A graph as a list of steps whose names are resolved, so that steps of different scopes can be mixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import onnx

from fusewright.formats.damage import Corrupt
from fusewright.formats.onnx.call import File, Source
from fusewright.formats.onnx.scopes import captured_names
from fusewright.ir import Array


@dataclass(frozen=True, eq=False)
class Slot:
    """One name in one scope."""

    name: str
    declared: onnx.TypeProto | None = None
    stored: Array | None = None


@dataclass(frozen=True, eq=False)
class Step:
    #: Without a node, the step only passes on what it reads.
    source: Source | None
    reads: Sequence[Slot]
    writes: Sequence[Slot]


def plan(
    graph: onnx.GraphProto, opsets: Mapping[str, int], file: File, given: Mapping[str, Slot]
) -> tuple[list[Step], list[Slot]]:
    """The steps, producers first, and the outputs. `given` holds the graph's inputs and captures."""
    inputs = {declared.name for declared in graph.input}
    stored = file.tensors.of_graph(graph, lambda name: not (name in inputs and name in given))
    scope = {**given, **{name: Slot(name, stored=array) for name, array in stored.items()}}
    declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
    defined = {*inputs, *stored}
    for name in (name for node in graph.node for name in node.output if name):
        if name in defined:
            raise Corrupt(f"it defines {name!r} twice")
        defined.add(name)
        scope[name] = Slot(name, declared.get(name))

    def look_up(name: str, user: str) -> Slot:
        if name not in scope:
            raise Corrupt(f"{user} {name!r}, which nothing defines")
        return scope[name]

    steps = []
    for node in graph.node:
        source = Source(node, opsets, file, captured_names(node))
        reads = [look_up(name, f"{source.label} reads") for name in source.operand_names]
        steps.append(Step(source, reads, [scope[name] if name else Slot(name) for name in node.output]))
    return _sorted(steps), [look_up(output.name, "it has the output") for output in graph.output]


def _sorted(steps: list[Step]) -> list[Step]:
    """ONNX asks for producers first, but graph editors do not always keep to that."""
    position = {slot: number for number, step in enumerate(steps) for slot in step.writes}
    reads = {
        number: [position[slot] for slot in step.reads if slot in position]
        for number, step in enumerate(steps)
    }
    if all(producer < number for number, producers in reads.items() for producer in producers):
        return steps
    try:
        return [steps[number] for number in TopologicalSorter(reads).static_order()]
    except CycleError as cycle:
        raise Corrupt(f"{steps[cycle.args[1][0]].writes[0].name!r} depends on itself") from None
