"""Runs a TFLite model in LiteRT itself. It imports nothing of ours, so it runs where only LiteRT is."""

import importlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

PACKAGE = "ai_edge_litert"


class Session:
    """With LiteRT's default kernels even unless `optimize`, since only XNNPACK has MediaPipe's operators.

    `reference` chooses its plain kernels, whose distance from the default ones bounds an int8 model's error.
    """

    def __init__(
        self, path: Path, threads: int | None = None, optimize: bool = False, *, reference: bool = False
    ) -> None:
        litert = importlib.import_module(f"{PACKAGE}.interpreter")
        if path.is_dir():
            path = next(file for file in path.iterdir() if file.suffix.lower() == ".tflite")
        kernels = litert.OpResolverType.BUILTIN_REF if reference else litert.OpResolverType.AUTO
        self._interpreter = litert.Interpreter(
            str(path), num_threads=threads, experimental_op_resolver_type=kernels
        )
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self._inputs = {tensor["name"]: tensor["index"] for tensor in inputs}
        self._outputs = {tensor["name"]: tensor["index"] for tensor in outputs}
        for signature in self._interpreter._get_full_signature_list().values():
            # The first subgraph's signature, if it has one, gives the names that the model was exported with.
            if [set(signature[role].values()) for role in ("inputs", "outputs")] == [
                set(self._inputs.values()),
                set(self._outputs.values()),
            ]:
                self._inputs, self._outputs = signature["inputs"], signature["outputs"]
                break
        self._shapes: dict[str, tuple[int, ...]] | None = None

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        interpreter = self._interpreter
        if (shapes := {name: array.shape for name, array in inputs.items()}) != self._shapes:
            for name, shape in shapes.items():
                interpreter.resize_tensor_input(self._inputs[name], shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        interpreter.reset_all_variables()  # or a recurrent layer would start where the last call ended
        for name, array in inputs.items():
            interpreter.set_tensor(self._inputs[name], array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in self._outputs.items()}
