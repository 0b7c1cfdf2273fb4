"""Builds graphs from expressions, and checks generated code against what they mean in NumPy."""

import ctypes
import mmap
import sys
from dataclasses import replace

import numpy as np
from emulation import Emulated

from fusewright.cpu.backend import compile_graph
from fusewright.cpu.isa import ISAS
from fusewright.ir import Graph, TensorType, Value, dims
from fusewright.ir.dims import Substitution
from fusewright.ir.evaluate import evaluate
from fusewright.ir.node import as_sequence, sizes_in
from fusewright.ir.types import is_float
from fusewright.lowering.evaluate import evaluate_region
from fusewright.lowering.lower import lower, supports
from fusewright.lowering.region import Region
from fusewright.lowering.schedule import Reserve
from fusewright.pipeline.targets import CPU
from fusewright.runtime.call import Call, address_of
from fusewright.runtime.executable import Executable
from fusewright.runtime.machine import available_isas


def emulated(isa):
    """Where the processor lacks AVX-512, its lanes, tiles, masks and words run on other instructions."""
    dots = {name: replace(dot, intrinsic="") for name, dot in isa.dots.items() if not dot.widening}
    return replace(isa, cpu="x86-64-v3", features="", vector_constraint="", dots=dots)


def _runnable(*names):
    native = available_isas()
    stand_ins = [emulated(ISAS[name]) for name in names if name not in native and "avx2" in native]
    return [ISAS[name] for name in native if "_" not in name or name in names] + stand_ins


#: The extensions of these add only dot instructions.
RUNNABLE_ISAS = _runnable("avx512")
DOT_ISAS = _runnable(*available_isas(), "avx512_bf16")
RUNNABLE_NAMES = {isa.name for isa in (*RUNNABLE_ISAS, *DOT_ISAS)}

ARENA_ALIGNMENT = 64
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def graph_of(function, *arrays, dynamic=False):
    """`dynamic` is True for all sizes, or has for each array a string with a label or "-" for each axis."""
    labels = {}

    def size(number, axis, actual):
        label = f"d{number}_{axis}" if dynamic is True else dynamic[number][axis] if dynamic else "-"
        return actual if label == "-" else labels.setdefault(label, dims.symbol(label))

    inputs = [
        Value(TensorType(a.dtype, tuple(size(n, *item) for item in enumerate(a.shape))), f"x{n}")
        for n, a in enumerate(arrays)
    ]
    return Graph(inputs, {f"y{n}": value for n, value in enumerate(as_sequence(function(*inputs)))})


def feed(arrays):
    return {f"x{n}": array for n, array in enumerate(arrays)}


class GuardedExecutable(Executable):
    """Each output, and each slot of the arena, has memory of its own that touches an unreadable page."""

    at_end = True

    def _prepare(self, inputs):
        self._idle.clear()  # A call that is used again has room to spare.
        call, kept = super()._prepare(inputs), {}
        outputs = {port.slot for port in self.program.outputs if port.in_memory}

        def point(slot, address, capacity):
            # Kernels may count on the arena's alignment, but on none of an output.
            size = capacity if slot in outputs else -(-capacity // ARENA_ALIGNMENT) * ARENA_ALIGNMENT
            kept[slot] = memory = guarded_memory(size, self.at_end)
            if slot in call.held:
                memory[:capacity] = call.held[slot]
                call.held[slot] = memory
            Call.point(call, slot, address_of(memory), capacity)

        call.point = point
        for slot, capacity in enumerate(self.program.slot_bytes):
            if capacity and slot not in outputs:
                point(slot, None, capacity)
        return call

    def _complete(self, call):
        try:
            return super()._complete(call)
        finally:
            del call.point  # The two refer to each other, and would hold the pages.


def build(graph, isa=RUNNABLE_ISAS[0], threads=2, **options):
    graph = graph.copy()
    CPU.rewrite(graph)
    program = compile_graph(graph, isa, lambda op: None, **options)
    return GuardedExecutable(program, threads) if isa.name in RUNNABLE_NAMES else Emulated(program)


def check(function, *arrays, isa=RUNNABLE_ISAS[0], dynamic=False, also=()):
    """Compiles once, and runs on `arrays` and on each list of arrays in `also`."""
    graph = graph_of(function, *arrays, dynamic=dynamic)
    executable = build(graph, isa)
    assert not executable.program.host_steps
    for inputs in (arrays, *also):
        want = evaluate(graph, feed(inputs))
        for at_end in (True, False):
            executable.at_end = at_end
            assert_same(executable.run(feed([guarded(array, at_end) for array in inputs])), want)
    return executable


def evaluate_regions(graph, inputs):
    """Runs the schedule of a graph without control flow through the NumPy meaning of its regions."""
    graph = graph.copy()
    CPU.rewrite(graph)
    schedule = lower(graph, supports)
    size = Substitution(sizes_in((value.type, inputs[value.name]) for value in graph.inputs))
    memory = {view.buffer: inputs[name].ravel() for name, view in schedule.inputs.items()}
    for step in schedule.steps:
        if isinstance(step, Reserve):
            memory[step.buffer] = np.full(size(step.size), 77, step.buffer.dtype)
        elif isinstance(step, Region):
            evaluate_region(step, memory, size)
    return {name: memory[v.buffer].reshape(tuple(map(size, v.shape))) for name, v in schedule.outputs.items()}


def assert_same(got, want):
    assert list(got) == list(want)
    for name, expected in want.items():
        actual = got[name]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        if not is_float(expected.dtype):
            np.testing.assert_array_equal(actual, expected)
            continue
        tolerance = TOLERANCES[expected.dtype.name]
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.abs(expected[np.isfinite(expected)])
        typical = np.quantile(finite, 0.9) if finite.size else 0
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * typical)


def guarded(array, at_end):
    """A read-only copy that touches an unreadable page, so that a stray access crashes the test."""
    memory = guarded_memory(array.nbytes, at_end)
    copy = memory.view(array.dtype).reshape(array.shape)
    copy[...] = array
    skipped = address_of(memory) % mmap.PAGESIZE
    _protect(address_of(memory) - skipped, skipped + array.nbytes, is_readable=True)
    return copy


def guarded_memory(size, at_end):
    """Bytes with an unreadable page right after them, or else right before them."""
    page = mmap.PAGESIZE
    span = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, span + 2 * page), np.uint8)
    for guard in (0, page + span):
        _protect(address_of(memory) + guard, page, is_readable=False)
    return memory[page + (span - size) * at_end :][:size]


def _protect(address, size, is_readable):
    pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        access, before = 2 if is_readable else 1, ctypes.byref(ctypes.c_uint32())
        assert not size or ctypes.windll.kernel32.VirtualProtect(*pages, access, before)
    else:
        assert ctypes.CDLL(None).mprotect(*pages, mmap.PROT_READ * is_readable) == 0
