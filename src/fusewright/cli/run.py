"""`fusewright run`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import fusewright as fw
from fusewright.cli import options, samples
from fusewright.cli.text import shape_text

OutputPath = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write the outputs to this .npz file, or the only one to an .npy file.",
    ),
]


def run(
    path: options.ModelPath,
    input_files: options.InputFiles = None,
    output: OutputPath = None,
    shapes: options.Shapes = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
    precision: samples.Precision = "f32",
    tolerance: samples.Tolerance = None,
    sample_folder: samples.Samples = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Compile a model and run it once."""
    from fusewright.cli.arrays import check_room, read_inputs, write_outputs
    from fusewright.cli.display import print_json, print_table
    from fusewright.cli.precision import print_precision

    inputs = read_inputs(options.parse_input_files(input_files))
    engine = fw.compile(
        path,
        device=device,
        threads=threads,
        precision=precision,
        tolerance=tolerance,
        samples=samples.read_sample_folder(sample_folder),
        shapes=options.parse_shapes(shapes),
        trust=trust,
    )
    if output:
        check_room(output, engine.outputs)
    outputs = engine.run(inputs)
    if output:
        write_outputs(output, outputs)
    if as_json:
        summary = [{"name": name, "dtype": a.dtype.name, "shape": a.shape} for name, a in outputs.items()]
        print_json({"outputs": summary, "precision": asdict(engine.precision)})
    else:
        print_precision(engine.precision)
        print_table(
            f"Outputs, written to {output}" if output else "Outputs (write them with -o out.npz)",
            ["name", "type", "shape"],
            ([name, array.dtype, shape_text(array.shape)] for name, array in outputs.items()),
        )
