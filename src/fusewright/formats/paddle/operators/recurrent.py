"""Recurrent layers: `rnn` on padded batches, and the older ones on sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fusewright.errors import UnsupportedError
from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.formats.paddle.operators.activations import named_activation
from fusewright.ir import Value
from fusewright.ir.types import I32
from fusewright.ops.arrays import added, chunks, flat, full, stack
from fusewright.ops.elementwise import cast, where
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import along, concat, move_axis, narrow, reshape, transpose
from fusewright.ops.recurrent import Cell, GruCell, LstmCell, Recurrence

#: ONNX's operator for each mode, which of Paddle's gates stands at each of its places, and its attributes.
_MODES: Mapping[str, tuple[str, tuple[int, ...], Mapping[str, object]]] = {
    "LSTM": ("LSTM", (0, 3, 1, 2), {}),
    "GRU": ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "RNN_TANH": ("RNN", (0,), {}),
    "RNN_RELU": ("RNN", (0,), {}),
}


def _reordered(x: Value, axis: int, order: Sequence[int]) -> Value:
    gates = chunks(x, axis, len(order))
    return concat([gates[number] for number in order], axis)


@reads("rnn", "Input PreState WeightList SequenceLength", "Out DropoutState State")
def read_rnn(call: Call) -> Results:
    """The weights are a pair of matrices for each layer and direction, and then their biases."""
    mode, layers, directions = call.param("mode"), call.param("num_layers"), 1 + call.param("is_bidirec")
    (op_type, order, attributes), lengths = _MODES[mode], call.optional("SequenceLength")
    if call.param("dropout_prob", 0) and layers > 1:
        call.refuse_training()
    options = {
        **attributes,
        "activations": ["Relu"] * directions if mode == "RNN_RELU" else None,
        "direction": "bidirectional" if directions > 1 else None,
        "hidden_size": call.param("hidden_size"),
    }
    parameters = [_reordered(each, 0, order) for each in call.several("WeightList")]
    x, initial, finals = call.x, call.several("PreState"), []
    for layer in range(layers):
        firsts = range(2 * layer * directions, 2 * (layer + 1) * directions, 2)
        weights = [stack([parameters[first + at] for first in firsts], 0) for at in (0, 1)]
        biases = parameters[2 * layers * directions :]
        bias = stack([concat(biases[first : first + 2], 0) for first in firsts], 0) if biases else None
        state = [narrow(part, 0, layer * directions, directions) for part in initial]
        operands = (x, *weights, bias, lengths and cast(lengths, I32), *state)
        y, *final = call.step.onnx_many(1 + len(state), op_type, *operands, **options)
        if lengths:  # An empty sequence keeps its state, where ONNX gives zeros.
            final = [where(along(lengths, 1, 3) > 0, new, old) for new, old in zip(final, state)]
        x = reshape(move_axis(y, 1, 2), (*x.shape[:2], directions * y.shape[-1]))
        finals.append(final)
    return [x, None, *(concat(parts, 0) for parts in zip(*finals))]


@dataclass(frozen=True)
class _LstmWithMemory(LstmCell):
    """Its output holds the memory beside the hidden state."""

    def step(self, projected: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        return [concat(super().step(projected, chunks(state[0], 1, 2), weights), 1)]


@reads("fusion_lstm", "X WeightX WeightH Bias H0 C0", "Hidden Cell", sequences="X")
@reads("lstm", "Input H0 C0 Weight|WeightH Bias", "Hidden Cell", sequences="Input")
def read_lstm(call: Call) -> Results:
    """Paddle's gates are the candidate, input, forget and output. Its peepholes follow the bias."""
    recurrent, bias, order = call["WeightH"], flat(call["Bias"]), (1, 3, 2, 0)
    size = recurrent.shape[0]
    weights = [transpose(_reordered(recurrent, 1, order), (1, 0))]
    if call.param("use_peepholes", True):
        weights.append(_reordered(narrow(bias, 0, 4 * size, 3 * size), 0, (0, 2, 1)))
    defaults = {"gate": "sigmoid", "candidate": "tanh", "cell": "tanh"}
    activations = [
        named_activation(call.param(f"{role}_activation", name)) for role, name in defaults.items()
    ]
    projected = _reordered(_projected(call) + narrow(bias, 0, 0, 4 * size), 1, order)
    state = concat([_initial(call, name) for name in ("H0", "C0")], 1)
    both = _run(call, _LstmWithMemory(activations, None, False), projected, state, weights)
    return [call.as_rows(part) for part in chunks(both, 2, 2)]


@reads("fusion_gru", "X H0 WeightX WeightH Bias", "_ _ _ _ Hidden", sequences="X")
@reads("gru", "Input H0 Weight|WeightH Bias", "_ _ _ Hidden", sequences="Input")
def read_gru(call: Call) -> Results:
    """The recurrent weights are one matrix for the two gates, followed in memory by the candidate's."""
    size, bias = call["WeightH"].shape[0], call.optional("Bias")
    stored, area = flat(call["WeightH"]), size * size
    of_gates = reshape(narrow(stored, 0, 0, 2 * area), (size, 2 * size))
    recurrent = concat([of_gates, reshape(narrow(stored, 0, 2 * area, area), (size, size))], 1)
    projected, gate = added(_projected(call), bias), call.param("gate_activation", "sigmoid")
    if not call.param("origin_mode", False):  # The update gate then admits the candidate, not the old state.
        if gate != "sigmoid":
            raise UnsupportedError(f"with the gate activation {gate!r}")
        signs = concat([full((size,), -1, projected.dtype), full((2 * size,), 1, projected.dtype)], 0)
        projected, recurrent = projected * signs, recurrent * signs
    cell = GruCell([named_activation(gate), named_activation(call.param("activation", "tanh"))], None, False)
    hidden = _run(call, cell, projected, _initial(call, "H0"), [transpose(recurrent, (1, 0))])
    return [*[None] * (len(call.result_names) - 1), call.as_rows(hidden)]


def _projected(call: Call) -> Value:
    """The input's share of each gate, which only the fused operators compute themselves."""
    return matmul(call.x, weights) if (weights := call.optional("WeightX")) else call.x


def _initial(call: Call, name: str) -> Value:
    shape = (*call.sequences.lengths.shape, call["WeightH"].shape[0])
    return call.step.shaped(given, shape) if (given := call.optional(name)) else full(shape, 0, call.x.dtype)


def _run(call: Call, cell: Cell, projected: Value, state: Value, weights: Sequence[Value]) -> Value:
    """The outputs, as `[sequences, steps, width]`."""
    recurrence, rows = Recurrence(cell, bool(call.param("is_reverse", False)), call.step.name), call.sequences
    outputs, _ = recurrence.run(move_axis(rows.padded(projected), 1, 0), [state], weights, rows.lengths)
    return move_axis(outputs, 0, 1)
