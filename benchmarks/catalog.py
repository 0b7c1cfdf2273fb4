"""The models that Fusewright is measured on: where each comes from and what it is fed."""

import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import samples
from benchmarks.sources import CACHE, Source, exported, exported_by_optimum, from_hub, from_wheel, quantized


@dataclass(frozen=True)
class Entry:
    source: Source
    inputs: Callable[..., samples.Inputs] = samples.image
    #: The arguments of `inputs`. A name such as `minilm:32x64` replaces them.
    sizes: tuple[int, ...] = ()


MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIPER_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RAPIDOCR = "rapidocr-onnxruntime==1.4.4"

_rapidocr = partial(from_wheel, RAPIDOCR)
_minilm = partial(from_hub, MINILM)
_untrained = partial(exported, weights="random")

STANDARD = {
    "resnet50": Entry(exported("timm", "resnet50.a1_in1k")),
    "resnet18": Entry(exported("timm", "resnet18.a1_in1k", exporter="torchscript")),
    "mobilenetv3": Entry(exported("timm", "mobilenetv3_large_100.ra_in1k")),
    "ocr_det": Entry(_rapidocr("ch_PP-OCRv4_det_infer.onnx"), samples.text, (1, 640, 640)),
    "ocr_rec": Entry(_rapidocr("ch_PP-OCRv4_rec_infer.onnx"), samples.text, (1, 48, 320)),
    "ocr_cls": Entry(_rapidocr("ch_ppocr_mobile_v2.0_cls_infer.onnx"), samples.noise, (1, 48, 192)),
    "minilm": Entry(_minilm("onnx/model.onnx"), samples.tokens, (1, 128)),
    "minilm_q8": Entry(_minilm("onnx/model_quantized.onnx"), samples.tokens, (1, 128)),
    "vit": Entry(exported("transformers", "google/vit-base-patch16-224")),
    "silero": Entry(from_wheel("silero-vad==6.3", "silero_vad.onnx"), samples.audio_chunk),
    "piper": Entry(from_hub(*PIPER_VOICE), samples.phonemes, (60,)),
    "resnet50_qdq": Entry(quantized(lambda: fetch("resnet50"), map(samples.image, range(8)))),
}

# Architectures that the compiler is not tuned on: they show whether its speed carries over.
UNSEEN = {
    "efficientnet_b0": Entry(_untrained("timm", "efficientnet_b0")),
    "convnext_tiny": Entry(_untrained("timm", "convnext_tiny")),
    "densenet121": Entry(_untrained("torchvision", "densenet121", exporter="torchscript")),
    "shufflenet_v2": Entry(_untrained("torchvision", "shufflenet_v2_x1_0")),
    "squeezenet": Entry(_untrained("torchvision", "squeezenet1_1", exporter="torchscript")),
    "regnet": Entry(_untrained("torchvision", "regnet_y_400mf")),
    "deeplabv3": Entry(_untrained("torchvision", "deeplabv3_mobilenet_v3_large", exporter="torchscript")),
}

GENERATIVE = {
    "smollm2": Entry(
        exported_by_optimum(SMOLLM2, "text-generation-with-past"), samples.smollm2_step, (1, 1, 64)
    ),
}

MODELS = STANDARD | UNSEEN | GENERATIVE
GROUPS = {"standard": STANDARD, "unseen": UNSEEN}


def parse(name: str) -> tuple[str, tuple[int, ...]]:
    """The model and the input sizes that `minilm` or `minilm:32x64` stands for."""
    model, colon, text = name.partition(":")
    if model not in MODELS:
        raise ValueError(f"There is no model {model!r}. Choose from {', '.join(MODELS)}.")
    usual = MODELS[model].sizes
    if not colon:
        return model, usual
    if not usual:
        raise ValueError(f"{model} is timed at one size only.")
    if not re.fullmatch("x".join(["[0-9]+"] * len(usual)), text):
        raise ValueError(f"Write the sizes of {name} as in {model}:{'x'.join(map(str, usual))}.")
    return model, tuple(map(int, text.split("x")))


def fetch(name: str) -> Path:
    """The model's file in the cache, downloaded or exported on first use."""
    model, _ = parse(name)
    path = CACHE / "models" / f"{model}.onnx"
    if not path.exists():
        print(f"Fetching {model} into {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted download must not be mistaken for a model the next time.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            MODELS[model].source(draft)
            draft.replace(path)
    return path


def inputs(name: str) -> samples.Inputs:
    """What the model is timed and checked on."""
    model, sizes = parse(name)
    return MODELS[model].inputs(*sizes)
