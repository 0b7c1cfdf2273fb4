"""Reads a TFLite file. Operators work on real numbers: a quantized tensor is converted on either side."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tflite

from fusewright.errors import ModelError
from fusewright.formats.building import Builder, Step
from fusewright.formats.damage import damaged, distrusting_the_file
from fusewright.formats.network import Network
from fusewright.formats.refusals import at_input
from fusewright.formats.tensorflow.graphs import in_order
from fusewright.formats.tensorflow.lists import values_of
from fusewright.formats.tensorflow.loops import while_loop
from fusewright.formats.tensorflow.operators.call import Call, Meaning
from fusewright.formats.tflite import detection, recurrent  # noqa: F401  (they register their meanings)
from fusewright.formats.tflite.files import IDENTIFIER, model_files
from fusewright.formats.tflite.operators import ACTIVATIONS, meaning_of
from fusewright.formats.tflite.options import attributes_of
from fusewright.formats.tflite.tensors import as_held, as_real, dtype_of, names_in, stored, vector
from fusewright.formats.unfolding import check_nesting, within_limits
from fusewright.ir import Value, constant
from fusewright.ir.node import as_sequence
from fusewright.ir.types import UNKNOWN

_BUILTINS = names_in(tflite.BuiltinOperator)
_CONTROL = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
}
#: The attributes by which TensorFlow's operators are told the type of their last result.
_RESULT_TYPES = ("DstT", "out_type", "output_type", "out_idx", "index_type")


def read(path: Path) -> Network:
    data = (model_files(path) or [path])[0].read_bytes()
    if data[4:8] != IDENTIFIER:
        raise ModelError(
            "it is no TFLite model; convert it with tf.lite.TFLiteConverter, or download it again"
        )
    with distrusting_the_file(), within_limits():
        return _File(data).network()


class _File:
    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data)
        self._graphs, self._buffers = vector(self._model, "Subgraphs"), vector(self._model, "Buffers")
        self._kinds = list(map(_kind, vector(self._model, "OperatorCodes")))

    def network(self) -> Network:
        builder, main = Builder("tflite"), self._graphs[0]
        for number in in_order([0], self._called_by):
            for position, operator in enumerate(vector(self._graphs[number], "Operators")):
                if (kind := self._kinds[operator.OpcodeIndex()]) not in _CONTROL and not meaning_of(kind):
                    builder.refuse(f"{number}.{position}", kind)
        check_nesting(0, lambda number: self._graphs[number].OperatorsLength(), self._called_by)
        inputs, outputs = (self._interface(side) for side in ("Inputs", "Outputs"))
        held = {index: _input(builder, name, main.Tensors(index)) for name, index in inputs.items()}
        return builder.network(dict(zip(outputs, self._run(main, builder, held, list(outputs.values())))))

    def _called_by(self, graph: int) -> list[int]:
        return [
            attributes_of(operator)[name]
            for operator in vector(self._graphs[graph], "Operators")
            if (kind := self._kinds[operator.OpcodeIndex()]) in _CONTROL
            for name in _CONTROL[kind] * (2 if kind == "WHILE" else 1)
        ]

    def _interface(self, side: str) -> Mapping[str, int]:
        """The tensor behind each name. A signature has the names that the model was exported with."""
        main = self._graphs[0]
        for signature in vector(self._model, "SignatureDefs"):
            if signature.SubgraphIndex() == 0:
                return {_text(entry.Name()): entry.TensorIndex() for entry in vector(signature, side)}
        return {_text(main.Tensors(index).Name()): index for index in vector(main, side)}

    def _call(self, number: int, builder: Builder, operands: Sequence[Any]) -> list[Value]:
        graph = self._graphs[number]
        held = dict(zip(vector(graph, "Inputs"), values_of(operands), strict=True))
        return self._run(graph, builder, held, vector(graph, "Outputs"))

    def _run(self, graph: Any, builder: Builder, held: dict[int, Value], wanted: list[int]) -> list[Value]:
        """The contents of the `wanted` tensors, given those that are `held`."""
        tensors = vector(graph, "Tensors")

        def contents(index: int) -> Value:
            if index not in held:
                tensor = tensors[index]
                if (array := stored(tensor, self._buffers[tensor.Buffer()], self._data)) is None:
                    raise damaged(f"nothing gives its tensor {_text(tensor.Name())!r}")
                held[index] = constant(array, name=_text(tensor.Name()))
            return held[index]

        def control(operator: Any, kind: str, step: Step) -> Sequence[Value]:
            attributes, given = attributes_of(operator), list(map(contents, vector(operator, "Inputs")))
            first, second = (partial(self._call, attributes[name]) for name in _CONTROL[kind])
            if kind == "IF":
                return step.branch(given[0], given[1:], first, second)
            return values_of(while_loop(step, builder, given, first, second, slices_by_counter=True))

        def computing(operator: Any, kind: str, meaning: Meaning, step: Step) -> Sequence[Value]:
            # The state that LiteRT keeps in variable tensors is left out: each call starts afresh.
            inputs = [None if n < 0 or tensors[n].IsVariable() else n for n in vector(operator, "Inputs")]
            outputs = [tensors[n] for n in vector(operator, "Outputs")]
            attributes = attributes_of(operator)
            attributes |= dict.fromkeys(_RESULT_TYPES, dtype_of(outputs[-1]))
            if kind == "CAST":  # It alone takes and gives integers as they are.
                return as_sequence(meaning(Call(step, kind, [contents(operator.Inputs(0))], attributes)))
            operands = [None if n is None else as_real(contents(n), tensors[n]) for n in inputs]
            results = as_sequence(meaning(Call(step, kind, operands, attributes)))
            activate = ACTIVATIONS["NONE" if "LSTM" in kind else attributes.get("activation", "NONE")]
            return [as_held(activate(y), tensor) for y, tensor in zip(results, outputs, strict=True)]

        for operator in vector(graph, "Operators"):
            kind, outputs = self._kinds[operator.OpcodeIndex()], vector(operator, "Outputs")
            names = [_text(tensors[n].Name()) for n in outputs]
            if meaning := meaning_of(kind):
                reading = partial(computing, operator, kind, meaning)
            elif kind in _CONTROL:
                reading = partial(control, operator, kind)
            else:  # It is refused already.
                held.update(dict.fromkeys(outputs, Value(UNKNOWN)))
                continue
            operands = map(held.get, vector(operator, "Inputs"))
            held.update(zip(outputs, builder.read(names[0], kind, operands, names, reading)))
        return list(map(contents, wanted))


def _kind(code: Any) -> str:
    builtin = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if builtin == tflite.BuiltinOperator.CUSTOM:
        return _text(code.CustomCode())
    return _BUILTINS.get(builtin, f"builtin operator {builtin}")


def _input(builder: Builder, name: str, tensor: Any) -> Value:
    with at_input(name):
        return builder.input(
            name, dtype_of(tensor), vector(tensor, "ShapeSignature") or vector(tensor, "Shape")
        )


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
