"""Parses a 3.x program, which is JSON."""

import json
from collections.abc import Sequence
from typing import Any

from fusewright.formats.damage import cut_short
from fusewright.formats.paddle.program import Block, Operation, Program, Slot, Variable, element_type

_TYPES = {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint"}
#: The operand that an operator which works in place overwrites, if not its first.
_OVERWRITTEN = {"assign_out_": 1}
#: These have the mark of working in place for the sake of statistics, which change only in training.
_KEEPING_STATISTICS = (
    "batch_norm",
    "sync_batch_norm",
    "rnn",
    "fake_",
    "moving_average",
    "quantize",
    "dequantize",
)


def parse_pir(data: bytes) -> Program:
    try:
        document = json.loads(data)
    except ValueError:
        raise cut_short() from None
    parser = _Parser()
    body = parser.block(document["program"]["regions"][0])
    outputs = {name: variable for _, name, variable in sorted(parser.fetches)}
    inputs = [variable for _, variable in sorted(parser.feeds, key=lambda feed: feed[0])]
    body = Block(body.operations, results=list(outputs.values()))
    return Program(3, inputs, list(parser.weights.values()), body, list(outputs))


class _Parser:
    """Resolves the operators that only declare, bundle or return values."""

    def __init__(self) -> None:
        self.feeds: list[tuple[int, Variable]] = []
        self.fetches: list[tuple[int, str, str]] = []
        self.weights: dict[str, Variable] = {}
        #: The variables behind each value: several for a vector of tensors, none for an omitted operand.
        self._names: dict[int, Sequence[str]] = {0: ()}

    def block(self, region: Any) -> Block:
        (block,) = region["blocks"]
        arguments = [name for each in block["args"] for name in self._define(each["#"], "argument", each)]
        operations: list[Operation] = []
        results: list[str] = []
        for entry in block["ops"]:
            kind = entry["#"].partition(".")[2]
            operands = [self._names[operand["%"]] for operand in entry.get("I", ())]
            flat = [name for names in operands for name in names]
            if entry["#"] == "p":
                self._store(entry["A"][3], entry["O"], is_stored=entry.get("OA", [True])[0])
            elif kind == "yield":
                results = flat
            elif entry["#"].startswith("0."):
                operations += self._builtin(kind, entry, flat)
            elif kind in ("data", "feed", "fetch"):
                self._declare(kind, entry, flat)
            else:
                operations.append(self._operation(kind, entry, operands))
        return Block(operations, arguments, results)

    def _builtin(self, kind: str, entry: Any, names: Sequence[str]) -> list[Operation]:
        numbers = [result["%"] for result in entry.get("O", ())]
        if kind == "combine":
            self._names[numbers[0]] = names
        elif kind == "split":
            self._names.update((number, [name]) for number, name in zip(numbers, names))
        elif kind == "slice":
            self._names[numbers[0]] = [names[_attributes(entry["A"])["index"]]]
        elif numbers:
            return [self._operation(f"builtin.{kind}", entry, [names])]
        return []

    def _declare(self, kind: str, entry: Any, operands: Sequence[str]) -> None:
        attributes = _attributes(entry["A"])
        if kind == "fetch":
            self.fetches.append((attributes["col"], attributes["name"], operands[0]))
        elif kind == "data" and any(_attributes(entry.get("OA", ())).get("persistable", ())):
            self._store(attributes["name"], entry["O"][0])
        else:
            self.feeds.append((attributes.get("col", 0), self._variable(attributes["name"], entry["O"][0])))

    def _store(self, name: str, result: Any, *, is_stored: bool = True) -> None:
        variable = self._variable(name, result)
        if is_stored:
            self.weights[name] = variable

    def _variable(self, name: str, result: Any) -> Variable:
        element, shape, _, levels, *_ = result["TT"]["D"]
        spelling = element["#"].removeprefix("0.t_")
        letters = spelling.rstrip("0123456789")
        self._names[result["%"]] = [name]
        dtype = element_type(_TYPES.get(letters, letters) + spelling.removeprefix(letters))
        return Variable(name, dtype, tuple(shape), len(levels))

    def _operation(self, kind: str, entry: Any, operands: Sequence[Sequence[str]]) -> Operation:
        blocks = [self.block(region) for region in entry.get("regions", ()) if region["blocks"]]
        results = entry.get("O", ())
        outputs: dict[Slot, Sequence[str]] = {
            position: self._define(result["%"], kind, result) for position, result in enumerate(results)
        }
        if kind.endswith("_") and results and operands and not kind.startswith(_KEEPING_STATISTICS):
            # Those who read the operand later see the change.
            outputs[0] = self._names[results[0]["%"]] = operands[_OVERWRITTEN.get(kind, 0)]
        inputs: dict[Slot, Sequence[str]] = dict(enumerate(operands))
        return Operation(kind.removesuffix("_"), inputs, outputs, _attributes(entry.get("A", ())), blocks)

    def _define(self, number: int, kind: str, value: Any) -> Sequence[str]:
        name, declared = f"{kind.removesuffix('_')}.{number}", value["TT"]
        if number:
            is_vector = declared["#"] == "0.t_vec"
            self._names[number] = [f"{name}.{n}" for n in range(len(declared["D"]))] if is_vector else [name]
        return self._names[number]


def _attributes(entries: Sequence[Any]) -> dict[str, Any]:
    return {entry["N"]: _value(entry["AT"]) for entry in entries}


def _value(attribute: Any) -> Any:
    if "VD" in attribute:  # JSON has no numbers for infinity and NaN.
        return float(attribute["VD"])
    data = attribute.get("D")
    if attribute["#"] == "0.a_array":
        return [_value(each) for each in data]
    return data[1] if attribute["#"] == "1.a_scalar" else data
