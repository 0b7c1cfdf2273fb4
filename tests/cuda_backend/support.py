"""Checks the CUDA back end against what a graph means in NumPy."""

import os

import pytest
from engines import assert_same, feed, graph_of

from fusewright.cuda.device import open_device
from fusewright.cuda.executable import CudaExecutable
from fusewright.ir.evaluate import evaluate
from fusewright.ir.types import BF16
from fusewright.pipeline.cuda import Draft

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
needs_gpu = pytest.mark.skipif(IS_INTERPRETED, reason="needs a GPU")


def runnable(dtypes):
    """The interpreter computes wrongly in bf16."""
    return [dtype for dtype in dtypes if dtype != BF16 or not IS_INTERPRETED]


def build(graph, isa=None, *, device=None, precision="f32"):
    device = device or open_device()
    return CudaExecutable(Draft(graph.copy(), precision).program(device.isa), device)


def check(function, *arrays, isa=None, dynamic=False, also=(), device=None):
    """Compiles once, and runs on `arrays` and on each list of arrays in `also`."""
    graph = graph_of(function, *arrays, dynamic=dynamic)
    executable = build(graph, device=device or untimed_device())
    assert not executable.program.hosts
    for inputs in (arrays, *also):
        assert_same(executable.run(feed(inputs)), evaluate(graph, feed(inputs)))
    return executable


def untimed_device():
    device = open_device()
    device.is_timed = False
    return device


def on_cuda(module):
    """A fixture under which the tests of a module for the CPU build for this back end."""

    @pytest.fixture(autouse=True)
    def redirect(monkeypatch):
        monkeypatch.setattr(module, "build", build)
        monkeypatch.setattr(module, "check", check)

    return redirect
