"""`fusewright bench`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

import fusewright as fw
from fusewright.cli import options, samples


def bench(
    path: options.ModelPath,
    input_files: options.InputFiles = None,
    shapes: options.Shapes = None,
    test_shapes: options.TestShapes = None,
    threads: options.Threads = None,
    precision: samples.Precision = "f32",
    tolerance: samples.Tolerance = None,
    sample_folder: samples.Samples = None,
    profile: Annotated[bool, Option("--profile", help="Add the time and rate of each kernel.")] = False,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Time a model beside ONNX Runtime, and OpenVINO and its own framework if installed.

    Inputs that are not given are random, or else the first sample.
    """
    from fusewright.bench.comparison import compare_engines
    from fusewright.bench.engines import Job
    from fusewright.cli.display import print_json
    from fusewright.cli.precision import print_precision
    from fusewright.cli.timings import print_comparison, print_profile
    from fusewright.cli.workload import Workload
    from fusewright.formats.naming import identified
    from fusewright.text import printable

    work = Workload.from_options(input_files, shapes, test_shapes, precision, tolerance, sample_folder)
    model = identified(path, trust=trust)
    engine = fw.compile(model, threads=threads, shapes=work.pinned, **work.request.options)
    inputs = work.inputs_for(engine)

    comparison = compare_engines(Job(model, inputs, threads, work.pinned, precision=work.request))
    steps = engine.profile(inputs) if profile else []
    host_steps = [step.name for step in engine.steps if step.kind == "host"]
    if as_json:
        extras = {"isa": engine.isa, "host_steps": host_steps, "profile": [asdict(step) for step in steps]}
        print_json(asdict(comparison) | extras | {"precision": asdict(engine.precision)})
        return
    print_precision(engine.precision)
    print_comparison(path.name, comparison)
    if host_steps:
        print(printable(f"Steps that run in Python, for want of a kernel: {', '.join(host_steps)}"))
    if profile:
        print_profile(steps)
