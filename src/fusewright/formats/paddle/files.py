"""Finds the program and the weights of a model, given its folder, either file or their prefix."""

from pathlib import Path

from fusewright.errors import ModelError
from fusewright.formats.naming import refuse_several

#: What the name of a sequence input gains, for the input that holds its lengths.
LENGTHS = ".lengths"

_WEIGHTS = ".pdiparams"
#: A program in both forms is read from the newer.
_PROGRAMS = (".json", ".pdmodel")
_CHECKPOINTS = (".pdparams", ".pdopt", ".pdstates", ".pdema")
#: The names from before files had suffixes.
_OLD_PROGRAM, _OLD_WEIGHTS = "__model__", "__params__"
#: Found near the start of a 3.x program, unlike other JSON.
_MAGIC = b'"base_code"'


def model_files(path: Path) -> list[Path] | None:
    """The program, then the weights if there are any. None if `path` is no Paddle model."""
    if path.is_dir():
        return _in_folder(path)
    if not path.exists() and (programs := [p for s in _PROGRAMS if (p := Path(f"{path}{s}")).is_file()]):
        path = programs[0]
    suffix = path.suffix.lower()
    if suffix in _CHECKPOINTS:
        raise _checkpoint(path)
    if suffix == _WEIGHTS or path.name == _OLD_WEIGHTS:
        return [_program_of(path), path]
    if not _is_program(path):
        return None
    # Only the program can tell whether it needs weights.
    return [path, *filter(Path.is_file, [weights_of(path)])]


def looks_like_program(data: bytes) -> bool:
    """A 2.x program starts with a block, and has an operator called "feed"."""
    return _MAGIC in data[:256] or (data.startswith(b"\x0a") and b"\x04feed" in data)


def weights_of(program: Path) -> Path:
    """Where the weights of a program belong."""
    if program.name == _OLD_PROGRAM:
        return program.with_name(_OLD_WEIGHTS)
    return next(iter(_siblings(program, _WEIGHTS)), program.with_suffix(_WEIGHTS))


def _siblings(path: Path, suffix: str) -> list[Path]:
    """The files that differ from `path` only in having this suffix, in either case."""
    return [file for file in map(path.with_suffix, (suffix, suffix.upper())) if file.is_file()]


def _is_program(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return path.suffix.lower() == ".pdmodel" or path.name == _OLD_PROGRAM
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MAGIC in file.read(256) or weights_of(path).is_file()


def _program_of(weights: Path) -> Path:
    if not weights.is_file():
        raise ModelError(f"there is no file {weights}; give the model's folder or one of its files")
    candidates = [file for suffix in _PROGRAMS for file in _siblings(weights, suffix)]
    if weights.name == _OLD_WEIGHTS:
        candidates = list(weights.parent.glob(_OLD_PROGRAM))
    if not candidates:
        raise ModelError(
            f"{weights.name} holds only weights; put the program that was exported with it, "
            f"{weights.stem}.json or {weights.stem}.pdmodel, in the same folder"
        )
    return candidates[0]


def _in_folder(folder: Path) -> list[Path] | None:
    files = sorted(file for file in folder.iterdir() if file.is_file())
    # For one name, ".json" sorts first and so wins.
    programs = {file.stem: file for file in reversed(files) if _is_program(file)}
    refuse_several(sorted(programs.values()), "Paddle models")
    parts = [file for suffix in (_WEIGHTS, *_CHECKPOINTS) for file in files if file.suffix.lower() == suffix]
    return next(map(model_files, [*programs.values(), *parts]), None)


def _checkpoint(path: Path) -> ModelError:
    return ModelError(
        f"{path.name} is a Paddle training checkpoint, which has no program; export an inference model "
        "with paddle.jit.save, or with your toolkit's export_model script"
    )
