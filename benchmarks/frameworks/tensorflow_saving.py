"""Saves models in TensorFlow's three formats, and records their outputs. Runs in TensorFlow's environment."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from benchmarks.frameworks.recording import FLOAT_LIMIT, Recording
from fusewright.formats.tensorflow import oracle as tensorflow_oracle
from fusewright.formats.tflite import oracle as tflite_oracle

Inputs = dict[str, np.ndarray]


def imitate_training(model: keras.Model, batch: object) -> None:
    """Replaces the initial values under which a wrong reading would go unnoticed, or outputs would vanish."""
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        if weight.name in ("bias", "beta"):
            weight.assign(random.normal(0, 0.1, weight.shape))
        elif weight.name in ("gamma", "alpha"):
            # At full strength, ResNet's sixteen residual branches amplify rounding to 1e-4.
            weight.assign(random.uniform(0.5, 1.5, weight.shape) * (0.25 if "_3_bn" in weight.path else 1))
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0  # adopt the statistics of the one batch below
    if norms:
        model(batch, training=True)


def freeze(function: Callable, path: Path, *, lower_control_flow: bool = True) -> None:
    """Writes a concrete function as a frozen graph."""
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=lower_control_flow)
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())


def convert(saved_model: Path, path: Path, kind: str = "float", calibration: Iterable[Inputs] = ()) -> None:
    """Writes TFLite. `kind` is float, f16, sparse, dynamic (int8 weights), int8, or uint8 (its interface)."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    if kind != "float":
        sparsity = tf.lite.Optimize.EXPERIMENTAL_SPARSITY
        converter.optimizations = [sparsity if kind == "sparse" else tf.lite.Optimize.DEFAULT]
    if kind == "f16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "uint8"):
        converter.representative_dataset = lambda: iter(calibration)
    if kind == "uint8":
        converter.inference_input_type = converter.inference_output_type = tf.uint8
    path.write_bytes(converter.convert())


def record(model: Path, samples: Sequence[Inputs], *, is_int8: bool = False) -> None:
    """Writes `<model>.<number>.npz` for each sample."""
    session = (tflite_oracle if model.suffix == ".tflite" else tensorflow_oracle).Session(model)
    for number, inputs in enumerate(samples):
        outputs, limit = session.run(inputs), FLOAT_LIMIT
        if is_int8:
            plain = tflite_oracle.Session(model, reference=True).run(inputs)
            limit = max(limit, *(_distance(plain[name], outputs[name]) for name in outputs))
        Recording(inputs, outputs, limit).save(model.with_name(f"{model.name}.{number}.npz"))


def _distance(got: np.ndarray, want: np.ndarray) -> float:
    """`verify.compare.output_error` for one output, which cannot be imported without our dependencies."""
    return float(np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float)))
