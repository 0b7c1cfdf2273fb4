import io
import sys
import threading

import pytest

from fusewright import progress
from fusewright.progress import shown, stage

SHOW_CURSOR = "\x1b[?25h"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def attach(monkeypatch):
    """Makes a stream standard error. A fixture cannot, as pytest puts its own back before the test."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)

    def attach(stream):
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return attach


def test_a_terminal_shows_work_within_work_as_text(attach):
    terminal = attach(Terminal())
    with stage("[/bold]outer"):
        assert list(shown("ab", "inner")) == ["a", "b"]
    assert all(text in terminal.getvalue() for text in ("[/bold]outer", "inner", "50%"))
    assert terminal.getvalue().count(SHOW_CURSOR) == 1


def test_a_pipe_stays_quiet_even_where_colour_is_forced(attach, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    pipe = attach(io.StringIO())
    assert list(shown("ab", "work")) == ["a", "b"]
    assert pipe.getvalue() == ""


def test_an_interruption_gives_the_terminal_back(attach):
    terminal = attach(Terminal())
    with pytest.raises(KeyboardInterrupt), stage("outer"):
        for _ in shown("ab", "inner"):
            raise KeyboardInterrupt
    assert SHOW_CURSOR in terminal.getvalue()
    assert sys.stderr is terminal


def test_other_threads_draw_nothing(attach):
    terminal, seen = attach(Terminal()), []
    thread = threading.Thread(target=lambda: seen.extend(shown("ab", "work")))
    thread.start()
    thread.join()
    assert (seen, terminal.getvalue()) == (["a", "b"], "")
