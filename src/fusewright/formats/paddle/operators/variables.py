"""Operators that pass values on, choose among them, or keep them in lists."""

from fusewright.errors import UnsupportedError
from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.formats.paddle.control import choose
from fusewright.formats.paddle.lists import Item, TensorList
from fusewright.ir import Value
from fusewright.ir.types import I32
from fusewright.ops.elementwise import cast
from fusewright.ops.movement import move_axis, narrow, reshape
from fusewright.ops.sizes import sizes


@reads("assign assign_out share_data memcpy memcpy_d2h memcpy_h2d print", "X|In", rows=True)
def read_assign(call: Call) -> Results:
    return call.items("X")


@reads("select_input", "Mask X")
def read_select(call: Call) -> Results:
    """How 2.x joins the two blocks of a conditional. A mask of 1 picks the second."""
    if len(options := call.items("X")) != 2:
        raise UnsupportedError("among more than two values")
    return choose(call.step, call["Mask"], options, lambda _, x: x[1:], lambda _, x: x[:1])


@reads("create_array create_array_like", "")
def read_new_list(call: Call) -> Item:
    return TensorList()


@reads("array_write write_to_array", "Out X I")
def read_write(call: Call) -> Item:
    return call.tensor_list("Out").written(call.step, call.sizes("I")[0], call["X"])


@reads("array_read read_from_array slice_array_dense", "X I|starts")
def read_element(call: Call) -> Value:
    return call.tensor_list("X").read(call.step, call.sizes("I")[0])


@reads("array_length lod_array_length")
def read_length(call: Call) -> Value:
    length = call.tensor_list("X").length
    return sizes([length] if call.generation == 2 else length)


@reads("array_to_tensor tensor_array_to_tensor", "X", "Out OutIndex")
def read_joined(call: Call) -> Results:
    elements = call.tensor_list("X")
    joined, bounds = elements.parts
    if call.param("use_stack", False):
        return [elements.stacked(call.step, call.axis(joined.rank + 1 - elements.has_scalars))]
    if axis := call.axis(joined.rank):
        stacked = move_axis(elements.stacked(call.step, 0), 0, axis)
        shape = stacked.shape
        return [reshape(stacked, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))]
    starts, ends = (narrow(bounds, 0, first, elements.length) for first in (0, 1))
    return [joined, cast(ends - starts, I32)]
