"""Tells whether weights have been written to, without reading them.

Version counters miss writes through `.data`. But PyTorch can mark memory as copy-on-write, and lifts the
mark whenever anything asks for a pointer to write through. With no second owner, nothing is ever copied.
"""

import ctypes
import hashlib
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_address = Tensor.const_data_ptr  # type: ignore[attr-defined]

_MAPPINGS = Path("/proc/self/maps")
_PRIVATE_FILE = re.compile(rb"^(\w+)-(\w+) r..p \S+ \S+ [1-9]", re.MULTILINE)

#: What each piece of memory held when it was marked.
_DIGESTS: WeakKeyDictionary[torch.UntypedStorage, bytes] = WeakKeyDictionary()
#: Replaced whenever memory is marked: a mark may be newer than a write that lifted an earlier one.
_era = object()


class Watch:
    """Watches those of some tensors that can be watched."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        states = list(map(_state, tensors))
        self.positions = [position for position, state in enumerate(states) if state]
        self._states = list(filter(None, states))
        self._note([tensors[position] for position in self.positions])

    def is_unchanged(self, tensors: Sequence[Tensor]) -> bool:
        watched = tensors if len(tensors) == len(self.positions) else [tensors[at] for at in self.positions]
        if all(map(_is_marked, watched)) and self._seen == (_era, list(map(_address, watched))):
            return True
        # Some readers ask for such a pointer too.
        if list(map(_state, watched)) != self._states:
            return False
        self._note(watched)
        return True

    def _note(self, watched: Sequence[Tensor]) -> None:
        self._seen = _era, list(map(_address, watched))


def _state(tensor: Tensor) -> Hashable:
    """Stands for the tensor's contents, and leaves it marked. None if a write could go unnoticed."""
    global _era
    if not (_is_marked(tensor) and tensor.untyped_storage() in _DIGESTS):
        _era = object()
        _DIGESTS.pop(tensor.untyped_storage(), None)
        if not _mark(tensor):
            return None
        storage = tensor.untyped_storage()  # Marking may have replaced it.
        start = _address(tensor) - tensor.storage_offset() * tensor.itemsize
        _DIGESTS[storage] = hashlib.sha256((ctypes.c_char * storage.nbytes()).from_address(start)).digest()
    return _DIGESTS[tensor.untyped_storage()], tensor.storage_offset()


def _mark(tensor: Tensor) -> bool:
    """Whoever else refers to the memory, such as a NumPy array, may hold a pointer already."""
    owners = torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) - 1  # Less the Python object.
    if owners > 1 or tensor._use_count() > 1:  # type: ignore[attr-defined]
        return False
    if not tensor.untyped_storage().resizable() and _is_privately_mapped(_address(tensor)):
        # As Hugging Face loads weights. Only memory of PyTorch's own can be marked.
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = tensor.detach().clone()
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # The memory is shared between processes, or borrowed.
        return False
    return True


def _is_privately_mapped(address: int) -> bool:
    """Whether it lies in a file's pages that this process would get its own copy of on writing."""
    mappings = _MAPPINGS.read_bytes() if _MAPPINGS.exists() else b""
    return any(int(start, 16) <= address < int(end, 16) for start, end in _PRIVATE_FILE.findall(mappings))
