"""Which narrower precisions a layer can have, and schedules in which it has one of them, or any."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fusewright.cpu.kernels.costs import choose_winograd, cycles
from fusewright.cpu.kernels.kernel import Options
from fusewright.cpu.kernels.narrowing import RoundedContraction, Rounding
from fusewright.cpu.kernels.weights import weights_in_order
from fusewright.ir import Symbol, TensorType, dims
from fusewright.ir.types import F32, I64
from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, Region
from fusewright.lowering.schedule import Branch, Read, Schedule, Step, flattened, rewritten
from fusewright.lowering.weights import is_packable
from fusewright.ops.quantized_products import MAX_BYTE_DEPTH

#: By the name of the layer.
type Plan = Mapping[str, Rounding]
type Choice = tuple[str, Rounding]

#: The input of a `switchable` schedule. No model's input has an empty name.
SWITCHES = ""


def layer_of(step: Step) -> str | None:
    """The name of the layer that a step computes, if that is a product of f32 with stored weights."""
    core = step.core if isinstance(step, Region) else None
    if type(core) is not Contraction or core.dtype != F32 or not is_packable(weights_in_order(core)):
        return None
    return core.layer


def relative_times(
    schedule: Schedule, options: Options, roundings: Sequence[Rounding]
) -> Iterator[tuple[str, dict[Rounding, float]]]:
    """For each layer, the estimated time of those `roundings` that it can have, over that of f32."""

    def time(region: Region) -> float:
        return cycles(region, options, choose_winograd(region, options))

    for step in flattened(schedule.steps):
        if (layer := layer_of(step)) is not None:
            assert isinstance(step, Region) and isinstance(step.core, Contraction)
            is_finite = np.isfinite(weights_in_order(step.core).constant).all()
            fitting = (
                r
                for r in roundings
                if r.precision != "int8" or dims.provably_le(step.core.depth, MAX_BYTE_DEPTH)
            )
            regions = {each: _rounded(step, each) for each in fitting if is_finite}
            possible = (
                r for r, region in regions.items() if not r.winograd or choose_winograd(region, options)
            )
            in_f32 = time(step)
            yield layer, {rounding: time(regions[rounding]) / in_f32 for rounding in possible}


def planned(schedule: Schedule, plan: Plan) -> Schedule:
    def change(step: Step) -> list[Step]:
        layer = layer_of(step)
        return [_rounded(step, plan[layer]) if layer is not None and layer in plan else step]

    return replace(schedule, steps=rewritten(schedule.steps, change)) if plan else schedule


def switchable(schedule: Schedule, choices: Sequence[Choice]) -> Schedule:
    """With a kernel for each choice, which runs if its element of the input `SWITCHES` is set."""
    switches = {choice: Symbol(f"precision switch {number}") for number, choice in enumerate(choices)}

    def change(step: Step) -> list[Step]:
        name, chosen = layer_of(step), step
        for (layer, rounding), switch in switches.items():
            if layer == name:
                chosen = Branch(dims.of_atom(switch), [_rounded(step, rounding)], [chosen])
        return [chosen]

    source = View.allocate(TensorType(I64, (len(choices),)))
    steps = [Read(tuple(switches.values()), source), *rewritten(schedule.steps, change)]
    return Schedule({**schedule.inputs, SWITCHES: source}, schedule.outputs, steps)


def _rounded(region: Step, rounding: Rounding) -> Region:
    assert isinstance(region, Region)
    return region.with_core(RoundedContraction(**vars(region.core), rounding=rounding))
