"""Reads a Paddle inference model into a graph. Declared types of inner values are never believed."""

from collections.abc import Mapping
from pathlib import Path

from fusewright.errors import ModelError, UnsupportedError
from fusewright.formats.building import Builder, Step
from fusewright.formats.damage import distrusting_the_file
from fusewright.formats.network import Network
from fusewright.formats.paddle import operators  # noqa: F401  (it fills the table of operators)
from fusewright.formats.paddle.call import OPERATORS
from fusewright.formats.paddle.files import LENGTHS, model_files, weights_of
from fusewright.formats.paddle.flow import assigned_in, operands_of, pruned, results_of
from fusewright.formats.paddle.lists import Item
from fusewright.formats.paddle.pdmodel import parse_pdmodel
from fusewright.formats.paddle.pir import parse_pir
from fusewright.formats.paddle.program import Block, Operation, Program, Variable
from fusewright.formats.paddle.rows import Rows
from fusewright.formats.paddle.scope import CONTROL, Scope
from fusewright.formats.paddle.weights import read_weights
from fusewright.formats.unfolding import check_nesting, within_limits
from fusewright.ir import Array, Value, constant
from fusewright.ir.types import I64
from fusewright.ops.recurrent import at_most


def read(path: Path) -> Network:
    """`path` is the model's folder, its program or its weights."""
    if not (files := model_files(path)):
        raise ModelError("it is no Paddle model; give a .json or .pdmodel file that paddle.jit.save wrote")
    program = _parse(files[0])
    with distrusting_the_file(), within_limits():
        weights = read_weights(weights_of(files[0]), program.weights) if program.weights else {}
        return translate(program, weights)


def translate(program: Program, weights: Mapping[str, Array]) -> Network:
    check_nesting(program.body, lambda block: len(block.operations), _nested)
    body, needed = pruned(program.body, set())
    _check_stateless(program, needed.intersection(weights))
    builder = Builder("paddle")
    scope = Scope(builder, program, {name: constant(array, name=name) for name, array in weights.items()}, {})
    sequences = {each.name for each in program.inputs if each.levels} or _read_as_sequences(body)
    for variable in program.inputs:
        scope.variables[variable.name] = (
            _sequence_input(scope, variable)
            if variable.name in sequences
            else builder.input(variable.name, variable.dtype, variable.shape)
        )
    for operation in _unknown(body):
        builder.refuse(next(filter(None, results_of(operation)), ""), operation.kind)
    results = zip(program.output_names, scope.run(body))
    return builder.network({name: _output(scope, name, item) for name, item in results})


def unknown_operators(program: Path) -> set[str]:
    """Those that have no reader, even if no output depends on them."""
    return {operation.kind for operation in _unknown(_parse(program).body)}


def _unknown(block: Block) -> list[Operation]:
    return [
        each for each in block.all_operations() if each.kind not in OPERATORS and each.kind not in CONTROL
    ]


def _nested(block: Block) -> list[Block]:
    return [
        inner for each in block.operations for inner in [*each.blocks] * (2 if each.kind == "while" else 1)
    ]


def _parse(path: Path) -> Program:
    with distrusting_the_file():
        program = (parse_pir if path.suffix.lower() == ".json" else parse_pdmodel)(path.read_bytes())
    if not program.output_names:
        raise ModelError(
            "it names no outputs, like the program of a training checkpoint; "
            "export an inference model with paddle.jit.save or paddle.static.save_inference_model"
        )
    return program


def _check_stateless(program: Program, stored: set[str]) -> None:
    if state := stored.intersection(assigned_in([program.body])):
        raise UnsupportedError(
            f"it changes its stored {min(state)!r} on every run; make that an input and an output instead"
        )


def _read_as_sequences(body: Block) -> set[str]:
    """The variables that operators on sequences read, and their sources. 3.x does not declare them."""
    found: set[str] = set()
    for operation in reversed(body.operations):
        if operator := OPERATORS.get(operation.kind):
            found.update(operator.sequences_read_by(operation))
            if operator.is_rowwise and found.intersection(results_of(operation)):
                found.update(operands_of(operation))
    return found


def _sequence_input(scope: Scope, variable: Variable) -> Value:
    name, builder = variable.name, scope.builder
    if variable.levels > 1:
        raise UnsupportedError(f"its input {name!r} holds nested sequences; export it with one level")
    padded = builder.input(name, variable.dtype, ["sequences", None, *variable.shape[1:]])
    lengths, steps = builder.input(name + LENGTHS, I64, ["sequences"]), padded.shape[1]

    def meaning(step: Step) -> list[Value]:
        rows = Rows(at_most(lengths, steps), steps)
        # What the caller pads with need not be a valid index.
        return [rows.packed(rows.masked(padded)), rows.lengths]

    packed, checked = builder.read(name + LENGTHS, "feed", [], [f"{name}.rows", f"{name}.ends"], meaning)
    scope.rows[packed] = Rows(checked, steps)
    return packed


def _output(scope: Scope, name: str, item: Item) -> Value:
    if item is None:
        raise UnsupportedError(f"its output {name!r} is computed only in training; export it without that")
    if not isinstance(item, Value):
        raise UnsupportedError(f"its output {name!r} is a list; stack or concatenate it before exporting")
    if rows := scope.rows.get(item):
        return scope.builder.read(name, "fetch", [item], [""], lambda _: rows.padded(item))[0]
    return item
