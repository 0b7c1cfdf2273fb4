"""Starting, pausing and capping a child process, which Windows does in ways of its own."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

__all__ = ["Connection", "cap_memory", "running", "set_running"]

if sys.platform == "win32":
    import _winapi
    import ctypes
    from contextlib import suppress
    from multiprocessing.connection import PipeConnection as Connection

    import psutil

    _KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
    _KERNEL.CreateJobObjectW.restype = ctypes.c_void_p
    _EXTENDED_LIMITS, _LIMIT_MEMORY, _KILL_ON_CLOSE = 9, 0x100, 0x2000
    #: JOBOBJECT_EXTENDED_LIMIT_INFORMATION as 64-bit words, and where its flags and its memory limit lie.
    _Limits, _FLAGS, _MEMORY = ctypes.c_uint64 * 18, 2, 14

    @contextmanager
    def running(command: Sequence[Any], handle: int, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        """A process that inherits `handle`, and lives until the block ends. `options` are `Popen`'s."""
        os.set_handle_inheritable(handle, True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        flags = subprocess.CREATE_NO_WINDOW  # Without our console, it does not get our Ctrl-C either.
        process = subprocess.Popen(command, startupinfo=inherited, creationflags=flags, **options)
        job = _confine(process.pid, _KILL_ON_CLOSE)  # If we are killed, the system closes the job.
        try:
            yield process
        finally:
            for member in _family_of(process):
                with suppress(psutil.Error):
                    member.kill()
                    member.wait()  # Until then, it keeps others from deleting its files.
            process.kill()
            process.wait()
            _winapi.CloseHandle(job)

    def _family_of(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
        """In a virtual environment, the process that we start only launches the interpreter."""
        with suppress(psutil.NoSuchProcess):
            launcher = psutil.Process(process.pid)
            return [launcher, *launcher.children()]
        return []

    def set_running(process: subprocess.Popen[bytes], is_running: bool) -> None:
        for member in _family_of(process):
            with suppress(psutil.NoSuchProcess):
                (member.resume if is_running else member.suspend)()

    def cap_memory(share: float) -> None:
        """Of this process, to a share of the machine's."""
        _confine(os.getpid(), _LIMIT_MEMORY, int(psutil.virtual_memory().total * share))

    def _confine(pid: int, flags: int, memory: int = 0) -> int:
        """Puts a process into a new job object. If the system refuses, the process runs without one."""
        job, limits = ctypes.c_void_p(_KERNEL.CreateJobObjectW(None, None)), _Limits()
        limits[_FLAGS], limits[_MEMORY] = flags, memory
        _KERNEL.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
        _KERNEL.AssignProcessToJobObject(job, ctypes.c_void_p(process))
        _winapi.CloseHandle(process)
        return job.value or 0

else:
    import resource
    import signal
    from multiprocessing.connection import Connection

    @contextmanager
    def running(command: Sequence[Any], handle: int, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        """A process that inherits `handle`, and lives until the block ends. `options` are `Popen`'s."""
        # If we are killed, the system ends a stopped process only if it is in a group of its own.
        process = subprocess.Popen(command, pass_fds=[handle], process_group=0, **options)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def set_running(process: subprocess.Popen[bytes], is_running: bool) -> None:
        process.send_signal(signal.SIGCONT if is_running else signal.SIGSTOP)

    def cap_memory(share: float) -> None:
        """Of this process, to a share of the machine's."""
        if sys.platform == "darwin":  # It counts addresses, of which a process starts with far more.
            return
        most = int(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * share)
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))
