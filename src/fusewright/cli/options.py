"""The arguments and options that several commands share, and how their values are read."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusewright.errors import InputError

ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A file or folder: ONNX, Paddle, TensorFlow, TFLite or PyTorch.")
]
InputFiles = Annotated[
    list[str] | None,
    Option("--input", "-i", metavar="NAME=FILE", help="Read an input from a .npy file. Repeatable."),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape", metavar="NAME:SIZES", help="Pin an input to one shape, as in x:1,3,224,224. Repeatable."
    ),
]
TestShapes = Annotated[
    list[str] | None,
    Option("--test-shape", metavar="NAME:SIZES", help="Use this shape without pinning it. Repeatable."),
]
Device = Annotated[str, Option("--device", metavar="NAME", help="cpu or cuda.")]
Threads = Annotated[
    int | None, Option("--threads", min=1, metavar="N", help="By default, one per available processor.")
]
Trust = Annotated[bool, Option("--trust", help="Load a .pt2 file, which can run any code.")]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]


def parse_shapes(texts: Iterable[str] | None) -> dict[str, tuple[int, ...]]:
    """Reads `x:1,3,224,224`. A name may itself hold colons, as TensorFlow's do."""
    pairs = []
    for text in texts or ():
        found = re.fullmatch(r"(.+):([0-9]{1,18}(?:,[0-9]{1,18})*)?", text)
        if not found:
            raise InputError(f"{text!r} is not a shape. Write a name and its sizes, as in x:1,3,224,224.")
        pairs.append((found[1], tuple(map(int, found[2].split(","))) if found[2] else ()))
    return _by_name(pairs)


def parse_input_files(texts: Iterable[str] | None) -> dict[str, Path]:
    """Reads `x=a.npy`."""
    pairs = []
    for text in texts or ():
        name, _, file = text.partition("=")
        if not name or not file:
            raise InputError(f"{text!r} is not an input. Write a name and a file, as in x=image.npy.")
        pairs.append((name, Path(file)))
    return _by_name(pairs)


def _by_name[Value](pairs: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for name, value in pairs:
        if name in values:
            raise InputError(f"Input {name!r} is given twice. Give it once.")
        values[name] = value
    return values
