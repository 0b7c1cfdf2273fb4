"""`fusewright inspect`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import fusewright as fw
from fusewright.cli import options, samples
from fusewright.cli.text import shape_text
from fusewright.errors import InputError
from fusewright.staging import staging
from fusewright.text import printable

if TYPE_CHECKING:
    from fusewright.runtime.interface import TensorSpec


HtmlPath = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Time each step too, and write it all as one page.")
]


def inspect(
    path: options.ModelPath,
    html: HtmlPath = None,
    dot: Annotated[bool, Option("--dot", help="Print the graph for Graphviz instead.")] = False,
    input_files: options.InputFiles = None,
    shapes: options.Shapes = None,
    test_shapes: options.TestShapes = None,
    threads: options.Threads = None,
    precision: samples.Precision = "f32",
    tolerance: samples.Tolerance = None,
    sample_folder: samples.Samples = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Show a model's interface, operators, fusions and kernels."""
    from fusewright.cli.display import print_json
    from fusewright.cli.workload import Workload

    work = Workload.from_options(input_files, shapes, test_shapes, precision, tolerance, sample_folder)
    names_inputs = bool(work.given or work.test_shapes)
    if dot and (as_json or html or work.pinned or names_inputs or precision != "f32"):
        raise InputError("--dot draws the model as it is in the file. Leave out the other options.")
    if html and html.suffix.lower() not in (".html", ".htm"):  # so that a slip cannot replace the model
        raise InputError(f"Cannot write the page to {html}. Name a file that ends in .html.")
    model = fw.load(path, trust=trust)
    if dot:
        print(model.to_dot())
        return
    if not (as_json or html):
        _print_model(model)  # first, so that it is seen even if the model does not compile
    with _page_file(html) as draft:
        engine = fw.compile(model, threads=threads, shapes=work.pinned, **work.request.options)
        if draft:
            from fusewright.cli.page import page_of

            draft.write_text(page_of(path.name, model, engine, work.inputs_for(engine)), encoding="utf-8")
        elif names_inputs:
            work.inputs_for(engine)  # Running them may decide which steps there are.
    awaited = [] if engine.steps or html or names_inputs else sorted(engine.decisive)
    if as_json:
        print_json(_report(model, engine) | {"awaits": awaited})
    elif html:
        print(printable(f"Wrote {html}"))
    elif awaited:
        names = ", ".join(map(repr, awaited))
        print(printable(f"The steps depend on {names}. Give each with --input to see them."))
    else:
        _print_engine(engine)


def _page_file(path: Path | None) -> AbstractContextManager[Path | None]:
    """Entered before the long work, so that a path that cannot be written is refused at once."""
    return staging(path) if path else nullcontext()


def _report(model: fw.Model, engine: fw.Engine) -> dict[str, object]:
    def described(spec: TensorSpec) -> dict[str, object]:
        return {"name": spec.name, "dtype": spec.dtype.name, "shape": spec.shape}

    return {
        "inputs": [described(spec) for spec in model.inputs],
        "outputs": [described(spec) for spec in model.outputs],
        "operators": dict(model.operators().most_common()),
        "rewrites": dict(engine.rewrites),
        "notes": list(engine.notes),
        "isa": engine.isa,
        "precision": asdict(engine.precision),
        "steps": [asdict(step) for step in engine.steps],
    }


def _print_model(model: fw.Model) -> None:
    from fusewright.cli.display import print_table

    for title, specs in (("Inputs", model.inputs), ("Outputs", model.outputs)):
        rows = ([spec.name, spec.dtype, shape_text(spec.shape)] for spec in specs)
        print_table(title, ["name", "type", "shape"], rows)
    operators = model.operators()
    print_table(f"Operators: {operators.total()}", ["operator", ">count"], operators.most_common())


def _print_engine(engine: fw.Engine) -> None:
    from fusewright.cli.display import print_table
    from fusewright.cli.precision import print_precision

    print_table(f"Rewrites: {sum(engine.rewrites.values())}", ["rule", ">count"], engine.rewrites.items())
    kernels = {step.kernel for step in engine.steps if step.kind != "host"}
    print_table(
        f"Steps: {len(engine.steps)}; distinct {engine.isa} kernels: {len(kernels)}",
        ["step", "kind", "operators", "detail", "kernel"],
        ([step.name, step.kind, " ".join(step.operators), step.detail, step.kernel] for step in engine.steps),
    )
    for note in engine.notes:
        print(printable(note))
    print_precision(engine.precision)
