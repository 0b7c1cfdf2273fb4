"""Runs a frozen graph or a SavedModel in TensorFlow itself.

This module also runs where only TensorFlow is installed, so it imports nothing of ours. The reader takes
the choice of inputs and outputs from here, so that the two agree.
"""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

PACKAGE = "tensorflow"


#: A node of these kinds is no output, even if nothing reads it.
_NEVER_OUTPUTS = ("Assert", "Const", "NoOp", "Placeholder", "PlaceholderWithDefault", "Exit", "Switch")


def output_nodes(nodes: Sequence[Any]) -> list[Any]:
    """A frozen graph does not say what its outputs are, so they are the nodes that nothing reads."""
    read = {name.removeprefix("^").partition(":")[0] for node in nodes for name in node.input}
    return [node for node in nodes if node.name not in read and node.op not in _NEVER_OUTPUTS]


def output_names(node: Any, count: int) -> list[str]:
    """Those of an output node with `count` results. A batch norm's further results serve only training."""
    return [node.name, *(f"{node.name}:{n}" for n in range(1, count) if "BatchNorm" not in node.op)]


def serving_graph[T](graphs: Sequence[T], tags: Iterable[Sequence[str]]) -> T:
    return next((graph for graph, its in zip(graphs, tags) if list(its) == ["serve"]), graphs[0])


def serving_signatures(names: Iterable[str]) -> list[str]:
    """The signatures that could be the model's, of which there should be one."""
    public = sorted(name for name in names if not name.startswith("__"))
    return ["serving_default"] if "serving_default" in public else public


class Session:
    """Runs only nodes that our reader has checked: those behind the outputs, and the restoring ones."""

    def __init__(self, path: Path, threads: int | None = None, optimize: bool = False) -> None:
        self._tf = importlib.import_module(PACKAGE).compat.v1
        config = self._tf.ConfigProto(intra_op_parallelism_threads=threads or 0, device_count={"GPU": 0})
        config.graph_options.rewrite_options.disable_meta_optimizer = not optimize
        self._session = self._tf.Session(graph=self._tf.Graph(), config=config)
        folders = (path, path.parent, path.parent.parent)
        is_frozen = path.is_file() and path.name != "saved_model.pb" and path.stem != "variables"
        folder = None if is_frozen else next((f for f in folders if (f / "saved_model.pb").is_file()), None)
        if folder:
            self._inputs, self._outputs = self._load_saved(folder)
        else:
            self._inputs, self._outputs = self._load_frozen(
                next(path.glob("*.pb")) if path.is_dir() else path
            )

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = self._session.run(self._outputs, {self._inputs[name]: inputs[name] for name in inputs})
        return {name: np.asarray(results[name]) for name in self._outputs}

    def _load_frozen(self, path: Path) -> tuple[dict[str, str], dict[str, Any]]:
        graph = self._tf.GraphDef.FromString(path.read_bytes())
        self._import(graph)
        outputs: dict[str, Any] = {}
        for node in output_nodes(graph.node):
            results = self._session.graph.get_operation_by_name(node.name).outputs
            outputs.update(zip(output_names(node, len(results)), results))
        return {node.name: f"{node.name}:0" for node in graph.node if node.op == "Placeholder"}, outputs

    def _load_saved(self, folder: Path) -> tuple[dict[str, str], dict[str, Any]]:
        messages = importlib.import_module("tensorflow.core.protobuf.saved_model_pb2")
        graphs = messages.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
        meta = serving_graph(graphs, (graph.meta_info_def.tags for graph in graphs))
        self._import(meta.graph_def)
        if (saver := meta.saver_def).restore_op_name:
            prefix = folder / "variables" / "variables"
            self._session.run(saver.restore_op_name, {saver.filename_tensor_name: str(prefix)})
        signature = meta.signature_def[serving_signatures(meta.signature_def)[0]]
        inputs, outputs = (
            {name: tensors[name].name for name in sorted(tensors)}
            for tensors in (signature.inputs, signature.outputs)
        )
        return inputs, outputs

    def _import(self, graph: Any) -> None:
        for node in graph.node:
            node.device = ""
        with self._session.graph.as_default():
            self._tf.import_graph_def(graph, name="")
