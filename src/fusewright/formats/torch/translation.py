"""Has PyTorch's exporter spell a program in ONNX, and refuses what that would silently lose."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import onnx
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from fusewright.errors import UnsupportedError
from fusewright.formats.network import Network
from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.torch.attention import TRANSLATIONS
from fusewright.formats.torch.programs import explaining, input_names, output_names
from fusewright.ir import Array

# On every export, it warns of each operator of torchvision's if that is not installed.
logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Translation:
    #: It reads the weights without holding them, so protobuf's limit on size does not apply.
    model: onnx.ModelProto
    weights: Mapping[str, Array]

    @classmethod
    def of(cls, program: ExportedProgram) -> Self:
        _refuse_complex(program)
        with (
            explaining(
                UnsupportedError, "PyTorch cannot export it to ONNX", "rewrite that part of the model"
            ),
            warnings.catch_warnings(),
        ):
            # The exporter copies one of PyTorch's own deprecated objects.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            result = torch.onnx.export(
                program,
                dynamo=True,
                optimize=False,
                verbose=False,
                custom_translation_table=TRANSLATIONS,
                input_names=input_names(program),
                output_names=list(filter(None, output_names(program))),
            )
        assert result and result.exported_program
        _refuse_mutation(result.exported_program)
        stored = result.model.graph.initializers
        weights = {
            name: value.const_value.numpy().copy() for name, value in stored.items() if value.const_value
        }
        stored.clear()
        return cls(result.model_proto, weights)

    def network(self, values: Mapping[str, Array] | None = None) -> Network:
        """`values` makes some of the inputs constants."""
        return read_onnx(self.model, weights={**self.weights, **(values or {})})


def _refuse_complex(program: ExportedProgram) -> None:
    """The exporter would give such a tensor a further axis."""
    graph, names = program.graph, set(input_names(program))
    inputs = (node for node in graph.find_nodes(op="placeholder") if node.name in names)
    for node in (*inputs, *graph.output_node().all_input_nodes):
        if isinstance(tensor := node.meta.get("val"), torch.Tensor) and tensor.is_complex():
            raise UnsupportedError(f"{node.name!r} is complex; pass it in or out through torch.view_as_real")


def _refuse_mutation(program: ExportedProgram) -> None:
    specs = program.graph_signature.output_specs
    if changed := [spec.target for spec in specs if spec.kind != OutputKind.USER_OUTPUT and spec.target]:
        raise UnsupportedError(
            f"each call changes {changed[0]!r} in place, and an engine holds no state; call .eval() if the "
            "module is in training mode, return the new value, or use torch.compile(backend='fusewright')"
        )
