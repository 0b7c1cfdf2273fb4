"""An engine in a process of its own, which is stopped whenever it has not been asked for something.

Idle thread pools spin, so an engine that merely waited would slow down the one being timed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fusewright.bench.worker import Worker
from fusewright.verify.child import Child, child_process
from fusewright.verify.processes import set_running


@dataclass(frozen=True)
class EngineProcess:
    """The parent's end of a `Worker`."""

    child: Child

    def ask[*Arguments, Reply](
        self, method: Callable[[Worker, *Arguments], Reply], *arguments: *Arguments
    ) -> Reply:
        """Calls a method of the worker. Its failure or its death is raised as an `Error`."""
        set_running(self.child.process, True)
        try:
            return self.child.ask(method, *arguments)
        finally:
            set_running(self.child.process, False)


@contextmanager
def engine_process(interpreter: Path | None = None) -> Iterator[EngineProcess]:
    """A fresh worker, which lives until the block ends."""
    with child_process(Worker.__module__, interpreter=interpreter) as child:
        yield EngineProcess(child)
