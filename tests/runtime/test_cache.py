"""The cache on disk: when it serves, when it must not, and that it does no harm."""

import errno
import gc
import io
import os
import shutil
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import pytest
from engines import normal
from passes.cases import model_of
from runtime.marks import holds_its_file, linux_only, not_on_windows

import fusewright as fw
from fusewright import api
from fusewright.cli import main
from fusewright.formats.onnx import call
from fusewright.runtime import pages
from fusewright.runtime.cache import digests, encoding, files, origins
from fusewright.runtime.cache import folder as folders
from fusewright.runtime.cache.folder import Absent, Folder, Unavailable
from fusewright.runtime.interface import CacheReport
from fusewright.runtime.precision import PrecisionRequest

X = {"x": np.ones((1, 64), np.float32)}
BY_AXES = model_of("float[2,3] x, int64[1] axes", "y = ReduceSum<keepdims=0>(x, axes)")


def save(path, weight=1.0, **options):
    """A model whose every output is 64 times `weight`."""
    onnx.save(
        model_of("float[N,64] x", "y = MatMul(x, w)", w=np.full((64, 64), weight, "f4")), path, **options
    )
    return path


def weight_of(engine):
    (value,) = set(engine.run(X)["y"].flat)
    return value / 64


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "IMPORTED_NS", 2**63)  # Someone may edit the source while tests run.
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "model.onnx")


@pytest.fixture
def own_copy(tmp_path):
    """Of the package, for new processes to import."""
    shutil.copytree(Path(fw.__file__).parent, tmp_path / "site" / "fusewright")
    return tmp_path / "site"


def test_a_second_start_gets_the_same_program(path):
    cold = fw.compile(path, threads=1)
    assert cold.cache == CacheReport(is_stored=True, reason="this model is not in the cache")
    for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes())):
        warm = fw.compile(source, threads=2, seed=3)
        assert warm.cache == CacheReport(is_hit=True, is_stored=True)
        assert (warm.inputs, warm.outputs, weight_of(warm)) == (cold.inputs, cold.outputs, 1)
        np.testing.assert_equal(asdict(replace(warm._program, cache=cold.cache)), asdict(cold._program))


def test_a_warm_start_imports_no_compiler_until_the_source_changes(path, own_copy):
    start = f"""if True:
        import sys, fusewright as fw
        engine = fw.compile({str(path)!r})
        assert engine.run({{"x": [[1] * 64]}})["y"][0, 0] == 64
        heavy = {{"onnx", "llvmlite.binding", "ml_dtypes", "numpy.random", "platformdirs", "fusewright.ir"}}
        print(engine.cache.reason or sorted(heavy & set(sys.modules)))"""
    assert python(start, PYTHONPATH=str(own_copy)) == "this model is not in the cache"
    assert python(start, PYTHONPATH=str(own_copy)) == "[]"
    with (own_copy / "fusewright/cpu/isa.py").open("a") as source:
        source.write("# An edit.\n")
    assert "another version of Fusewright" in python(start, PYTHONPATH=str(own_copy))


def test_the_sources_hash_is_remembered_until_one_is_written_to(cache, tmp_path, monkeypatch):
    (package := tmp_path / "package" / "inner").mkdir(parents=True)
    (source := package / "a.py").write_text("a = 1")
    monkeypatch.setattr(digests, "_PACKAGE", package.parent)
    monkeypatch.setattr(files, "SETTLED_NS", 10**8)

    def in_a_new_process():
        return digests.compiler_digest.__wrapped__(Folder.from_environment())

    time.sleep(0.11)
    first, before = in_a_new_process(), source.stat()
    with monkeypatch.context() as patch:
        patch.delattr(Path, "read_bytes")
        assert in_a_new_process() == first
    source.write_text("a = 2")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    edited = in_a_new_process()
    source.write_text("a = 1")
    assert in_a_new_process() == first != edited
    (package / "b.py").touch()
    assert in_a_new_process() not in (first, edited)


def test_nothing_is_stored_once_the_source_differs_from_what_was_imported(path, monkeypatch):
    monkeypatch.setattr(digests, "IMPORTED_NS", 0)
    assert "source has changed" in fw.compile(path).cache.reason
    assert not fw.compile(path).cache.is_hit


