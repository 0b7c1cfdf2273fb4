"""The passes of other frameworks, and which of ours do their work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Origin:
    name: str
    passes: tuple[str, ...]
    how: str
    project: str = "Paddle"


_EPILOGUE = ("fold_affine", "expose_epilogues")
_ATTENTION = ("fuse_transformer", "fuse_layers")
_LAYER = ("fuse_norms", "fuse_activations", *_ATTENTION)

ORIGINS = (
    Origin(
        "graph_pattern_detector", (), "Patterns are expressions; see [own rules](optimize.md#your-own-rules)."
    ),
    Origin("infer_clean_graph", (), "A graph holds only what its outputs depend on."),
    Origin("graph_viz", (), "`--dump-after PASS=FILE.dot`, and `inspect --dot`."),
    Origin("graph_to_program", (), "The writer orders the nodes and gives each value one name."),
    Origin("GpuPassStrategy", (), "A target is a list of passes: `--target`."),
    Origin("kGpuLowerPrecisionPasses", (), "The same list serves half precision; rules check the type."),
    Origin("CutlassTeller", (), "A target is asked before each rewrite whether it supports the new nodes."),
    Origin("conv_elementwise_add_fuse", ("fold_affine",), "The addend becomes the bias."),
    Origin("conv_elementwise_add_act_fuse", _EPILOGUE, "One kernel in the engine."),
    Origin("conv_elementwise_add2_act_fuse", _EPILOGUE, "One kernel in the engine, residual included."),
    Origin("conv2d_trans_filter_dilations_nxn_to_1x1", ("expand_dilations",), "For dilations below 8."),
    Origin("Conv2D + Squeeze + BiasAdd", ("fold_affine_forward",), "The bias passes any view.", "Grappler"),
    Origin("Conv2D + FusedBatchNorm", ("fold_affine",), "The statistics go into the weights.", "Grappler"),
    Origin("fused_conv2d_add_act_layout_transfer", ("channels_last",), "In the engine, for every type."),
    Origin("transfer_layout_elim", ("simplify", "cancel_transposes"), "Opposite transposes meet and cancel."),
    Origin("ToFormatBase", ("channels_last",), "Each operator says how a layout passes it.", "MindSpore"),
    Origin("DecreaseTransposeAlgo", ("cancel_transposes",), "Regions turn if that saves any.", "MindSpore"),
    Origin(
        "constant_folding", ("simplify",), "Never random operators or quantized weights; growth is capped."
    ),
    Origin(
        "auto_mixed_precision",
        (),
        "`--precision f16` or `bf16`; see [precision](optimize.md#lower-precision).",
    ),
    Origin(
        "trt_delete_weight_dequant_linear_op", ("dequantize_weights",), "Zero points and blocks included."
    ),
    Origin("identity_op_clean", ("simplify",), "A round trip through a narrower type stays."),
    Origin("relu6_fuse", ("fuse_activations",), "Becomes Clip, with the exact bounds."),
    Origin("silu_fuse", ("fuse_activations",), "Swish from opset 24; QuickGelu for ONNX Runtime."),
    Origin("fc_fuse", ("fuse_gemm",), "Gemm. In the engine, the activation joins its kernel."),
    Origin("transpose_flatten_concat_fuse", ("merge_branches",), "One transpose, after the concatenation."),
    Origin(
        "preln_residual_bias_fuse",
        ("fuse_residual_norms",),
        "SkipLayerNormalization, for the onnxruntime target.",
    ),
    Origin("multihead_matmul_fuse", _ATTENTION, "Attention from opset 23, with the observed scale."),
    Origin("fused_multi_transformer_encoder", _LAYER, "A layer is its norms, attention, products and GELU."),
    Origin("fused_multi_transformer_decoder", _LAYER, "The same, with keys and values joined to a cache."),
    Origin("fc_lstm_fuse", ("fuse_sequences",), "The product and bias go into the LSTM's input weights."),
    Origin("fc_gru_fuse", ("fuse_sequences",), "The same for a GRU. Initial states stay."),
    Origin("attention_lstm_fuse", ("fuse_sequences", "hoist_invariants"), "The sequence is scored once."),
    Origin("seq_concat_fc_fuse", ("fuse_sequences",), "An expanded part is multiplied once per sequence."),
    Origin("fusion_seqconv_eltadd_relu", ("fuse_sequences", "fold_padding"), "One Conv, with bias and pads."),
    Origin(
        "fusion_seqpool_cvm_concat", ("merge_branches",), "The pooled rows are stacked; one CVM serves all."
    ),
)
