"""Tells whether weights have been written to, without reading them.

Version counters miss writes through `.data`. But PyTorch can mark memory as copy-on-write, and lifts the
mark whenever anything asks for a pointer to write through. With no second owner, nothing is ever copied.
"""

import ctypes
import hashlib
from collections.abc import Hashable, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_address = Tensor.const_data_ptr  # type: ignore[attr-defined]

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
    storage = tensor.untyped_storage()
    if not (_is_marked(tensor) and storage in _DIGESTS):
        _era = object()
        _DIGESTS.pop(storage, None)
        if not _mark(tensor):
            return None
        start = _address(tensor) - tensor.storage_offset() * tensor.itemsize
        _DIGESTS[storage] = hashlib.sha256((ctypes.c_char * storage.nbytes()).from_address(start)).digest()
    return _DIGESTS[storage], tensor.storage_offset()


def _mark(tensor: Tensor) -> bool:
    """Whoever else refers to the memory, such as a NumPy array, may hold a pointer already."""
    owners = torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) - 1  # Less the Python object.
    if owners > 1 or tensor._use_count() > 1 or not tensor.numel():  # type: ignore[attr-defined]
        return False
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # PyTorch did not allocate it: it is shared, mapped or borrowed.
        return False
    return True