def test_options_have_entries_of_their_own(path):
    fw.compile(path)
    assert "other options" in fw.compile(path, shapes={"x": (1, 64)}).cache.reason
    pinned = fw.compile(path, shapes={"x": [1, 64]})
    assert pinned.cache.is_hit
    assert (pinned.inputs[0].shape, fw.compile(path).inputs[0].shape) == ((1, 64), ("N", 64))


def test_a_hash_is_remembered_until_the_file_is_written_to(path, monkeypatch):
    monkeypatch.setattr(files, "SETTLED_NS", -1)
    fw.compile(path)
    with monkeypatch.context() as patch:
        patch.delattr(digests, "read_at")
        assert fw.compile(path).cache.is_hit
    before = path.stat()
    os.utime(save(path, 2), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert weight_of(fw.compile(path)) == 2


def test_external_data_is_part_of_the_key(tmp_path):
    path = save(tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    engine = fw.compile(path)
    assert fw.compile(path).cache.is_hit
    np.full((64, 64), 3, "f4").tofile(tmp_path / "weights")
    assert (weight_of(engine), weight_of(fw.compile(path))) == (1, 3)
    with pytest.raises(fw.ModelError, match="has changed"):
        engine.stream({"y": "x"}).run(X)
    with pytest.raises(fw.ModelError, match="load the model by its path"):
        fw.compile(path.read_bytes())
    (tmp_path / "weights").unlink()
    with pytest.raises(fw.ModelError, match="is missing"):
        fw.compile(path)


def test_each_variant_has_an_entry():
    data, x = BY_AXES.SerializeToString(), np.ones((2, 3), "f4")
    for axis, is_hit in [(0, False), (1, False), (0, True), (1, True)]:
        engine = fw.compile(data)
        np.testing.assert_array_equal(engine.run({"x": x, "axes": [axis]})["y"], x.sum(axis), strict=True)
        assert engine.cache.is_hit == is_hit


def test_a_new_variant_needs_the_file_as_it_was(path):
    engine = fw.compile(path)
    save(path, 2)
    assert weight_of(engine) == 1
    with pytest.raises(fw.ModelError, match=r"model\.onnx.*has changed.*compile it again"):
        engine.stream({"y": "x"}).run(X)


def test_an_engine_that_cannot_hold_its_file_needs_it_only_for_a_new_variant(path, monkeypatch):
    monkeypatch.setattr(origins, "CAN_HOLD_OPEN", False)
    engine = fw.compile(path)
    path.unlink()
    assert weight_of(engine) == 1
    with pytest.raises(fw.ModelError, match="has changed"):
        engine.stream({"y": "x"}).run(X)
    save(path)
    (stream := engine.stream({"y": "x"})).run(X)
    assert set(stream.state["x"].flat) == {64}


@holds_its_file
def test_an_engine_outlives_its_file(path):
    stream = fw.compile(path).stream({"y": "x"})
    path.unlink()
    save(path, 2)
    stream.run(X)
    assert set(stream.state["x"].flat) == {64}


def test_an_engine_still_has_its_file_at_exit(path):
    code = f"""if True:
        import atexit, pickle
        atexit.register(lambda: print(pickle.loads(pickle.dumps(engine)).inputs[0]))
        import fusewright as fw
        engine = fw.compile({str(path)!r})"""
    assert python(code) == "x: float32[N, 64]"


def test_an_engine_keeps_no_weights_but_its_packed_ones(path):
    fw.compile(path)  # Imports the compiler.
    onnx.save(model_of("float[1,1024] x", "y = MatMul(x, w)", w=normal(1024, 2048)), path)
    gc.disable()
    tracemalloc.start()  # It sees arrays and bytes, but not the mapped pages of packed weights.
    try:
        engine = fw.compile(path)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < engine._program.weights.nbytes / 4


def test_what_is_not_cached_says_so():
    model = model_of("float[2,2] x", "y = Det(x)")
    assert "only a path or bytes" in fw.compile(model).cache.reason
    engine = fw.compile(model.SerializeToString())
    assert not engine.cache.is_stored
    assert "run in Python" in engine.cache.reason
    assert engine.run({"x": [[2, 0], [0, 3]]})["y"] == 6


def test_a_changed_reader_is_not_served_its_old_program():
    model = model_of("float[1] x", "y = com.example.Scale(x)")
    model.opset_import.add(domain="com.example", version=1)
    for factor in (2.0, 3.0):
        with mock.patch.dict(call.READERS):
            call.reads("Scale", domain="com.example")(lambda node, factor=factor: factor * node[0])
            engine = fw.compile(model.SerializeToString())
        assert engine.run({"x": [1]})["y"] == factor
        assert "readers of your own" in engine.cache.reason


def test_our_own_readers_leave_the_cache_on():
    assert (
        python("""if True:
        from fusewright.formats import extensions, naming, onnx
        import fusewright.formats.onnx.operators
        onnx.operators.register()
        [format.module("reader") for format in naming.FORMATS if format != naming.TORCH]
        print(extensions.has_foreign_readers(), {r.__module__.split(".")[2] for r in extensions._readers()}
              >= {"onnx", "paddle", "tensorflow", "tflite"})""")
        == "False True"
    )


DAMAGES = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[:-1],
    "a bit of the description": lambda data: data[:70] + bytes([data[70] ^ 1]) + data[71:],
    "a bit of the last array": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_rebuilt(damage, path, cache):
    fw.compile(path)
    for entry in cache.iterdir():
        entry.write_bytes(DAMAGES[damage](entry.read_bytes()))
    engine = fw.compile(path)
    assert (engine.cache.reason, weight_of(engine)) == ("the entry is damaged", 1)
    assert fw.compile(path).cache.is_hit


def test_a_folder_that_cannot_be_made_is_harmless(path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(path / "cache"))
    engine = fw.compile(path)
    assert (weight_of(engine), engine.cache.is_stored) == (1, False)
    assert "cannot write" in engine.cache.reason


def test_a_full_disk_is_harmless_and_keeps_no_draft(path, cache, monkeypatch):
    class Full(io.FileIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(folders, "open", Full, raising=False)
    engine = fw.compile(path)
    assert (weight_of(engine), list(cache.iterdir())) == (1, [])
    assert "No space left" in engine.cache.reason


def test_the_size_is_a_setting(path, cache, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_MB", "0")
    assert (weight_of(fw.compile(path)), cache.exists()) == (1, False)
    monkeypatch.setenv("FUSEWRIGHT_CACHE_MB", "2G")
    with pytest.raises(fw.InputError, match="FUSEWRIGHT_CACHE_MB"):
        fw.compile(path)


@linux_only
def test_the_default_folder_is_trusted_only_while_it_is_private(path, tmp_path, monkeypatch):
    monkeypatch.delenv("FUSEWRIGHT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    default = tmp_path / "fusewright"
    assert fw.compile(path).cache.is_stored
    assert {each.stat().st_mode & 0o77 for each in (default, *default.iterdir())} == {0}
    for entry in default.iterdir():
        entry.chmod(0o666)
    assert "other users can write" in fw.compile(path).cache.reason
    assert fw.compile(path).cache.is_hit
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert "other users can write" in fw.compile(path).cache.reason
    default.chmod(0o770)
    assert "other users can write" in fw.compile(path).cache.reason
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(default))
    assert fw.compile(path).cache.is_hit


def test_a_filled_folder_serves_another_user_elsewhere(path, cache, tmp_path, monkeypatch, capsys):
    assert main(["compile", str(path), "--isa", "avx2,avx512,neon"]) == 0
    assert capsys.readouterr().out.count("for another instruction set") == 2
    assert all(entry.stat().st_mode & 0o44 == 0o44 for entry in cache.iterdir())
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(cache.rename(tmp_path / "moved")))
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1, raising=False)

    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    elsewhere = shutil.copy(path, tmp_path / "other.onnx")
    monkeypatch.setattr(folders, "open", refuse, raising=False)
    monkeypatch.setattr(os, "utime", refuse)
    engine = fw.compile(elsewhere)
    assert (engine.cache.is_hit, weight_of(engine)) == (True, 1)


def test_the_command_fails_unless_the_program_is_stored(path, tmp_path, monkeypatch, capsys):
    onnx.save(BY_AXES, by_axes := tmp_path / "by_axes.onnx")
    np.save(tmp_path / "axes.npy", [1])
    assert main(["compile", str(by_axes), "--json", "--input", f"axes={tmp_path / 'axes.npy'}"]) == 0
    engine = fw.compile(by_axes)
    engine.run({"x": np.ones((2, 3), "f4"), "axes": [1]})
    assert engine.cache.is_hit
    monkeypatch.setenv("FUSEWRIGHT_CACHE_MB", "0")
    for arguments, message in [
        ([by_axes], "depends on 'axes'"),
        ([path, "--isa", "mmx"], "'mmx' is not an instruction set"),
        ([path], "is not cached"),
    ]:
        assert main(["compile", *map(str, arguments)]) == 1
        assert message in " ".join(capsys.readouterr().err.split())


def test_the_entries_used_least_recently_make_room(tmp_path):
    folder, value = Folder(tmp_path, 350_000, is_named=True), bytes(100_000)
    for name in ("notes.txt", "old.fwdraft", "new.fwdraft"):
        (tmp_path / name).write_bytes(value)
    for name in "abc":
        folder.write(name, value)
    for age, name in enumerate(["notes.txt", "old.fwdraft", "a.fwcache", "b.fwcache", "c.fwcache"]):
        os.utime(tmp_path / name, (age, age))
    folder.read("a")
    folder.write("d", value)
    with pytest.raises(Unavailable, match="more than FUSEWRIGHT_CACHE_MB"):
        folder.write("e", value * 4)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c", "d", "new", "notes"]


@not_on_windows("replaces no open file, which is one more miss")
def test_readers_see_whole_entries_while_others_write_and_evict(cache):
    folder = Folder(cache, 1_000_000, is_named=True)

    def write_and_read(number):
        folder.write(name := str(number % 4), bytes([number]) * 300_000)
        try:
            return len(set(folder.read(name)[::1000]))
        except Absent:
            return 1

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(200))) == {1}


