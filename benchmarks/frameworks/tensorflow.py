"""Checks Keras applications and MediaPipe's models against TensorFlow and LiteRT.

python -m benchmarks.frameworks.tensorflow [resnet50 mobilenetv3 efficientnet mediapipe]
"""

import argparse
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import fusewright as fw
from benchmarks import sources
from benchmarks.frameworks.sweep import Case, sweep

REQUIREMENTS = ["tensorflow-cpu==2.22.1", "ai-edge-litert==2.4.1"]
FOLDER = sources.CACHE / "tensorflow-models"
EXPORT = "benchmarks.frameworks.tensorflow_export"
ROOT = Path(__file__).parents[2]

#: Each takes `x`, which is `[batch, 224, 224, 3]` from 0 to 255.
APPLICATIONS = ["resnet50", "mobilenetv3", "efficientnet"]
FORMATS = ["saved_model", "frozen.pb", "float.tflite", "int8.tflite"]
#: pose_landmark_full is left out: on it, LiteRT's own kernels are more than the limit apart.
MEDIAPIPE = [
    "face_detection_short_range",
    "face_detection_full_range_sparse",
    "face_landmark",
    "hand_landmark_full",
    "hand_landmark_lite",
    "hand_recrop",
    "iris_landmark",
    "palm_detection_full",
    "palm_detection_lite",
    "pose_detection",
    "selfie_segmentation",
    "selfie_segmentation_landscape",
]
UNSUPPORTED = "face_landmark_with_attention"
ITS_OPERATORS = ["Landmarks2TransformMatrix", "TransformLandmarks", "TransformTensorBilinear"]


def python() -> Path:
    """The interpreter of an environment with TensorFlow and LiteRT."""
    return sources.environment("tensorflow", *REQUIREMENTS)


def run_in_environment(module: str, *arguments: str | Path) -> None:
    sources.call("env", f"PYTHONPATH={ROOT}:{ROOT / 'src'}", python(), "-m", module, *arguments)


def model(group: str, file_name: str) -> Path:
    """A file of an application, such as `model("resnet50", "frozen.pb")`, or of "mediapipe"."""
    folder = FOLDER / group
    if not folder.exists():
        staged = folder.with_suffix(".partial")
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(parents=True)
        if group in APPLICATIONS:
            run_in_environment(EXPORT, staged, "--application", group)
        else:
            _fetch_mediapipe(staged)
        staged.rename(folder)
    return folder / file_name


def _fetch_mediapipe(folder: Path) -> None:
    def fetch(name: str) -> None:
        sources.from_wheel("mediapipe==0.10.14", f"{name}.tflite")(folder / f"{name}.tflite")

    for name in MEDIAPIPE:
        fetch(name)
    sources.from_wheel("matplotlib==3.10.0", "grace_hopper.jpg")(folder / "portrait.jpg")
    run_in_environment(EXPORT, folder)
    fetch(UNSUPPORTED)  # Only now, since LiteRT cannot run it either.


def cases(group: str) -> Iterator[Case]:
    is_keras = group in APPLICATIONS
    names = FORMATS if is_keras else [f"{n}.tflite" for n in MEDIAPIPE]
    for name in names:
        path = model(group, name)
        yield Case(f"{group}/{name}", path, sorted(path.parent.glob(f"{name}.*.npz")), is_keras)


def lists_unsupported_operators() -> bool:
    try:
        fw.compile(model("mediapipe", f"{UNSUPPORTED}.tflite"))
    except fw.UnsupportedError as error:
        print(f"\n{error}")
        return all(name in str(error) for name in ITS_OPERATORS)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=[*APPLICATIONS, "mediapipe"])
    parser.add_argument("--fixtures", action="store_true", help="write the tests' small models instead")
    arguments = parser.parse_args()
    if arguments.fixtures:
        run_in_environment("tests.tensorflow_format.make_fixtures")
        return
    groups = arguments.groups
    if unknown := set(groups) - {*APPLICATIONS, "mediapipe"}:
        parser.error(f"there is no group {unknown.pop()!r}")
    passed = sweep(case for group in groups for case in cases(group))
    sys.exit(0 if ("mediapipe" not in groups or lists_unsupported_operators()) and passed else 1)


if __name__ == "__main__":
    main()
