"""A target is a list of passes, and a question that is asked before any rewrite: may this node be added?"""

from collections.abc import Callable
from dataclasses import dataclass

from fusewright.ir import Graph, Node
from fusewright.passes.activations import fuse_activations
from fusewright.passes.affine import fold_affine
from fusewright.passes.common import merge_common
from fusewright.passes.control import hoist_invariants, simplify_control
from fusewright.passes.decompose import expose_layout, inline_imported
from fusewright.passes.discarded import skip_discarded
from fusewright.passes.kernels import expose_epilogues, keep_attention, pad_thin_inputs
from fusewright.passes.layout import channels_last
from fusewright.passes.movement import fuse_repeats
from fusewright.passes.normalization import fuse_norms
from fusewright.passes.padding import fold_padding
from fusewright.passes.quantized import fuse_quantized, keep_quantized, narrow_products, unpack_in_kernel
from fusewright.passes.requantization import merge_scales, round_in_place
from fusewright.passes.simplify import fold_views, simplify, widen_weights
from fusewright.passes.transformer import explain_attention, fuse_transformer, pack_projections, share_heads
from fusewright.rewrite import Pass, Rewriter


@dataclass(frozen=True)
class Target:
    name: str
    passes: tuple[Pass, ...]
    supports: Callable[[Node], bool] = lambda node: True

    def rewrite(self, graph: Graph) -> Rewriter:
        """Changes `graph`, and returns the record of the edits."""
        rewriter = Rewriter(graph, self.supports)
        for each in self.passes:
            each.run(rewriter)
        return rewriter


# The phases that every engine has. A back end puts its own passes between them.
OPENING = (inline_imported, simplify, simplify_control, fold_padding, keep_quantized, simplify)
#: Large patterns come before the passes that would break them up.
FUSION = (
    *(unpack_in_kernel, widen_weights, simplify, merge_common),
    *(fuse_activations, fuse_norms, fold_affine, fold_padding, fuse_repeats),
)
LAYOUT = (expose_layout, simplify, channels_last)
ATTENTION = (
    *(fuse_transformer, explain_attention, simplify, skip_discarded, merge_common),
    *(share_heads, pack_projections),
)
EXPOSURE = (keep_attention, simplify, simplify_control, hoist_invariants, expose_epilogues)
CLOSING = (fold_views, simplify, merge_common)

CPU = Target(
    "cpu",
    (
        *(*OPENING, fuse_quantized, narrow_products),
        *(*FUSION, pad_thin_inputs),
        *(*LAYOUT, narrow_products),
        *(*ATTENTION, merge_scales, round_in_place),
        *(*EXPOSURE, *CLOSING),
    ),
)
