"""Runs each page's examples in order, as a reader would, and checks what the page says comes of them."""

import os
import shutil
import subprocess
import sysconfig
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from docs.manual import PAGES, ROOT, examples
from docs.workspace import IDS, IMAGES, PIXELS, SEGMENTS

import fusewright as fw
from docs import workspace
from fusewright.formats.onnx import call, operators
from fusewright.passes.activations import fuse_activations
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle, import_onnxruntime

#: An example that holds one of these is not run, and why.
NOT_RUN = {
    "pip install": "it changes the environment",
    "make check": "it runs this test",
    "make bench": "it downloads models",
    "make gpu": "it needs a GPU",
    "-m benchmarks": "it downloads models or frameworks, and takes minutes",
    "FUSEWRIGHT_FUZZ_MUTANTS": "it is a long run of tests that CI has in short",
    "--device cuda": "it needs a GPU",
    'device="cuda"': "it needs a GPU",
    "import onnxsim": "it is the other tool's code, and needs that tool",
    "from paddle.inference": "it is the other tool's code, and needs that tool",
}
X = {"x": IMAGES[0]}


def runnable(page):
    return [each for each in examples(page) if not any(mark in each.code for mark in NOT_RUN)]


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    workspace.fill(folder := tmp_path_factory.mktemp("manual"))
    return folder


@pytest.fixture(autouse=True)
def _fresh_start(files, tmp_path, monkeypatch):
    """A folder and a cache of its own. What the examples register or patch is undone afterwards."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setattr(fuse_activations, "rules", [*fuse_activations.rules])
    import_onnxruntime()  # With its telemetry off, before an example imports it.
    operators.register()
    patch = fw.patch_onnxruntime
    with ExitStack() as undo:
        undo.enter_context(mock.patch.dict(call.READERS))
        monkeypatch.setattr(fw, "patch_onnxruntime", lambda **options: undo.enter_context(patch(**options)))
        yield


@pytest.fixture
def follow(capsys):
    """Runs a page. Returns its variables, and in `said` what each command printed, by the command's name."""

    def run(page, **given):
        scope, said = {"fw": fw, **workspace.NAMES, **given}, {}
        for example in runnable(page):
            if example.language == "sh":
                done = subprocess.run(example.code, shell=True, capture_output=True, text=True)
                assert done.returncode == 0, f"{page}:{example.line}: {done.stderr}"
                command = example.code.split()[1]
                said[command] = said.get(command, "") + done.stdout
            else:
                capsys.readouterr()
                exec(compile("\n" * (example.line - 1) + example.code, ROOT / page, "exec"), scope)
                assert example.printed in (None, capsys.readouterr().out), f"{page}:{example.line}"
        return SimpleNamespace(**scope, said=said)

    return run


def answers(model="model.onnx", inputs=X):
    return Oracle(Path(model), threads=1).run(inputs)


def assert_close(got, want, tolerance=1e-5):
    assert output_error(dict(got), want) <= tolerance


def test_every_page_with_examples_is_followed():
    followed = {name.removeprefix("test_") for name in globals()}
    assert {Path(page).stem.lower() for page in PAGES if runnable(page)} <= followed


def test_every_excuse_is_needed():
    code = "\n".join(each.code for page in PAGES for each in examples(page))
    assert [mark for mark in NOT_RUN if mark not in code] == []


def test_readme(follow):
    page = follow("README.md")
    assert "onnxruntime" in page.said["bench"] and "Verified." in page.said["optimize"]
    assert len(onnx.load("smaller.onnx").graph.node) < len(onnx.load("model.onnx").graph.node)
    assert_close(answers("smaller.onnx"), answers())
    assert_close(page.outputs, answers())
    assert isinstance(import_onnxruntime().InferenceSession("model.onnx").engine, fw.Engine)


