"""The targets that end in an ONNX file."""

from collections.abc import Callable
from dataclasses import dataclass

from fusewright.errors import InputError
from fusewright.formats.onnx.dialect import Dialect
from fusewright.formats.onnx.trial import Spellings
from fusewright.ir import Node
from fusewright.ir.graph import producers, upstream
from fusewright.ir.types import F16, F32
from fusewright.ops.activations import Activation
from fusewright.ops.composite import Composite
from fusewright.ops.resize import Resize
from fusewright.ops.transformer import Attention, Rotary
from fusewright.passes.activations import factor_gates, fuse_activations
from fusewright.passes.affine import fold_affine
from fusewright.passes.affine_forward import affine_as_norm, fold_affine_forward
from fusewright.passes.branches import merge_branches
from fusewright.passes.common import merge_common
from fusewright.passes.control import hoist_invariants, simplify_control
from fusewright.passes.decompose import decompose
from fusewright.passes.float_weights import dequantize_weights
from fusewright.passes.layers import as_multi_head, as_rotary_embedding, fuse_layers, fuse_residual_norms
from fusewright.passes.layout import cancel_transposes
from fusewright.passes.movement import fuse_repeats, merge_movement, split_slices
from fusewright.passes.normalization import fuse_norms
from fusewright.passes.padding import expand_dilations, fold_padding
from fusewright.passes.products import fuse_gemm, fuse_sequences
from fusewright.passes.simplify import simplify
from fusewright.passes.transformer import fuse_transformer
from fusewright.rewrite import Pass, Proposal, Rewriter, Rule, op

lower_unwritable = Pass(
    "lower_unwritable", "Decomposes the operators that the opset or the allow-list lacks."
)
#: Marks the places where a user's rules run: on the graph as it was exported, and once it is recognised.
own_rules = Pass("own_rules", "Applies the rules that were passed to optimize or compile.")


@lower_unwritable.sweep
def decompose_unwritable(rewriter: Rewriter) -> None:
    def decompose_unwritable(node: Node, composite: Composite) -> Proposal:
        return None if rewriter.supports(node) else composite.decompose(*node.inputs)

    rewriter.apply([Rule(op(Composite, name="composite"), decompose_unwritable)])


@dataclass(frozen=True)
class FileTarget:
    name: str
    passes: tuple[Pass, ...]
    microsoft: bool = False

    def supports(self, opset: int, dialect: Dialect) -> Callable[[Node], bool]:
        """Whether a rewrite may add a node: only one that the file can hold, and that runtimes implement."""
        spellings, lowers_all = Spellings(opset, dialect), decompose in self.passes

        def supports(node: Node) -> bool:
            if lowers_all and isinstance(node.op, Composite):
                return True  # It is on its way to the primitives.
            if isinstance(node.op, Attention | Rotary):
                layer = (as_multi_head if isinstance(node.op, Attention) else as_rotary_embedding)(node)
                known = set(producers(node.inputs))
                parts = upstream(producers([layer]), skip=lambda n: n.attached or n in known) if layer else ()
                return bool(layer) and all(map(supports, parts))
            if isinstance(node.op, Activation) and not node.attached and node.output.dtype not in (F16, F32):
                return False
            if isinstance(node.op, Resize) and not node.attached and not _is_widely_run(node.op):
                return False
            return node in spellings

        return supports


def _is_widely_run(resize: Resize) -> bool:
    """ONNX lets any axis be interpolated, but runtimes expect a matrix, or images in a usual layout."""
    kept = tuple(stretch is None for stretch in resize.stretches)
    if resize.mode == "nearest" or len(kept) <= 2 or kept[:2] == (True, True):
        return True
    return resize.mode == "linear" and len(kept) == 4 and kept[0] and kept[-1]


_CLEANED = (simplify, simplify_control, merge_common, own_rules)
#: Products over repeated parts need their Expand nodes, and branches their slices and nested concatenations.
_TIDIED = (
    fuse_sequences,
    merge_branches,
    fuse_repeats,
    cancel_transposes,
    merge_movement,
    simplify,
    cancel_transposes,
    simplify,
    fold_padding,
)
_FOLDED = (fold_affine, fold_affine_forward, fold_affine, factor_gates)
_FINISHED = (simplify, hoist_invariants, simplify_control, merge_common, split_slices)
_FUSED = (
    *(
        *_CLEANED,
        lower_unwritable,
        fuse_activations,
        fuse_norms,
        own_rules,
        *_TIDIED,
        merge_movement,
        simplify,
    ),
    *(fuse_transformer, simplify, fuse_layers, merge_movement, simplify, *_FOLDED, fuse_gemm, affine_as_norm),
)

FILE_TARGETS = {
    target.name: target
    for target in (
        FileTarget("onnx", (*_FUSED, *_FINISHED)),
        FileTarget("onnxruntime", (*_FUSED, *_FINISHED), microsoft=True),
        FileTarget(
            "primitives", (*_CLEANED, *_FOLDED, decompose, simplify, *_TIDIED, simplify_control, merge_common)
        ),
    )
}
#: For a model that goes on to the engine, which has passes of its own.
RULES_ONLY = FileTarget("rules", (*_CLEANED, fuse_activations, fuse_norms, own_rules))
#: This runs before the target's passes, so that they can fold what follows into the weights.
OPTIONAL_FIRST = (dequantize_weights,)
#: These run after them. On a CPU, ONNX Runtime is slower with either.
OPTIONAL_LAST = (expand_dilations, fuse_residual_norms)
OPTIONAL_PASSES = {each.name: each for each in (*OPTIONAL_FIRST, *OPTIONAL_LAST)}


def file_target(name: str) -> FileTarget:
    if name not in FILE_TARGETS:
        raise InputError(f"there is no target {name!r}; choose from {', '.join(FILE_TARGETS)}")
    return FILE_TARGETS[name]
