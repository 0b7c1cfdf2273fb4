"""Sequence, fused and quantized models. Paddle has no public function left for most of their operators."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import paddle
from paddle import nn, quantization, static
from paddle.quantization.observers import AbsmaxObserver

from benchmarks.frameworks.paddle_cases import GENERATION, Case, Input, Run, Sizes, floats, perturbed, traced
from fusewright.formats.paddle.files import LENGTHS
from fusewright.formats.paddle.oracle import Predictor


@dataclass(frozen=True)
class Sequences(Input):
    """`shape` is that of one row. All sequence inputs of a model have the same lengths."""

    has_single_rows: bool = False

    @property
    def declared(self) -> list[int]:
        return [-1, *self.shape]

    def arrays(self, name: str, random: np.random.Generator, sizes: Sizes) -> dict[str, np.ndarray]:
        padded = self.draw(random, [sizes["n"], sizes["t"], *self.shape])
        lengths = np.array([sizes["t"] - 1, sizes["t"], 1][: sizes["n"]])
        if self.has_single_rows:
            padded, lengths = padded[:, :1], np.ones_like(lengths)
        return {name: padded.astype(self.dtype), name + LENGTHS: lengths}


def stored(array: np.ndarray, dtype: str = "float32") -> static.Variable:
    start = nn.initializer.Assign(np.asarray(array, dtype))
    return static.create_parameter(list(np.shape(array)), dtype, default_initializer=start)


def weights(*shape: int) -> static.Variable:
    return stored(np.random.normal(0, 0.5, shape))


def apply(kind: str, result: str = "Out", **arguments: object) -> static.Variable:
    """One result of an operator, whose inputs and attributes go by their 2.x names."""
    block = static.default_main_program().global_block()
    described = paddle.base.framework.OpProtoHolder.instance().get_op_proto(kind)
    inputs = {slot.name: arguments.pop(slot.name) for slot in described.inputs if slot.name in arguments}
    outputs = {
        slot.name: block.create_var(dtype="int32" if slot.name == "MaxIndex" else "float32")
        for slot in described.outputs
        if slot.name == result or not slot.dispensable or slot.intermediate
    }
    block.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=arguments)
    return outputs[result]


def program(body: Callable[..., Sequence[static.Variable]], **inputs: Input) -> Case:
    """Paddle 3 builds these operators only in the older form, and can convert that.

    It runs `dequantize_linear` correctly only in that form too, and in eager mode.
    """

    def save_older(prefix: Path) -> None:
        main, startup = static.Program(), static.Program()
        with static.program_guard(main, startup):
            feeds = [
                static.data(name, x.declared, x.dtype, lod_level=int(isinstance(x, Sequences)))
                for name, x in inputs.items()
            ]
            results = list(body(*feeds))
        static.Executor().run(startup)
        static.save_inference_model(
            str(prefix), feeds, results, static.Executor(), program=main, clip_extra=False
        )

    def save_converted(prefix: Path) -> Run | None:
        with paddle.pir_utils.OldIrGuard():
            save_older(prefix)
            older = prefix.with_suffix(".pdmodel")
            main = paddle.pir.translate_to_pir(static.Program.parse_from_string(older.read_bytes()).desc)
        is_misread = any(op.name() == "pd_op.dequantize_linear" for op in main.global_block().ops)
        run = Predictor(older).run if is_misread else None
        older.unlink()
        paddle.base.core.serialize_pir_program(main, f"{prefix}.json")
        return run

    def save(prefix: Path) -> Run | None:
        with contextlib.ExitStack() as stack:
            paddle.enable_static()
            stack.callback(paddle.disable_static)
            return (save_older if GENERATION == 2 else save_converted)(prefix)

    return Case(save, inputs)


def sequences(words, x, user):
    embedded = apply("lookup_table", W=weights(9, 3), Ids=words)
    rows = apply("tanh", X=apply("mul", X=x, Y=weights(4, 3)) + embedded)
    spread = apply("sequence_expand", X=user, Y=x, ref_level=0)
    gates = apply("mul", X=apply("concat", X=[rows, spread], axis=1), Y=weights(5, 8))
    lstm = {"Input": gates, "Weight": weights(2, 8)}
    gru = {"Input": apply("mul", X=rows, Y=weights(3, 9)), "Weight": weights(3, 9), "Bias": weights(1, 9)}
    pooled = apply("sequence_pool", X=x * x, pooltype="SUM")
    return [
        *(
            apply("sequence_pool", X=rows, pooltype=kind, is_test=True)
            for kind in ("SUM", "AVERAGE", "SQRT", "MAX", "LAST", "FIRST")
        ),
        apply("sequence_conv", X=rows, Filter=weights(9, 2), contextLength=3, contextStart=-1),
        apply("sequence_conv", X=rows, Filter=weights(6, 2), contextLength=2, contextStart=1),
        apply("sequence_softmax", X=apply("mul", X=x, Y=weights(4, 1))),
        apply("lstm", "Hidden", Bias=weights(1, 14), **lstm),
        apply("lstm", "Cell", Bias=weights(1, 8), use_peepholes=False, is_reverse=True, **lstm),
        apply("lstm", "Hidden", Bias=weights(1, 14), H0=user, C0=user * 2, cell_activation="relu", **lstm),
        apply("gru", "Hidden", **gru),
        apply("gru", "Hidden", is_reverse=True, origin_mode=True, activation="relu", **gru),
        apply("cvm", "Y", X=pooled, CVM=user),
        apply("cvm", "Y", X=pooled, CVM=user, use_cvm=False),
    ]


def fused_sequences(x, counts, user):
    lstm = {"X": x, "WeightX": weights(3, 8), "WeightH": weights(2, 8)}
    gru = {"X": x, "WeightX": weights(3, 6), "WeightH": weights(2, 6), "Bias": weights(1, 6)}
    window = {"Filter": weights(9, 2), "Bias": weights(1, 2), "contextLength": 3, "contextStart": -2}
    return [
        apply("fusion_lstm", "Hidden", Bias=weights(1, 14), **lstm),
        apply("fusion_lstm", "Hidden", Bias=weights(1, 8), use_peepholes=False, is_reverse=True, **lstm),
        apply("fusion_gru", "Hidden", **gru),
        apply("fusion_gru", "Hidden", H0=user, is_reverse=True, **gru),
        apply("fusion_seqconv_eltadd_relu", X=x, **window),
        apply("fusion_seqpool_cvm_concat", X=[x * x, counts * counts], CVM=user),
        apply("fusion_seqpool_concat", X=[x, counts], pooltype="SQRT"),
    ]


def retired_sequences(x, user):
    """Operators that Paddle 3 no longer has."""
    layer = {"FCWeight": weights(5, 2), "FCBias": weights(1, 2), "fc_activation": "tanh"}
    return [apply("fusion_seqexpand_concat_fc", X=[x, user], **layer), apply("sequence_reverse", "Y", X=x)]


def older(x):
    """Operators and attributes of files from before 2.0, and dense fused ones."""
    return [
        apply("elementwise_add", X=x, Y=weights(2), axis=1),
        apply("elementwise_mul", X=x, Y=weights(2, 3, 1), axis=1),
        apply("matmul", X=x, Y=x, transpose_Y=True, alpha=0.5),
        apply("mul", X=x, Y=weights(12, 2), x_num_col_dims=2),
        apply("affine_channel", X=x, Scale=weights(2), Bias=weights(2), data_layout="NCHW"),
        apply("fill_constant_batch_size_like", Input=x, shape=[-1, 2], value=1.5, dtype=5),
        apply("pool2d", X=x, ksize=[9, 9], pooling_type="max", global_pooling=True),
        *(
            [
                apply("fc", Input=x, W=weights(24, 2), Bias=weights(2), activation_type="relu"),
                apply("fc", Input=x, W=weights(4, 2), in_num_col_dims=3),
                apply("lrn", X=x, n=3, alpha=0.3),
                apply("flatten2", X=x, axis=2),
                apply("nearest_interp", X=x, out_h=5, out_w=7, interp_method="nearest", align_corners=True),
                apply("bilinear_interp", X=x, scale=1.5, align_corners=False),
                apply("expand", X=x, expand_times=[1, 2, 1, 1]),
                apply("top_k", X=x, k=2),
            ]
            if GENERATION == 2
            else []
        ),
    ]


def fake_quantized(x):
    """The first generation: operators that round to a grid, around products of whole numbers."""
    scale, testing = stored([2.5]), {"is_test": True, "bit_length": 8}
    kernel, channel_scales = stored(np.random.randint(-127, 128, (3, 2, 2, 2))), stored([0.5, 1, 2])
    matrix = stored(np.random.randint(-127, 128, (4, 3)))
    moving = apply("fake_quantize_moving_average_abs_max", X=x, InScale=scale, **testing)
    ranged = apply("fake_quantize_range_abs_max", X=x, InScale=scale, **testing)
    per_channel = {"Scales": [channel_scales, scale], "quant_bits": [8, 8]}
    kinds = "fake_channel_wise_dequantize_max_abs", "fake_channel_wise_quantize_dequantize_abs_max"
    return [
        apply(kinds[0], X=nn.functional.conv2d(moving, kernel), **per_channel),
        apply(kinds[0], X=ranged @ matrix, quant_axis=1, x_num_col_dims=3, **per_channel),
        apply(kinds[0], X=kernel, Scales=[channel_scales], quant_bits=[8]) + x[0, 0, 0, 0],
        apply("fake_dequantize_max_abs", X=ranged @ matrix, Scale=scale, max_range=127.0**2),
        apply("fake_quantize_abs_max", X=x, bit_length=4),
        apply("fake_quantize_dequantize_abs_max", X=x),
        apply("fake_quantize_dequantize_moving_average_abs_max", X=x, InScale=scale, **testing),
        x @ apply(kinds[1], X=weights(4, 3), quant_axis=1),
        apply("moving_average_abs_max_scale", X=x, is_test=True) + 1,
    ]


def quantized() -> nn.Layer:
    """The second generation, `quantize_linear` and `dequantize_linear`, as calibration writes it."""
    layers = [nn.Conv2D(3, 8, 3), nn.ReLU(), nn.Conv2D(8, 8, 3, 2, groups=8), nn.Flatten(), nn.Linear(32, 5)]
    calibration = quantization.PTQ(
        quantization.QuantConfig(activation=AbsmaxObserver(), weight=AbsmaxObserver())
    )
    network = perturbed(nn.Sequential(*layers))
    network.eval()
    network = calibration.quantize(network)
    network(paddle.randn([4, 3, 8, 8]) * 0.7)
    return calibration.convert(network)


def linear_quantized(x):
    """The same with a scale for each channel, and with weights that are stored as whole numbers."""

    def scaled(kind, tensor, scales, axis, **options):
        zeros = stored(np.zeros(len(scales)))
        options |= {"quant_axis": axis, "is_test": True}
        if GENERATION == 3:
            bound = 2 ** (options.get("bit_length", 8) - 1)
            options |= {"qmin": -bound, "qmax": bound - 1}
        return apply(f"{kind}_linear", "Y", X=tensor, Scale=stored(scales), ZeroPoint=zeros, **options)

    def rounded(**options):
        return scaled("dequantize", scaled("quantize", x, [1.5], -1, **options), [1.5], -1, **options)

    kernel = scaled("dequantize", stored(np.random.randint(-127, 128, (3, 2, 2, 2))), [0.5, 1, 2], 0)
    matrix = scaled("dequantize", stored(np.random.randint(-127, 128, (4, 3))), [0.5, 1, 2], 1)
    return [
        nn.functional.conv2d(rounded(), kernel),
        rounded(round_type=1) @ matrix,
        rounded(only_observer=True) + 1,
        rounded(bit_length=4),
    ]


_WORDS = Sequences([1], "int64", lambda random, shape: random.integers(9, size=shape))
_IMAGES = floats("n", 2, 3, 4)

CASES = {
    "sequences": program(sequences, words=_WORDS, x=Sequences([4]), user=floats("n", 2)),
    "fused_sequences": program(fused_sequences, x=Sequences([3]), counts=Sequences([3]), user=floats("n", 2)),
    "older": program(older, x=_IMAGES),
    "fake_quantized": program(fake_quantized, x=_IMAGES),
    "linear_quantized": program(linear_quantized, x=_IMAGES),
    "quantized": traced(quantized, eager=True, x=floats(2, 3, 8, 8)),
}
if GENERATION == 2:
    _USERS = Sequences([2], has_single_rows=True)
    CASES["retired_sequences"] = program(retired_sequences, x=Sequences([3]), user=_USERS)
