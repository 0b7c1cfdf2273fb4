"""The engines of the GPU benchmark. Each runs in f16, on inputs and outputs that stay on the device."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import onnxruntime
import torch
from torch import Tensor, nn

import fusewright as fw

Call = Callable[[], Tensor]

_PROVIDERS = {"tensorrt": "TensorrtExecutionProvider", "onnxruntime": "CUDAExecutionProvider"}


@dataclass(frozen=True)
class Subject:
    network: nn.Module
    file: Path
    #: On the device, in the file's own types.
    inputs: dict[str, Tensor]
    place: torch.device
    expected: Tensor

    @classmethod
    def of(cls, network: nn.Module, inputs: list[Tensor], folder: Path, place: torch.device) -> Self:
        """The expected output is computed on the CPU, which has no TF32."""
        named, file = {f"x{n}": x.to(place) for n, x in enumerate(inputs)}, folder / "model.onnx"
        torch.onnx.export(
            network,
            tuple(inputs),
            file,
            input_names=list(named),
            output_names=["y"],
            external_data=False,
            verbose=False,
        )
        return cls(network, file, named, place, network(*inputs))


def installed() -> list[str]:
    providers = onnxruntime.get_available_providers()
    return [name for name in ENGINES if name not in _PROVIDERS or _PROVIDERS[name] in providers]


def _fusewright(subject: Subject) -> Call:
    engine = fw.compile(subject.file, device="cuda", precision="f16")
    return lambda: engine.run(subject.inputs)["y"]


def _pytorch(subject: Subject, mode: str | None = None) -> Call:
    """At its best: channels-last, with cuDNN's own search, and given inputs that are f16 already."""
    torch.backends.cudnn.benchmark = True
    network = deepcopy(subject.network).to(subject.place, torch.float16, memory_format=torch.channels_last)
    inputs = [
        x.to(torch.float16, memory_format=torch.channels_last) if x.is_floating_point() else x
        for x in subject.inputs.values()
    ]
    return partial(torch.compile(network, mode=mode) if mode else network, *inputs)


def _onnxruntime(name: str, subject: Subject) -> Call:
    settings = {"user_compute_stream": str(torch.cuda.current_stream().cuda_stream)}
    providers, file = [(_PROVIDERS["onnxruntime"], settings | {"prefer_nhwc": "1"})], subject.file
    if name == "tensorrt":
        providers.insert(0, (_PROVIDERS[name], settings | {"trt_fp16_enable": "True"}))
    else:
        fw.optimize(subject.file, precision="f16", verify=False, output=(file := file.with_stem("half")))
    session = onnxruntime.InferenceSession(file, providers=providers)
    if _PROVIDERS[name] not in session.get_providers():
        raise RuntimeError(f"ONNX Runtime could not start {name}; leave it out with --peer")
    binding, output = session.io_binding(), torch.empty_like(subject.expected, device=subject.place)
    for port, x in (subject.inputs | {"y": output}).items():
        bind = binding.bind_output if x is output else binding.bind_input
        bind(port, "cuda", subject.place.index, x.new_empty(0).cpu().numpy().dtype, x.shape, x.data_ptr())
    options = onnxruntime.RunOptions()  # No other engine waits for the GPU after each call.
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def call() -> Tensor:
        session.run_with_iobinding(binding, options)
        return output

    return call


ENGINES: dict[str, Callable[[Subject], Call]] = {
    "fusewright": _fusewright,
    "eager": _pytorch,
    "torch.compile": partial(_pytorch, mode="max-autotune"),
    **{name: partial(_onnxruntime, name) for name in _PROVIDERS},
}
