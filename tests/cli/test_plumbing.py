from pathlib import Path

import numpy as np
import pytest

from fusewright.cli.arrays import write_outputs
from fusewright.cli.display import print_table
from fusewright.cli.options import parse_shapes
from fusewright.cli.text import shapes_text
from fusewright.errors import Error


def test_shapes_may_be_scalar_or_empty_and_names_may_hold_colons():
    assert parse_shapes(["input:0:1,3", "rate:", "past:0"]) == {"input:0": (1, 3), "rate": (), "past": (0,)}


def test_inputs_that_share_a_shape_are_listed_once():
    shapes = {"ids": (1, 7), "mask": (1, 7), "rate": (), **{f"past.{n}": (1, 3, 0) for n in range(60)}}
    assert shapes_text(shapes) == "ids and mask [1, 7], rate [], past.0 and 59 more [1, 3, 0]"


def test_any_output_name_survives():
    outputs = {name: np.array(index) for index, name in enumerate(["file", "allow_pickle", "/head/y:0", "é"])}
    write_outputs(Path("out.npz"), outputs)
    with np.load("out.npz") as archive:
        assert dict(archive) == outputs


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(monkeypatch):
    def fill_the_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", fill_the_disk)
    Path("out.npz").write_text("old")
    before = set(Path().iterdir())
    with pytest.raises(Error, match=r"out\.npz: No space"):
        write_outputs(Path("out.npz"), {"y": np.zeros(1)})
    assert Path("out.npz").read_text() == "old"
    assert set(Path().iterdir()) == before


def test_names_cannot_style_or_control_the_terminal(capsys):
    print_table("[red]title", ["name"], [["[/bold]:smile:\x1b[2J"]])
    out = capsys.readouterr().out
    assert "[red]title" in out
    assert r"[/bold]:smile:\x1b[2J" in out
