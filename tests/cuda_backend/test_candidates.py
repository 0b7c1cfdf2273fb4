"""Whichever way to compute a step is the fastest on some GPU, it must be right."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from cuda_backend.support import build, untimed_device
from engines import assert_same, feed, graph_of, normal
from triton.runtime.errors import OutOfResources

from fusewright.cuda import tuning, walk
from fusewright.cuda.candidates import candidates
from fusewright.cuda.device import open_device
from fusewright.errors import UnsupportedError
from fusewright.ir import constant
from fusewright.ir.evaluate import evaluate
from fusewright.ir.types import F16, F32
from fusewright.ops.activations import relu
from fusewright.ops.convolution import Conv
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import Span, sliced, transpose
from fusewright.ops.reduction import Softmax
from fusewright.ops.window import Slide


def weights(x, *shape):
    return constant((normal(*shape) / np.sqrt(np.prod(shape[1:]))).astype(x.dtype))


def conv(slides, filters, groups=1):
    def function(x):
        kernel = weights(x, filters, x.shape[-1] // groups, *(slide.size for slide in slides))
        return relu(Conv(slides, True, groups)(x, kernel) + weights(x, filters))

    return function


def linear(x, columns=24):
    return matmul(x, transpose(weights(x, columns, x.shape[-1]), (1, 0)))


def attention(x):
    query, key, value = (transpose(sliced(x, {3: Span(16 * n, 16 * n + 16)}), (0, 2, 1, 3)) for n in range(3))
    return matmul(Softmax((3,))(matmul(query, transpose(key, (0, 1, 3, 2))) * 0.25), value)


#: The function, the shape of its input, and the words in the names of candidates that it must have.
CASES = {
    "product": (linear, (2, 9, 40), ["cuBLAS"]),
    "product with bias": (lambda x: linear(x) + weights(x, 24), (2, 9, 40), ["cuBLAS"]),
    "long product": (lambda x: relu(linear(x)), (2, 700), ["cuBLAS", "parts"]),
    "batched product": (lambda x: matmul(x, transpose(x, (0, 2, 1))) / 512, (2, 5, 512), ["cuBLAS", "parts"]),
    "reversed product": (lambda x: linear(sliced(x, {1: Span(step=-1)})), (2, 20), []),
    "pointwise": (conv((Slide(1),) * 2, 20), (2, 3, 5, 16), ["cuBLAS", "cuDNN"]),
    "padded": (conv((Slide(3, pads=(1, 1)),) * 2, 16), (2, 3, 2, 64), ["cuDNN", "parts"]),
    "strided": (conv((Slide(3, 2, 1, (1, 1)), Slide(2, 3, 2)), 5), (2, 7, 10, 3), ["cuDNN"]),
    "grouped": (conv((Slide(3, pads=(2, 2)),), 24, groups=2), (2, 9, 8), ["cuDNN"]),
    "unevenly padded": (conv((Slide(3, pads=(0, 2)),), 4), (2, 9, 8), []),
    "attention": (attention, (2, 70, 1, 48), []),
}


@pytest.mark.parametrize(("dtype", "dynamic"), [(F32, False), (F16, True)], ids=["f32", "f16"])
@pytest.mark.parametrize("case", CASES)
def test_every_candidate_is_right(case, dtype, dynamic, monkeypatch):
    function, shape, expected = CASES[case]
    x = normal(*shape, dtype=dtype)
    graph = graph_of(function, x, dynamic=dynamic and ["n" + "-" * (x.ndim - 1)])
    want, names, tried = evaluate(graph, feed([x])), [], 0

    def only_the_next(step, setting):
        offered = candidates(step, setting)
        if len(offered) > 1:
            names[:] = offered
            return {names[tried]: offered[names[tried]]}
        return offered

    monkeypatch.setattr(walk, "candidates", only_the_next)
    while tried < max(len(names), 1):
        device = untimed_device()
        device.processors = 132
        assert_same(build(graph, device=device).run(feed([x])), want)
        tried += 1
    expected = expected + ["PyTorch"] * (case == "attention" and dtype == F16)
    kinds = ("cuBLAS", "cuDNN", "PyTorch", "parts")
    assert [kind for kind in kinds if any(kind in name for name in names)] == expected


def test_the_fastest_is_chosen_and_remembered_on_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    x, timed = normal(5, 40), []
    graph = graph_of(linear, x, dynamic=["n-"])

    def seconds(self, stages, tensors, launches=1):
        timed.append(stages)
        return 1.0 if callable(stages[0]) else 2.0

    def chosen(x):
        device = open_device()
        device.is_timed = True
        executable = build(graph, device=device)
        assert_same(executable.run(feed([x])), evaluate(graph, feed([x])))
        count = len(timed)
        (step,) = executable.profile(feed([x]), 1)
        timed.clear()
        return step.step.kernel, count > 0

    monkeypatch.setattr(tuning.Tuner, "seconds", seconds)
    assert chosen(x) == ("cuBLAS", True)
    assert chosen(x) == ("cuBLAS", False)
    assert chosen(normal(7, 40)) == ("cuBLAS", False)
    assert chosen(normal(70, 40)) == ("cuBLAS", True)


def test_a_library_that_refuses_is_passed_over(monkeypatch, tmp_path):
    def refuse(*arguments, **options):
        raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")

    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch, "bmm", refuse)
    x, device = normal(5, 16), open_device()
    device.is_timed = True
    graph = graph_of(linear, x)
    assert_same(build(graph, device=device).run(feed([x])), evaluate(graph, feed([x])))


def test_a_tile_that_is_too_large_for_the_gpu_is_passed_over(monkeypatch):
    x, device = normal(100, 40), untimed_device()
    device.processors, launch, graph = 132, device._launch, graph_of(linear, x)
    refused = []

    def all_but_the_first(kernel, arguments):
        if not refused or kernel.source in refused:
            refused.append(kernel.source)
            raise OutOfResources(2, 1, "shared memory")
        launch(kernel, arguments)

    monkeypatch.setattr(device, "_launch", all_but_the_first)
    assert_same(build(graph, device=device).run(feed([x])), evaluate(graph, feed([x])))
    assert len(refused) == 1


def test_when_no_candidate_runs_the_error_says_why(monkeypatch):
    def refuse(stages, tensors):
        raise RuntimeError("Failed to find C compiler")

    x, device = normal(5, 16), untimed_device()
    monkeypatch.setattr(device, "run", refuse)
    with pytest.raises(UnsupportedError, match="C compiler"):
        build(graph_of(linear, x), device=device).run(feed([x]))


def test_the_callers_autocast_and_inference_mode_change_nothing(monkeypatch):
    monkeypatch.setattr(walk, "candidates", lambda *step: dict([candidates(*step).popitem()]))
    x, device = normal(1, 9, 8), open_device()
    graph = graph_of(CASES["grouped"][0], x)
    with torch.inference_mode(), torch.autocast(device.place.type):
        executable = build(graph, device=device)
        assert_same(executable.run(feed([x])), evaluate(graph, feed([x])))
    assert_same(executable.run(feed([-x])), evaluate(graph, feed([-x])))
    assert executable.profile(feed([x]), 1)[0].step.kernel == "cuDNN"


@pytest.fixture(params=[("cuBLAS", "bmm"), ("cuDNN", "_convolution")], ids=lambda each: each[0])
def library(request, monkeypatch):
    """The name of PyTorch's function, and a maker of runs that call it, in a process that allows TF32."""
    (name, function), settings = request.param, torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, settings, "fp32_precision", settings.fp32_precision))
    settings.fp32_precision = "tf32"
    monkeypatch.setattr(walk, "candidates", lambda *step: {name: candidates(*step)[name]})
    x = normal(2, 3, 5, 16)
    graph = graph_of(CASES["pointwise"][0], x)

    def checked(executable):
        assert_same(executable.run(feed([x])), evaluate(graph, feed([x])))

    return function, lambda: partial(checked, build(graph))


