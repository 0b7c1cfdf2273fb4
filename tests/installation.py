"""`python tests/installation.py PYTHON...`: installs the package as users do, and uses it elsewhere.

For each interpreter, once from a wheel and once from the git URL of the last commit.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
MODEL = """
import numpy as np, onnx.parser
model = onnx.parser.parse_model('''
    <ir_version: 10, opset_import: ["": 21]>
    net (float[N, 3, H, W] x) => (float[N, 16, ?, ?] y)
    { c = Conv(x, w)  i = Identity(c)  s = Sigmoid(i)  y = Mul(i, s) }''')
random = np.random.default_rng(0)
weights = random.standard_normal((16, 3, 3, 3), np.float32)
model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
onnx.save(model, "model.onnx")
np.save("x.npy", random.standard_normal((2, 3, 40, 56), np.float32))
"""
COMMANDS = [
    "optimize model.onnx out.onnx --require-verified",
    "run out.onnx -i x=x.npy -o y.npz",
    "inspect model.onnx --html page.html",
    "bench model.onnx -i x=x.npy",
]
CHECK = """
import numpy as np, onnxruntime, fusewright as fw
assert "site-packages" in fw.__file__
x, engine = {"x": np.load("x.npy")}, fw.compile("out.onnx")
assert engine.cache.is_hit, engine.cache.reason
(want,) = onnxruntime.InferenceSession("model.onnx").run(None, x)
for got in (engine.run(x), np.load("y.npz")):
    np.testing.assert_allclose(got["y"], want, rtol=1e-4, atol=1e-5)
"""


def check(python, requirement):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        variables |= {"FUSEWRIGHT_CACHE_DIR": str(folder / "cache"), "ORT_DISABLE_TELEMETRY": "1"}

        def run(*command):
            subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, check=True)

        run(python, "-m", "venv", "env")
        run("env/bin/pip", "install", "--disable-pip-version-check", requirement)
        run("env/bin/python", "-c", MODEL)
        for line in COMMANDS:
            run("env/bin/fusewright", *line.split())
        run("env/bin/python", "-c", CHECK)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as wheels:
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", wheels, CHECKOUT], check=True
        )
        (wheel,) = Path(wheels).iterdir()
        for python in sys.argv[1:]:
            for requirement in (str(wheel), f"git+{CHECKOUT.as_uri()}"):
                check(python, requirement)
                print(f"{python}: {requirement} works")
