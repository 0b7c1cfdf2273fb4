"""An engine in a process of its own, which is stopped whenever it has not been asked for something.

Idle thread pools spin, so an engine that merely waited would slow down the one being timed.
"""

import multiprocessing
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import IO, TypeVar, TypeVarTuple, cast

from fusewright.bench.worker import Worker
from fusewright.errors import Error

Arguments = TypeVarTuple("Arguments")
Reply = TypeVar("Reply")


@dataclass(frozen=True)
class EngineProcess:
    """The parent's end of a `Worker`."""

    process: subprocess.Popen[bytes]
    connection: Connection
    log: IO[bytes]

    def ask(self, method: Callable[[Worker, *Arguments], Reply], *arguments: *Arguments) -> Reply:
        """Calls a method of the worker. Its failure or its death is raised as an `Error`."""
        self.process.send_signal(signal.SIGCONT)
        try:
            self.connection.send((method.__name__, arguments))
            reply = self.connection.recv()
        except (EOFError, OSError) as error:
            raise Error(self._cause_of_death()) from error
        self.process.send_signal(signal.SIGSTOP)
        if isinstance(reply, Error):
            raise reply
        return cast(Reply, reply)

    def _cause_of_death(self) -> str:
        status = self.process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self.log.seek(0)
        last_words = self.log.read().decode(errors="replace").strip().splitlines()[-1:]
        return " ".join([f"The engine's process ended ({cause}).", *last_words])


@contextmanager
def engine_process() -> Iterator[EngineProcess]:
    """A fresh worker, which lives until the block ends."""
    ours, theirs = multiprocessing.Pipe()
    with ours, tempfile.TemporaryFile() as log:
        with theirs:
            # A new interpreter, since multiprocessing's would import the parent's main module as well.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", Worker.__module__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # If we are killed, the system ends a stopped process only if it is in a group of its own.
                process_group=0,
            )
        try:
            yield EngineProcess(process, ours, log)
        finally:
            process.kill()
            process.wait()
