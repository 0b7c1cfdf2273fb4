import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of the models that `make_fixtures.py` wrote."""
    folder = tmp_path_factory.mktemp("tensorflow")
    shutil.unpack_archive(Path(__file__).with_name("fixtures.tar.xz"), folder, filter="data")
    return folder
