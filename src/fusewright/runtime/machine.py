"""What this process may use of the machine that it runs on."""

import importlib
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from fusewright.errors import InputError, UnsupportedError

_X86_64_V3 = ("AVX2", "F16C", "FMA3")
_X86_64_V4 = (*_X86_64_V3, "AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL")
#: The features that each instruction set needs, best first, as NumPy names them. Those in lower case only
#: Linux tells. What follows an underscore in a name adds dot instructions, and nothing else.
ISA_FEATURES: Mapping[str, tuple[str, ...]] = {
    "avx512_bf16": (*_X86_64_V4, "AVX512VNNI", "avx512_bf16"),
    "avx512_vnni": (*_X86_64_V4, "AVX512VNNI"),
    "avx512": _X86_64_V4,
    "avx2_vnni": (*_X86_64_V3, "avx_vnni"),
    "avx2": _X86_64_V3,
    "neon_bf16": ("ASIMD", "ASIMDDP", "bf16"),
    "neon_dot": ("ASIMD", "ASIMDDP"),
    "neon": ("ASIMD",),
}


def available_isas() -> list[str]:
    """NumPy has already asked the processor, and asking LLVM would mean loading it."""
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    features = features | dict.fromkeys(_linux_features(), True)
    return [name for name, needed in ISA_FEATURES.items() if all(map(features.get, needed))]


@cache
def _linux_features() -> list[str]:
    """Those of the first processor. Asking all of a large machine's takes long."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line.split() for line in lines if line.startswith(("flags", "Features"))), [])
    return []


def chosen_isa() -> str:
    """The best instruction set that this processor has, unless `FUSEWRIGHT_ISA` names another."""
    available = available_isas()
    if not available:
        raise UnsupportedError(f"this processor has none of the instruction sets {', '.join(ISA_FEATURES)}")
    name = os.environ.get("FUSEWRIGHT_ISA") or available[0]
    if name not in available:
        raise InputError(
            f"FUSEWRIGHT_ISA is {name!r}, but this processor runs only {' and '.join(available)}"
        )
    return name


def without_extensions(isa: str) -> str:
    """Enough for a program that has no use for further dot instructions."""
    return isa.partition("_")[0]


def available_processors() -> int:
    """Within the affinity mask and the container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min([count, *_cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))]), 1)


def _cgroup_quotas(membership: Path, root: Path) -> list[int]:
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in _read(membership).splitlines()]
    folders = {folder for group in groups for folder in (group, *group.parents)}
    limits = [_read(root / folder / "cpu.max").split() for folder in folders]
    limits += [
        [_read(root / "cpu" / f / f"cpu.cfs_{name}_us") for name in ("quota", "period")] for f in folders
    ]
    return [
        math.ceil(int(limit[0]) / int(limit[1])) for limit in limits if limit and limit[0].strip().isdigit()
    ]


def _read(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""
