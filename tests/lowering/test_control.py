import numpy as np
import onnx
import pytest

import fusewright as fw


@pytest.mark.parametrize("addend", ["Cast <to = 1> (i)", "Constant <value_float = 1.0> ()"])
def test_a_loop_checks_the_sizes_that_its_body_requires(addend):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        g (int64 count, float[2, K] x, float[L, 3] w) => (float[?, 2, 3] rows) {{
            rows = Loop(count, "") <body = b (int64 i, bool go) => (bool more, float[2, 3] row) {{
                more = Identity(go)
                addend = {addend}
                moved = Add(x, addend)
                row = MatMul(moved, w)
            }}>
        }}""")
    engine = fw.compile(model)
    inputs = {"count": np.array(2), "x": np.ones((2, 5), np.float32), "w": np.ones((5, 3), np.float32)}
    assert engine.run(inputs)["rows"][1].tolist() == [[10] * 3] * 2
    with pytest.raises(fw.InputError, match="MatMul"):
        engine.run(inputs | {"w": np.ones((4, 3), np.float32)})
