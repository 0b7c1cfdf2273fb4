"""Streams to capture graphs on, which nothing else in the process uses.

PyTorch hands out the same 32 streams in turn, and keeps cuBLAS's workspace by stream. Graphs that were
captured on one stream by two owners would race for that workspace, and one owner could free the other's.
"""

import ctypes
import weakref
from collections import defaultdict

import torch

from fusewright.errors import UnsupportedError

#: The driver's flag for a stream that does not wait for the default one, which would break a capture.
_NON_BLOCKING = 1
#: For each GPU, the streams whose owners are gone.
_SPARE: dict[int, list[torch.cuda.Stream]] = defaultdict(list)


def private_stream(owner: object, index: int) -> torch.cuda.Stream:
    """It is the owner's for as long as that lives. This thread must have been working on GPU `index`."""
    stream = _SPARE[index].pop() if _SPARE[index] else _created(index)
    weakref.finalize(owner, _SPARE[index].append, stream)
    return stream


def _created(index: int) -> torch.cuda.Stream:
    handle = ctypes.c_void_p()
    if status := ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), _NON_BLOCKING):
        raise UnsupportedError(f'the CUDA driver gave no stream (error {status}); use device="cpu"')
    return torch.cuda.ExternalStream(handle.value, index)  # type: ignore[no-untyped-call]
