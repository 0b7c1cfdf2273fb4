"""Saves one model of the TensorFlow sweep with its recordings. Runs in TensorFlow's environment."""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from benchmarks.frameworks.tensorflow_saving import Inputs, convert, freeze, imitate_training, record

APPLICATIONS = {
    "resnet50": keras.applications.ResNet50,
    "mobilenetv3": keras.applications.MobileNetV3Large,
    "efficientnet": keras.applications.EfficientNetB0,
}


def pictures(batch: int, seed: int) -> np.ndarray:
    """Pixels from 0 to 255 with patches of colour, so that pooled features differ between images."""
    random = np.random.default_rng(seed)
    patches = tf.image.resize(random.uniform(0, 200, (batch, 5, 5, 3)), (224, 224)).numpy()
    return (patches + random.uniform(0, 55, patches.shape)).astype(np.float32)


def export_application(name: str, folder: Path) -> None:
    """With random weights. It gives logits, since a softmax would hide most of an error."""
    keras.utils.set_random_seed(0)
    image = keras.Input((224, 224, 3), name="x")
    model = APPLICATIONS[name](weights=None, input_tensor=image, classifier_activation=None)
    imitate_training(model, pictures(4, seed=0))
    samples: list[Inputs] = [{"x": pictures(batch, seed=batch)} for batch in (1, 3)]
    saved, frozen, lite = folder / "saved_model", folder / "frozen.pb", folder / "float.tflite"
    model.export(saved, verbose=False)
    freeze(tf.function(model).get_concrete_function(tf.TensorSpec(image.shape, name="x")), frozen)
    convert(saved, lite)
    for path in (saved, frozen, lite):
        record(path, samples)
    convert(saved, folder / "int8.tflite", "int8", [{"x": pictures(1, seed)} for seed in range(4, 8)])
    record(folder / "int8.tflite", samples, is_int8=True)


def record_given(model: Path, portrait: Path) -> None:
    """For a TFLite model that takes one image. Without a person in it, the outputs would be saturated."""
    (image,) = Interpreter(str(model)).get_input_details()
    pixels = tf.io.decode_jpeg(portrait.read_bytes())[None]
    resized = tf.image.resize(pixels, image["shape"][1:3], antialias=True).numpy() / 255
    record(model, [{image["name"]: view} for view in (resized, resized[:, :, ::-1].copy())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--application", choices=APPLICATIONS, help="without one, records the folder's files")
    arguments = parser.parse_args()
    if arguments.application:
        export_application(arguments.application, arguments.folder)
    else:
        for model in arguments.folder.glob("*.tflite"):
            record_given(model, arguments.folder / "portrait.jpg")


if __name__ == "__main__":
    main()
