"""From sm_90 on, a kernel starts while the one before it runs, and fetches its weights meanwhile.

Every kernel waits for its predecessor before it touches anything but constants, so steps still take effect
in order. Only then does it let its successor start, so that no more than two hold the processors at once.
"""

from collections.abc import Iterator, Mapping

LEAST_OVERLAPPING = 90
#: A constant with more bytes would push the step's own data out of the second-level cache.
MAX_PREFETCHED = 16 << 20

_GRAIN = 16
#: One thread of a program asks for `$2` bytes from the address `$1`, if there are any.
_PREFETCH = (
    "{ .reg .pred asks; mov.u32 $0, %tid.x; setp.eq.u32 asks, $0, 0; setp.gt.and.s32 asks, $2, 0, asks; "
    "@asks cp.async.bulk.prefetch.L2.global [$1], $2; }"
)


def opening(constants: Mapping[str, int], processors: int) -> Iterator[str]:
    """A kernel's first lines. `constants` has the bytes behind each pointer that it will read all of."""
    for pointer, size in constants.items():
        if _GRAIN <= size <= MAX_PREFETCHED:
            grains = size // _GRAIN
            # The programs that start first share the work.
            yield f"share = tl.cdiv({grains}, tl.minimum(tl.num_programs(0), {processors}))"
            yield f"first = tl.minimum(tl.program_id(0), {processors}) * share"
            start = f"{pointer}.to(tl.int64) + first * {_GRAIN}"
            length = f"tl.minimum(share, {grains} - first) * {_GRAIN}"
            operands = f'"=&r,l,r", [{start}, {length}]'
            yield f'tl.inline_asm_elementwise("{_PREFETCH}", {operands}, tl.int32, False, 1)'
    yield "tl.extra.cuda.gdc_wait()"
    yield "tl.extra.cuda.gdc_launch_dependents()"
