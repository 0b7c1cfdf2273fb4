"""What the runtime takes from the system, and how it does without."""

import mmap
import threading

import llvmlite.binding as llvm
import numpy as np
import pytest
from engines import RUNNABLE_ISAS, check, normal
from passes.cases import model_of
from runtime.marks import linux_only

import fusewright as fw
from fusewright.cpu.llvm import compile_object
from fusewright.ir import constant
from fusewright.ops.matmul import matmul
from fusewright.runtime import executable
from fusewright.runtime.loader import MachineCode
from fusewright.runtime.machine import available_isas
from fusewright.runtime.pages import HUGE_PAGE, allocate_pages


def test_llvm_agrees_on_the_instruction_sets():
    features = llvm.get_host_cpu_features()
    needs = {"avx512": "avx512vl", "avx2": "avx2", "neon": "neon"}
    assert available_isas() == [name for name, feature in needs.items() if features.get(feature)]


def test_code_that_calls_outside_itself_is_not_loaded():
    text = "declare void @outside()\ndefine void @f() { call void @outside()\nret void }"
    with pytest.raises(AssertionError, match="calls outside"):
        MachineCode([compile_object([text], RUNNABLE_ISAS[0])])


@linux_only
def test_memory_does_without_huge_pages(monkeypatch):
    monkeypatch.setattr(mmap, "MADV_HUGEPAGE", -1)
    assert allocate_pages(HUGE_PAGE).size == HUGE_PAGE


def test_a_call_does_without_workers_that_cannot_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    x, w = normal(200, 200), constant(normal(200, 200, seed=1))
    usual = check(lambda x: matmul(x, w), x)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(usual._pool, "threads", usual._pool.threads)
    crowded = executable.Executable(usual.program, usual._pool.threads + 2)
    np.testing.assert_equal(crowded.run({"x0": x}), usual.run({"x0": x}))


def test_an_arena_that_a_value_has_inflated_is_given_back(monkeypatch):
    monkeypatch.setattr(executable, "LARGE_ARENA", 1 << 20)
    engine = fw.compile(
        model_of("int64[1] n, float[1] x", "a = Expand(x, n) b = CumSum(a, k) y = CumSum(b, k)", k=0)
    )
    for n, idle_calls in [(10, 1), (1 << 20, 0), (10, 1)]:
        assert engine.run({"n": [n], "x": [1]})["y"][3] == 10
        assert len(engine._usual._idle) == idle_calls
