"""What Paddle itself is trusted with. It is not installed here."""

from types import SimpleNamespace

import numpy as np
import pytest

import fusewright as fw
from fusewright.formats.paddle.messages import SCHEMA
from fusewright.formats.paddle.oracle import Predictor, Session


def test_it_gets_no_program_with_an_operator_that_was_only_skipped(saved, tmp_path):
    program = SCHEMA.parse("Program", (saved / "2" / "lists" / "inference.pdmodel").read_bytes())
    program.blocks[0].operations.add(kind="save")
    (path := tmp_path / "inference.pdmodel").write_bytes(program.SerializeToString())
    assert fw.load(path).outputs
    with pytest.raises(NotImplementedError, match="would also run save"):
        Session(path)


def test_sequences_of_one_step_are_not_told_from_pooled_rows():
    handle = SimpleNamespace(copy_to_cpu=lambda: np.ones((2, 3)), lod=lambda: [[0, 1, 2]])
    predictor = Predictor.__new__(Predictor)
    predictor._predictor = SimpleNamespace(get_output_handle=lambda _: handle)
    with pytest.raises(NotImplementedError, match="one step"):
        predictor._output("y", {(0, 1, 2): np.ones((2, 1), bool)})
