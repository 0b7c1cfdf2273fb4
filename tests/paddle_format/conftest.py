"""Models that paddlepaddle 3.3 and 2.6 saved, with their outputs.

`python -m benchmarks.frameworks.paddle --fixtures tests/paddle_format/fixtures.tar.xz` writes them again.
"""

import shutil
import tarfile
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).with_name("fixtures.tar.xz")


def pytest_generate_tests(metafunc):
    if "saved_name" in metafunc.fixturenames:
        with tarfile.open(ARCHIVE) as archive:
            names = {name.rpartition("/")[0] for name in archive.getnames()}
        metafunc.parametrize("saved_name", sorted(names))


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A folder with `GENERATION/NAME` for each model."""
    folder = tmp_path_factory.mktemp("paddle")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=["2", "3"])
def folder(request, saved, tmp_path):
    """A model of either generation that a test may damage."""
    return Path(shutil.copytree(saved / request.param / "transformer", tmp_path / "modèle de test"))
