"""`fusewright inspect`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

import fusewright as fw
from fusewright.cli import options
from fusewright.cli.text import printable, shape_text
from fusewright.errors import InputError

if TYPE_CHECKING:
    from fusewright.runtime.interface import TensorSpec


def inspect(
    path: options.ModelPath,
    shapes: options.Shapes = None,
    dot: Annotated[bool, Option("--dot", help="Print the graph for Graphviz instead.")] = False,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Show a model's interface, operators, fusions and kernels."""
    from fusewright.cli.display import print_json

    pinned = options.parse_shapes(shapes)
    if dot and (as_json or pinned):
        raise InputError("--dot draws the model as it is in the file. Leave out --json and --shape.")
    model = fw.load(path, trust=trust)
    if dot:
        print(model.to_dot())
    elif as_json:
        print_json(_report(model, fw.compile(model, shapes=pinned)))
    else:
        _print_model(model)  # first, so that it is seen even if the model does not compile
        _print_engine(fw.compile(model, shapes=pinned))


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

    print_table(f"Rewrites: {sum(engine.rewrites.values())}", ["rule", ">count"], engine.rewrites.items())
    kernels = {step.kernel for step in engine.steps if step.kind != "host"}
    print_table(
        f"Steps: {len(engine.steps)}; distinct {engine.isa} kernels: {len(kernels)}",
        ["step", "kind", "operators", "detail", "kernel"],
        ([step.name, step.kind, " ".join(step.operators), step.detail, step.kernel] for step in engine.steps),
    )
    for note in engine.notes:
        print(printable(note))
