"""Runs a TFLite model in LiteRT itself. It imports nothing of ours, so it runs where only LiteRT is."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

PACKAGE = "ai_edge_litert"


class Session:
    """Uses LiteRT's default kernels, since only they have MediaPipe's operators.

    `reference` chooses its plain ones, whose distance from those bounds an int8 model's error. LiteRT rounds
    float activations that meet integer weights; unless `optimize`, it gets such weights as floats instead.
    """

    def __init__(
        self, path: Path, threads: int | None = None, optimize: bool = False, *, reference: bool = False
    ) -> None:
        litert = importlib.import_module(f"{PACKAGE}.interpreter")
        if path.is_dir():
            path = next(file for file in path.iterdir() if file.suffix.lower() == ".tflite")
        kernels = litert.OpResolverType.BUILTIN_REF if reference else litert.OpResolverType.AUTO
        content = path.read_bytes() if optimize else _with_float_weights(path.read_bytes())
        self._interpreter = litert.Interpreter(
            model_content=content, num_threads=threads, experimental_op_resolver_type=kernels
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


def _with_float_weights(content: bytes) -> bytes:
    """The model in which no operator that computes in floats has integer weights."""
    schema = importlib.import_module(f"{PACKAGE}.schema_py_generated")
    model, types = schema.ModelT.InitFromPackedBuf(content), schema.TensorType
    stored = len(model.buffers)
    for graph in model.subgraphs:
        for operator in graph.operators or ():
            operator.inputs = list(operator.inputs)
            tensors = {
                place: graph.tensors[index] for place, index in enumerate(operator.inputs) if index >= 0
            }
            is_float = any(tensor.type == types.FLOAT32 for tensor in tensors.values())
            for place, tensor in tensors.items() if is_float else ():
                if (
                    tensor.type in (types.INT8, types.INT4)
                    and (weights := _real(tensor, model, types)) is not None
                ):
                    operator.inputs[place] = len(graph.tensors)
                    graph.tensors.append(schema.TensorT(tensor.shape, buffer=len(model.buffers)))
                    model.buffers.append(schema.BufferT(weights.astype(np.float32).ravel().view(np.uint8)))
    if len(model.buffers) == stored:
        return content
    builder = importlib.import_module("flatbuffers").Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _real(tensor: Any, model: Any, types: Any) -> np.ndarray | None:
    """The numbers that dense, symmetric weights stand for."""
    data, scaling = model.buffers[tensor.buffer].data, tensor.quantization
    if data is None or tensor.sparsity or not scaling or scaling.scale is None or np.any(scaling.zeroPoint):
        return None
    if tensor.type == types.INT4:
        data = np.column_stack([data << 4, data]).view(np.int8) >> 4
    integers = data.view(np.int8).ravel()[: np.prod(tensor.shape)].reshape(tensor.shape)
    others = tuple(axis for axis in range(integers.ndim) if axis != scaling.quantizedDimension)
    return np.asarray(integers * np.expand_dims(scaling.scale, others))
