"""Instruction sets, as kernel generators see them. No other module names an intrinsic of one processor."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fusewright.ir import DType


@dataclass(frozen=True)
class FloatControl:
    """The register that says whether subnormals are flushed."""

    read: str
    write: str
    #: Whether the two intrinsics take the address of the value, not the value.
    through_memory: bool
    flush_bits: int


@dataclass(frozen=True)
class Isa:
    name: str
    triple: str = field(repr=False)
    #: LLVM's names for the baseline processor and for the features beyond it.
    cpu: str = field(repr=False)
    features: str = field(repr=False)
    vector_bytes: int
    registers: int
    #: Whether a masked store is as fast as a plain one.
    fast_masked_stores: bool
    #: What a core of this class has at the least, or commonly.
    l1_bytes: int
    l2_bytes: int
    float_control: FloatControl = field(repr=False)
    #: How inline assembly asks for a vector register. Empty if a vector takes several.
    vector_constraint: str = field(repr=False)
    vector_prefix: str = field(repr=False)
    #: Instructions that relax a spinning core, and that give roughly the clock's ticks in a second.
    pause: str = field(repr=False)
    clock_rate: str = field(repr=False)

    def lanes(self, dtype: DType) -> int:
        """Narrow elements are widened in registers, so they come no more to a vector than floats do."""
        return self.vector_bytes // max(dtype.itemsize, 4)


_MXCSR = FloatControl("llvm.x86.sse.stmxcsr", "llvm.x86.sse.ldmxcsr", through_memory=True, flush_bits=0x8040)
_X86 = {
    "triple": "x86_64-unknown-linux-gnu",
    "float_control": _MXCSR,
    "vector_constraint": "v",
    "vector_prefix": "xmm",
    "pause": "call void @llvm.x86.sse2.pause()",
    "clock_rate": "add i64 0, 2500000000",
}

AVX2 = Isa(
    "avx2",
    cpu="x86-64-v3",
    features="",
    vector_bytes=32,
    registers=16,
    fast_masked_stores=False,
    l1_bytes=32 << 10,
    l2_bytes=512 << 10,
    **_X86,  # type: ignore[arg-type]
)
AVX512 = Isa(
    "avx512",
    cpu="x86-64-v4",
    features="-prefer-256-bit",
    vector_bytes=64,
    registers=32,
    fast_masked_stores=True,
    l1_bytes=32 << 10,
    l2_bytes=1 << 20,
    **_X86,  # type: ignore[arg-type]
)

NEON = Isa(
    "neon",
    triple="aarch64-unknown-linux-gnu",
    cpu="generic",
    features="+neon,-outline-atomics",
    vector_bytes=16,
    registers=32,
    fast_masked_stores=False,
    l1_bytes=64 << 10,
    l2_bytes=512 << 10,
    float_control=FloatControl(
        "llvm.aarch64.get.fpcr", "llvm.aarch64.set.fpcr", through_memory=False, flush_bits=1 << 24
    ),
    vector_constraint="w",
    vector_prefix="v",
    pause="call void @llvm.aarch64.isb(i32 15)",  # Most cores ignore `yield`.
    clock_rate='call i64 @llvm.read_volatile_register.i64(metadata !{!"cntfrq_el0"})',
)

ISAS: Mapping[str, Isa] = {isa.name: isa for isa in (AVX512, AVX2, NEON)}
