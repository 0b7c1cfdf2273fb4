"""What `Gpu` asks of `torch.cuda`, and in which order, against a mock that checks signatures."""

import gc
import weakref
from types import SimpleNamespace
from unittest.mock import MagicMock, call, create_autospec

import pytest
import torch

from fusewright.cuda.device import Gpu
from fusewright.errors import UnsupportedError


class Graph:
    def pool(self):
        return id(self)

    def replay(self):
        pass


@pytest.fixture
def cuda(monkeypatch):
    names = ("graph", "stream", "device", "current_stream", "is_current_stream_capturing")
    mocks = {name: create_autospec(getattr(torch.cuda, name)) for name in names}
    mocks["stream"].return_value = MagicMock()
    mocks["is_current_stream_capturing"].return_value = False
    properties = SimpleNamespace(name="H100", major=9, minor=0, multi_processor_count=132)
    mocks |= {"Stream": MagicMock(), "CUDAGraph": Graph, "get_device_properties": lambda index: properties}
    for name, mock in mocks.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    return SimpleNamespace(**mocks)


def test_graphs_share_a_pool_that_outlives_the_first_of_them(cuda):
    gpu = Gpu(0)
    first = weakref.ref(gpu.capture(lambda: None).__self__)
    cuda.graph.reset_mock()
    gpu.capture(lambda: None)
    gc.collect()
    assert cuda.graph.call_args.args[1] == first().pool()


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
