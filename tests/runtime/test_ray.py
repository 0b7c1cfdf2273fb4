"""The Ray Data example, on a local Ray instance that talks to no other host."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from engines import normal
from passes.cases import model_of

EXAMPLE = Path(__file__).parents[2] / "examples/ray_data.py"
ON_LOCAL_RAY = """
import os, runpy, sys
import ray

home = os.environ["HOME"]
ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8, _temp_dir=home)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_batch_inference_on_ray_data(tmp_path):
    pytest.importorskip("ray")
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    x, w = normal(100, 8), normal(8, 4, seed=1)
    onnx.save(model_of("float[N,8] x", "y = MatMul(x, w)", w=w), model := tmp_path / "model.onnx")
    parquet.write_table(arrow.table({"row": range(100), "x": list(x)}), inputs := tmp_path / "in.parquet")

    with tempfile.TemporaryDirectory() as home:  # The paths of Ray's sockets must be short.
        # Without this file, Ray asks the clouds' metadata services where it runs, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        local = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        command = [sys.executable, "-c", ON_LOCAL_RAY, EXAMPLE, model, inputs, tmp_path / "out"]
        subprocess.run(command, env=os.environ | local, check=True, timeout=400)

    rows = parquet.read_table(tmp_path / "out").sort_by("row")
    np.testing.assert_allclose(rows["y"].to_pylist(), x @ w, atol=1e-5)
