"""A damaged Paddle, TensorFlow or TFLite file gives a model or an `fw.Error`.

`FUSEWRIGHT_TEST_SEEDS=500` makes the search longer.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from mutation import mutated

import fusewright as fw

SEEDS = range(int(os.environ.get("FUSEWRIGHT_TEST_SEEDS", 20)))
FILES = ["*.json", "*.pdmodel", "*.pdiparams", "saved_model.pb", "f[ru]*.pb", "variables.*", "*.tflite"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for archive in Path(__file__).parent.glob("*_format/fixtures.tar.xz"):
        shutil.unpack_archive(archive, folder, filter="data")
    return folder


def damaged(saved, pattern, seed, folder):
    """A file of one of the models, among copies of its neighbours."""
    random = Random(f"{pattern} {seed}")
    original = random.choice(sorted(saved.rglob(pattern)))
    source = original.parents[original.stem == "variables"]
    path = shutil.copytree(source, folder / source.name) / original.relative_to(source)
    path.write_bytes(mutated(original, random))
    return path


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("pattern", FILES)
def test_it_is_read_or_refused(saved, pattern, seed, tmp_path):
    path = damaged(saved, pattern, seed, tmp_path)
    with suppress(fw.Error):
        assert fw.load(path).to_onnx().graph.output
