"""What each family of operators means. One function serves both generations."""

from fusewright.formats.paddle.operators import (  # noqa: F401  (they register their readers)
    activations,
    arithmetic,
    boxes,
    convolution,
    creation,
    indexing,
    layout,
    linear,
    movement,
    normalization,
    pooling,
    quantization,
    recurrent,
    reduction,
    sampling,
    sequences,
    slicing,
    suppression,
    variables,
)
