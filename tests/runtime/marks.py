"""Marks for the tests that not every system can run."""

import sys

import pytest


def not_on_windows(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=f"Windows {reason}")


forks = not_on_windows("has no fork")
holds_its_file = not_on_windows("finds a model's file by name")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="this is of Linux")
