"""What the cache needs of files, where Windows offers it differently."""

import os
import stat
import sys
import time
from pathlib import Path
from typing import NamedTuple

#: File systems keep times no more coarsely than this. A file that is younger may change and keep its times.
SETTLED_NS = 2 * 10**9
#: On Windows, an open file keeps others from replacing it, and from removing its folder.
CAN_HOLD_OPEN = sys.platform != "win32"


class Stamp(NamedTuple):
    """Once it has settled, no file with other contents has the same."""

    device: int
    inode: int
    size: int
    modified_ns: int
    #: Unlike the time above, this is not one that copying or unpacking a file sets back.
    changed_ns: int

    @property
    def is_settled(self) -> bool:
        return time.time_ns() - self.changed_ns > SETTLED_NS

    @classmethod
    def of(cls, status: os.stat_result, changed_ns: int) -> "Stamp":
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, changed_ns)


if sys.platform == "win32":
    import ctypes
    import msvcrt

    _KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
    _BASIC_INFO = 0
    #: Windows counts in steps of 100 ns from 1601.
    _EPOCH = 116_444_736_000_000_000

    def read_at(descriptor: int, size: int, offset: int) -> bytes:
        """Here no file is held open, so nobody shares the position in it."""
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)

    def others_can_write(status: os.stat_result) -> bool:
        """Windows tells no owner or mode. It keeps a user's cache folder private by inheritance."""
        return False

    def stamp_of(file: int | str) -> Stamp:
        """Of a descriptor or a path. Here `st_ctime` will not do: it is when the file was made."""
        if isinstance(file, str):
            with Path(file).open("rb", buffering=0) as opened:
                return stamp_of(opened.fileno())
        handle, info = ctypes.c_void_p(msvcrt.get_osfhandle(file)), (ctypes.c_int64 * 5)()
        if not _KERNEL.GetFileInformationByHandleEx(handle, _BASIC_INFO, info, ctypes.sizeof(info)):
            raise ctypes.WinError(ctypes.get_last_error())
        _, _, modified, changed, _ = info
        return Stamp.of(os.fstat(file), ((changed or modified) - _EPOCH) * 100)  # FAT keeps only the latter.

else:
    #: Leaves the position in the file alone, which threads and the children of `fork` share.
    read_at = os.pread

    def others_can_write(status: os.stat_result) -> bool:
        return status.st_uid != os.geteuid() or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))

    def stamp_of(file: int | str) -> Stamp:
        """Of a descriptor or a path."""
        return Stamp.of(status := os.stat(file), status.st_ctime_ns)  # noqa: PTH116
