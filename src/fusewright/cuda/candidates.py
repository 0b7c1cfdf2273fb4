"""The ways to compute one step: our kernels in several tilings, and NVIDIA's libraries."""

from collections.abc import Callable
from functools import partial

from fusewright.cuda import library
from fusewright.cuda.kernels.attention import attention, attention_tilings
from fusewright.cuda.kernels.contraction import Tiling, contraction, partial_sums, tilings
from fusewright.cuda.kernels.mapreduce import mapreduce
from fusewright.cuda.kernels.sequential import whole
from fusewright.cuda.kernels.source import Setting
from fusewright.cuda.kernels.window import window
from fusewright.cuda.stages import Stages, allocation, epilogue
from fusewright.ir import TensorType
from fusewright.ir.types import F32
from fusewright.lowering.memory import View
from fusewright.lowering.region import Attending, Contraction, Region, Window
from fusewright.lowering.schedule import Whole

#: By name, the most promising first. Each is generated only if it is wanted.
Candidates = dict[str, Callable[[], Stages]]


def candidates(step: Region | Whole, setting: Setting) -> Candidates:
    if isinstance(step, Whole):
        return {"Triton": lambda: [whole(step, setting)]}
    own: Candidates
    match core := step.core:
        case Contraction():
            own = {
                f"Triton {t}": partial(_product, step, core, t, setting) for t in tilings(step, core, setting)
            }
            return own | library.products(step, core, setting)
        case Attending():
            choices = attention_tilings(step, core, setting)
            own = {f"Triton {t}": partial(_attention, step, core, t, setting) for t in choices}
            return own | library.attentions(step, core, setting)
        case Window():
            return {"Triton": lambda: [window(step, core, setting)]}
    return {"Triton": lambda: [mapreduce(step, setting)]}


def _attention(region: Region, core: Attending, tiling: Tiling, setting: Setting) -> Stages:
    return [attention(region, core, tiling, setting)]


def _product(region: Region, core: Contraction, tiling: Tiling, setting: Setting) -> Stages:
    """The parts of a sum are added in order by a second kernel, so that no run differs from another."""
    if tiling.parts == 1:
        return [contraction(region, core, tiling, setting)]
    stack, rank = View.allocate(TensorType(F32, (tiling.parts, *region.domain))), len(region.domain)
    parts = [
        View(stack.buffer, region.domain, stack.strides[1:], n * stack.strides[0])
        for n in range(tiling.parts)
    ]
    return [
        allocation(stack.buffer, setting),
        partial_sums(core, tiling, stack.transposed((*range(1, rank + 1), 0)), setting),
        epilogue(region, parts, setting),
    ]
