"""Makes object files executable."""

import ctypes
import mmap
import os
from collections.abc import Iterable

from fusewright.errors import UnsupportedError
from fusewright.runtime.linker import Image

_Protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, use_errno=True)


class MachineCode:
    """Loaded code, which lives as long as this object does. It is never writable and executable at once."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        image = Image(*objects)
        self._offsets = image.offsets
        self._pages = mmap.mmap(-1, len(image.data), access=mmap.ACCESS_COPY)
        self._pages.write(image.data)
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        protect = _Protect(("mprotect", ctypes.CDLL(None)))  # Not on import, which must work on Windows.
        # On ARM, Linux also brings the instruction cache up to date when a page first becomes executable.
        if protect(self._start, len(image.data), mmap.PROT_READ | mmap.PROT_EXEC):
            reason = os.strerror(ctypes.get_errno())
            raise UnsupportedError(f"this system does not let the process run generated code: {reason}")

    def address(self, name: str) -> int:
        return self._start + self._offsets[name]
