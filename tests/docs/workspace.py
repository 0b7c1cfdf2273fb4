"""Small models and inputs, under the names that the manual uses."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from engines import normal
from passes.cases import model_of

TESTS = Path(__file__).parents[1]
IMAGES = [normal(1, 3, 16, 16, seed=seed) for seed in range(8)]
PIXELS = normal(1, 12, 12, 3)
IDS, SEGMENTS = np.array([[3, 1, 4, 1]], np.int64), np.array([[0, 0, 1, 1]], np.int64)
#: What the examples take for given.
NAMES = {"image": IMAGES[0], "other": IMAGES[1], "images": IMAGES, "ids": IDS, "segments": SEGMENTS}


def fill(folder):
    onnx.save(_classifier(), folder / "model.onnx")
    onnx.save(_decoder(), folder / "decoder.onnx")
    np.save(folder / "image.npy", IMAGES[0])
    np.save(folder / "pixels.npy", PIXELS)
    (folder / "inputs").mkdir()
    for number, image in enumerate(IMAGES):
        np.savez(folder / f"inputs/{number}.npz", x=image)
    for archive in ("paddle_format", "tensorflow_format"):
        shutil.unpack_archive(TESTS / archive / "fixtures.tar.xz", folder / "saved", filter="data")
    (folder / "saved/3/transformer").rename(folder / "ernie")
    (folder / "saved/classifier/saved_model").rename(folder / "saved_model")
    (folder / "saved/classifier/float.tflite").rename(folder / "model.tflite")
    shutil.rmtree(folder / "saved")


def _classifier():
    """With a batch norm to fold, and a softplus that no built-in rule recognises."""
    model = model_of(
        "float[N,3,H,W] x",
        """
        a = Conv<pads=[1,1,1,1]>(x, first) b = BatchNormalization(a, gain, shift, shift, gain) c = Relu(b)
        d = Conv(c, second) e = GlobalAveragePool(d) f = Flatten(e)
        g = Exp(f) h = Add(g, one) i = Log(h) y = MatMul(i, last)
        """,
        first=normal(32, 3, 3, 3) / 5,
        gain=np.abs(normal(32)) + 1,
        shift=normal(32, seed=1) / 4,
        second=normal(64, 32, 1, 1) / 6,
        last=normal(64, 10) / 8,
    )
    return _named(model, {"y": "scores"}, y=["N", 10])


def _decoder():
    model = model_of(
        "int64[1,S] input_ids, float[1,P,8] keys, float[1,P,8] values",
        """
        e = Gather(table, input_ids) yk = Concat<axis=1>(keys, e) n = Neg(e) yv = Concat<axis=1>(values, n)
        t = Transpose<perm=[0,2,1]>(yk) s = MatMul(e, t) p = Softmax(s) c = MatMul(p, yv) y = MatMul(c, head)
        """,
        table=normal(16, 8),
        head=normal(8, 16),
    )
    names = {"keys": "past.0.key", "values": "past.0.value", "yk": "present.0.key", "yv": "present.0.value"}
    return _named(model, names | {"y": "logits"}, yk=[1, "T", 8], yv=[1, "T", 8], y=[1, "S", 16])


def _named(model, names, **shapes):
    """Declares the outputs' shapes, and renames values."""
    for output in model.graph.output:
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shapes[output.name]))
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, name) for name in ends]
    return model
