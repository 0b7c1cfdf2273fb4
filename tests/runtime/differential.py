"""Compares a compiled model with ONNX Runtime."""

import numpy as np
from engines import assert_same

import fusewright as fw
from fusewright.verify.oracle import Oracle


def agreeing(model, *input_sets, hosted=False):
    """An engine that has given the oracle's answers. Each of `input_sets` is in the order of the inputs."""
    engine, oracle = fw.compile(model), Oracle(model.SerializeToString(), threads=1)
    for values in input_sets:
        inputs = named(model, values)
        assert_same(engine.run(inputs), oracle.run(inputs))
    assert any(step.kind == "host" for step in engine.steps) == hosted
    return engine


def named(model, values):
    return {declared.name: np.asarray(value) for declared, value in zip(model.graph.input, values)}
