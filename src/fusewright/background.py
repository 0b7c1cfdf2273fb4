"""Threads that help a compile.

`ThreadPoolExecutor` refuses work once the main thread has ended, when a server's threads may go on for days.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any


class Background:
    def __init__(self, threads: int, name: str) -> None:
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._threads = [Thread(target=self._work, name=name, daemon=True) for _ in range(threads)]
        self._is_open = True
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Drops the tasks that have not begun, and waits for the others."""
        self._is_open = False
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def submit[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Future[Result]:
        future: Future[Result] = Future()
        self._tasks.put((future, partial(function, *arguments)))
        return future

    def _work(self) -> None:
        while (task := self._tasks.get()) and self._is_open:
            future, function = task
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
