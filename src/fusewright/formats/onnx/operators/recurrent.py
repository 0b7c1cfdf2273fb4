"""LSTM, GRU and RNN, and ONNX Runtime's quantized LSTM."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.dialect import MICROSOFT
from fusewright.formats.onnx.operators.quantization import dynamically_quantized
from fusewright.ir import Dim, Shape, Value
from fusewright.ops import activations as act
from fusewright.ops.arrays import added, chunks, full, pad_axis, pick, stack
from fusewright.ops.elementwise import tanh
from fusewright.ops.functions import ThresholdedRelu, softsign
from fusewright.ops.movement import move_axis, narrow, reshape, unsqueeze
from fusewright.ops.quantization import Dequantize
from fusewright.ops.recurrent import Cell, GruCell, LstmCell, PlainCell, Recurrence, project
from fusewright.ops.stored import rearranged

Activation = Callable[[Value], Value]

#: How to make each activation from its alpha and beta, with the defaults of those that it takes.
ACTIVATIONS: Mapping[str, tuple[Callable[..., Activation], tuple[float | None, ...]]] = {
    "relu": (lambda: act.relu, ()),
    "tanh": (lambda: tanh, ()),
    "sigmoid": (lambda: act.sigmoid, ()),
    "softsign": (lambda: softsign, ()),
    "softplus": (lambda: act.softplus, ()),
    "leakyrelu": (act.LeakyRelu, (0.01,)),
    "thresholdedrelu": (ThresholdedRelu, (1.0,)),
    "elu": (act.Elu, (1.0,)),
    "hardsigmoid": (act.HardSigmoid, (0.2, 0.5)),
    "affine": (lambda alpha, beta: lambda x: x * alpha + beta, (None, None)),
    "scaledtanh": (lambda alpha, beta: lambda x: tanh(x * beta) * alpha, (None, None)),
}
#: The number of gates and of states, and the default activations.
LAYERS = {
    "RNN": (1, 1, ["Tanh"]),
    "GRU": (3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": (4, 2, ["Sigmoid", "Tanh", "Tanh"]),
}
#: Whether each direction runs backward.
DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@reads(*LAYERS)
def read_recurrent(call: Call) -> Results:
    return _layer(call, call.op_type, call[0], call[1], call[2], partial(_cell, call))


@dataclass(frozen=True)
class _QuantizingCell(LstmCell):
    def step(self, projected: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        return super().step(projected, [_rounded(state[0]), state[1]], weights)


def _rounded(x: Value) -> Value:
    return Dequantize(x.dtype)(*dynamically_quantized(x))


@reads("DynamicQuantizeLSTM", domain=MICROSOFT)
def read_quantized_lstm(call: Call) -> Results:
    """Rounds the whole input to bytes, and each hidden state, as ONNX Runtime does on one thread."""
    # Its stand-in for the state of a sequence that has ended would decide how the others are rounded.
    if call.optional(4):
        raise UnsupportedError("with sequence lengths")

    def weights(position: int, scale: int) -> Value:
        stored = rearranged(call[position], lambda each: move_axis(each, 1, 2))
        parameters = (call[at] for at in (scale, scale + 1))
        return Dequantize(call[0].dtype)(stored, *(unsqueeze(p, *range(p.rank, 3)) for p in parameters))

    cell = partial(_QuantizingCell, couples_gates=bool(call.param("input_forget")))
    return _layer(call, "LSTM", _rounded(call[0]), weights(1, 8), weights(2, 10), cell)


def _layer(
    call: Call, kind: str, x: Value, of_input: Value, of_state: Value, make_cell: Callable[..., Cell]
) -> Results:
    """With these operands in place of the first three. A cell is made from its activations and its limit."""
    gates, state_count, defaults = LAYERS[kind]
    directions, batch_first = DIRECTIONS[call.param("direction", "forward")], bool(call.param("layout"))
    cells = [make_cell(each, call.param("clip")) for each in _by_cell(call, defaults, len(directions))]

    def time_major(x: Value) -> Value:
        call.require.that(x.rank == 3, f"an input and states of rank 3, not {x.rank}")
        return move_axis(x, 1, 0) if batch_first else x

    x = time_major(x)
    _, batch, width = x.shape
    size = call.require.equal(of_state.shape[-1], call.param("hidden_size", of_state.shape[-1]))
    each = partial(_by_direction, call, len(directions))
    inputs, recurrent = each(of_input, (gates * size, width)), each(of_state, (gates * size, size))
    biases, peepholes = each(call.optional(3), (2 * gates * size,)), each(call.optional(7), (3 * size,))
    initial = [each(given and time_major(given), (batch, size)) for given in map(call.optional, (5, 6))]
    lengths = call.optional(4) and reshape(call[4], (batch,))
    outputs, finals = [], []
    for number, (backward, cell) in enumerate(zip(directions, cells)):
        bias, extra = _split_bias(cell, biases[number] if biases else None, size)
        weights = [recurrent[number], *extra, *peepholes[number : number + 1]]
        state = [
            given[number] if given else full((batch, size), 0, x.dtype) for given in initial[:state_count]
        ]
        projected = added(project(x, inputs[number]), bias)
        output, final = Recurrence(cell, backward, call.source.name).run(projected, state, weights, lengths)
        outputs.append(output)
        finals.append(final)
    y = move_axis(stack(outputs, 1), 2, 0) if batch_first else stack(outputs, 1)
    return [y, *(stack(parts, int(batch_first)) for parts in zip(*finals))]


def _by_direction(call: Call, count: int, tensor: Value | None, shape: Shape) -> list[Value]:
    if tensor is None:
        return []
    return [pick(call.shaped(tensor, (count, *shape)), 0, number) for number in range(count)]


def _split_bias(cell: Cell, bias: Value | None, size: Dim) -> tuple[Value | None, list[Value]]:
    """The bias of the input's projection, and any that the cell has to add itself."""
    if not bias:
        return None, []
    of_input, of_state = chunks(bias, 0, 2)
    if isinstance(cell, GruCell) and cell.resets_after_product:
        return of_input + pad_axis(narrow(of_state, 0, 0, 2 * size), 0, 0, size), chunks(of_state, 0, 3)[2:]
    return of_input + of_state, []


def _cell(call: Call, activations: Sequence[Activation], limit: float | None) -> Cell:
    if call.op_type == "LSTM":
        return LstmCell(activations, limit, bool(call.param("input_forget")))
    if call.op_type == "GRU":
        return GruCell(activations, limit, bool(call.param("linear_before_reset")))
    return PlainCell(activations, limit)


def _by_cell(call: Call, defaults: list[str], count: int) -> list[list[Activation]]:
    """The activations of each of `count` cells."""
    activations = list(_activations(call, call.param("activations") or defaults * count))
    call.require.that(len(activations) >= len(defaults) * count, f"{len(defaults) * count} activations")
    return [activations[number * len(defaults) :] for number in range(count)]


def _activations(call: Call, names: Sequence[str]) -> Iterator[Activation]:
    """Each takes the next alpha and the next beta, if it has a use for them."""
    given = [iter(call.param(f"activation_{name}") or ()) for name in ("alpha", "beta")]
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise UnsupportedError(f"with the activation {name!r}")
        make, defaults = ACTIVATIONS[name.lower()]
        parameters = list(map(next, given, defaults))
        call.require.that(None not in parameters, f"an alpha and a beta for {name}")
        yield make(*parameters)
