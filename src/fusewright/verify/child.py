"""An object in a process of its own, so that its crash or its hang is an error and no more."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from fusewright.errors import Error
from fusewright.verify.processes import Connection, running


class ChildEnded(Error):
    """The process has died, or has been ended for taking too long."""


@dataclass(frozen=True)
class Child:
    """The parent's end."""

    process: subprocess.Popen[bytes]
    connection: Connection
    log: IO[bytes]
    #: How long one request may take.
    max_seconds: float | None

    def ask[*Arguments, Reply](
        self, method: Callable[[Any, *Arguments], Reply], *arguments: *Arguments
    ) -> Reply:
        """Calls a method of the object. Its failure or its death is raised as an `Error`."""
        try:
            self.connection.send((method.__name__, arguments))
            if not self.connection.poll(self.max_seconds):
                self.process.kill()
                raise ChildEnded(f"The engine gave no answer within {self.max_seconds} s.")
            reply = self.connection.recv()
        except (EOFError, OSError) as error:
            raise ChildEnded(self._cause_of_death()) from error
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
def child_process(
    module: str, max_seconds: float | None = None, interpreter: Path | None = None
) -> Iterator[Child]:
    """Runs `module`, which calls `serve`, until the block ends. Another `interpreter` is lent our source."""
    paths = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
    lent = {"PYTHONPATH": os.pathsep.join(paths)} if interpreter else {}
    ours, theirs = multiprocessing.Pipe()
    # A new interpreter, since multiprocessing's would import the parent's main module as well.
    command = [interpreter or sys.executable, "-P", "-m", module, str(handle := theirs.fileno())]
    with ours, theirs, tempfile.TemporaryFile() as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with running(command, handle, env=os.environ | lent, **streams) as process:
            theirs.close()
            yield Child(process, ours, log, max_seconds)


def serve(worker: object) -> None:
    """Answers each request with its result or an `Error`, until the parent goes away."""
    connection = Connection(int(sys.argv[1]))
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(getattr(worker, method)(*arguments))
        except Error as error:
            connection.send(error)
        except Exception as error:  # an engine's own exceptions may not survive the trip
            connection.send(Error(f"{type(error).__name__}: {error}"))
