"""What Windows and macOS ask of generated code and of the runtime, as far as Linux can show it."""

import ctypes
import mmap
import os
import re
from dataclasses import replace
from types import SimpleNamespace

import llvmlite.binding
import numpy as np
import pytest
from emulation import QEMU
from engines import RUNNABLE_ISAS, check, normal
from passes.cases import model_of
from problems import FAMILIES
from runtime.marks import linux_only

import fusewright as fw
from fusewright.cpu import llvm
from fusewright.cpu.isa import AVX2, NEON
from fusewright.cpu.lang import Function
from fusewright.ir.types import I64
from fusewright.runtime import executable, loader
from fusewright.runtime.abi import Pool
from fusewright.runtime.cache import digests
from fusewright.runtime.loader import MachineCode

pytestmark = linux_only

NEGATION = model_of("float[2] x", "y = Neg(x)").SerializeToString()


def assembly(f):
    machine = llvm._machine(f.isa, True)
    return machine.emit_assembly(llvmlite.binding.parse_assembly(f.text("f")))


def thunks(addresses, outer, inner):
    """By name, functions of one calling convention that each call one of another."""
    words = ", ".join(f"i64 %p{n}" for n in range(4))
    texts = [
        f"define {outer} i64 @{name}({words}) {{\n"
        f"%result = call {inner} i64 inttoptr (i64 {address} to ptr)({words})\nret i64 %result\n}}"
        for name, address in addresses.items()
    ]
    return MachineCode([llvm.compile_object(texts, AVX2)])


@pytest.fixture
def windows(monkeypatch):
    """An instruction set whose programs meet Python only through thunks, and have a pool without workers."""
    if AVX2 not in RUNNABLE_ISAS:
        pytest.skip("this processor is not x86-64")
    services = executable.SERVICES
    outward = thunks({field.name: address for field, address in services.items()}, "win64cc", "ccc")

    def pool(support):
        code, words = MachineCode([support]), np.zeros(Pool.LANES, np.int64)
        words[Pool.OWNER] = 1
        inward = thunks({"run": code.address("run")}, "ccc", "win64cc")
        run = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(inward.address("run"))
        kept = words, inward, outward
        return SimpleNamespace(code=code, address=words.ctypes.data, threads=2, run=run, kept=kept)

    monkeypatch.setattr(executable, "SERVICES", {field: outward.address(field.name) for field in services})
    monkeypatch.setattr(executable, "ThreadPool", SimpleNamespace(shared=pool))
    return replace(AVX2, system="win32")


@pytest.mark.parametrize("family", FAMILIES)
def test_programs_run_in_the_convention_of_windows(family, windows):
    function, arrays, dynamic, others = family(0)
    check(function, *arrays, isa=windows, dynamic=dynamic, also=others)


@pytest.mark.skipif(not QEMU, reason="qemu-aarch64 is not installed (Debian: qemu-user)")
@pytest.mark.parametrize("system", ["darwin", "win32"])
@pytest.mark.parametrize("family", FAMILIES)
def test_programs_run_in_the_other_conventions_of_arm(family, system):
    function, arrays, dynamic, _ = family(0)
    check(function, *arrays, isa=replace(NEON, system=system), dynamic=dynamic)


@pytest.mark.parametrize("system", ["linux", "darwin", "win32"])
def test_only_linux_lends_x18(system):
    f = Function(replace(NEON, system=system), 1)
    words = f.pointer(f.parameters[0], I64)
    for n, word in enumerate([(words + n).load_atomic() for n in range(40)]):
        (words + n).store_atomic(word)
    assert bool(re.search(r"\b[xw]18\b", assembly(f))) == (system == "linux")


@pytest.mark.parametrize("system", ["linux", "win32"])
def test_windows_gets_its_stack_and_its_vector_registers_as_it_expects(system):
    def using(count, *, vacates=False):
        f = Function(replace(AVX2, system=system), 1)
        f.array(I64, count)[f.parameters[0]] = 1
        if vacates:
            f.vacate_vector_registers()
        return assembly(f)

    is_windows = system == "win32"
    assert bool(re.search(r"subq\s+\$4096, %rsp", using(3000))) == is_windows
    saved = re.findall(r"vmovaps\s+%xmm(\d+), ", using(1, vacates=True))
    assert sorted(map(int, saved)) == list(range(6, 16)) * is_windows


def test_each_system_has_entries_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(digests, "IMPORTED_NS", 2**63)  # Someone may edit the source while tests run.
    assert fw.compile(NEGATION).cache.is_stored
    monkeypatch.setattr(digests, "sys", SimpleNamespace(platform="darwin"))
    digests.compiler_digest.cache_clear()
    assert "another operating system" in fw.compile(NEGATION).cache.reason


def test_an_engine_needs_nothing_that_macos_lacks(monkeypatch):
    flushed = []
    monkeypatch.setattr(loader, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(
        loader._LIBC, "sys_icache_invalidate", lambda start, _: flushed.append(start.value), raising=False
    )
    monkeypatch.delattr(mmap, "MADV_HUGEPAGE")
    monkeypatch.delattr(os, "sched_getaffinity")
    x, w = normal(1, 1024), normal(1024, 2304)
    model = model_of("float[1,1024] x", "y = MatMul(x, w)", w=w).SerializeToString()
    for engine in (fw.compile(model), fw.compile(model)):
        np.testing.assert_allclose(engine.run({"x": x})["y"], x @ w, atol=1e-3)
        assert engine._usual._code._pages.start in flushed
