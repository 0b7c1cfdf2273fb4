"""Runs a part of a graph in engines, each made for some sizes and some weights."""

import warnings
import weakref
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from fusewright import api
from fusewright.background import Background
from fusewright.dynamo.checking import check
from fusewright.dynamo.partition import Part
from fusewright.dynamo.watching import Watch
from fusewright.errors import UnsupportedError
from fusewright.formats.torch.arrays import as_array, as_tensor
from fusewright.formats.torch.programs import arguments_of, explaining
from fusewright.formats.torch.translation import Translation
from fusewright.ir import Array

#: Packing weights takes a compilation. After this many, each further one must be earned by so many calls.
FREE_PACKINGS, CALLS_PER_PACKING = 8, 200
_MAX_KNOWN_SIZES = 4096
_UNWATCHED = (
    "{} of {} weights share their memory with something else, such as a state dict, a NumPy array or another "
    "process. They are read anew on each call, which is slower. Compile copy.deepcopy(model) to avoid that."
)


class Runner:
    """The exporter may assume more of the sizes than Dynamo checks, so a part can need several exports."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._dynamic = [position for position, traced in enumerate(part.traced) if _dynamic_axes(traced)]
        self._exports: list[_Export] = []
        self._by_sizes: dict[Hashable, _Export] = {}

    def __call__(self, *arguments: Any) -> list[Tensor]:
        if forward_ad._current_level >= 0:  # Dynamo sees no tangents, and an engine would drop them.
            warnings.warn("This call carries forward gradients, so it runs in PyTorch.", stacklevel=1)
            return list(self._part.module(*arguments))
        sizes = tuple([getattr(arguments[at], "shape", arguments[at]) for at in self._dynamic])
        if export := self._by_sizes.get(sizes):
            return export.run(arguments)
        if len(self._by_sizes) >= _MAX_KNOWN_SIZES:
            self._by_sizes.clear()
        if export := next((each for each in self._exports if each.takes(arguments)), None):
            return self._by_sizes.setdefault(sizes, export).run(arguments)
        # Tracing must not see the caller's dispatch modes and autocasting, which belong to its thread.
        with closing(Background(1, "fusewright-export")) as thread:
            export = thread.submit(_Export, self._part, self._dynamic, arguments).result()
        self._exports.append(export)
        results = self._by_sizes.setdefault(sizes, export).run(arguments)
        check(self._part.module, arguments, results)
        return results


@dataclass(frozen=True)
class _Compiled:
    engine: api.Engine
    #: The name and the position of each argument that is not packed into the engine.
    inputs: Sequence[tuple[str, int]]

    def run(self, arguments: Sequence[Any]) -> list[Tensor]:
        inputs = {name: _as_input(arguments[position]) for name, position in self.inputs}
        return list(map(as_tensor, self.engine.run(inputs).values()))


class _Export:
    """Weights that stay as they are get packed into an engine. Others are its inputs, which is slower."""

    def __init__(self, part: Part, dynamic: Sequence[int], arguments: Sequence[Any]) -> None:
        examples = tuple(x.detach() if isinstance(x, Tensor) else x for x in arguments)
        # Export takes an integer that may change for a size, and so a negative one only as a constant.
        axes = (
            None if isinstance(x, int) and x < 0 else _dynamic_axes(t) for x, t in zip(examples, part.traced)
        )
        with explaining(UnsupportedError, "torch.export cannot trace this graph", "use another back end"):
            program = torch.export.export(part.module, examples, dynamic_shapes=tuple(axes))
        self._translation = Translation.of(program)
        self._names = [each.name for each in arguments_of(program)]
        self._weights, self._dynamic = [at for at in part.weights if at not in dynamic], dynamic
        traced = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
        fakes = [traced[self._names[position]] for position in dynamic]
        mode: Any = torch._guards.detect_fake_mode(list(traced.values()))
        self._sizes = mode.shape_env
        self._assumptions = self._sizes.produce_guards_expression(fakes, ignore_static=False)
        #: By the identities of the weights, since modules of one class share a graph.
        self._packed: dict[tuple[int, ...], tuple[Watch, _Compiled, object]] = {}
        self._unpacked: _Compiled | None = None
        self._credit = FREE_PACKINGS * CALLS_PER_PACKING

    def takes(self, arguments: Sequence[Any]) -> bool:
        dynamic = [arguments[position] for position in self._dynamic]
        return not self._assumptions or self._sizes.evaluate_guards_expression(self._assumptions, dynamic)

    def run(self, arguments: Sequence[Any]) -> list[Tensor]:
        self._credit += 1
        weights = [arguments[position] for position in self._weights]
        key = tuple(map(id, weights))
        if (packed := self._packed.get(key)) and packed[0].is_unchanged(weights):
            return packed[1].run(arguments)
        self._packed.pop(key, None)
        if self._credit < CALLS_PER_PACKING:
            self._unpacked = self._unpacked or self._compile({})
            return self._unpacked.run(arguments)
        self._credit = min(self._credit, FREE_PACKINGS * CALLS_PER_PACKING) - CALLS_PER_PACKING
        watch = Watch(weights)
        if unwatched := len(weights) - len(watch.positions):
            warnings.warn(_UNWATCHED.format(unwatched, len(weights)), stacklevel=1)
        compiled = self._compile(
            {self._names[self._weights[at]]: as_array(weights[at].detach().clone()) for at in watch.positions}
        )
        # The engine goes when its module does.
        alive = [
            weakref.ref(weight.untyped_storage(), lambda _: self._packed.pop(key, None)) for weight in weights
        ]
        self._packed[key] = watch, compiled, alive
        return compiled.run(arguments)

    def _compile(self, weights: Mapping[str, Array]) -> _Compiled:
        engine = api.compile(api.Model(self._translation.network(weights)), threads=torch.get_num_threads())
        return _Compiled(engine, [(spec.name, self._names.index(spec.name)) for spec in engine.inputs])


def _dynamic_axes(traced: Any) -> Any:
    """In the form that `torch.export` takes."""
    if not isinstance(traced, Tensor):
        return torch.export.Dim.AUTO
    symbolic = (axis for axis, size in enumerate(traced.shape) if isinstance(size, torch.SymInt))
    return dict.fromkeys(symbolic, torch.export.Dim.AUTO) or None


def _as_input(argument: Tensor | int) -> Array:
    return as_array(argument) if isinstance(argument, Tensor) else np.array(argument)
