"""What a program holds besides code: the template of its context, its weights, and its messages."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from functools import cache

import numpy as np
import numpy.typing as npt

from fusewright.background import Background
from fusewright.cpu.equal_constants import EqualConstants
from fusewright.cpu.kernels.kernel import CACHE_LINE
from fusewright.ir import dims
from fusewright.lowering.memory import Buffer
from fusewright.runtime.abi import Status
from fusewright.runtime.pages import allocate_pages
from fusewright.runtime.program import Failure

#: Writing weights is mostly waiting for fresh pages, which threads can do side by side.
WRITERS = 4


class Image:
    def __init__(self) -> None:
        self.words: list[int] = []
        self.kernel_words: dict[str, list[int]] = defaultdict(list)
        self.context_words: list[int] = []
        self.weight_words: list[int] = []
        self.failures: dict[Failure, int] = {}
        self._offsets: dict[Buffer, int] = {}
        self._weight_bytes = 0
        self._first_equal = cache(EqualConstants().first)

    def add_words(self, values: Iterable[int]) -> int:
        """Returns the position of the first."""
        start = len(self.words)
        self.words += values
        return start

    def status(self, message: str, dimension: str = "") -> int:
        status = Status.FIRST_MESSAGE + len(self.failures)
        return self.failures.setdefault(Failure(message, dimension), status)

    def point_at(self, word: int, constant: Buffer, offset: int = 0) -> None:
        """Weights lie in the order of first use, so that prefetching past the end of one fetches the next."""
        if (constant := self._first_equal(constant)) not in self._offsets:
            self._offsets[constant] = self._weight_bytes
            self._weight_bytes += dims.ceildiv(max(_bytes_in(constant), 1), CACHE_LINE) * CACHE_LINE
        self.words[word] = self._offsets[constant] + offset * constant.dtype.itemsize
        self.weight_words.append(word)

    def weights(self) -> npt.NDArray[np.uint8]:
        memory = allocate_pages(self._weight_bytes)

        def write(constant: Buffer, offset: int) -> None:
            place = memory[offset : offset + _bytes_in(constant)].view(constant.dtype)
            if constant.fill:
                constant.fill(place)
            else:
                place[:] = constant.data

        with closing(Background(WRITERS, "fusewright-weights")) as writers:
            for written in [writers.submit(write, *place) for place in self._offsets.items()]:
                written.result()
        return memory


def _bytes_in(constant: Buffer) -> int:
    assert constant.is_constant
    assert isinstance(constant.size, int)
    return constant.size * constant.dtype.itemsize
