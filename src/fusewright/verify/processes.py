"""Starting a child process and capping its memory, which Windows does in ways of its own."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

__all__ = ["Connection", "cap_memory", "connection_to_parent", "running"]

if sys.platform == "win32":
    import _winapi
    import ctypes
    from multiprocessing.connection import PipeConnection as Connection

    _KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
    _KERNEL.CreateJobObjectW.restype = ctypes.c_void_p
    _EXTENDED_LIMITS, _LIMIT_MEMORY, _KILL_ON_CLOSE = 9, 0x100, 0x2000
    #: JOBOBJECT_EXTENDED_LIMIT_INFORMATION as 64-bit words, and where its flags and its memory limit lie.
    _Limits, _FLAGS, _MEMORY = ctypes.c_uint64 * 18, 2, 14

    @contextmanager
    def _spawned(command: Sequence[Any], handle: int, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        os.set_handle_inheritable(handle, True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        flags = subprocess.CREATE_NO_WINDOW  # Without our console, it does not get our Ctrl-C either.
        process = subprocess.Popen(command, startupinfo=inherited, creationflags=flags, **options)
        job = _confine(process.pid, _KILL_ON_CLOSE)  # If we are killed, the system closes the job.
        try:
            yield process
        finally:
            _winapi.CloseHandle(job)

    def cap_memory(share: float) -> None:
        """Of this process, to a share of the machine's."""
        import psutil

        _confine(os.getpid(), _LIMIT_MEMORY, int(psutil.virtual_memory().total * share))

    def _confine(pid: int, flags: int, memory: int = 0) -> int:
        """Puts a process into a new job object."""
        job, limits = ctypes.c_void_p(_KERNEL.CreateJobObjectW(None, None)), _Limits()
        limits[_FLAGS], limits[_MEMORY] = flags, memory
        _KERNEL.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
        _KERNEL.AssignProcessToJobObject(job, ctypes.c_void_p(process))
        _winapi.CloseHandle(process)
        return job.value or 0

else:
    import resource
    from multiprocessing.connection import Connection

    @contextmanager
    def _spawned(command: Sequence[Any], handle: int, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        # If we are killed, the system ends a stopped process only if it is in a group of its own.
        yield subprocess.Popen(command, pass_fds=[handle], process_group=0, **options)

    def cap_memory(share: float) -> None:
        """Of this process, to a share of the machine's."""
        if sys.platform == "darwin":  # It counts addresses, of which a process starts with far more.
            return
        most = int(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * share)
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))


@contextmanager
def running(command: Sequence[Any], theirs: Connection, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process that takes over one end of a pipe, until the block ends. `options` are `Popen`'s."""
    with _spawned([*command, str(theirs.fileno())], theirs.fileno(), **options) as process:
        try:
            theirs.close()
            yield process
        finally:
            process.kill()
            process.wait()


def connection_to_parent() -> Connection:
    """In a process that `running` has started."""
    return Connection(int(sys.argv[-1]))
