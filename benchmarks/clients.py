"""`python -m benchmarks.clients [NAME...]`: checks unmodified libraries under `fw.patch_onnxruntime`.

Each library does the same job twice, first on ONNX Runtime and then under the patch. Text, tokens and time
stamps must be equal, and other numbers within the tolerance. The libraries are installed in an environment
of their own, and each is checked in a process of its own, because three are releases of one package.
"""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import numpy as np
import typer

import fusewright as fw
import fusewright.api
from benchmarks import catalog, samples, sources
from fusewright.verify.compare import MismatchError, output_error

ROOT = Path(__file__).parents[1]
REQUIREMENTS = [*sources.OPTIMUM_REQUIREMENTS, "rapidocr==3.10.1", "piper-tts==1.9.4", "torchaudio"]
SENTENCES = ["The quick brown fox jumps over the lazy dog.", "A compiler makes this network run faster."]

Results = dict[str, Any]


def read_text() -> Results:
    from rapidocr import RapidOCR

    ocr, results = RapidOCR(), {}
    page = ((samples.text(1, 288, 900)["x"][0, 0] + 1) * 127.5).astype(np.uint8)
    for name, image in {"upright": page, "upside down": np.flip(page[:150, :500]).copy()}.items():
        read = ocr(image)
        results |= {f"{name} boxes": read.boxes, f"{name} text": read.txts, f"{name} scores": read.scores}
    return results


def load_voice() -> Any:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    repository, model = catalog.PIPER_VOICE
    return PiperVoice.load(catalog.fetch("piper"), hf_hub_download(repository, f"{model}.json"))


def say(voice: Any, sentence: str, *, noise: bool = False) -> np.ndarray:
    from piper import SynthesisConfig

    config = SynthesisConfig() if noise else SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(sentence, config)])


def speak() -> Results:
    voice = load_voice()
    results: Results = {sentence: say(voice, sentence) for sentence in SENTENCES}
    takes = [say(voice, SENTENCES[0], noise=True) for _ in range(3)]
    results["different takes with noise"] = len({take.tobytes() for take in takes})
    results["takes are finite"] = [np.isfinite(take).all() for take in takes]
    return results


@functools.cache  # Both runs hear the recording that ONNX Runtime made.
def recording(rate: int) -> Any:
    """Spoken sentences, with a second of silence before each."""
    import torch
    from torchaudio.functional import resample

    voice = load_voice()
    pause = np.zeros(voice.config.sample_rate, np.float32)
    audio = np.concatenate([part for sentence in SENTENCES for part in (pause, say(voice, sentence))])
    return resample(torch.from_numpy(audio), voice.config.sample_rate, rate)


def detect_speech(release: str, *other_files: str) -> Results:
    """With the model that the library loads by default, and with others that it ships."""
    folder = sources.CACHE / f"silero-vad-{release}"
    if not folder.exists():
        sources.pip(
            Path(sys.executable), "install", "--no-deps", f"--target={folder}", f"silero-vad=={release}"
        )
    sys.path.insert(0, str(folder))
    from silero_vad import get_speech_timestamps, load_silero_vad
    from silero_vad.utils_vad import OnnxWrapper

    models = {"default": load_silero_vad(onnx=True)}
    models |= {name: OnnxWrapper(str(folder / "silero_vad" / "data" / name)) for name in other_files}
    results = {}
    for name, model in models.items():
        for rate in model.sample_rates:
            spans = get_speech_timestamps(recording(rate), model, sampling_rate=rate)
            results[f"{name} {rate} Hz spans"] = [(span["start"], span["end"]) for span in spans]
            results[f"{name} {rate} Hz probabilities"] = model.audio_forward(recording(rate), rate)
    return results


