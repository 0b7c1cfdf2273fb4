"""What `Gpu` asks of `torch.cuda`, and in which order, against a mock that checks signatures."""

import gc
import weakref
from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import MagicMock, call, create_autospec

import pytest
import torch

from fusewright.cuda import streams
from fusewright.cuda.device import Gpu
from fusewright.errors import UnsupportedError


class Graph:
    def pool(self):
        return id(self)

    def replay(self):
        pass


class Driver:
    created = 0

    def cuStreamCreate(self, handle, flags):
        assert flags == 1  # CU_STREAM_NON_BLOCKING
        handle._obj.value = self.created = self.created + 1
        return 0


@pytest.fixture
def cuda(monkeypatch):
    names = ("graph", "stream", "device", "current_stream", "is_current_stream_capturing")
    mocks = {name: create_autospec(getattr(torch.cuda, name)) for name in names}
    mocks["stream"].return_value = MagicMock()
    mocks["is_current_stream_capturing"].return_value = False
    properties = SimpleNamespace(name="H100", major=9, minor=0, multi_processor_count=132)
    mocks |= {"CUDAGraph": Graph, "get_device_properties": lambda index: properties}
    mocks["ExternalStream"] = lambda handle, index: (index, handle)
    for name, mock in mocks.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(streams.ctypes, "CDLL", {"libcuda.so.1": Driver()}.get)
    monkeypatch.setattr(streams, "_SPARE", defaultdict(list))
    return SimpleNamespace(**mocks)


def test_graphs_share_a_pool_that_outlives_the_first_of_them(cuda):
    gpu = Gpu(0)
    first = weakref.ref(gpu.capture(lambda: None).__self__)
    cuda.graph.reset_mock()
    gpu.capture(lambda: None)
    gc.collect()
    assert cuda.graph.call_args.args[1] == first().pool()


def test_no_two_engines_capture_on_the_same_stream(cuda):
    def stream_of(gpu):
        gpu.capture(lambda: None)
        return cuda.graph.call_args.args[2]

    gpus = [Gpu(0) for _ in range(40)]
    taken = list(map(stream_of, gpus))
    assert len(set(taken)) == 40
    assert list(map(stream_of, gpus)) == taken
    del gpus[7]
    assert [stream_of(Gpu(1)), stream_of(Gpu(0))] == [(1, 41), taken[7]]


def test_no_garbage_is_collected_during_a_capture(cuda):
    collects = []
    Gpu(0).capture(lambda: collects.append(gc.isenabled()))
    assert [*collects, gc.isenabled()] == [False, True]


def test_a_capture_that_fails_leaves_the_callers_stream_current(cuda):
    cuda.graph.return_value.__exit__.side_effect = RuntimeError("the capture was invalidated")
    cuda.stream.return_value.__exit__.return_value = False
    with pytest.raises(RuntimeError, match="invalidated"):
        Gpu(0).capture(lambda: None)
    cuda.stream.return_value.__exit__.assert_called_once()
    assert gc.isenabled()


def test_a_call_on_another_stream_waits_for_the_last(cuda):
    first, second, block = MagicMock(), MagicMock(), MagicMock()
    cuda.current_stream.side_effect = [first, first, second, second, first]
    gpu = Gpu(0)
    for _ in range(4):
        with gpu.entered(lambda: [block]):
            pass
    second.wait_stream.assert_called_once_with(first)
    first.wait_stream.assert_called_once_with(second)
    assert block.record_stream.call_args_list == [call(second), call(first)]


def test_a_call_within_the_callers_capture_is_refused(cuda):
    cuda.is_current_stream_capturing.return_value = True
    cuda.device.return_value.__exit__.return_value = False
    with pytest.raises(UnsupportedError, match="outside the capture"), Gpu(0).entered(list):
        pass
