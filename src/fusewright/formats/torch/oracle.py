"""Runs an exported program in PyTorch itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, TensorArgument
from torch.utils import _pytree as pytree

from fusewright.formats.torch.arrays import as_array, as_tensor
from fusewright.formats.torch.programs import arguments_of, output_names, program_of
from fusewright.ir import Array


class Session:
    """Eagerly, or with `optimize` through Inductor, with the weights frozen as ours are."""

    def __init__(
        self, source: Path | ExportedProgram, threads: int | None = None, optimize: bool = False
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        program = program_of(source)
        self._arguments, self._structure = arguments_of(program), program.call_spec.in_spec
        self._outputs, module = output_names(program), program.module()
        self._module = torch.compile(module, options={"freezing": True}) if optimize else module

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        positional, named = pytree.tree_unflatten(
            [_value(each, inputs) for each in self._arguments], self._structure
        )
        with torch.no_grad():
            results = pytree.tree_leaves(self._module(*positional, **named))
        return {name: as_array(torch.as_tensor(x)) for name, x in zip(self._outputs, results) if name}


def _value(argument: Any, inputs: Mapping[str, Array]) -> object:
    if isinstance(argument, ConstantArgument):
        return argument.value
    array = np.require(inputs[argument.name], requirements=["C", "W"])
    return as_tensor(array) if isinstance(argument, TensorArgument) else array.item()
