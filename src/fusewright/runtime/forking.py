"""Keeps `fork` and the compiler apart.

A thread that compiles holds locks that are not ours to reset: llvmlite's, and those of the modules that it is
importing. A child would inherit them without the thread that releases them, so a fork waits.
"""

import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_changed = threading.Condition()
#: The threads that compile, once for each level of nesting, and those that are about to fork.
_compiling: list[int] = []
_forking: set[int] = set()


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Any number of threads may be inside at once. A fork that waits goes before those that come later."""
    _watch_forks()
    thread = threading.get_ident()
    with _changed:
        _changed.wait_for(lambda: thread in _compiling or not _forking)
        _compiling.append(thread)
    try:
        yield
    finally:
        with _changed:
            _compiling.remove(thread)
            _changed.notify_all()


@cache
def _watch_forks() -> None:
    # The last hook to be registered runs first. Those of these modules take locks which compiling needs.
    importlib.import_module("logging")
    with suppress(RuntimeError):  # It cannot be imported once the main thread has ended.
        importlib.import_module("concurrent.futures.thread")
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)


def _before_fork() -> None:
    _changed.acquire()
    _forking.add(threading.get_ident())
    _changed.wait_for(lambda: _forking.issuperset(_compiling))


def _after_fork() -> None:
    _forking.discard(threading.get_ident())
    _changed.notify_all()
    _changed.release()


def _in_child() -> None:
    _forking.clear()
    _compiling[:] = [thread for thread in _compiling if thread == threading.get_ident()]
    _after_fork()