def test_cache(follow):
    page = follow("docs/cache.md")
    assert repr(page.engine.cache) in (ROOT / "docs/cache.md").read_text("utf-8")
    assert fw.compile("model.onnx").cache.is_hit


def test_cli(follow):
    said = follow("docs/cli.md").said
    assert_close(np.load("out.npz"), answers())
    assert "scores" in said["run"] and "avx512" in said["compile"] and "GFLOP/s" in said["bench"]
    assert "affine_after_conv" in said["inspect"]
    assert "Before and after" in Path("model.html").read_text("utf-8")
    assert Path("model.dot").read_text("utf-8").startswith("digraph")


def test_engine(follow):
    page = follow("docs/engine.md")
    assert_close(page.outputs, answers())
    empty = np.zeros((1, 0, 8), np.float32)
    past = {"past.0.key": empty, "past.0.value": empty}
    first = answers("decoder.onnx", {"input_ids": np.array([[5, 2, 7]]), **past})
    past = {name: first[name.replace("past", "present")] for name in past}
    second = answers("decoder.onnx", {"input_ids": first["logits"][:, -1:].argmax(-1), **past})
    np.testing.assert_allclose(page.logits, second["logits"], atol=1e-5)


def test_extending(follow):
    page = follow("docs/extending.md")
    assert_close(page.outputs, answers())


def test_formats(follow):
    torch.manual_seed(0)
    images = torch.from_numpy(np.concatenate(IMAGES[:3]))
    page = follow("docs/formats.md", module=(module := Classifier()), image=images[:1], images=images)
    want = module(images).detach().numpy()
    assert_close(page.outputs, {"output": want[:1]})
    assert_close(answers(inputs={"x": images[:2].numpy()}), {"output": want[:2]})
    assert_close({"output": page.logits.numpy()}, {"output": want})


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 8, 3)

    def forward(self, x):
        return self.conv(x).relu().mean((2, 3))


def test_migrating(follow):
    page = follow("docs/migrating.md")
    assert_close({"scores": page.after}, {"scores": page.before})
    assert fw.load("smaller.onnx").inputs[0].shape == (1, 3, 224, 224)
    assert page.hidden.shape == (*IDS.shape, 8)


def test_onnxruntime(follow):
    page = follow("docs/onnxruntime.md")
    assert_close({"scores": page.scores}, answers())
    assert page.patched.engine.threads == 2
    assert not hasattr(page.onnxruntime.InferenceSession("model.onnx"), "engine")


def test_optimize(follow):
    page = follow("docs/optimize.md")
    assert onnx.load("smaller.onnx").opset_import[0].version == 23
    assert onnx.TensorProto.FLOAT16 in {each.data_type for each in onnx.load("half.onnx").graph.initializer}
    assert_close(answers("half.onnx"), answers(), 5e-3)
    assert page.layer.precision == "int8"
    assert page.model.report.rewrites["stable_softplus"] == page.model.report.operators_after["Softplus"] == 1


def test_paddle(follow):
    follow("docs/paddle.md")
    inputs = {"input_ids": IDS, "token_type_ids": SEGMENTS}
    assert_close(answers("ernie.onnx", inputs), fw.compile("ernie").run(inputs))


@pytest.mark.filterwarnings(
    "ignore:The model runs in f32"
)  # Nothing narrower need be faster in so small a one.
def test_precision(follow):
    page = follow("docs/precision.md")
    assert (page.engine.precision.requested, page.engine.precision.tolerance) == ("auto", 2e-3)
    assert_close(page.engine.run(X), answers(), 2e-3)


def test_serving(follow):
    page = follow("docs/serving.md")
    for image, got in zip(IMAGES, page.answers, strict=True):
        assert_close(got, answers(inputs={"x": image}))
    assert page.copy.threads == 1
    assert_close(page.copy.run(X), answers())


def test_tensorflow(follow):
    follow("docs/tensorflow.md")
    assert_close(np.load("out.npz"), answers("converted.onnx", {"x": PIXELS}))
