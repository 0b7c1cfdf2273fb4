"""What `bench` and `inspect` compile, and the inputs that they time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import fusewright as fw
from fusewright.cli import options
from fusewright.cli.arrays import read_inputs
from fusewright.cli.samples import read_sample_folder
from fusewright.errors import InputError
from fusewright.runtime.precision import CPU_PRECISIONS, PrecisionRequest
from fusewright.verify.inputs import generate_inputs


@dataclass(frozen=True)
class Workload:
    pinned: Mapping[str, tuple[int, ...]]
    test_shapes: Mapping[str, tuple[int, ...]]
    given: Mapping[str, np.ndarray]
    request: PrecisionRequest

    @classmethod
    def from_options(
        cls,
        input_files: Iterable[str] | None,
        shapes: Iterable[str] | None,
        test_shapes: Iterable[str] | None,
        precision: str,
        tolerance: float | None,
        sample_folder: Path | None,
    ) -> Workload:
        return cls(
            options.parse_shapes(shapes),
            options.parse_shapes(test_shapes),
            read_inputs(options.parse_input_files(input_files)),
            PrecisionRequest.checked(precision, tolerance, read_sample_folder(sample_folder), CPU_PRECISIONS),
        )

    def inputs_for(self, engine: fw.Engine) -> dict[str, np.ndarray]:
        """Those that are not given are random, or else the first sample's. The engine is tried on them."""
        shapes = {**self.pinned, **self.test_shapes, **{name: x.shape for name, x in self.given.items()}}
        sample = self.request.samples[0] if self.request.samples and not shapes else {}
        made_up = generate_inputs(engine.inputs, shapes)
        inputs = {**made_up, **sample, **self.given}
        try:
            engine.run(inputs)
        except InputError as error:
            if made_up.keys() <= {*sample, *self.given}:
                raise
            raise InputError(f"{error}. Choose the inputs with --test-shape or --input.") from error
        return inputs
