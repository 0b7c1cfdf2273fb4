"""What the sandbox's process holds of the system."""

import onnx
import psutil
from engines import normal
from passes.cases import model_of
from runtime.marks import linux_only

from fusewright.verify.sandbox import Sandbox


@linux_only
def test_released_files_are_not_mapped_until_the_next_run(tmp_path):
    model = model_of("float[64,64] x", "y = Add(x, w)", w=(w := normal(64, 64)))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    with Sandbox() as sandbox:

        def is_mapped():
            maps = psutil.Process(sandbox._child.process.pid).memory_maps()
            return str(tmp_path / "weights") in [each.path for each in maps]

        sandbox.load(path)
        assert is_mapped()
        sandbox.release_files()
        assert not is_mapped()
        assert (sandbox.run({"x": w})["y"] == 2 * w).all()
