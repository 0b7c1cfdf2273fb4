import numpy as np
import onnx
import pytest

import fusewright as fw
import fusewright.onnxruntime as ours


def bound(session, feed):
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    return binding


def test_outputs_come_in_the_order_of_binding(session, feed):
    binding = bound(session, feed)
    binding.bind_output("negated")
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    expected = [[-3, -4, -5], [[11, 22]]]
    assert [value.numpy().tolist() for value in binding.get_outputs()] == expected
    assert [array.tolist() for array in binding.copy_outputs_to_cpu()] == expected


@pytest.mark.parametrize("element_type", [np.float32, onnx.TensorProto.FLOAT])
def test_buffers_bound_by_address_are_read_and_written_at_each_call(session, feed, element_type):
    x, y = np.float32([[1, 2], [3, 4]]), np.zeros((2, 2), np.float32)
    binding = bound(session, feed)
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
    for _ in range(2):
        x *= 2
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert y.tolist() == (x + np.float32([10, 20])).tolist()


def test_one_value_may_be_both_input_and_output(ort, session, feed):
    state = ort.OrtValue.ortvalue_from_numpy(np.float32([[0, 0]]))
    binding = bound(session, feed)
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert state.numpy().tolist() == [[30, 60]]
    assert binding.get_outputs()[0].data_ptr() == state.data_ptr()


def test_clearing_forgets_the_bindings(session, feed):
    binding = bound(session, feed)
    binding.bind_output("negated")
    binding.clear_binding_outputs()
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert len(binding.get_outputs()) == 1
    binding.clear_binding_inputs()
    with pytest.raises(Exception, match=r"[Ii]nput"):
        session.run_with_iobinding(binding)


def test_a_buffer_of_the_wrong_shape_is_refused_and_left_alone(ort, session, feed):
    y = np.zeros((3, 2), np.float32)
    binding = bound(session, feed)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    with pytest.raises(Exception, match=r"shape|buffer"):
        session.run_with_iobinding(binding)
    assert not y.any()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("bind_cpu_input", ("stray", np.zeros(1)), "no input 'stray'"),
        ("bind_output", ("stray",), "no output 'stray'"),
        ("bind_output", ("y", "cuda"), "'cuda' is not available"),
        ("bind_output", ("y", "cpu", 0, None, None, 64), "needs an element_type"),
        ("bind_input", ("x", "cpu", 0, np.float32, (1, 2), 0), "null"),
        ("bind_input", ("x", "cpu", 0, np.float32, (-1, -2), 0), "negative"),
        ("bind_input", ("x", "cpu", 0, onnx.TensorProto.STRING, (1,), 0), "strings"),
    ],
)
def test_a_wrong_binding_is_an_error(model, method, arguments, message):
    with pytest.raises(fw.InputError, match=message):
        getattr(ours.InferenceSession(model).io_binding(), method)(*arguments)


def test_a_value_describes_and_shares_its_array(ort):
    array = np.zeros((2, 3), np.int32)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.device_name()) == ([2, 3], "tensor(int32)", "cpu")
    assert (value.element_type(), value.tensor_size_in_bytes()) == (onnx.TensorProto.INT32, 24)
    assert value.has_value() and value.is_tensor()
    assert not value.is_tensor_sequence() and not value.is_sparse_tensor()
    value.update_inplace(np.ones_like(array))
    assert array.all() and value.data_ptr() == array.ctypes.data
    with pytest.raises((RuntimeError, fw.InputError)):
        value.update_inplace(np.ones(7, np.int32))


def test_other_ways_to_make_a_value(ort):
    blank = ort.OrtValue.ortvalue_from_shape_and_type([4], np.float16)
    assert (blank.shape(), blank.data_type()) == ([4], "tensor(float16)")
    bits = np.zeros(2, np.uint16)
    narrow = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert narrow.data_type() == "tensor(bfloat16)"
    assert np.from_dlpack(ort.OrtValue.from_dlpack(np.float32([1, 2]))).tolist() == [1, 2]
