"""ONNX Runtime's own operators, against its own kernels."""

import numpy as np
import pytest
from formats.onnx_support import TOLERANCE, assert_agrees, noise, opaque_nodes, oracle, single_node

import fusewright as fw
from fusewright.formats.onnx.reader import read_onnx
from fusewright.verify.compare import output_error

B, S, HEADS, WIDTH, PAST = 2, 3, 4, 16, 5
D = HEADS * WIDTH


def node(op_type, operands, outputs=1, **options):
    return single_node(op_type, operands, outputs, domain="com.microsoft", **options)


@pytest.fixture(params=[False, True], ids=["static", "dynamic"])
def check(request):
    return lambda *arguments, **options: assert_agrees(*node(*arguments, dynamic=request.param, **options))


def int32(values):
    return np.array(values, np.int32)


def rotation_tables(pairs):
    angles = noise(20, pairs)
    return [np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize(
    ("op_type", "extra", "attributes"),
    [
        ("Gelu", [], {}),
        ("FastGelu", [], {}),
        ("FastGelu", [noise(8)], {}),
        ("BiasGelu", [noise(8)], {}),
        ("QuickGelu", [], {}),
        ("QuickGelu", [], {"alpha": 1.0}),
    ],
)
def test_gelu(check, op_type, extra, attributes):
    check(op_type, [noise(B, S, 8) * 3, *extra], **attributes)


@pytest.mark.parametrize("skip", [(B, S, 8), (1, S, 8), (S, 8)])
@pytest.mark.parametrize(
    ("op_type", "parameters"),
    [("SkipLayerNormalization", n) for n in (1, 2, 3)]
    + [("SkipSimplifiedLayerNormalization", n) for n in (1, 2)],
)
def test_skip_norms(check, op_type, parameters, skip):
    operands = [noise(B, S, 8), noise(*skip, seed=1), *(noise(8, seed=n) for n in range(parameters))]
    check(op_type, operands, ["y", "", "", "sum"], epsilon=0.01)


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_norm(axis):
    operands = [noise(B, S, 8), noise(*(B, S, 8)[axis:])]
    assert_agrees(*single_node("SimplifiedLayerNormalization", operands, 2, axis=axis, epsilon=0.01))


@pytest.mark.parametrize("is_bare", [False, True])
def test_embed_layer_norm(check, is_bare):
    tokens, flags = int32([[1, 6, 2], [0, 3, 3]]), int32([[1, 1, 0], [1, 0, 0]])
    operands = [
        tokens,
        flags,
        noise(7, 8),
        noise(9, 8),
        noise(2, 8),
        noise(8),
        noise(8, seed=1),
        flags,
        tokens + 1,
    ]
    if is_bare:
        operands = [tokens, None, *operands[2:4], None, *operands[5:7]]
    check("EmbedLayerNormalization", operands, 3, fixed=(2, 3, 5, 6) if is_bare else range(2, 7))


@pytest.mark.parametrize(
    "attributes",
    [{"activation": name} for name in ("Relu", "Tanh", "Sigmoid")]
    + [
        {"activation": name, "activation_params": values}
        for name, values in (("LeakyRelu", [0.2]), ("Clip", [-0.5, 0.7]), ("HardSigmoid", [0.3, 0.4]))
    ],
    ids=str,
)
def test_fused_conv(check, attributes):
    operands = [noise(B, 4, 5, 5), noise(6, 2, 3, 3), noise(6), noise(B, 6, 5, 5)]
    check("FusedConv", operands, fixed=[1], group=2, pads=[1] * 4, **attributes)


def test_fused_gemm(check):
    check(
        "FusedGemm",
        [noise(3, 4), noise(5, 4), noise(5)],
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    )


@pytest.mark.parametrize(
    ("a", "b", "flags"),
    [
        ((2, 3, 4), (4, 5), []),
        ((2, 4, 3), (2, 5, 4), ["transA", "transB"]),
        ((3, 2, 6, 4), (4, 2, 6, 5), ["transBatchA", "transBatchB"]),
        ((4, 2, 3), (2, 4, 5), ["transBatchA", "transA"]),
        ((4,), (4, 5), ["transA"]),
    ],
)
def test_fused_matmul(check, a, b, flags):
    check("FusedMatMul", [noise(*a), noise(*b)], alpha=0.5, **dict.fromkeys(flags, 1))


def paddings(keys):
    flags = (noise(B, S, keys) > 0).astype(np.int32)
    flags[..., 0] = 1
    return {"none": None, "lengths": int32([keys, 2]), "keys": flags[:, 0], "pairs": flags}


@pytest.mark.parametrize("padding", paddings(S))
@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("past", [0, PAST])
def test_attention(check, padding, unidirectional, past):
    operands = [noise(B, S, 8), noise(8, 3 * D) / 3, noise(3 * D), paddings(past + S)[padding]]
    operands += [noise(2, B, HEADS, past, WIDTH)] if past else [None, noise(1, HEADS, S, S)]
    check("Attention", operands, 2 if past else 1, num_heads=HEADS, unidirectional=unidirectional)


def test_attention_with_narrower_values(check):
    operands = [noise(B, S, 8), noise(8, 2 * D + 8) / 3, noise(2 * D + 8)]
    check("Attention", operands, num_heads=HEADS, qkv_hidden_sizes=[D, D, 8], scale=0.1)


@pytest.mark.parametrize("padding", paddings(S))
@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("past", [0, PAST])
def test_multi_head_attention(check, padding, unidirectional, past):
    operands = [*(noise(B, S, D, seed=n) for n in range(3)), noise(3 * D), paddings(past + S)[padding]]
    operands += [noise(B, 1, S, past + S), *(noise(B, HEADS, past, WIDTH, seed=n) for n in range(2) if past)]
    check("MultiHeadAttention", operands, 3 if past else 1, num_heads=HEADS, unidirectional=unidirectional)


@pytest.mark.parametrize("shape", [(B, 7, D), (B, HEADS, 7, WIDTH)])
@pytest.mark.parametrize("queries", [1, S])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_cross_attention(check, shape, queries, unidirectional):
    operands = [noise(B, queries, D), noise(*shape), noise(*shape, seed=1)]
    check("MultiHeadAttention", operands, num_heads=HEADS, unidirectional=unidirectional)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("places", [np.array([4]), np.array([[3, 1, 0], [7, 8, 9]])], ids=["first", "each"])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((B, S, D), 8, {}),
        ((B, HEADS, S, WIDTH), 8, {}),
        ((B, S, D), 3, {"num_heads": HEADS, "rotary_embedding_dim": 6}),
    ],
)
def test_rotary_embedding(check, shape, pairs, attributes, places, interleaved):
    check(
        "RotaryEmbedding",
        [noise(*shape), places, *rotation_tables(pairs)],
        interleaved=interleaved,
        **attributes,
    )


