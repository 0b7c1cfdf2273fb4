"""Compiles a graph of primitives to a program for one instruction set."""

from dataclasses import replace
from functools import cache

import numpy as np

from fusewright.cpu.entry import Entry
from fusewright.cpu.hosts import StandIn
from fusewright.cpu.isa import Isa
from fusewright.cpu.kernels.kernel import Options
from fusewright.cpu.kernels.weights import with_readable_weights
from fusewright.cpu.library import Library
from fusewright.cpu.llvm import compile_object
from fusewright.cpu.support import support_functions
from fusewright.ir import Graph, Node, dims
from fusewright.lowering.estimate import estimator
from fusewright.lowering.lifetimes import assign_slots
from fusewright.lowering.lower import lower
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.region import Region
from fusewright.lowering.schedule import Host, Schedule, Whole, flattened, rewritten
from fusewright.ops.primitives import PRIMITIVE_DTYPES, is_primitive
from fusewright.ops.state import Append
from fusewright.ops.transformer import Attention
from fusewright.runtime import interface
from fusewright.runtime.program import Program


def supports(node: Node) -> bool:
    """Whether generated code can run this node."""
    return (is_primitive(node.op) or isinstance(node.op, Attention | Append)) and all(
        value.dtype in PRIMITIVE_DTYPES for value in (*node.inputs, *node.outputs)
    )


def compile_graph(graph: Graph, isa: Isa, stand_in: StandIn, *, exact_places: bool = False) -> Program:
    schedule = lower(graph, supports)
    schedule = replace(schedule, steps=rewritten(schedule.steps, with_readable_weights))
    options = Options(isa, estimator(graph), exact_places)
    steps = []
    with Library(options) as library:
        for step in flattened(schedule.steps):
            if isinstance(step, Region | Whole):
                name, launch = library.add(step)
                steps.append(_describe(step, launch.kind, name))
            elif isinstance(step, Host):
                steps.append(interface.Step(step.node.name, "host", (step.node.op.name,), "", ""))
        library.flush()
        entry = Entry(schedule, library.launches, _slots(schedule, options), isa, stand_in)
        image, weights = entry.image, entry.image.weights()
        objects = [compile_object([entry.f.text("entry")], isa, optimize=False), *library.objects()]
    return Program(
        isa=isa.name,
        support=_support(isa),
        objects=objects,
        weights=weights,
        inputs=entry.inputs,
        outputs=entry.outputs,
        template=np.array(image.words, np.int64),
        kernel_words=dict(image.kernel_words),
        context_words=image.context_words,
        weight_words=image.weight_words,
        slot_bytes=entry.slot_bytes,
        sizes_word=entry.sizes_word,
        exchange_word=entry.exchange_word,
        work_word=entry.work_word,
        shapes_follow_inputs=not any(
            symbol in graph.definitions
            for v in graph.outputs
            for d in v.shape
            for symbol in dims.symbols_of(d)
        ),
        messages=list(image.messages),
        steps=steps,
        host_steps=entry.host_steps,
        constants=entry.constants,
    )


def _describe(step: Region | Whole, kind: str, kernel: str) -> interface.Step:
    if isinstance(step, Whole):
        return interface.Step(step.name, kind, (step.op.name,), str(step.output.type), kernel)
    taps = f" over {'×'.join(str(taps.count) for taps in step.core.taps)}" if step.core else ""
    return interface.Step(step.name, kind, step.operators, f"{step.output.type}{taps}", kernel)


def _slots(schedule: Schedule, options: Options) -> dict[Buffer, int]:
    """Each input and output has a slot to itself, which points into the caller's array."""
    places = (*schedule.inputs.values(), *schedule.outputs.values())
    external = {place.buffer: slot for slot, place in enumerate(p for p in places if isinstance(p, View))}
    shared = assign_slots(schedule.steps, external, options.estimate)
    return external | {buffer: len(external) + slot for buffer, slot in shared.items()}


@cache
def _support(isa: Isa) -> bytes:
    return compile_object((f.text(name) for name, f in support_functions(isa).items()), isa)
