import re

import numpy as np
import pytest
from bad_input.test_names import INPUTS, NAME, named

import fusewright as fw
from fusewright.cuda.kernels import source


def test_no_name_reaches_the_source_of_a_kernel(monkeypatch):
    texts, make = [], source.Source
    monkeypatch.setattr(
        source, "Source", lambda name, text, *rest: texts.append(text) or make(name, text, *rest)
    )
    engine = fw.compile(named(), device="cuda")
    assert engine.run(INPUTS)[f"{NAME}y"].tolist() == [[9, 2]]
    assert texts
    assert not any("marker" in text for text in texts)
    with pytest.raises(fw.Error, match=re.escape(repr(f"{NAME}Gather"))):
        engine.run({**INPUTS, f"{NAME}i": np.array([7])})