def load_in_optimum(model_class: Any, name: str, repository: str) -> tuple[Any, Any]:
    """A model of the catalog, and its tokenizer."""
    from transformers import AutoConfig, AutoTokenizer

    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "model.onnx").symlink_to(catalog.fetch(name))
        AutoConfig.from_pretrained(repository).save_pretrained(folder)
        return model_class.from_pretrained(folder), AutoTokenizer.from_pretrained(repository)


def with_and_without_binding(model: Any, job: Callable[[], Any]) -> Results:
    results = {}
    for name, use_io_binding in {"plain": False, "with I/O binding": True}.items():
        model.use_io_binding = use_io_binding
        results[name] = job()
    return results


def embed() -> Results:
    from optimum.onnxruntime import ORTModelForFeatureExtraction

    model, tokenizer = load_in_optimum(ORTModelForFeatureExtraction, "minilm", catalog.MINILM)
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return with_and_without_binding(model, lambda: model(**batch).last_hidden_state)


def generate() -> Results:
    from optimum.onnxruntime import ORTModelForCausalLM

    model, tokenizer = load_in_optimum(ORTModelForCausalLM, "smollm2", catalog.SMOLLM2)
    batch = tokenizer(SENTENCES, padding=True, padding_side="left", return_tensors="pt")
    return with_and_without_binding(
        model, lambda: model.generate(**batch, do_sample=False, min_new_tokens=32, max_new_tokens=32)
    )


@dataclass(frozen=True)
class Client:
    job: Callable[[], Results]
    tolerance: float = 1e-4


CLIENTS = {
    "rapidocr": Client(read_text),
    "silero-5.1.2": Client(partial(detect_speech, "5.1.2")),
    "silero-6.2.1": Client(
        partial(detect_speech, "6.2.1", "silero_vad_16k_op15.onnx", "silero_vad_op18_ifless.onnx")
    ),
    "silero-6.3": Client(partial(detect_speech, "6.3", "silero_vad_16k_op15.onnx")),
    "piper": Client(speak, tolerance=1e-3),
    "optimum-features": Client(embed),
    "optimum-generation": Client(generate),
}


def check(client: Client) -> tuple[bool, str]:
    """Whether the patch keeps the client's results, and how well."""
    want = {name: np.asarray(value) for name, value in client.job().items()}
    with fw.patch_onnxruntime(), mock.patch.object(fusewright.api, "compile", wraps=fw.compile) as compiling:
        got = {name: np.asarray(value) for name, value in client.job().items()}
    if not compiling.called:
        return False, "the patch did not reach the library"
    error = output_error(got, want)
    for name, array in want.items():
        if not array.size:
            raise MismatchError(f"{name!r} is empty, which proves nothing.")
        if array.dtype.kind != "f" and not np.array_equal(got[name], array):
            raise MismatchError(f"{name!r} is {got[name].tolist()}, but should be {array.tolist()}.")
    return error <= client.tolerance, f"error {error:.1e}, models compiled: {compiling.call_count}"


def check_here(name: str) -> bool:
    try:
        passed, outcome = check(CLIENTS[name])
    except fw.Error as error:
        passed, outcome = False, str(error)
    print(f"{name}: {'ok' if passed else 'FAILED'}, {outcome}")
    return passed


def check_in_environment(name: str) -> bool:
    python = sources.environment("clients", *REQUIREMENTS, f"--editable={ROOT}")
    command = [python, "-m", "benchmarks.clients", "--here", name]
    return subprocess.run(command, cwd=ROOT, env=os.environ | sources.NO_TELEMETRY).returncode == 0


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(CLIENTS))] = None,
    here: Annotated[bool, typer.Option("--here", hidden=True)] = False,
) -> None:
    """Run libraries on ONNX Runtime and under fw.patch_onnxruntime, and compare their results."""
    if unknown := set(names or ()) - CLIENTS.keys():
        raise typer.BadParameter(f"{', '.join(unknown)}. Choose from {', '.join(CLIENTS)}.")
    verdicts = list(map(check_here if here else check_in_environment, names or CLIENTS))
    raise typer.Exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    typer.run(main)
