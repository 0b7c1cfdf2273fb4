import os
import subprocess
import sys
from contextlib import suppress

import pytest

pty = pytest.importorskip("pty")


def on_a_terminal(*arguments):
    """What Python, run with these arguments, writes to a terminal on its standard error."""
    ours, theirs = pty.openpty()
    written = b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, *arguments], stderr=theirs, env=environment) as process:
        os.close(theirs)
        with os.fdopen(ours, "rb", 0) as terminal, suppress(OSError):  # how Linux says that it is closed
            while part := terminal.read(4096):
                written += part
    assert process.returncode == 0, written
    return written.decode()


def test_a_cold_start_shows_progress_and_a_warm_one_imports_nothing_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    start = "import sys, fusewright; fusewright.compile('model.onnx')"
    assert "Generating kernels" in on_a_terminal("-c", start)
    assert (
        on_a_terminal("-c", f"{start}; assert not {{'rich', 'fusewright.progress'}} & set(sys.modules)") == ""
    )


def test_optimize_shows_its_stages(capfd):
    written = on_a_terminal("-m", "fusewright", "optimize", "model.onnx", "out.onnx", "--json")
    assert "Rewriting" in written and "Comparing with the source" in written
    assert capfd.readouterr().out.startswith("{")
