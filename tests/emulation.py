"""Runs a NEON program under qemu-aarch64, on a machine that has no Python for that processor.

Code, weights, inputs and context go into one static executable, whose start and callbacks are written in
the vector language. It starts a worker thread, runs the program, and prints its memory.
"""

import shutil
import struct
import subprocess
import tempfile
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from fusewright.cpu.isa import NEON
from fusewright.cpu.lang import Function
from fusewright.cpu.llvm import compile_object
from fusewright.ir.types import I64
from fusewright.runtime.abi import LINE, Context, Pool, Slot, Status
from fusewright.runtime.call import slot_word
from fusewright.runtime.inputs import bind_sizes
from fusewright.runtime.linker import Image

QEMU = shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")

#: The oldest core for each instruction set, so that any later instruction is an error.
CORES = {"neon": "cortex-a53", "neon_dot": "cortex-a76", "neon_bf16": "max"}
PAGE, THREADS = 1 << 16, 2
#: Where the executable is loaded. After its header lie the words of `Harness`, then the worker's stack.
BASE = 1 << 32
HARNESS, STACK_END = BASE + 256, BASE + (1 << 20)
HEAP_BYTES = 1 << 30
CONTEXT, HEAP_END, RUN, SERVE, SYSTEM_CALL, SPAWN = range(6)
WRITE, EXIT_GROUP, CLONE, NEW_THREAD = 64, 94, 220, 0x50F00

# LLVM has no intrinsic for a system call, and llvmlite no assembler for another processor.
MOV_X8_X3, MOV_X0_X2, MOV_X1_1 = 0xAA0303E8, 0xAA0203E0, 0xD2800021
SVC, RET, SKIP_IF_X0_IS_0, BR_X4 = 0xD4000001, 0xD65F03C0, 0xB4000040, 0xD61F0080
#: `(a, b, c, number)`, and `(flags, stack, pool, CLONE, serve)`, whose new thread calls `serve(pool, 1)`.
SYSTEM_CALL_CODE = np.array([MOV_X8_X3, SVC, RET], "<u4")
SPAWN_CODE = np.array([MOV_X8_X3, SVC, SKIP_IF_X0_IS_0, RET, MOV_X0_X2, MOV_X1_1, BR_X4], "<u4")


def _start(f):
    harness = f.pointer(f.index(HARNESS), I64)
    pool = f.pointer(harness[CONTEXT], I64)[Context.POOL]
    f.call(harness[SPAWN], NEW_THREAD, STACK_END, pool, CLONE, harness[SERVE])
    f.call(harness[RUN], harness[CONTEXT])
    f.call(harness[SYSTEM_CALL], 1, BASE, harness[HEAP_END] - BASE, WRITE)
    f.call(harness[SYSTEM_CALL], 0, 0, 0, EXIT_GROUP)


def _allocate(f, address, slot, size, keep):
    """For programs without loops, in which nothing has to be kept."""
    harness, context = f.pointer(f.index(HARNESS), I64), f.pointer(address, I64)
    words = context + Context.SLOTS + slot * Slot.WORDS
    words[Slot.ADDRESS], words[Slot.CAPACITY] = harness[HEAP_END], size
    harness[HEAP_END] += (size + 63) & -64
    context[Context.STATUS] = Status.OK


def _nothing(f):
    """Stands for the GIL, for signals, and for a worker's lock."""


@cache
def _harness():
    texts = []
    for emit in (_start, _allocate, _nothing):
        f = Function(NEON, emit.__code__.co_argcount - 1)
        emit(f, *f.parameters)
        texts.append(f.text(emit.__name__))
    return compile_object(texts, NEON)


class Emulated:
    """Stands in for an `Executable`."""

    def __init__(self, program):
        self.program = program
        self._image = Image(_harness(), program.support, *program.objects)

    def run(self, inputs):
        program, memory = self.program, bytearray(STACK_END - BASE)

        def place(data, alignment=64):
            memory.extend(bytes(-len(memory) % alignment))
            address = BASE + len(memory)
            memory.extend(bytes(data) if isinstance(data, bytes | bytearray) else data.tobytes())
            return address

        code = place(self._image.data, PAGE)
        functions = {name: code + offset for name, offset in self._image.offsets.items()}
        pool = np.zeros(Pool.LANES + THREADS * LINE, np.int64)
        pool[Pool.PROCESSORS] = THREADS
        pool[[Pool.ACQUIRE_LOCK, Pool.RELEASE_LOCK, Pool.YIELD]] = functions["_nothing"]
        context = program.linked_template(functions.__getitem__, place(program.weights, PAGE))
        for field in (Context.LAUNCH, Context.RESERVE, Context.POLL):
            context[field] = functions[field.name.lower()]
        context[[Context.RELEASE_GIL, Context.ACQUIRE_GIL, Context.CHECK_SIGNALS]] = functions["_nothing"]
        context[Context.ALLOCATE] = functions["_allocate"]
        context[[Context.POOL, Context.THREADS]] = place(pool), THREADS
        for slot, size in enumerate(program.slot_bytes):
            context[slot_word(slot) : slot_word(slot + 1)] = place(b"\xff" * size), size
        arrays = [inputs[port.spec.name] for port in program.inputs]
        for port, array in zip(program.inputs, arrays):
            context[slot_word(port.slot)] = place(array)
        sizes = bind_sizes([port.spec for port in program.inputs], [array.shape for array in arrays])
        context[program.sizes_word :][: len(sizes)] = sizes
        address = context[[Context.HANDLE, *program.context_words]] = place(b"")
        place(context)
        stubs = place(SYSTEM_CALL_CODE), place(SPAWN_CODE)
        words = address, place(b""), functions["run"], functions["serve"], *stubs
        struct.pack_into("<6q", memory, HARNESS - BASE, *words)
        return self._outputs(_execute(memory, functions["_start"], CORES[program.isa]), address)

    def _outputs(self, memory, address):
        context = np.frombuffer(memory, np.int64, self.program.template.size, address - BASE).tolist()
        assert context[Context.STATUS] == Status.OK
        sizes, outputs = iter(context[self.program.exchange_word :]), {}
        for port in self.program.outputs:
            shape = tuple(islice(sizes, len(port.spec.shape)))
            start = max(context[slot_word(port.slot)] - BASE, 0)
            outputs[port.spec.name] = np.ndarray(shape, port.spec.dtype, memory, start)
        return outputs


def _execute(memory, start, core):
    """As an ELF file for AArch64 with one segment, which may be read, written and run."""
    header = struct.pack("<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 2, 183, 1, start, 64, 0, 0, 64, 56, 1)
    segment = struct.pack("<II6Q", 1, 7, 0, BASE, BASE, len(memory), len(memory) + HEAP_BYTES, PAGE)
    memory[: len(header + segment)] = header + segment
    with tempfile.TemporaryDirectory() as folder:
        program, dump = Path(folder, "program"), Path(folder, "memory")
        program.write_bytes(memory)
        program.chmod(0o700)
        with dump.open("wb") as file:
            subprocess.run([QEMU, "-cpu", core, program], stdout=file, check=True, timeout=120)
        return dump.read_bytes()
