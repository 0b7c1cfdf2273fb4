"""Saves models with the installed Paddle, each in a folder with Paddle's outputs. See `paddle.py`."""

import argparse
import importlib
import multiprocessing
import shutil
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", help="the module that describes the models, without its 'paddle_'")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="all of the group's by default")
    arguments = parser.parse_args()
    for name, case in importlib.import_module(f"{__package__}.paddle_{arguments.group}").CASES.items():
        folder = arguments.folder / name
        if name in (arguments.names or [name]) and not folder.exists():
            unfinished = arguments.folder / "unfinished" / name
            shutil.rmtree(unfinished.parent, ignore_errors=True)
            # Paddle and its toolkits keep settings in globals, which must not reach the next model.
            child = multiprocessing.get_context("fork").Process(target=case.export, args=[unfinished])
            child.start()
            child.join()
            if child.exitcode:
                sys.exit(f"Paddle could not save {name}")
            unfinished.rename(folder)
            unfinished.parent.rmdir()


if __name__ == "__main__":
    main()
