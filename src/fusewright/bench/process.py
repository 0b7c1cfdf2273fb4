"""An engine in a process of its own, which is stopped whenever it has not been asked for something.

Idle thread pools spin, so an engine that merely waited would slow down the one being timed.
"""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fusewright.bench.worker import Worker
from fusewright.verify.child import Arguments, Child, Reply, child_process


@dataclass(frozen=True)
class EngineProcess:
    """The parent's end of a `Worker`."""

    child: Child

    def ask(self, method: Callable[[Worker, *Arguments], Reply], *arguments: *Arguments) -> Reply:
        """Calls a method of the worker. Its failure or its death is raised as an `Error`."""
        self._set_running(True)
        try:
            return self.child.ask(method, *arguments)
        finally:
            self._set_running(False)

    def _set_running(self, is_running: bool) -> None:
        if sys.platform == "win32":
            import psutil

            with suppress(psutil.NoSuchProcess):
                # In a virtual environment, the process that we start only launches the interpreter.
                launcher = psutil.Process(self.child.process.pid)
                for process in (launcher, *launcher.children()):
                    (process.resume if is_running else process.suspend)()
        else:
            self.child.process.send_signal(signal.SIGCONT if is_running else signal.SIGSTOP)


@contextmanager
def engine_process(interpreter: Path | None = None) -> Iterator[EngineProcess]:
    """A fresh worker, which lives until the block ends."""
    with child_process(Worker.__module__, interpreter=interpreter) as child:
        yield EngineProcess(child)
