"""Parses a 2.x program, which is one protocol buffer."""

from collections.abc import Sequence
from typing import Any

from fusewright.errors import ModelError
from fusewright.formats.damage import cut_short
from fusewright.formats.paddle.messages import SCHEMA
from fusewright.formats.paddle.program import Block, Operation, Program, Slot, Variable, element_type

_DENSE = 7
#: Kinds whose names mean something else in 3.x.
_RENAMED = {
    "sum": "add_n",
    "expand": "tile",
    "flatten": "flatten2",
    "one_hot": "one_hot_v1",
    "generate_proposals": "generate_proposals_v1",
}


def parse_pdmodel(data: bytes) -> Program:
    message = SCHEMA.parse("Program", data)
    if not message.blocks:
        raise cut_short()
    main = message.blocks[0]
    dense = {each.name: each for each in main.variables if each.type.kind == _DENSE}
    operations = _operations(dict(enumerate(message.blocks)), 0)
    feeds, fetches = (
        sorted((each for each in operations if each.kind == kind), key=lambda each: each.attributes["col"])
        for kind in ("feed", "fetch")
    )
    inputs = [feed.outputs["Out"][0] for feed in feeds]
    outputs = list(dict.fromkeys(fetch.inputs["X"][0] for fetch in fetches))
    declared = [each for block in message.blocks for each in block.variables]
    vectors = {each.name for each in declared if each.type.dense.tensor.shape == [1]}
    return Program(
        2,
        [_variable(dense[name]) for name in inputs],
        [_variable(each) for each in dense.values() if each.is_stored],
        Block([each for each in operations if each.kind not in ("feed", "fetch")], results=outputs),
        outputs,
        vectors,
    )


def _variable(message: Any) -> Variable:
    dense = message.type.dense
    return Variable(message.name, element_type(dense.tensor.dtype), tuple(dense.tensor.shape), dense.levels)


def _operations(blocks: dict[int, Any], number: int) -> list[Operation]:
    """Takes the block out of `blocks`, since each has one owner."""
    if number not in blocks:
        raise ModelError("its blocks are missing, shared or contain each other; export it again")
    return [_operation(blocks, message) for message in blocks.pop(number).operations]


def _operation(blocks: dict[int, Any], message: Any) -> Operation:
    inputs, outputs = _slots(message.inputs), _slots(message.outputs)
    attributes = {}
    for attribute in message.attributes:
        if attribute.variable or attribute.variables:  # An attribute may be a tensor's contents.
            inputs[attribute.name] = list(attribute.variables or [attribute.variable])
        else:
            attributes[attribute.name] = _value(attribute)
    if message.kind == "write_to_array":  # It keeps the other elements of its result.
        inputs["Out"] = outputs["Out"]
    if "sub_block" not in attributes:
        return Operation(_RENAMED.get(message.kind, message.kind), inputs, outputs, attributes)
    # These blocks neither take nor give values: they assign to the variables around them.
    nested = _operations(blocks, attributes["sub_block"])
    if message.kind == "while":
        return Operation("while", {0: inputs["Condition"]}, {}, {}, [Block(nested, (), inputs["Condition"])])
    if message.kind.startswith("conditional_block") and attributes.get("is_scalar_condition"):
        return Operation("if", {0: inputs["Cond"]}, {}, {}, [Block(nested), Block(())])
    return Operation(message.kind, inputs, outputs, attributes)


def _slots(messages: Sequence[Any]) -> dict[Slot, Sequence[str]]:
    return {slot.name: list(slot.variables) for slot in messages if slot.variables}


def _value(attribute: Any) -> Any:
    """What its one field of data holds. An empty list has none."""
    for field, value in attribute.ListFields():
        if field.name == "scalar":
            return _value(value)
        if field.name == "scalars":
            return [_value(each) for each in value]
        if field.name not in ("name", "type"):
            return value if isinstance(value, int | float | str) else list(value)
    return []
