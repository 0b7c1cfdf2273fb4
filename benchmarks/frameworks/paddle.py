"""Checks models that paddlepaddle 3.3 and 2.6 save against their own outputs.

    python -m benchmarks.frameworks.paddle [GROUP ...]

The first run installs both versions, each in an environment of its own, and saves the models in the cache.
"""

import argparse
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import fusewright
from benchmarks import sources
from benchmarks.frameworks.sweep import Case, sweep

REQUIREMENTS = {3: ["paddlepaddle==3.3.*", "setuptools"], 2: ["paddlepaddle==2.6.2", "numpy<2", "setuptools"]}
#: Only their networks are used, so they are installed with no more than those import.
TOOLKITS = ["paddledet==2.6.0", "paddleseg==2.8.0", "paddleclas==2.6.0", "paddlex==3.7.2"]
TOOLKITS_IMPORT = ["opencv-python-headless<4.11", "pyyaml", "requests", "scipy", "six", "tqdm", "typeguard"]
#: Each is described by the module `paddle_GROUP`. The small ones are also the fixtures of the tests.
SMALL, LARGE = ("operators", "programs"), ("vision", "suites")


def python(generation: int) -> Path:
    """The interpreter of the environment with that major version of Paddle."""
    return sources.environment(f"paddle-{generation}", *REQUIREMENTS[generation], *TOOLKITS_IMPORT)


def exported(generation: int, group: str, *names: str) -> Path:
    """The folder with a folder for each model of the group. Those named, or else all, exist afterwards."""
    folder, interpreter = sources.CACHE / f"paddle-{generation}-models" / group, python(generation)
    if group == "suites":
        sources.pip(interpreter, "install", "--no-deps", *TOOLKITS)
    roots = Path(__file__).parents[2], Path(fusewright.__file__).parents[1]
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, roots)),
        "PYTHONWARNINGS": "ignore",
        "GLOG_minloglevel": "2",
    }
    command = [interpreter, "-m", "benchmarks.frameworks.paddle_export", group, folder, *names]
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | settings)
    return folder


def model(generation: int, group: str, name: str) -> Path:
    """The folder of one model, such as `model(3, "vision", "resnet50")`, which takes 224×224 images."""
    return exported(generation, group, name) / name


def cases_in(folder: Path, label: str) -> Iterator[Case]:
    for each in sorted(folder.iterdir()):
        yield Case(f"{label} {each.name}", each, sorted(each.glob("*.npz")))


def write_fixtures(path: Path) -> None:
    with tarfile.open(path, "w:xz") as archive:
        for generation in REQUIREMENTS:
            for group in SMALL:
                for file in sorted(exported(generation, group).glob("*/*")):
                    if file.suffix != ".info":  # Paddle's own notes for training, in a pickle.
                        archive.add(file, f"{generation}/{file.parent.name}/{file.name}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"of {', '.join(SMALL + LARGE)}; all by default"
    )
    parser.add_argument("--fixtures", type=Path, metavar="FILE", help="only write the tests' archive")
    options = parser.parse_args(arguments)
    if unknown := set(options.groups).difference(SMALL, LARGE):
        parser.error(f"there is no group {min(unknown)!r}")
    if options.fixtures:
        write_fixtures(options.fixtures)
        return 0
    cases = [
        case
        for group in options.groups or SMALL + LARGE
        for generation in REQUIREMENTS
        for case in cases_in(exported(generation, group), f"{generation}.x")
    ]
    return 0 if sweep(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
