"""What TensorFlow's operators mean. TFLite's are read through these too, where they mean the same."""

from fusewright.formats.tensorflow.operators import (  # noqa: F401  (they register their meanings)
    arithmetic,
    blocks,
    detection,
    images,
    indexing,
    layers,
    movement,
)
from fusewright.formats.tensorflow.operators.call import MEANINGS, Call

__all__ = ["MEANINGS", "Call"]
