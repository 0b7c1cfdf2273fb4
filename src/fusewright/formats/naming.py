"""Finds the model that a path or an object stands for. A warm start imports this, and so nothing heavy."""

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from fusewright.errors import InputError, ModelError, UnsupportedError


@dataclass(frozen=True)
class Format:
    """One other than ONNX. Its package here has the modules `files`, `reader` and `oracle`."""

    name: str
    #: What runs such a model without us, and what `pip install` takes to bring it.
    framework: str
    requirement: str
    #: The options of its oracle that choose kernels which round differently.
    other_kernels: Mapping[str, bool] = field(default_factory=dict)

    def module(self, name: str) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.name}.{name}")

    def find(self, path: Path) -> "Original | None":
        files = [file.absolute() for file in self.module("files").model_files(path) or ()]
        return Original(self, files[0], files) if files else None

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None

    @property
    def package(self) -> str:
        """PyTorch's oracle cannot be asked, since it imports PyTorch."""
        return "torch" if self == TORCH else str(self.module("oracle").PACKAGE)


TORCH = Format("torch", "PyTorch", '".[torch]"')
FORMATS = (
    Format("paddle", "Paddle Inference", "paddlepaddle", {"optimize": True}),
    Format("tflite", "LiteRT", "ai-edge-litert", {"reference": True}),
    Format("tensorflow", "TensorFlow", "tensorflow", {"optimize": True}),
    TORCH,
)

_TO_TORCH = "load it into its nn.Module, and pass that with example_inputs=, or export it with torch.onnx"
#: Files that hold no inference graph: what each is, and the remedy.
_CHECKPOINTS = {
    **dict.fromkeys((".pt", ".pth"), f"a PyTorch checkpoint or TorchScript archive; {_TO_TORCH}"),
    ".ckpt": f"a training checkpoint; if it is PyTorch's, {_TO_TORCH}; if TensorFlow's, export a SavedModel",
    ".safetensors": f"a checkpoint with weights alone; {_TO_TORCH}",
}
#: Only its contents tell whether such a file is a model.
_UNSURE = (".pb", ".json")
_NO_MODEL = "the folder holds no ONNX, Paddle, TensorFlow, TFLite or PyTorch model; give one that does"
#: What exporters add to the name of an ONNX file for that of its weights.
_ONNX_DATA = (".onnx.data", ".onnx_data")
#: How what a failed download leaves in a model's place begins, and what it is.
_STAND_INS = {
    rb"version https://git-lfs": "a Git LFS pointer, not a model; run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": (
        "an HTML or XML page, not a model; download the raw file"
    ),
}
#: This much of a file tells whether it is one of those.
STAND_IN_BYTES = 256


@dataclass(frozen=True)
class Original:
    """A model of a format other than ONNX."""

    format: Format
    #: What its reader and its oracle take: the first of the files, or an object of the framework.
    source: Any
    files: Sequence[Path] = ()

    @property
    def path(self) -> Path | None:
        return self.files[0] if self.files else None


def identified(source: Any, example_inputs: object = None, trust: bool = False) -> Any:
    """An `Original`, or the path of an ONNX file. Any other `source` is returned as it is."""
    torch = sys.modules.get("torch")  # Nobody holds one of its objects without having imported it.
    if torch and isinstance(source, torch.nn.Module):
        return Original(TORCH, TORCH.module("programs").exported(source, example_inputs))
    if example_inputs is not None:
        raise InputError("example_inputs are for a torch.nn.Module; for this model, leave them out")
    if torch and isinstance(source, torch.export.ExportedProgram):
        return Original(TORCH, source)
    if not isinstance(source, str | os.PathLike):
        return source
    with reading(path := Path(source)):
        try:
            _refuse_stand_ins([path])
            found = _in_folder(path) if path.is_dir() else _at(path)
            _refuse_stand_ins(found.files if isinstance(found, Original) else [found])
        except (OSError, ValueError) as error:
            raise unreadable(error) from None
        if isinstance(found, Original) and found.format == TORCH and not trust:
            raise ModelError(
                "loading a .pt2 file unpickles it, which can run any code; "
                "if you trust its source, pass trust=True (--trust on the command line)"
            )
    return found


@contextmanager
def reading(path: Path | None) -> Iterator[None]:
    """Names the file in the errors that are about it."""
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        cause = str(error)
        if path and cause.startswith(f"{path.name} "):  # Only a file within a folder needs its name again.
            cause = "it" + cause.removeprefix(path.name)
        raise type(error)(f"cannot read {path or 'the model'}: {cause}") from None


def unreadable(error: OSError | ValueError) -> ModelError:
    return ModelError(f"{getattr(error, 'strerror', error)}; give the path of a model's file or folder")


def refuse_several(paths: Sequence[Path], models: str) -> None:
    if len(paths) > 1:
        names = ", ".join(path.name for path in paths)
        raise ModelError(f"the folder holds several {models} ({names}); give the path of one")


def refuse_stand_in(start: bytes, subject: str = "it") -> None:
    for pattern, description in _STAND_INS.items():
        if re.match(pattern, start):
            raise ModelError(f"{subject} is {description}")


def _refuse_stand_ins(paths: Sequence[Path]) -> None:
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            refuse_stand_in(file.read(STAND_IN_BYTES), path.name)


def _at(path: Path) -> Original | Path:
    if path.name.lower().endswith(_ONNX_DATA):
        return path.with_name(path.name[: -len(".data")])
    if _is_onnx(path):
        return path
    _refuse_checkpoint(path)
    return next(filter(None, (format.find(path) for format in FORMATS)), path)


def _in_folder(folder: Path) -> Original | Path:
    """An ONNX file beside another format's model is taken to be made from it, and so comes second."""
    files = sorted(filter(Path.is_file, folder.iterdir()))
    originals: list[Original] = []
    complaints = []
    for format in FORMATS:
        try:
            originals += filter(None, [format.find(folder)])
        except ModelError as complaint:
            # One about a checkpoint must not hide a model. One about several models stands.
            if any(_is_model(format, file) for file in files):
                raise
            complaints.append(complaint)
    paths = [original.files[0] for original in originals] or list(filter(_is_onnx, files))
    refuse_several(paths, "models")
    if paths:
        return originals[0] if originals else paths[0]
    for file in files:
        _refuse_checkpoint(file)
    _refuse_stand_ins([file for file in files if file.suffix.lower() in _UNSURE])
    raise next(iter(complaints), ModelError(_NO_MODEL))


def _is_model(format: Format, file: Path) -> bool:
    try:
        return format.find(file) is not None
    except ModelError:
        return False


def _is_onnx(path: Path) -> bool:
    if path.suffix.lower() != ".pb" or not path.is_file():
        return path.suffix.lower() == ".onnx"
    # TensorFlow shares this suffix. Of its files, only a SavedModel begins with a version, and that is 1.
    with path.open("rb") as file:
        return b"\x08\x03" <= file.read(2) < b"\x09"


def _refuse_checkpoint(path: Path) -> None:
    if (description := _CHECKPOINTS.get(path.suffix.lower())) and path.is_file():
        raise ModelError(f"{path.name} is not an inference model, but {description}")
