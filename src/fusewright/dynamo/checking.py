"""Compares an export's first answer with PyTorch's own, since the exporter mistranslates a few operators."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from fusewright.formats.torch.arrays import as_array
from fusewright.verify.compare import MismatchError, output_error

#: Far beyond rounding, by the bytes of an element.
_GROSS_ERROR = {2: 0.2, 4: 1e-2, 8: 1e-2}


def check(module: GraphModule, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    """Only warns: an output that is all cancellation may differ through nobody's fault."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        before = torch.get_rng_state()
        wanted = module(*arguments)
        if not torch.equal(before, torch.get_rng_state()):
            return
    for got, want in zip(results, wanted, strict=True):
        if want.is_floating_point() and (difference := _difference(got, want)):
            warnings.warn(
                f"Fusewright's result differs from PyTorch's. {difference} "
                "Keep this part of the model out of it with torch.compiler.disable.",
                stacklevel=1,
            )


def _difference(got: Tensor, want: Tensor) -> str | None:
    try:
        error = output_error({"result": as_array(got)}, {"result": as_array(want)})
    except MismatchError as mismatch:
        return str(mismatch)
    return f"The error is {error:.1e}." if error > _GROSS_ERROR[want.itemsize] else None
