"""`torch.compile(model, backend="fusewright")`.

AOTAutograd hands over a graph without mutation, and itself writes changed inputs and buffers back.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.fx import GraphModule

from fusewright.dynamo.decompositions import DECOMPOSITIONS
from fusewright.dynamo.partition import partitioned
from fusewright.dynamo.running import Runner
from fusewright.errors import UnsupportedError
from fusewright.formats.torch.reader import require_extra


def backend(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    require_extra()
    for example in example_inputs:
        if isinstance(example, torch.Tensor) and not example.is_cpu:
            raise UnsupportedError(f"the back end takes tensors on the CPU, not on {example.device}")
    compiler: Any = aot_autograd(
        inference_compiler=_for_inference,
        fw_compiler=_for_training,
        bw_compiler=_as_it_is,
        decompositions=DECOMPOSITIONS,
    )
    return compiler(module, example_inputs)  # type: ignore[no-any-return]


def _for_inference(module: GraphModule, _: object) -> Any:
    traced = torch._guards.TracingContext.get().fw_metadata
    assert traced
    weights = set(traced.static_input_indices) - set(traced.mutated_inp_runtime_indices)
    inputs = module.graph.find_nodes(op="placeholder")
    return make_boxed_func(partitioned(module, {inputs[position] for position in weights}, Runner).forward)


def _for_training(module: GraphModule, _: object) -> Any:
    warnings.warn(
        "This call records gradients, so it runs in PyTorch and is no faster. "
        "For Fusewright to run it, make it under torch.no_grad() or torch.inference_mode().",
        stacklevel=1,
    )
    return _as_it_is(module, _)


def _as_it_is(module: GraphModule, _: object) -> Any:
    return make_boxed_func(module.forward)
