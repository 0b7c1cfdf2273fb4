"""`python -m benchmarks.interfaces [NAME...]`: each command and API entry, from Python's start to its end."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks import catalog
from benchmarks.sources import NO_TELEMETRY
from fusewright.cli.display import print_table

MODELS = ["magika", "yolox", "t5_decoder", "xlm_roberta"]
_INPUTS = "import numpy as np; x = dict(np.load('inputs.npz'))"
_RUNS = "; ort.InferenceSession('model.onnx').run(None, x)"
#: In the order in which they run, since some need what others have left. The first two are for comparison.
PROGRAMS = {
    "ONNX Runtime's session, and a run": f"import onnxruntime as ort{_RUNS}",
    "onnx.load and onnx.save": "import onnx; onnx.save(onnx.load('model.onnx'), 'copy.onnx')",
    "fw.load": "fw.load('model.onnx')",
    "fw.load and Model.save": "fw.load('model.onnx').save('copy.onnx')",
    "fw.compile, cold, and a run": "fw.compile('model.onnx').run(x)",
    "fw.compile, warm, and a run": "fw.compile('model.onnx').run(x)",
    "pickle, warm, and a run": "import pickle as p; p.loads(p.dumps(fw.compile('model.onnx'))).run(x)",
    "fusewright.onnxruntime, warm, and a run": f"import fusewright.onnxruntime as ort{_RUNS}",
    "fw.patch_onnxruntime, warm, and a run": f"fw.patch_onnxruntime(); import onnxruntime as ort{_RUNS}",
}
COMMANDS = [
    "--help",
    "passes",
    "compile model.onnx",
    "run model.onnx -o out.npz INPUTS",
    "inspect model.onnx",
    "inspect model.onnx --dot",
    "inspect model.onnx --html page.html INPUTS",
    "optimize model.onnx out.onnx --no-verify",
    "optimize model.onnx out.onnx",
    "verify model.onnx out.onnx",
    "bench model.onnx INPUTS",
]


def main(names: Annotated[list[str] | None, typer.Argument(help="Groups or models.")] = None) -> None:
    """Time each way to use Fusewright once, in a process of its own."""
    paths = {name: catalog.fetch(name) for name in catalog.select(names or MODELS)}
    seconds = [dict(measure(path, catalog.inputs(name))) for name, path in paths.items()]
    headers = [f">{name} ({path.stat().st_size / 1e6:.0f} MB)" for name, path in paths.items()]
    rows = ([label, *(f"{each[label]:.2f}" for each in seconds)] for label in seconds[0])
    print_table("Seconds", ["interface", *headers], rows)


def measure(model: Path, inputs: dict[str, np.ndarray]) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").symlink_to(model)
        np.savez(folder / "inputs.npz", **inputs)
        flags = []
        for number, (input_name, array) in enumerate(inputs.items()):
            np.save(folder / f"{number}.npy", array)
            flags.append(f"--input={input_name}={number}.npy")
        for label, code in PROGRAMS.items():
            yield (
                label,
                timed(folder, "-c", f"{_INPUTS}; {'import fusewright as fw; ' * ('fw.' in code)}{code}"),
            )
        for line in COMMANDS:
            words = line.removesuffix(" INPUTS")
            yield words, timed(folder, "-m", "fusewright", *words.split(), *flags * (words != line))


def timed(folder: Path, *arguments: str) -> float:
    environment = os.environ | NO_TELEMETRY | {"FUSEWRIGHT_CACHE_DIR": str(folder / "cache")}
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True
    )
    return time.perf_counter() - started


if __name__ == "__main__":
    typer.run(main)
