"""Weights that are used several times are stored once."""

import pytest
from engines import check, normal

from fusewright.ir import constant
from fusewright.ops.activations import relu
from fusewright.ops.convolution import Conv
from fusewright.ops.matmul import matmul
from fusewright.ops.window import Slide

LAYERS = {
    "product": (matmul, (5, 96), (96, 96)),
    "winograd": (Conv((Slide(3, pads=(1, 1)),) * 2, True, 1), (1, 16, 16, 32), (32, 32, 3, 3)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_equal_weights_are_stored_once_and_nearly_equal_ones_are_not(kind):
    layer, data_shape, shape = LAYERS[kind]
    weights = normal(*shape) / 16
    other = weights.copy()
    other.flat[1] += 1

    def stored_bytes(*arrays):
        def function(x):
            for array in arrays:
                x = relu(layer(x, constant(array.copy())))
            return x

        return check(function, normal(*data_shape)).program.weights.nbytes

    one = stored_bytes(weights)
    assert stored_bytes(weights, weights, weights) < 1.1 * one
    assert 1.9 * one < stored_bytes(weights, other, weights) < 2.1 * one