@pytest.mark.parametrize("is_mapped", [True, False])
@linux_only
def test_large_arrays_are_mapped_or_read_and_checked_either_way(is_mapped, cache, monkeypatch):
    monkeypatch.setattr(pages, "_has_huge_pages", lambda memory: is_mapped)
    folder, value = Folder(cache, 10**8, is_named=True), [b"before", normal(2_500_001), b"after"]
    folder.write("a", value)
    loaded = folder.read("a")
    assert (loaded[0], loaded[2], loaded[1].flags.writeable) == (b"before", b"after", not is_mapped)
    assert loaded[1].ctypes.data % 64 == 0
    np.testing.assert_array_equal(loaded[1], value[1])
    data = (cache / "a.fwcache").read_bytes()
    for damaged in (data[:5_000_000], data[:5_000_000] + bytes(4096) + data[5_004_096:]):
        (cache / "b.fwcache").write_bytes(damaged)
        with pytest.raises(Unavailable, match="damaged"):
            folder.read("b")


def test_plain_data_survives_encoding():
    dtypes = [np.dtype(kind) for kind in ("f2", "?", "O", "V0", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2)]
    value = {1: (None, 2.5, "é\n\udc80", b"", b"\n\0"), "dtypes": dtypes, "names": frozenset("ab")}
    arrays = [normal(3, 5).T, np.array(7), np.empty((0, 2), "i1")]
    decoded, copies = encoding.decode(io.BytesIO(b"".join(encoding.encode((value, arrays)))))
    assert decoded == value
    np.testing.assert_equal(copies, arrays)
    for other in (print, np.array(["text"], object)):
        with pytest.raises(TypeError, match="not plain data"):
            encoding.encode(other)


def test_a_program_without_dot_instructions_serves_its_whole_family(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    floats = model_of("float[N,8] x", "y = MatMul(x, w)", w=np.eye(8, dtype=np.float32))
    integers = model_of("uint8[N,8] x", "y = MatMulInteger(x, w)", w=np.eye(8, dtype=np.int8))

    def program(model, isa):
        blueprint = api.blueprint(model.SerializeToString(), {}, isa, PrecisionRequest())
        built = blueprint.build(blueprint.variant({}))
        return built.isa, built.cache.is_hit

    assert [program(floats, isa) for isa in ("avx512_vnni", "avx512", "avx512_bf16")] == [
        ("avx512", False),
        *[("avx512", True)] * 2,
    ]
    assert [program(integers, isa) for isa in ("avx512_vnni", "avx512_vnni", "avx512")] == [
        ("avx512_vnni", False),
        ("avx512_vnni", True),
        ("avx512", False),
    ]
