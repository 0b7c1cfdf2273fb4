"""LSTM, GRU and RNN."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.ir import Dim, Shape, Value
from fusewright.ops import activations as act
from fusewright.ops.arrays import added, chunks, full, pad_axis, pick, stack
from fusewright.ops.elementwise import tanh
from fusewright.ops.functions import ThresholdedRelu, softsign
from fusewright.ops.movement import move_axis, narrow, reshape
from fusewright.ops.recurrent import Cell, GruCell, LstmCell, PlainCell, Recurrence, project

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
    gates, state_count, _ = LAYERS[call.op_type]
    directions, batch_first = DIRECTIONS[call.param("direction")], bool(call.param("layout"))

    def time_major(x: Value) -> Value:
        call.require.that(x.rank == 3, f"an input and states of rank 3, not {x.rank}")
        return move_axis(x, 1, 0) if batch_first else x

    x = time_major(call[0])
    _, batch, width = x.shape
    size = call.require.equal(call[2].shape[-1], call.param("hidden_size", call[2].shape[-1]))
    each = partial(_by_direction, call, len(directions))
    inputs, recurrent = each(call[1], (gates * size, width)), each(call[2], (gates * size, size))
    biases, peepholes = each(call.optional(3), (2 * gates * size,)), each(call.optional(7), (3 * size,))
    initial = [each(given and time_major(given), (batch, size)) for given in map(call.optional, (5, 6))]
    lengths = call.optional(4) and reshape(call[4], (batch,))
    outputs, finals = [], []
    for number, (backward, cell) in enumerate(zip(directions, _cells(call, len(directions)))):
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


def _cells(call: Call, count: int) -> Iterator[Cell]:
    defaults = LAYERS[call.op_type][2]
    activations = list(_activations(call, call.param("activations") or defaults * count))
    call.require.that(len(activations) >= len(defaults) * count, f"{len(defaults) * count} activations")
    for number in range(count):
        common = activations[number * len(defaults) :], call.param("clip")
        if call.op_type == "LSTM":
            yield LstmCell(*common, bool(call.param("input_forget")))
        elif call.op_type == "GRU":
            yield GruCell(*common, bool(call.param("linear_before_reset")))
        else:
            yield PlainCell(*common)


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
