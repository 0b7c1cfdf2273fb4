"""Makes object files executable."""

import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Iterable
from ctypes import c_size_t, c_uint32, c_void_p

from fusewright.errors import UnsupportedError
from fusewright.runtime.linker import Image


class MachineCode:
    """Loaded code, which lives as long as this object does. It is never writable and executable at once."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        image = Image(*objects)
        self._offsets = image.offsets
        try:
            self._pages = _Pages(bytes(image.data))
        except OSError as error:
            raise UnsupportedError(
                f"this system does not let the process run generated code: {error.strerror}"
            ) from None

    def address(self, name: str) -> int:
        return self._pages.start + self._offsets[name]


if sys.platform == "win32":
    _KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
    _KERNEL.VirtualAlloc.restype = c_void_p
    _RESERVE_AND_COMMIT, _RELEASE = 0x3000, 0x8000
    _READ_WRITE, _EXECUTE_READ = 0x04, 0x20
    _THIS_PROCESS = c_void_p(-1)

    class _Pages:
        """Those of an `mmap` could never become executable here."""

        def __init__(self, code: bytes) -> None:
            size = c_size_t(len(code))
            self.start: int = _KERNEL.VirtualAlloc(None, size, _RESERVE_AND_COMMIT, _READ_WRITE)
            if not (start := c_void_p(self.start)):
                raise ctypes.WinError(ctypes.get_last_error())
            # Not at exit, when other threads may still be running the code.
            weakref.finalize(self, _KERNEL.VirtualFree, start, c_size_t(0), _RELEASE).atexit = False
            ctypes.memmove(start, code, len(code))
            if not _KERNEL.VirtualProtect(start, size, _EXECUTE_READ, ctypes.byref(c_uint32())):
                raise ctypes.WinError(ctypes.get_last_error())
            _KERNEL.FlushInstructionCache(_THIS_PROCESS, start, size)

else:
    _LIBC = ctypes.CDLL(None, use_errno=True)

    class _Pages:
        def __init__(self, code: bytes) -> None:
            self._memory = mmap.mmap(-1, len(code), access=mmap.ACCESS_COPY)
            self._memory.write(code)
            self.start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
            start, size = c_void_p(self.start), c_size_t(len(code))
            if _LIBC.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            # Linux brings ARM's instruction cache up to date when a page first becomes executable.
            if sys.platform == "darwin":
                _LIBC.sys_icache_invalidate(start, size)