def grouped_operands(count, buffer, lengths, *, packed=False):
    batch = len(lengths)
    new = [noise(batch, count, D), noise(batch, count, D // 2), noise(batch, count, D // 2, seed=1)]
    new = [np.concatenate(new, 2), None, None] if packed else new
    past = [None if buffer is None else noise(batch, HEADS // 2, buffer, WIDTH, seed=n) for n in range(2)]
    return [*new, *past, int32(lengths) - 1, int32(max(lengths))]


STAGES = {
    "prompt": (S, None, [S, S]),
    "prompt with an empty past": (S, 0, [S, S]),
    "padded prompt": (S, 0, [S, 1]),
    "token": (1, PAST, [PAST + 1, PAST + 1]),
    "tokens at different positions": (1, PAST, [PAST + 1, 3]),
    "token in a larger buffer": (1, 12, [4, 7]),
    "later prompt": (S, PAST, [PAST + S]),
}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
        # With both of these, ONNX Runtime takes another kernel, which fills padded rows differently.
        {"local_window_size": 2},
        {"softcap": 1.5, "scale": 0.4},
    ],
    ids=str,
)
def test_group_query_attention(check, stage, attributes):
    operands = grouped_operands(*STAGES[stage], packed="rotary_interleaved" in attributes)
    operands += rotation_tables(WIDTH // 2) if "do_rotary" in attributes else []
    check("GroupQueryAttention", operands, 3, num_heads=HEADS, kv_num_heads=HEADS // 2, **attributes)


@pytest.mark.parametrize("stage", ["prompt", "token", "later prompt"])
def test_group_query_attention_with_positions_and_a_bias(check, stage):
    count, _, lengths = STAGES[stage]
    places = np.arange(len(lengths) * count).reshape(-1, count) + 2
    operands = [
        *grouped_operands(*STAGES[stage]),
        *rotation_tables(WIDTH // 2),
        places,
        noise(1, HEADS, count, max(lengths)),
    ]
    check("GroupQueryAttention", operands, 3, num_heads=HEADS, kv_num_heads=HEADS // 2, do_rotary=1)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "reason"),
    [
        ("Attention", [noise(B, S, 8), noise(8, 3 * D)], {"do_rotary": 1}, "do_rotary"),
        ("Attention", [noise(B, S, 8), noise(8, 3 * D), None, int32([3, 2, 0, 1])], {}, "mask of shape"),
        ("MultiHeadAttention", [noise(B, S, HEADS, 3, WIDTH)], {}, "packed"),
        (
            "GroupQueryAttention",
            grouped_operands(S, 0, [S]),
            {"kv_num_heads": 2, "smooth_softmax": 1},
            "smooth_softmax",
        ),
        (
            "GroupQueryAttention",
            [*grouped_operands(S, 0, [S]), *[None] * 4, noise(HEADS)],
            {"kv_num_heads": 2},
            "input 11",
        ),
    ],
)
def test_an_option_that_is_not_implemented_is_never_ignored(op_type, operands, attributes, reason):
    model, _ = node(op_type, operands, num_heads=HEADS, **attributes)
    (opaque,) = opaque_nodes(read_onnx(model))
    assert reason in opaque.op.reason


def whole(dtype, *shape):
    """Of seven bits, which no kernel of ONNX Runtime's saturates on."""
    return (np.clip(noise(*shape) * 20, -63, 63) + 64 * (dtype == np.uint8)).astype(dtype)


@pytest.mark.parametrize("padding", ["none", "lengths", "keys"])
@pytest.mark.parametrize(("dtype", "columns", "past"), [(np.int8, (3 * D,), 0), (np.uint8, (), PAST)])
def test_quantized_attention(check, padding, dtype, columns, past):
    scales = np.float32(0.03), (np.abs(noise(*columns)) + 1) / np.float32(100)
    zeros = np.uint8(61), np.full(columns, 64 * (dtype == np.uint8), dtype)
    operands = [whole(np.uint8, B, S, 8), whole(dtype, 8, 3 * D), noise(3 * D), *scales]
    operands += [paddings(past + S)[padding], *zeros, *[noise(2, B, HEADS, past, WIDTH)] * bool(past)]
    check("QAttention", operands, 2 if past else 1, num_heads=HEADS, unidirectional=int(past > 0))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("dtype", "columns"), [(np.int8, (16,)), (np.uint8, ())])
def test_quantized_lstm(check, direction, dtype, columns):
    count = 2 if direction == "bidirectional" else 1
    scale = (np.abs(noise(count, *columns)) + 1) / 100
    zero = np.full(scale.shape, 64 * (dtype == np.uint8), dtype)
    operands = [
        noise(6, B, 5),
        whole(dtype, count, 5, 16),
        whole(dtype, count, 4, 16),
        noise(count, 32),
        None,
    ]
    operands += [
        noise(count, B, 4),
        noise(count, B, 4, seed=1),
        noise(count, 12),
        scale,
        zero,
        scale / 2,
        zero,
    ]
    check("DynamicQuantizeLSTM", operands, 3, fixed=(1, 2, 8, 9, 10, 11), hidden_size=4, direction=direction)


def test_packed_weights_may_be_inputs_too():
    operands = [noise(B, 32), whole(np.uint8, 6, 2, 8), noise(12), whole(np.uint8, 6)]
    attributes = {"K": 32, "N": 6, "bits": 4, "block_size": 16}
    model, inputs = node("MatMulNBits", operands, fixed=(1, 2, 3), **attributes)
    model.graph.input.extend(node("MatMulNBits", operands, **attributes)[0].graph.input[1:])
    engine = fw.compile(model)
    for given in (inputs, {**inputs, "in1": operands[1][::-1].copy()}):
        assert output_error(engine.run(given), oracle(model, given)) <= TOLERANCE
