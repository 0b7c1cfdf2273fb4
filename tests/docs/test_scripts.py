"""The scripts in examples/, on tiny models. Stand-ins take the place of the libraries that they install."""

import pickle
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest
from passes.cases import model_of

from benchmarks.pages import ROOT
from fusewright.onnxruntime import InferenceSession
from fusewright.verify.oracle import import_onnxruntime


class Tokenizer:
    """Each digit is a token, and 9 ends an answer."""

    width = 0

    @classmethod
    def from_file(cls, path):
        return cls()

    def enable_padding(self):
        self.width = 3

    def enable_truncation(self, limit):
        self.width = min(self.width, limit)

    def encode(self, text):
        ids = [int(letter) for letter in text if letter.isdigit()]
        padding = [0] * (self.width - len(ids))
        return SimpleNamespace(ids=ids + padding, attention_mask=[1] * len(ids) + padding)

    def encode_batch(self, texts):
        return list(map(self.encode, texts))

    def token_to_id(self, token):
        return 9

    def decode(self, ids):
        return "".join(map(str, ids))


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Runs a command line beside `model.onnx`, and returns what it prints."""
    monkeypatch.chdir(tmp_path)

    def run(line, model, **libraries):
        name, *arguments = line.split()
        onnx.save(model, "model.onnx")
        for library, members in libraries.items():
            monkeypatch.setitem(sys.modules, library, SimpleNamespace(**members))
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')


def test_every_script_has_a_test():
    assert {f"test_{path.stem}" for path in (ROOT / "examples").glob("*.py")} <= globals().keys()


def test_embeddings(example):
    model = parsed("""
        g (int64[N,S] input_ids, int64[N,S] attention_mask, int64[N,S] token_type_ids)
        => (float[N,S,2] last_hidden_state) <float[4,2] table = {9, 9, 1, 0, 0, 1, 3, 4}> {
            last_hidden_state = Gather(table, input_ids)
        }
    """)
    hub = {"hf_hub_download": lambda repository, name: name.removeprefix("onnx/")}
    out = example("embeddings.py 1 2 33 111", model, tokenizers={"Tokenizer": Tokenizer}, huggingface_hub=hub)
    assert out.split() == ["1.00", "111", "0.60", "33", "0.00", "2"]


@pytest.mark.parametrize(("options", "answer"), [("", "362486"), ("--tokens 2", "36")])
def test_generation(example, options, answer):
    """The next token is the last digit of the sum of all so far, or the end from 30 on."""
    model = parsed("""
        g (int64[1,S] input_ids, int64[1,T] attention_mask, int64[1,S] position_ids,
           int64[1,P] past_key_values) => (float[1,1,10] logits, int64[1,T] present)
        <int64 ten = {10}, int64 enough = {30}, int64 end = {9}, float[2] levels = {0, 1}> {
            present = Concat<axis=1>(past_key_values, input_ids)
            total = ReduceSum(present)
            digit = Mod(total, ten)
            goes_on = Less(total, enough)
            token = Where(goes_on, digit, end)
            logits = OneHot(token, ten, levels)
        }
    """)
    line = f"generation.py model.onnx tokenizer.json 12 {options}"
    assert example(line, model, tokenizers={"Tokenizer": Tokenizer}) == f"{answer}\n"


def test_ocr(example):
    class RapidOCR:
        def __init__(self):
            self.session = import_onnxruntime().InferenceSession("model.onnx")
            assert isinstance(self.session, InferenceSession)

        def __call__(self, image):
            (confidence,) = self.session.run(None, {"x": np.zeros(1, np.float32)})
            if image == "blank.png":
                return SimpleNamespace(txts=None, scores=None)
            return SimpleNamespace(txts=(image,), scores=(confidence.item(),))

    model = model_of("float[1] x", "y = Sigmoid(x)")
    out = example("ocr.py blank.png page.png", model, rapidocr={"RapidOCR": RapidOCR})
    assert out == "0.50  page.png\n"


def test_ray_data(example):
    """tests/runtime/test_ray.py runs it on Ray itself, where that is installed."""
    written = {}

    def map_batches(kind, fn_constructor_args, **resources):
        column = np.empty(2, object)
        column[:] = [np.array([-1, 2], np.float32), np.array([3, -4], np.float32)]
        batch = kind(*fn_constructor_args)({"x": column})
        return SimpleNamespace(write_parquet=lambda folder: written.update({folder: batch}))

    data = SimpleNamespace(
        read_parquet=lambda folder: SimpleNamespace(map_batches=map_batches), ActorPoolStrategy=dict
    )
    ray = {"data": data, "put": pickle.dumps, "get": pickle.loads, "ObjectRef": bytes}
    example("ray_data.py model.onnx in out", model_of("float[N,2] x", "y = Relu(x)"), ray=ray)
    assert list(written["out"]) == ["x", "y"]
    assert written["out"]["y"].tolist() == [[0, 2], [3, 0]]
