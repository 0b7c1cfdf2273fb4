"""A framework's answer to some inputs, as an `.npz` file. It needs only NumPy, so exporters can write it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

FLOAT_LIMIT = 1e-4


@dataclass(frozen=True)
class Recording:
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    #: The largest error that passes. For int8 it is the spread between the framework's own kernels.
    limit: float = FLOAT_LIMIT

    def save(self, path: Path) -> None:
        arrays = {f"input:{name}": array for name, array in self.inputs.items()}
        arrays |= {f"output:{name}": array for name, array in self.outputs.items()}
        np.savez_compressed(path, limit=self.limit, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            inputs, outputs = (
                {key.removeprefix(role): arrays[key] for key in arrays if key.startswith(role)}
                for role in ("input:", "output:")
            )
            return cls(inputs, outputs, float(arrays["limit"]))
