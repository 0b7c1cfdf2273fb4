"""Memory straight from the system, in huge pages where they are to be had."""

import mmap
import sys
from contextlib import suppress
from typing import IO

import numpy as np
import numpy.typing as npt

HUGE_PAGE = 2 << 20
#: How many huge pages' worth of a mapping are tried.
_SAMPLES = 3
#: A child of `fork` must not share the memory. Windows has no `fork`, and would reserve a copy's room twice.
_PRIVATE = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY


def allocate_pages(size: int) -> npt.NDArray[np.uint8]:
    """Zeroed memory that goes back to the system with the array, in huge pages where it is large."""
    if size < HUGE_PAGE // 4:
        return np.frombuffer(mmap.mmap(-1, max(size, 1), access=_PRIVATE), np.uint8)[:size]
    pages = mmap.mmap(-1, size + 2 * HUGE_PAGE, access=_PRIVATE)
    memory = np.frombuffer(pages, np.uint8)
    _ask_for_huge_pages(pages)
    start = -memory.ctypes.data % HUGE_PAGE
    return memory[start : start + size]


def map_in_huge_pages(file: IO[bytes], offset: int, size: int) -> npt.NDArray[np.uint8] | None:
    """A part of a file, read-only. None if it is small or missing, or would lie in small pages."""
    if size < (_SAMPLES + 1) * HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return None
    try:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        memory = np.frombuffer(pages, np.uint8, size, offset)
    except (OSError, ValueError):
        return None
    _ask_for_huge_pages(pages)
    return memory if _has_huge_pages(memory) else None


def _has_huge_pages(untouched: npt.NDArray[np.uint8]) -> bool:
    """Reading all of a huge page takes one fault. As many small pages take 32 or more."""
    aligned = untouched[-untouched.ctypes.data % HUGE_PAGE :]
    count = aligned.size // HUGE_PAGE
    samples = aligned[: count * HUGE_PAGE].reshape(count, -1)[:: count // _SAMPLES, :: mmap.PAGESIZE]
    before = _faults()
    samples[:_SAMPLES].max()
    return _faults() - before < 8 * _SAMPLES


def _faults() -> int:
    import resource  # Only Linux gets here, and Windows lacks the module.

    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_minflt + usage.ru_majflt


def _ask_for_huge_pages(pages: mmap.mmap) -> None:
    with suppress(AttributeError, OSError):  # Not every system has them, and a sandbox may refuse.
        pages.madvise(mmap.MADV_HUGEPAGE)
