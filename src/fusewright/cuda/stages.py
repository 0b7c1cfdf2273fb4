"""A step runs as a few stages, each a kernel or a call into PyTorch. Most steps have one."""

from collections.abc import Callable, MutableMapping, Sequence
from functools import reduce

import torch

from fusewright.cuda.kernels.mapreduce import mapreduce
from fusewright.cuda.kernels.source import FAULT, Launch, Setting, stored_type
from fusewright.ir import DType
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.region import Region
from fusewright.lowering.terms import Apply, Load, Term
from fusewright.ops.elementwise import Cast, add

#: The vector that holds each buffer. What a stage adds lasts until the end of its step.
type Tensors = MutableMapping[Buffer, torch.Tensor]
type Routine = Callable[[Tensors], None]
type Stages = Sequence[Launch | Routine]


def torch_type(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def allocation(buffer: Buffer, setting: Setting) -> Routine:
    count, dtype = setting.number(buffer.size), torch_type(stored_type(buffer.dtype))

    def allocate(tensors: Tensors) -> None:
        tensors[buffer] = tensors[FAULT].new_empty(count, dtype=dtype)

    return allocate


def epilogue(region: Region, parts: Sequence[View], setting: Setting) -> Launch:
    """The rest of a region whose core has been stored, as the sum of `parts`."""
    core, dtype = region.core, parts[0].buffer.dtype
    assert core
    loads: list[Term] = [Load(dtype, part) for part in parts]
    total = reduce(lambda a, b: Apply(dtype, add, (a, b)), loads)
    stored = total if dtype == core.dtype else Apply(core.dtype, Cast(core.dtype), (total,))
    return mapreduce(region.with_core(stored), setting)
