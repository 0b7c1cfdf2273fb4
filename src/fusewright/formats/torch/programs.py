"""Exported programs: how to come by one, and what its inputs and outputs are called."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ArgumentSpec, ConstantArgument, InputKind, OutputKind

from fusewright.errors import Error, InputError, ModelError, UnsupportedError


def exported(module: torch.nn.Module, example_inputs: object) -> ExportedProgram:
    """For inputs of exactly the examples' shapes."""
    if not isinstance(example_inputs, torch.Tensor | tuple | list | Mapping):
        raise InputError(
            "a torch.nn.Module needs example_inputs: a tensor, or its arguments as a tuple or a dict"
        )
    named = dict(example_inputs) if isinstance(example_inputs, Mapping) else {}
    positional = (example_inputs,) if isinstance(example_inputs, torch.Tensor) else example_inputs
    with explaining(
        UnsupportedError,
        "torch.export cannot trace the module",
        "try torch.compile(model, backend='fusewright')",
    ):
        return torch.export.export(module, () if named else tuple(positional), named)


def program_of(source: Path | ExportedProgram) -> ExportedProgram:
    """A path must be one that the user trusts."""
    if not isinstance(source, Path):
        return source
    with (
        explaining(ModelError, "PyTorch cannot load it", "save it again with torch.export.save"),
        source.open("rb") as file,
    ):
        return torch.export.load(file)


def arguments_of(program: ExportedProgram) -> list[ArgumentSpec]:
    """What a caller passes, flattened."""
    return [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]


def input_names(program: ExportedProgram) -> list[str]:
    return [each.name for each in arguments_of(program) if not isinstance(each, ConstantArgument)]


def output_names(program: ExportedProgram) -> list[str | None]:
    """Of the results, flattened: the keys of a dictionary, or else by position. A None has no name."""
    results = [
        spec.arg for spec in program.graph_signature.output_specs if spec.kind == OutputKind.USER_OUTPUT
    ]
    structure = program.call_spec.out_spec
    names = structure.context if structure and structure.num_children == len(results) else None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        names = [f"output_{number}" for number in range(len(results))] if len(results) > 1 else ["output"]
    taken = input_names(program)
    return [
        None
        if isinstance(result, ConstantArgument) and result.value is None
        else name + "_out" * (name in taken)
        for name, result in zip(names, results)
    ]


@contextmanager
def explaining(kind: type[Error], failure: str, remedy: str) -> Iterator[None]:
    """PyTorch's exceptions share no narrow base, and bury their cause under pages of advice."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        raise kind(f"{failure} ({summary}); {remedy}") from error
