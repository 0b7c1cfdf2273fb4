"""From a network to programs for an NVIDIA GPU. PyTorch and Triton are imported only to run one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from fusewright.cuda.program import CudaProgram, compile_graph
from fusewright.errors import UnsupportedError
from fusewright.formats.network import Network
from fusewright.ir import DType, Graph, Node
from fusewright.ir.types import BF16, F16
from fusewright.passes.mixed_precision import MixedPrecision
from fusewright.pipeline.caches import growing_axis
from fusewright.pipeline.cuda_target import AFTER_PRECISION, BEFORE_PRECISION
from fusewright.pipeline.declarations import declarations_of
from fusewright.pipeline.specialising import Shapes, Specialiser
from fusewright.pipeline.unsupported import refuse_unsupported, stand_in
from fusewright.runtime.blueprint import Outline, Variant
from fusewright.runtime.precision import LayerChoice, PrecisionReport
from fusewright.runtime.program import Growth
from fusewright.runtime.runnable import Runnable

if TYPE_CHECKING:
    from fusewright.cuda.device import Device

#: The type of the layers that each precision narrows.
HALF_TYPES: Mapping[str, DType] = {"f16": F16, "bf16": BF16}


class Draft:
    """A graph that is optimized but for its precision, and from which programs are made."""

    def __init__(self, graph: Graph, precision: str = "f32") -> None:
        """Takes `graph` for its own. Its layers may be in `precision`."""
        refuse_unsupported(graph, undecided_too=True)
        self._rewriter, self.graph, self._precision = BEFORE_PRECISION.rewrite(graph), graph, precision
        self._mixed = MixedPrecision(graph, HALF_TYPES[precision]) if precision in HALF_TYPES else None
        #: Each layer in order, with why it must stay f32, if it must.
        self.layers: Mapping[Node, str] = self._mixed.layers if self._mixed else {}

    def program(self, isa: str, narrow: Collection[Node] | None = None) -> CudaProgram:
        """By default, every layer that may be is narrow."""
        if narrow is None:
            narrow = {node for node, reason in self.layers.items() if not reason}
        graph = (
            self._mixed.converted(self.layers.keys() - narrow)
            if self._mixed and narrow
            else self.graph.copy()
        )
        counts = Counter(self._rewriter.counts) + Counter(AFTER_PRECISION.rewrite(graph).counts)
        layers = [
            LayerChoice(node.name, self._precision if node in narrow else "f32", reason)
            for node, reason in self.layers.items()
        ]
        refusal = f"no layer can be {self._precision}" if self._mixed and not narrow else ""
        return replace(
            compile_graph(graph, isa, stand_in),
            rewrites=dict(counts),
            notes=self._rewriter.notes,
            precision=PrecisionReport(self._precision, layers=layers, refusal=refusal),
        )


#: Makes the program of a graph, given the outline and the variant that the graph is for.
Compiler = Callable[[Graph, "CudaBlueprint", Variant], CudaProgram]


@dataclass(frozen=True)
class CudaBlueprint(Outline):
    specialiser: Specialiser
    #: Stands for the GPU that was current when the engine was made. Each executable opens it anew.
    device: Device
    compiler: Compiler

    @classmethod
    def of(cls, network: Network, shapes: Shapes, device: Device, compiler: Compiler) -> CudaBlueprint:
        specialiser, declared = Specialiser(network, shapes), declarations_of(network)
        network = specialiser.network
        refuse_unsupported(network.graph, undecided_too=False)
        interface = network.inputs, network.outputs, frozenset(network.defaults), specialiser.decisive
        return cls(*interface, declared, specialiser, device, compiler)

    def load(self, variant: Variant, threads: int, seeded: np.random.Generator | None) -> Runnable:
        graph = self.specialiser.graph_for(variant.given)
        program = self.compiler(graph, self, variant)
        return self.executable(replace(program, growths=_growths(graph, dict(variant.carry))), seeded)

    def executable(
        self, program: CudaProgram, seeded: np.random.Generator | None = None, *, is_timed: bool = True
    ) -> Runnable:
        from fusewright.cuda.device import open_device
        from fusewright.cuda.executable import CudaExecutable

        device = open_device(self.device.place.index)
        device.is_timed &= is_timed
        return CudaExecutable(program, device, seeded)


def current_device() -> Device:
    if missing := [package for package in ("torch", "triton") if find_spec(package) is None]:
        raise UnsupportedError(
            f'device="cuda" needs {" and ".join(missing)}; install Fusewright with its "cuda" extra, '
            'as in pip install ".[cuda]"'
        )
    from fusewright.cuda.device import open_device

    return open_device()


def _growths(graph: Graph, carry: Mapping[str, str]) -> dict[str, Growth]:
    """The carried inputs that get longer with each call, and so start empty."""
    inputs, outputs = {v.name: v for v in graph.inputs}, dict(zip(graph.output_names, graph.outputs))
    axes = {
        name: growing_axis(inputs[name], outputs[output]) for output, name in carry.items() if name in inputs
    }
    return {name: Growth(axis) for name, axis in axes.items() if axis is not None}