def before_each_call(monkeypatch, function, action):
    original = getattr(torch, function)

    def watched(*arguments, **options):
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(torch, function, watched)


def precision_settings():
    settings = torch.backends.cuda.matmul
    return settings.fp32_precision, settings.allow_fp16_reduced_precision_reduction


def test_libraries_run_without_tf32_and_the_callers_setting_is_restored(library, monkeypatch):
    (function, new_run), seen = library, []
    before_each_call(monkeypatch, function, lambda: seen.append(precision_settings()))
    new_run()()
    assert seen == [("ieee", False)]
    assert precision_settings() == ("tf32", True)


def test_the_caller_can_still_turn_tf32_off_for_everything(library):
    torch.backends.cuda.matmul.fp32_precision = "none"
    with torch.backends.flags(fp32_precision="tf32"):
        library[1]()()
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch.backends.cuda.matmul.fp32_precision == "none"


def test_one_engine_does_not_restore_tf32_under_another(library, monkeypatch):
    (function, new_run), seen = library, []
    first, second, started = new_run(), new_run(), []
    has_entered, first_is_done = threading.Event(), threading.Event()

    def overlap():
        if not started:
            started.append(threads.submit(second))
            has_entered.wait(0.5)
        else:
            has_entered.set()
            first_is_done.wait(60)
        seen.append(precision_settings())

    before_each_call(monkeypatch, function, overlap)
    with ThreadPoolExecutor(1) as threads:
        first()
        first_is_done.set()
        started[0].result()
    assert seen == [("ieee", False)] * 2


def test_a_thread_calls_a_library_before_it_captures_a_call(library, monkeypatch):
    (function, new_run), own, were_ready = library, threading.local(), []
    kind, run = type(open_device()), new_run()
    capture = kind.capture

    def watched(self, work):
        were_ready.append(hasattr(own, "handle"))
        return capture(self, work)

    before_each_call(monkeypatch, function, lambda: setattr(own, "handle", True))
    monkeypatch.setattr(kind, "capture", watched)
    for _ in range(3):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(run).result()
    assert were_ready == [True]
