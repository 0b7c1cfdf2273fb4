"""Random graphs against unoptimized ONNX Runtime. `--random-graphs 5000` makes it a long run."""

import numpy as np
from ops.reference import noise
from optimize.random_graphs import RandomModel
from optimize.support import run

import fusewright as fw
from fusewright.verify.reference import FLOOR

OPTIONS = ({}, {"opset": 23}, {"opset": 11}, {"target": "onnxruntime"}, {"target": "primitives"})
#: Compiling takes this many times as long as optimizing.
COMPILE_EVERY = 6


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--random-graphs")))


def test_a_random_graph_keeps_its_values(seed):
    source = (generated := RandomModel(seed)).model()
    model = fw.optimize(source, verify=False, **OPTIONS[seed % len(OPTIONS)])
    assert not model.report.left_out
    engine = None if seed % COMPILE_EVERY else fw.compile(source, threads=1)
    for batch in (1, 4):
        feed = {"x": noise(batch, *generated.shapes["x"][1:]) / 3}
        want = run(source, feed)
        for got in (run(model.to_onnx(), feed), *([engine.run(feed)] if engine else [])):
            assert list(got) == list(want)
            for name, wanted in want.items():
                # Against the size of the inputs too, since an output may be all cancellation.
                limit = FLOOR.error * max(1, np.abs(wanted).max())
                np.testing.assert_allclose(got[name], wanted, rtol=0, atol=limit, strict=True)
