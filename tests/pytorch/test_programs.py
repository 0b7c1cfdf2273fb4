"""Modules, exported programs and their files, in every function and command."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import fusewright as fw
from fusewright.cli import main
from fusewright.formats.naming import TORCH, Format
from fusewright.formats.torch import oracle

X = torch.linspace(-2, 2, 12).view(3, 4)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Linear(16, 3))

    def forward(self, features, scale=1):
        logits = self.layers(features) * scale
        return {"logits": logits, "nothing": None, "scores": logits.softmax(-1)}


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return Classifier().eval()


@pytest.fixture(scope="module")
def program(module):
    return torch.export.export(module, (X,), dynamic_shapes=[{0: torch.export.Dim("batch")}])


@pytest.fixture(scope="module")
def saved(program, tmp_path_factory):
    torch.export.save(program, path := tmp_path_factory.mktemp("program") / "model.pt2")
    return path


def assert_agrees(engine, module, x, **options):
    got, want = engine.run({"features": x.numpy()}), module(x, **options)
    assert list(got) == ["logits", "scores"]
    for name in got:
        np.testing.assert_allclose(got[name], want[name].detach(), atol=1e-6)


def test_a_module_is_read_as_it_is_then():
    module = Classifier().eval()
    model = fw.load(module, example_inputs={"features": X, "scale": 2})
    assert_agrees(fw.compile(model), module, X, scale=2)
    before = fw.compile(model).run({"features": X.numpy()})
    module.layers[0].weight.data.zero_()
    np.testing.assert_equal(fw.compile(model).run({"features": X.numpy()}), before)


def test_a_program_keeps_its_dynamic_sizes(program, module):
    assert_agrees(fw.compile(program), module, torch.randn(7, 4))


def test_optimize_checks_against_pytorch(program):
    verdict = fw.optimize(fw.load(program)).report.verdict
    assert (verdict.status, verdict.oracle, len(verdict.trials)) == ("verified", "PyTorch", 3)


def test_a_wrong_reading_is_not_written(program, monkeypatch, tmp_path):
    run = oracle.Session.run
    monkeypatch.setattr(oracle.Session, "run", lambda *a: {n: x * 1.001 for n, x in run(*a).items()})
    with pytest.raises(fw.Error, match="fails its check against PyTorch"):
        fw.optimize(program, output=tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_spread_of_a_frameworks_kernels_is_allowed(program, monkeypatch):
    class Coarse(oracle.Session):
        def __init__(self, source, threads, optimize, factor=1.001):
            super().__init__(source)
            self.factor = factor

        def run(self, inputs):
            return {name: x * self.factor for name, x in super().run(inputs).items()}

    monkeypatch.setattr(oracle, "Session", Coarse)
    monkeypatch.setitem(TORCH.other_kernels, "factor", 1.002)
    trials = fw.optimize(program).report.verdict.trials
    assert [trial.tolerance for trial in trials] == [pytest.approx(4e-3, rel=0.01)] * 3


def test_without_the_framework_the_report_says_what_was_compared(program, monkeypatch):
    monkeypatch.setattr(Format, "is_installed", False)
    verdict = fw.optimize(program).report.verdict
    assert (verdict.status, verdict.oracle) == ("partly verified", "ONNX Runtime")
    assert "as Fusewright reads it" in verdict.notes[0]
    assert 'pip install ".[torch]"' in verdict.notes[0]


@pytest.mark.parametrize("function", [fw.load, fw.compile, fw.optimize])
def test_a_file_is_not_unpickled_without_trust(function, saved, monkeypatch):
    monkeypatch.delattr(torch.export, "load")
    for path in (saved, saved.parent):
        with pytest.raises(fw.ModelError, match=r"unpickles.*trust=True"):
            function(path)


def test_a_warm_start_imports_neither_pytorch_nor_the_compiler(saved, module):
    assert_agrees(fw.compile(saved.parent, trust=True), module, X)
    start = f"""if True:
        import sys, fusewright as fw
        assert fw.compile({str(saved)!r}, trust=True).cache.is_hit
        assert not {{"onnx", "torch", "fusewright.ir"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", start], check=True)


def test_the_commands(saved, tmp_path, capsys):
    np.save(x := tmp_path / "x.npy", X.numpy())
    for command in (["inspect"], ["compile"], ["run", "-i", f"features={x}"]):
        assert main([*command, str(saved)]) == 1
        assert "--trust" in capsys.readouterr().err
        assert main([*command, str(saved), "--trust"]) == 0
    capsys.readouterr()
    assert main(["optimize", str(saved), str(tmp_path / "model.onnx"), "--trust", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["bytes_before"], report["verdict"]["oracle"]) == (saved.stat().st_size, "PyTorch")


@pytest.mark.parametrize("is_boolean", [True, False])
def test_attention_gives_zeros_for_a_row_that_is_wholly_hidden(is_boolean):
    class Attention(nn.Module):
        def forward(self, x, mask):
            return nn.functional.scaled_dot_product_attention(x, x, x, mask)

    visible = torch.ones(3, 3).tril(-1)
    inputs = {"x": X[None, None], "mask": visible.bool() if is_boolean else visible.log()}
    got = fw.compile(Attention(), example_inputs=inputs).run({name: x.numpy() for name, x in inputs.items()})
    np.testing.assert_allclose(got["output"], Attention()(**inputs), atol=1e-6)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x + self.calls.add_(1)


class Overwriting(nn.Module):
    def forward(self, x):
        x.view(-1)[::2] = 0
        return x


@pytest.mark.parametrize(("module", "name"), [(Counting(), "calls"), (Overwriting(), "x")])
def test_mutation_is_refused(module, name):
    """Hazard 32."""
    with pytest.raises(fw.UnsupportedError, match=f"changes '{name}' in place"):
        fw.load(module, example_inputs=X.clone())


def test_mistakes(module, saved, tmp_path, monkeypatch):
    with pytest.raises(fw.InputError, match="needs example_inputs"):
        fw.compile(module)
    with pytest.raises(fw.InputError, match="leave them out"):
        fw.compile(saved, example_inputs=X)
    with pytest.raises(fw.UnsupportedError, match="cannot trace the module"):
        fw.compile(module, example_inputs=X.T)
    with pytest.raises(fw.UnsupportedError, match="is complex"):
        fw.compile(nn.Tanh(), example_inputs=X * 1j)
    (cut := tmp_path / "cut.pt2").write_bytes(saved.read_bytes()[:100])
    with pytest.raises(fw.ModelError, match=r"cut\.pt2: PyTorch cannot load it"):
        fw.load(cut, trust=True)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(fw.UnsupportedError, match=r'need onnxscript;.* run pip install "\.\[torch\]"'):
        fw.load(saved, trust=True)
