"""Shows how long work is getting on: on a terminal, and never in a pipe or a file.

The display is redrawn between items, and by no thread of its own, so it disturbs nothing that is being timed.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


REDRAW_SECONDS = 0.1

#: Work within other work gets a further line of the same display.
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


def shown[Item](items: Collection[Item], description: str) -> Iterator[Item]:
    """The items, with a bar that counts them."""
    with stage(description, len(items)) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def stage(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A line that stays while the block runs. The block gets a function that counts one of `total`."""
    with ExitStack() as cleanup:
        if (display := _display.get() or _open(cleanup)) is None:
            yield lambda: None
            return
        task, drawn = display.add_task(description, total=total), time.monotonic()
        cleanup.callback(display.remove_task, task)

        def advance() -> None:
            nonlocal drawn
            display.advance(task)
            if time.monotonic() - drawn >= REDRAW_SECONDS:
                display.refresh()
                drawn = time.monotonic()

        yield advance


def _open(cleanup: ExitStack) -> Progress | None:
    """Only the main thread draws, as two displays would write over each other."""
    if not (sys.stderr and sys.stderr.isatty() and threading.current_thread() is threading.main_thread()):
        return None
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(file=sys.stderr)
    if not console.is_interactive:
        return None
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    display = Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    cleanup.enter_context(display)
    cleanup.callback(_display.reset, _display.set(display))
    return display
