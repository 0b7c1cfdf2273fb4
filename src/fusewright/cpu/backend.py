"""Compiles a graph of primitives to a program for one instruction set."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from fusewright.cpu.entry import Entry
from fusewright.cpu.isa import Isa
from fusewright.cpu.kernels.kernel import Options
from fusewright.cpu.kernels.weights import with_readable_weights
from fusewright.cpu.library import Library
from fusewright.cpu.llvm import compile_object
from fusewright.cpu.support import support_functions
from fusewright.ir import Graph, dims
from fusewright.lowering.estimate import estimator
from fusewright.lowering.hosts import StandIn
from fusewright.lowering.lifetimes import slots_of
from fusewright.lowering.lower import lower, supports
from fusewright.lowering.schedule import Host, Schedule, describe, rewritten, timed_steps
from fusewright.lowering.wiring import wired
from fusewright.progress import shown
from fusewright.runtime.program import Program


def schedule_of(graph: Graph) -> Schedule:
    schedule = lower(graph, supports)
    return replace(schedule, steps=rewritten(schedule.steps, with_readable_weights))


def compile_graph(
    graph: Graph,
    isa: Isa,
    stand_in: StandIn,
    *,
    exact_places: bool = False,
    revise: Callable[[Schedule], Schedule] = lambda schedule: schedule,
) -> Program:
    schedule = revise(schedule_of(graph))
    options = Options(isa, estimator(graph), exact_places)
    steps = []
    with Library(options) as library:
        for step in shown(timed_steps(schedule), "Generating kernels"):
            if isinstance(step, Host):
                steps.append(describe(step, "host", ""))
            else:
                name, launch = library.add(step)
                steps.append(replace(describe(step, launch.kind, name), saving=launch.saving))
        library.flush()
        entry = Entry(schedule, library.launches, slots_of(schedule, options.estimate), isa, stand_in)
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
        failures=list(image.failures),
        steps=wired(steps, schedule),
        host_steps=entry.host_steps,
        constants=entry.constants,
    )


@cache
def _support(isa: Isa) -> bytes:
    return compile_object((f.text(name) for name, f in support_functions(isa).items()), isa)
