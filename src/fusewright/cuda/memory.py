"""The device memory of one program. Addresses stay put from call to call, as replaying a graph needs."""

import math
from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import torch

from fusewright.cuda.kernels.source import stored_type
from fusewright.cuda.stages import torch_type
from fusewright.cuda.weights import identity_of
from fusewright.errors import InputError
from fusewright.ir import Array
from fusewright.lowering.memory import Buffer

#: Every size is a multiple of it, so that a slot can be seen as a vector of any type.
_GRAIN = 16


class Memory(dict[Buffer, torch.Tensor]):
    """Gives the vector that holds a buffer. Slots grow as needed, and a constant goes up on first use."""

    def __init__(self, slots: Mapping[Buffer, int], place: torch.device) -> None:
        super().__init__()
        self._slots, self._place = slots, place
        #: Of bytes: each slot by its number, and each constant by what it is a view of.
        self._blocks: dict[Hashable, torch.Tensor] = {}
        #: Counts the times that something has moved.
        self.generation = 0

    def __missing__(self, buffer: Buffer) -> torch.Tensor:
        if not buffer.is_constant:
            self.reserve(buffer, 0)  # No step reserves the words that kernels share, such as `FAULT`.
        key = self._key(buffer)
        if key not in self._blocks:
            self._blocks[key] = self._upload(buffer)
        vector = self[buffer] = self._blocks[key].view(torch_type(stored_type(buffer.dtype)))
        return vector

    def blocks(self) -> Iterable[torch.Tensor]:
        return self._blocks.values()

    def reserve(self, buffer: Buffer, count: int) -> None:
        """A slot keeps what it holds, since launches that are not yet queued may still want that."""
        key, size = self._key(buffer), count * buffer.dtype.itemsize
        old = self._blocks.get(key)
        if old is None:
            self._blocks[key] = self._allocate(size)
        elif len(old) < size:
            self._blocks[key] = self._allocate(max(size, len(old) * 5 // 4))
            self._blocks[key][: len(old)] = old
            self.clear()
            self.generation += 1

    def tensor(self, buffer: Buffer, shape: tuple[int, ...]) -> torch.Tensor:
        """A contiguous view."""
        elements = self[buffer][: math.prod(shape)]
        return elements.view(torch_type(buffer.dtype)).view(shape)

    def write(self, buffer: Buffer, value: Array | torch.Tensor) -> None:
        """The buffer must have room."""
        if isinstance(value, torch.Tensor):
            self.tensor(buffer, tuple(value.shape)).copy_(value)
        else:
            self[buffer].view(torch.uint8)[: value.nbytes].copy_(_bytes_of(value))

    def read(self, buffer: Buffer, shape: tuple[int, ...], offset: int = 0) -> Array:
        """A fresh array. It waits for all that has been queued."""
        array = np.empty(shape, buffer.dtype)
        _bytes_of(array).copy_(self[buffer][offset : offset + array.size].view(torch.uint8))
        return array

    def _key(self, buffer: Buffer) -> Hashable:
        return self._slots.get(buffer, buffer) if buffer.data is None else identity_of(buffer.data)

    def _upload(self, constant: Buffer) -> torch.Tensor:
        elements = constant.data
        if elements is None:
            assert constant.fill
            constant.fill(elements := np.empty(int(constant.size), constant.dtype))  # type: ignore[arg-type]
        block = self._allocate(elements.nbytes)
        block[: elements.nbytes].copy_(_bytes_of(elements))
        return block

    def _allocate(self, size: int) -> torch.Tensor:
        try:
            return torch.empty(max(size + -size % _GRAIN, _GRAIN), dtype=torch.uint8, device=self._place)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"the model and these inputs need another {size / 2**30:,.1f} GiB, which {self._place} "
                "cannot give; use a smaller batch, or half precision"
            ) from error


def _bytes_of(array: Array) -> torch.Tensor:
    """PyTorch knows neither all of our types nor read-only arrays."""
    return torch.from_numpy(np.require(array, requirements=("C", "W")).reshape(-1).view(np.uint8))
