"""Finds the files of a SavedModel or a frozen graph, given its folder or any of them."""

from pathlib import Path

from fusewright.errors import ModelError
from fusewright.formats.naming import refuse_several

SAVED_MODEL = "saved_model.pb"
#: The place of a SavedModel's weights within its folder, without their suffixes.
VARIABLES = Path("variables", "variables")

_FROZEN = (".pb", ".graphdef")
_KERAS = (".keras", ".h5", ".hdf5")
#: A GraphDef starts with a node, its function library or its versions. An ONNX model starts otherwise.
_FIRST_BYTES = (b"\x0a", b"\x12", b"\x22")
_EXPORT = 'export an inference model with `model.export("folder")` in Keras, or with `tf.saved_model.save`'


def model_files(path: Path) -> list[Path] | None:
    """The graph, then any weights. None if `path` is no TensorFlow model."""
    if folder := _saved_model_folder(path):
        return [folder / SAVED_MODEL, *sorted((folder / VARIABLES.parent).glob(f"{VARIABLES.name}.*"))]
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    graphs = list(filter(_is_frozen, files))
    refuse_several(graphs, "frozen graphs")
    if not graphs:
        for file in files:
            _refuse_relative(file)
    return graphs or None


def _saved_model_folder(path: Path) -> Path | None:
    folder = path.parent if path.stem == VARIABLES.name and path.is_file() else path
    if folder.name in (SAVED_MODEL, VARIABLES.parent.name):
        folder = folder.parent
    return folder if (folder / SAVED_MODEL).is_file() else None


def _is_frozen(path: Path) -> bool:
    if path.suffix.lower() not in _FROZEN or path.name == "fingerprint.pb" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(1) in _FIRST_BYTES


def _refuse_relative(file: Path) -> None:
    """Raises for what TensorFlow and Keras save besides inference models."""
    suffix = file.suffix.lower()
    if suffix in _KERAS:
        raise ModelError(f"{file.name} is a Keras training file, which has no graph; load it and {_EXPORT}")
    if suffix == ".pbtxt":
        raise ModelError(f"{file.name} is a graph as text; write it again with `as_text=False`")
    if suffix in (".index", ".ckpt") or suffix.startswith(".data-") or Path(f"{file}.index").is_file():
        raise ModelError(
            f"{file.name} belongs to a TensorFlow training checkpoint, with no {SAVED_MODEL} to go with it; "
            f"restore it and {_EXPORT}"
        )
