"""Many calls on one engine, and processes that are killed while they write."""

import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from engines import normal
from passes.cases import model_of
from runtime.marks import forks

import fusewright as fw
from benchmarks.soak import soak
from fusewright.runtime.cache import digests

#: Runs some work in children, each killed one step later: before a rename, or with a file half written.
KILLER = """
import itertools, os, resource, signal, sys
import fusewright as fw
from fusewright.formats.onnx import files
from fusewright.runtime.cache import digests

digests.IMPORTED_NS, files.MAX_INLINE_BYTES = 2**63, int(sys.argv[3])
source, work = sys.argv[1], sys.argv[2]
fw.compile(fw.load(source))  # The children need not import the compiler again.

def killed_at(rename=None, size=None):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    renames = itertools.count()
    def watch(event, _):
        if event == "os.rename" and next(renames) == rename:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(watch)
    sys.dont_write_bytecode = True
    if size:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    exec(work)
    os._exit(0)

for line in sys.stdin:
    print(eval(line), flush=True)
"""


def layer(weight):
    """Every output is 64 times `weight`, plus `weight`, which is small enough to stay in the model's file."""
    w, b = np.full((64, 64), weight, np.float32), np.full(64, weight, np.float32)
    return model_of("float[N,64] x", "a = MatMul(x, w) y = Add(a, b)", w=w, b=b)


def weight_in(path):
    (value,) = set(fw.compile(path).run({"x": np.ones((1, 64), np.float32)})["y"].flat)
    return value / 65


def deaths(source, work, max_inline_bytes=2**30):
    """Yields after each kill, and ends once the work has got through."""
    command = [sys.executable, "-c", KILLER, source, work, str(max_inline_bytes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as killer:

        def status(place):
            print(f"killed_at({place})", file=killer.stdin, flush=True)
            return int(killer.stdout.readline())

        for size in (100, 10_000):
            assert status(f"size={size}") == -signal.SIGXFSZ
            yield
        rename = 0
        while ending := status(f"rename={rename}"):
            assert ending == -signal.SIGKILL
            rename += 1
            yield
        assert rename


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "IMPORTED_NS", 2**63)  # Someone may edit the source while tests run.
    return tmp_path / "cache"


def test_a_short_soak():
    model = model_of(
        "float[N,3,H,W] x",
        "a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) c = Conv(b, v) y = Softmax<axis=1>(c)",
        w=normal(16, 3, 3, 3) / 4,
        v=normal(8, 16, 1, 1) / 4,
    )
    inputs = [{"x": normal(1 + n % 3, 3, 4 + n, 40 - n)} for n in range(32)]
    result = soak(model.SerializeToString(), inputs, calls=8000)
    assert result.passes, result


@forks
def test_a_kill_while_the_cache_is_written(tmp_path, cache):
    onnx.save(layer(2), source := tmp_path / "model.onnx")
    for _ in deaths(source, "fw.compile(source)"):
        assert list(cache.glob("*.fwdraft"))
        assert fw.compile(source).cache.reason in ("", "this model is not in the cache")
        assert weight_in(source) == 2
        for entry in cache.iterdir():
            entry.unlink()
    assert fw.compile(source).cache.is_hit


@pytest.mark.parametrize(
    "work", ["fw.load(source).save({!r})", "fw.optimize(source, output={!r}, verify=False)"]
)
@forks
def test_a_kill_while_an_output_is_written_leaves_the_old_one(work, tmp_path):
    onnx.save(layer(2), source := tmp_path / "model.onnx")
    (folder := tmp_path / "out").mkdir()
    onnx.save(layer(1), output := folder / "out.onnx")
    for _ in deaths(source, work.format(os.fspath(output))):
        assert weight_in(output) == weight_in(folder) == 1
    assert weight_in(output) == 2


@forks
def test_a_later_write_removes_the_drafts_that_kills_have_left(tmp_path):
    onnx.save(layer(2), source := tmp_path / "model.onnx")
    (tmp_path / ".fusewright-cache").mkdir()
    list(deaths(source, f"fw.load(source).save({os.fspath(tmp_path / 'out.onnx')!r})"))
    *old, recent = tmp_path.glob(".fusewright-draft-*")
    for folder in (*old, tmp_path / ".fusewright-cache"):
        for path in (folder, *folder.iterdir()):
            os.utime(path, (0, 0))
    fw.load(source).save(tmp_path / "out.onnx")
    assert old
    assert set(tmp_path.glob(".*")) == {recent, tmp_path / ".fusewright-cache"}


@forks
def test_a_kill_never_pairs_an_old_model_with_new_weights(tmp_path, monkeypatch):
    onnx.save(layer(2), source := tmp_path / "model.onnx")
    monkeypatch.setattr("fusewright.formats.onnx.files.MAX_INLINE_BYTES", 0)
    fw.load(layer(1)).save(output := tmp_path / "out.onnx")
    for _ in deaths(source, f"fw.load(source).save({os.fspath(output)!r})", max_inline_bytes=0):
        assert not output.exists() or weight_in(output) == 1
    assert weight_in(output) == 2
