"""`python -m benchmarks.gpu_kernels [NAME...]`: compiles every kernel of real models, without a GPU."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from benchmarks import catalog
from fusewright.cli.display import print_table
from fusewright.cuda.compiler import compile_kernels
from fusewright.cuda.kernels.source import Source
from fusewright.cuda.program import CudaProgram
from fusewright.cuda.walk import Planner
from fusewright.ir import dims
from fusewright.lowering.estimate import TYPICAL_SIZE
from fusewright.pipeline.cuda import Draft
from fusewright.pipeline.sources import read_source
from fusewright.pipeline.specialising import Specialiser

FLOAT_MODELS = [name for name in catalog.STANDARD if not name.endswith(("_q8", "_qdq"))]
#: An A100 and an H100: their processors, and the bytes of shared memory that a program may have.
GPUS = {80: (108, 163 << 10), 90: (132, 227 << 10)}


def main(
    names: Annotated[list[str] | None, typer.Argument(help="By default, the ten float models.")] = None,
    precisions: Annotated[list[str], typer.Option("--precision")] = ["f32", "f16", "bf16"],  # noqa: B006
    capabilities: Annotated[list[int], typer.Option("--sm", help="80 or 90.")] = list(GPUS),  # noqa: B006
) -> None:
    """Compile each model's kernels, in every tiling that a GPU would time."""
    rows = []
    for name in names or FLOAT_MODELS:
        inputs, specialiser = catalog.inputs(name), Specialiser(read_source(catalog.fetch(name)), {})
        for precision in precisions:
            program = Draft(specialiser.graph_for(inputs), precision).program("")
            counts = [len(compiled(program, inputs, capability)) for capability in capabilities]
            typer.echo(f"{name} in {precision} compiles", err=True)
            rows.append([name, precision, len(program.steps), len(program.hosts), *counts])
    headers = ["model", "precision", ">steps", ">host steps", *(f">sm_{c} kernels" for c in capabilities)]
    print_table("Compiled ahead of time", headers, rows)


def compiled(program: CudaProgram, inputs: Mapping[str, Any], capability: int) -> dict[Source, Any]:
    processors, shared_bytes = GPUS[capability]
    kernels = compile_kernels(sources(program, inputs, processors), capability)
    if crowded := [source for source, kernel in kernels.items() if kernel.metadata.shared > shared_bytes]:
        raise RuntimeError(f"this needs more shared memory than sm_{capability} has:\n{crowded[0].text}")
    return kernels


def sources(program: CudaProgram, inputs: Mapping[str, Any], processors: int) -> Iterator[Source]:
    """Of every step, in whichever branch. A size that only a run can tell is taken to be typical."""
    sizes = defaultdict(lambda: TYPICAL_SIZE)
    for name, place in program.schedule.inputs.items():
        for dim, size in zip(place.shape, inputs[name].shape):
            sizes.update(dict.fromkeys(dims.symbols_of(dim), size))
    planner = Planner(program, processors)
    for step in program.symbols:
        yield from (launch.source for launch in planner.task(step, sizes, wide=False).launches())


if __name__ == "__main__":
    typer.run(main)
