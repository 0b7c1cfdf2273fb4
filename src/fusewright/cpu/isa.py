"""Instruction sets, as kernel generators see them. No other module names an intrinsic of one processor."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fusewright.cpu.conventions import Convention, convention_of
from fusewright.ir import DType
from fusewright.ir.types import BF16, F32, I8, I16, I32, U8


@dataclass(frozen=True)
class FloatControl:
    """The register that says whether subnormals are flushed."""

    read: str
    write: str
    #: Whether the two intrinsics take the address of the value, not the value.
    through_memory: bool
    flush_bits: int


@dataclass(frozen=True)
class Dot:
    """Adds to each 32-bit sum the products of the numbers in a *word* of data and in one of weights."""

    data: DType
    weights: DType
    #: Without one, the products are taken one by one.
    intrinsic: str = ""
    #: Whether the instruction adds to the sum itself. If not, its result takes a register for a moment.
    accumulates: bool = True
    #: Its time, in multiply-adds of floats.
    cost: float = 1
    #: For one that leaves sums of two products in 16 bits, and saturates them: the one that adds those up.
    widening: str = ""
    #: Whether two steps' 16-bit sums are added before they are widened, which spares a multiplication.
    joins_steps: bool = False

    @property
    def count(self) -> int:
        """How many numbers a word holds."""
        return 4 // self.data.itemsize

    @property
    def spare_registers(self) -> int:
        return (not self.accumulates) + bool(self.widening) + 3 * self.joins_steps


@dataclass(frozen=True)
class Isa:
    name: str
    #: LLVM's names for the architecture, for the baseline processor and for the features beyond it.
    architecture: str = field(repr=False)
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
    #: By precision. Only those for "pairs" and "quads" of bytes can overflow.
    dots: Mapping[str, Dot] = field(default_factory=dict, repr=False, compare=False)
    #: The operating system that the code is for.
    system: str = field(default=sys.platform, repr=False)

    @property
    def convention(self) -> Convention:
        return convention_of(self.architecture, self.system)

    def dot(self, precision: str) -> Dot:
        """The instruction for a precision, or the next wider one."""
        if precision in self.dots:
            return self.dots[precision]
        if precision == "int8":
            return self.dot("i16")
        return Dot(I32, I32, cost=2) if precision == "i16" else Dot(F32, F32)

    def lanes(self, dtype: DType) -> int:
        """Narrow elements are widened in registers, so they come no more to a vector than floats do."""
        return self.vector_bytes // max(dtype.itemsize, 4)


_MXCSR = FloatControl("llvm.x86.sse.stmxcsr", "llvm.x86.sse.ldmxcsr", through_memory=True, flush_bits=0x8040)
_X86 = {
    "architecture": "x86_64",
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
    dots={
        "i16": Dot(I16, I16, "llvm.x86.avx2.pmadd.wd", accumulates=False, cost=1.3),
        "pairs": Dot(U8, I8, "llvm.x86.avx2.pmadd.ub.sw", False, 2.1, "llvm.x86.avx2.pmadd.wd"),
        "quads": Dot(U8, I8, "llvm.x86.avx2.pmadd.ub.sw", False, 1.8, "llvm.x86.avx2.pmadd.wd", True),
    },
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
    dots={
        "i16": Dot(I16, I16, "llvm.x86.avx512.pmaddw.d.512", accumulates=False, cost=2),
        "pairs": Dot(U8, I8, "llvm.x86.avx512.pmaddubs.w.512", False, 3, "llvm.x86.avx512.pmaddw.d.512"),
    },
    **_X86,  # type: ignore[arg-type]
)

NEON = Isa(
    "neon",
    architecture="aarch64",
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


def _extended(base: Isa, name: str, feature: str, **dots: Dot) -> Isa:
    features = ",".join(filter(None, [base.features, feature]))
    return replace(base, name=name, features=features, dots={**base.dots, **dots})


def _vnni(base: Isa, feature: str) -> Isa:
    bits = base.vector_bytes * 8
    i16, int8 = (
        Dot(I16, I16, f"llvm.x86.avx512.vpdpwssd.{bits}"),
        Dot(U8, I8, f"llvm.x86.avx512.vpdpbusd.{bits}"),
    )
    # Unless it is told that `vpdpwssd` is fast, LLVM splits it in two, and the tile spills.
    return _extended(base, f"{base.name}_vnni", f"{feature},+fast-dpwssd", i16=i16, int8=int8)


AVX2_VNNI, AVX512_VNNI = _vnni(AVX2, "+avxvnni"), _vnni(AVX512, "+avx512vnni")
AVX512_BF16 = _extended(
    AVX512_VNNI, "avx512_bf16", "+avx512bf16", bf16=Dot(BF16, BF16, "llvm.x86.avx512bf16.dpbf16ps.512")
)
NEON_DOT = _extended(NEON, "neon_dot", "+dotprod", int8=Dot(I8, I8, "llvm.aarch64.neon.sdot"))
NEON_BF16 = _extended(NEON_DOT, "neon_bf16", "+bf16", bf16=Dot(BF16, BF16, "llvm.aarch64.neon.bfdot"))

ISAS: Mapping[str, Isa] = {
    isa.name: isa for isa in (AVX512_BF16, AVX512_VNNI, AVX512, AVX2_VNNI, AVX2, NEON_BF16, NEON_DOT, NEON)
}
