"""With a GPU these tests run on it. Without one, they run the same kernels in Triton's interpreter."""

import ctypes
import mmap
import os
from dataclasses import replace

import pytest
import torch
from engines import guarded

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.
    from triton.runtime.interpreter import interpreter_builder as _builder

    # Its checks for overflow take half of its time, and report nothing outside debugging.
    _builder.options = replace(_builder.options, sanitize_overflow=False)


@pytest.fixture(autouse=True)
def _hostile_memory(monkeypatch):
    """Fresh memory holds NaN, and in the interpreter it ends at an unreadable page."""
    from fusewright.cuda.memory import Memory

    allocate = Memory._allocate

    def hostile(self, size):
        block = allocate(self, size)
        if size > 1 << 30:
            return block
        if block.is_cpu:
            array = guarded(block.numpy(), at_end=True)
            start, length = array.ctypes.data & -mmap.PAGESIZE, array.nbytes
            writable = mmap.PROT_READ | mmap.PROT_WRITE
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(length), writable) == 0
            block = torch.from_numpy(array)
        return block.fill_(255)

    monkeypatch.setattr(Memory, "_allocate", hostile)


@pytest.fixture
def isa():
    """The tests that are shared with the CPU ask for one."""
