"""TFLite's LSTM over a whole sequence. Each call starts from the zero state."""

from dataclasses import dataclass

from fusewright.errors import UnsupportedError
from fusewright.formats.tensorflow.operators.call import Call
from fusewright.formats.tflite.operators import ACTIVATIONS, means
from fusewright.ir import Value
from fusewright.ops.activations import clip, sigmoid
from fusewright.ops.arrays import full
from fusewright.ops.movement import concat, move_axis
from fusewright.ops.recurrent import LstmCell, Recurrence, project

#: Where the operands for the input, output, forget and candidate gates lie after the first of each kind.
_GATES = (0, 3, 1, 2)
_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = 1, 5, 12
_EXTRAS = {"peepholes": 10, "a projection": 16, "layer normalization": 21}


@dataclass(frozen=True)
class _ClippedCell(LstmCell):
    """Bounds its memory, where ONNX's bounds the inputs of its gates. Keras converts with a bound of 10."""

    bound: float

    def remembered(self, memory: Value) -> Value:
        return clip(memory, -self.bound, self.bound) if self.bound > 0 else memory


@means("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(call: Call) -> Value:
    for extra, position in _EXTRAS.items():
        if call.optional(position):
            raise UnsupportedError(f"with {extra}")
    if not call.optional(_WEIGHTS) or call.get("diagonal_recurrent_tensors"):
        raise UnsupportedError("with coupled gates or diagonal weights")
    weights, recurrent, bias = (
        concat([call[first + gate] for gate in _GATES], 0)
        for first in (_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES)
    )
    time_axis, activation = int(not call.get("time_major")), ACTIVATIONS[call.attributes["activation"]]
    x = move_axis(call[0], time_axis, 0)
    cell = _ClippedCell((sigmoid, activation, activation), None, False, call.get("cell_clip", 0))
    zeros = full((x.shape[1], recurrent.shape[1]), 0, x.dtype)
    outputs, _ = Recurrence(cell, False, call.step.name).run(
        project(x, weights) + bias, [zeros, zeros], [recurrent], None
    )
    return move_axis(outputs, 0, time_axis)
