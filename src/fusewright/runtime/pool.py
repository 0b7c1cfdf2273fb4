"""The process's one pool of worker threads, and the generated code that they and every engine share.

A worker is a daemon thread that enters generated code once and stays there, without the GIL.
"""

import ctypes
import os
import sys
import threading
from contextlib import suppress
from typing import Any

import numpy as np

from fusewright.errors import InputError
from fusewright.runtime.abi import LINE, Lane, Pool
from fusewright.runtime.loader import MachineCode
from fusewright.runtime.machine import available_processors
from fusewright.runtime.pages import allocate_pages

MAX_THREADS = 1024
_WORD = ctypes.c_int64

if sys.platform == "win32":
    _YIELD = ctypes.windll.kernel32.SwitchToThread
else:
    _YIELD = ctypes.CDLL(None).sched_yield


def checked_threads(threads: int | None) -> int:
    """None stands for one on each processor."""
    if threads is not None and not (isinstance(threads, int | np.integer) and 1 <= threads <= MAX_THREADS):
        raise InputError(f"threads must be None or a number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads or min(available_processors(), MAX_THREADS))


def python_function(name: str) -> int:
    """The address of a function of Python's C API."""
    return function_address(ctypes.pythonapi[name])


def function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _immortal(item: Any) -> Any:
    """Workers may still be spinning while the interpreter shuts down and frees its globals."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


class ThreadPool:
    _shared: "ThreadPool | None" = None
    _lock = threading.Lock()

    def __init__(self, support: bytes) -> None:
        self.code: MachineCode = _immortal(MachineCode([support]))
        self._words = _immortal(allocate_pages((Pool.LANES + MAX_THREADS * LINE) * 8).view(np.int64))
        self.address: int = self._words.ctypes.data
        #: Keeps the GIL, which generated code releases itself, and raises what a signal handler has raised.
        self.run = ctypes.PYFUNCTYPE(_WORD, _WORD)(self.code.address("run"))
        self.clock = ctypes.PYFUNCTYPE(_WORD)(self.code.address("clock"))
        self.threads: int
        self._reset()

    @classmethod
    def shared(cls, support: bytes) -> "ThreadPool":
        with cls._lock:
            cls._shared = cls._shared or cls(support)
            return cls._shared

    def grow(self, threads: int) -> None:
        """Starts workers until there are `threads`, counting the caller."""
        new_lock = ctypes.PYFUNCTYPE(_WORD)(python_function("PyThread_allocate_lock"))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, _WORD, ctypes.c_int)(
            python_function("PyThread_acquire_lock")
        )
        serve = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD)(self.code.address("serve"))
        with self._lock:
            for number in range(self.threads, threads):
                lock = self._words[Pool.LANES + number * LINE + Lane.LOCK] = new_lock()
                acquire(lock, 1)  # Held from the start, so that the worker sleeps by acquiring it.
                # Counted first: Ctrl-C may end the wait for its start, and a lane must never get two.
                self.threads, name = number + 1, f"fusewright-{number}"
                # At a limit on threads, the others take over the chunks that this one is dealt.
                with suppress(RuntimeError):
                    threading.Thread(
                        target=serve, args=(self.address, number), name=name, daemon=True
                    ).start()

    @classmethod
    def _forget_threads(cls) -> None:
        """A child of `fork` has none of its parent's threads."""
        cls._lock = threading.Lock()
        if cls._shared:
            cls._shared._reset()

    def _reset(self) -> None:
        self.threads = 1
        self._words[:] = 0
        self._words[Pool.PROCESSORS] = available_processors()
        self._words[Pool.ACQUIRE_LOCK] = python_function("PyThread_acquire_lock")
        self._words[Pool.RELEASE_LOCK] = python_function("PyThread_release_lock")
        self._words[Pool.YIELD] = function_address(_YIELD)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=ThreadPool._forget_threads)
