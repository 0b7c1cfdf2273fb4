"""Small models that use many operators each, through Paddle's public functions and layers."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import ops

from benchmarks.frameworks.paddle_cases import (
    GENERATION,
    Input,
    floats,
    function,
    indices,
    layer,
    perturbed,
    traced,
    uniform,
)


def boxes(*shape: int | str) -> Input:
    """Corners within an image of 32 pixels."""

    def draw(random: np.random.Generator, sizes: list[int]) -> np.ndarray:
        low = random.uniform(0, 16, (*sizes, 2))
        return np.concatenate([low, low + random.uniform(2, 16, low.shape)], -1)

    return Input((*shape, 4), draw=lambda random, sizes: draw(random, sizes[:-1]))


def activations(x, p):
    x = x * 3
    return [
        *(F.relu(x), F.relu6(x), F.leaky_relu(x, 0.3), F.elu(x, 0.7), F.selu(x), F.celu(x, 1.5), F.gelu(x)),
        *(F.gelu(x, True), F.sigmoid(x), F.hardsigmoid(x), F.hardsigmoid(x, 0.2, 0.4), F.hardswish(x)),
        *(F.swish(x), F.silu(x), F.mish(x), F.softplus(x), F.softplus(x, 2, 3), F.softsign(x)),
        *(F.hardtanh(x, -2, 1), F.hardshrink(x, 1), F.softshrink(x, 1), F.tanhshrink(x), F.log_sigmoid(x)),
        *(F.thresholded_relu(x, 0.5), paddle.stanh(x), F.softmax(x, 0), F.log_softmax(x), x.tanh()),
        *(x.exp(), x.expm1(), x.abs(), x.sign(), x.floor(), x.ceil(), x.trunc(), x.erf(), x.square()),
        *(((x * 2).floor() / 2).round(), x.sin(), x.cos(), x.atan(), x.sinh(), x.cosh(), x.asinh()),
        *(p.log(), p.log2(), p.log10(), p.log1p(), p.sqrt(), p.rsqrt(), p.reciprocal(), p.tan(), p.asin()),
        *(p.acos(), p.atanh(), (p + 1).acosh(), p.logit(0.2), x.clip(-1, 2), x.clip(min=p.min())),
        F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
    ]


def arithmetic(x, y, i):
    j, big = i.abs() + 1, x > 0.2
    return [
        *(x + y, x - y, x * y, x / y, y**x, x**2, y**0.5, x % y, x.maximum(y), x.minimum(y), x.fmax(y)),
        *(i % 4, i // 4, i // j, i % -j, i * 2 + 1, paddle.scale(x, 2, 3, bias_after_scale=False)),
        *(x < y, x <= y, x > y, x >= y, i == j, i != j, big & (x < y), big | (x < -y), ~big, i & j, i ^ j),
        *(big.logical_xor(x < y), big.logical_not(), paddle.where(big, x, -x), x.astype("int32")),
        *(x.log().isnan(), (1 / x.floor()).isinf(), x.log().isfinite(), paddle.add_n([x, x, x * x])),
        *(paddle.lerp(x, y, 0.3), paddle.atan2(x, x.flip(1)), x.masked_fill(big, 2.0)),
    ]


def reductions(x, y):
    big = x > 0.5
    return [
        *(x.sum(), x.sum([0, -1]), x.mean(1, keepdim=True), x.mean(), x.max(-1), x.min([0, 1]), x.prod(1)),
        *(x.amax(0), big.any(1), big.all(0), big.sum(2), x.logsumexp(1), x.norm(2, 1), x.norm(1, -1)),
        *(x.norm(3, 1), x.norm(np.inf, 1), x.norm("fro", [1, 2]), F.normalize(x), x.var(1), x.argmax()),
        *(x.argmax(1), x.argmin(-1, keepdim=True, dtype="int32"), x.cumsum(1), x.cumsum(), x.argsort(1)),
        *(x.sort(descending=True), *x.topk(2), *x.topk(2, 1, largest=False), x @ y, x @ y[:, 0]),
        *(paddle.matmul(x, x, transpose_y=True), paddle.matmul(y, y, transpose_x=True)),
        *(paddle.bmm(x, x.transpose([0, 2, 1])), paddle.einsum("abc,cd->dab", x, y), y.dot(y)),
        *([paddle._C_ops.fc(x, y, y[0], 2, "relu", False)] if GENERATION == 3 else []),
        paddle.addmm(y[0].reshape([1, 2]), x[0], y, 0.5, 2.0),
    ]


def shapes(x):
    n, t = paddle.shape(x)[0], paddle.shape(x)[2]
    return [
        *(x.reshape([0, -1]), x.reshape([n, 2, 2 * t]), x.reshape([-1, t]), x.flatten(), x.flatten(1)),
        *(x.unsqueeze([0, -1]), x.unsqueeze([3, 1]).squeeze(1), x.squeeze(1), x.transpose([2, 0, 1])),
        *(paddle.concat([x, x[:, :1]], 1), paddle.stack([x, -x], -1), *x.split([1, -1], 1), *x.chunk(2, 1)),
        *(x.unbind(1)[2], paddle.unstack(x, 1)[1], x[:, 1], x[-1, 1:100, :-1], x[:, ::2, ::-1]),
        *(x[:, :, 1 : t - 1], x[:, 3:0:-2], x[..., None, -2:], x[:, :1].tile([2, 1, 1, 2])),
        *(x[:1, :, :1].expand([n, -1, t]), x[:, :1].expand_as(x), x.flip([0, 2]), x.roll([1, -2], [1, 2])),
        *(x.roll(3), x.tril(1), x.triu(-1), x.repeat_interleave(2, 1), x.numel(), paddle.ones_like(x)),
        *(paddle.full([n, 2], 1.5), paddle.full([2], t, "int32"), paddle.arange(1, t * 2, 2)),
        *(paddle.arange(t, dtype="float32"), paddle.linspace(0, 1, t), paddle.eye(3, 2)),
        *paddle.meshgrid(paddle.arange(n), paddle.arange(t)),
        *(paddle.to_tensor([[1.5, -2]]) + x[0, 0, 0], F.pad(x, [0, 1, 1, 0, 2, 1], value=2.0)),
    ]


def indexing(x, i, k):
    rows, first = x[0], paddle.to_tensor([2, 0])
    column = paddle.to_tensor([[1], [0], [2], [1]])
    assigned, copied, masked, placed = x + 0, x + 1, x + 2, x + 3
    assigned[:, 1:3, ::2] = 5.0
    copied[:, 2] = x[:, 0]
    if GENERATION == 3:  # Paddle Inference 2.6 loses the elements that these leave alone.
        masked[x > 0] = 0.5
        placed[:, first] = x[:, :2]
    return [
        *(x.gather(k, 1), rows.gather(k.unsqueeze(1)), rows.gather_nd(i), x.index_select(k, 1), rows[k]),
        *(x[:, 0].index_sample(i), x[:, 1].take_along_axis(i, 1), rows[i[:, 0], i[:, 1]], x[:, k]),
        *(
            rows.put_along_axis(column, rows[:, :1] * 2, 1),
            rows.put_along_axis(column, rows[:, 1:2], 1, "add"),
        ),
        *(rows.scatter(first, x[1, :2]) + 1, rows.scatter(k, rows.gather(k) + 1, overwrite=False) + 1),
        *(paddle.scatter_nd_add(rows, i, x[:, 0, 0]), x.masked_select(x > 0), (x > 0).nonzero(), x[x < 0]),
        *(F.one_hot(k, 5), F.embedding(i, rows, padding_idx=1), F.sequence_mask(k + 1, 6)),
        *(
            F.sequence_mask(k + 1, dtype="float32"),
            k.unique(),
            assigned + 1,
            copied + 1,
            masked + 1,
            placed + 1,
        ),
    ]


def pooling(x):
    last = x.transpose([0, 2, 3, 1])
    return [
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 3, 2, ceil_mode=True), F.max_pool2d(x, 2, 3, "SAME")),
        *(F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, exclusive=False), F.avg_pool2d(x, 3, 2, "SAME")),
        *(F.avg_pool2d(x, 2, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True, exclusive=False)),
        *(F.avg_pool2d(x, 3, 2, "SAME", exclusive=False), F.max_pool2d(x, [3, 2], 2, [0, 1, 1, 0])),
        *(F.avg_pool2d(x, 2, 2, 1, ceil_mode=True, exclusive=False), F.max_pool1d(x[:, :, 0], 2)),
        *(F.max_pool2d(last, 2, data_format="NHWC"), F.adaptive_avg_pool2d(last, 1, "NHWC")),
        *(F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, [3, 4]), F.adaptive_max_pool2d(x, [2, 3])),
        *(F.adaptive_avg_pool2d(x[:, :, :6, :4], 2), F.avg_pool3d(x.unsqueeze(1), [1, 2, 3])),
        *F.max_pool2d(paddle.concat([x, -x], 1), 3, 3, 1, return_mask=True),
    ]


def interpolation(x, y):
    results = []
    for mode, corners, alignment in [
        ("nearest", False, 0),
        ("bilinear", False, 0),
        ("bilinear", False, 1),
        ("bilinear", True, 0),
        ("bicubic", False, 0),
        ("bicubic", True, 0),
    ]:
        options = {"mode": mode, "align_corners": corners, "align_mode": alignment}
        results += [
            F.interpolate(x, scale_factor=2, **options),
            F.interpolate(x, scale_factor=[1.5, 0.7], **options),
            F.interpolate(x, [1, 6], **options),
            F.interpolate(y, paddle.shape(x)[2:], **options),
        ]
    return [
        *results,
        F.interpolate(
            x.transpose([0, 2, 3, 1]), [5, paddle.shape(x)[2]], mode="bilinear", data_format="NHWC"
        ),
        F.interpolate(x[0], [7], mode="linear", data_format="NCW"),
        F.interpolate(x.unsqueeze(0), [2, 3, 4], mode="trilinear", data_format="NCDHW"),
    ]


def images(x, theta):
    grid = F.affine_grid(theta, [1, 4, 3, 2])
    return [
        *(F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2), F.maxout(x, 2)),
        *(F.pad(x, [1, 0, 2, 1], mode) for mode in ("constant", "reflect", "replicate", "circular")),
        *(F.pad(x, [1, 0, 0, 1], data_format="NHWC"), F.unfold(x, 2, [2, 1], [1, 0]), grid),
        *(F.grid_sample(x, grid), F.grid_sample(x, grid, "nearest", "border", align_corners=False)),
        F.grid_sample(x, F.affine_grid(theta, [1, 4, 2, 2], False), "bilinear", "reflection", False),
        F.local_response_norm(x, 3, 0.5),
    ]


class Layers(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.LayerList(
            [
                nn.Conv2D(2, 2, 3, 2, "SAME"),
                nn.Conv2D(2, 2, 2, 1, "SAME", dilation=2),
                nn.Conv2D(2, 4, [3, 2], [2, 1], [1, 0, 0, 1], groups=2),
                nn.Conv2D(2, 2, 3, 1, 2, dilation=2, groups=2),
                nn.Conv2D(2, 1, 3, padding="VALID"),
                nn.Conv2DTranspose(2, 1, 2, 2),
                nn.Conv2DTranspose(2, 2, 3, 2, 1, output_padding=1, groups=2),
                nn.Conv2DTranspose(2, 1, 3, padding="SAME"),
                nn.BatchNorm2D(2),
                nn.InstanceNorm2D(2),
                nn.GroupNorm(1, 2),
                nn.PReLU(2),
                nn.PReLU(),
            ]
        )
        self.last = nn.LayerList(
            [
                nn.Conv2D(2, 1, 3, padding=1, data_format="NHWC"),
                nn.BatchNorm2D(2, data_format="NHWC"),
                nn.GroupNorm(2, 2, data_format="NHWC"),
                nn.Linear(2, 3),
                nn.LayerNorm(2, epsilon=1e-3),
            ]
        )
        self.line, self.volume = nn.Conv1D(2, 3, 3, padding=1), nn.Conv3D(2, 1, [1, 2, 2])
        self.deform, self.offsets = ops.DeformConv2D(2, 2, 2), nn.Conv2D(2, 12, 2)

    def forward(self, x):
        corner = x[:, :, :3, 0].reshape([-1, 2, 3])
        last, offsets = x.transpose([0, 2, 3, 1]), self.offsets(x)
        return [
            *(each(x) for each in self.first),
            *(each(last) for each in self.last),
            *(self.line(x[:, :, 0]), self.volume(x.unsqueeze(2)), F.layer_norm(corner, [2, 3])),
            self.deform(x, offsets[:, :8], F.sigmoid(offsets[:, 8:])),
            self.deform(x, offsets[:, :8]),
        ]


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, num_layers=2, direction="bidirect")
        self.gru = nn.GRU(3, 4, direction="bidirect")
        self.plain = nn.SimpleRNN(3, 3, activation="relu", time_major=True)

    def forward(self, x, lengths):
        y, (hidden, memory) = self.lstm(x)
        short, state = self.lstm(x, (memory, hidden), lengths)
        return [y, hidden, memory, short, *state, *self.gru(x, None, lengths), *self.plain(x)]


class Decoder(nn.Layer):
    """A cell that is run over a sequence, then one that attends and feeds back its choice, as in OCR."""

    def __init__(self):
        super().__init__()
        self.encoder, self.cell = nn.RNN(nn.GRUCell(3, 4)), nn.LSTMCell(4 + 5, 4)
        self.letters = nn.Linear(4, 5)

    def forward(self, x):
        features, hidden = self.encoder(x)
        memory, letter = paddle.zeros_like(hidden), paddle.zeros([paddle.shape(x)[0]], "int64")
        scores = paddle.zeros([paddle.shape(x)[0], 6, 5])
        for place in range(paddle.full([], 6, "int64")):
            context = (F.softmax(features @ hidden.unsqueeze(2), 1) * features).sum(1)
            _, (hidden, memory) = self.cell(
                paddle.concat([context, F.one_hot(letter, 5)], 1), (hidden, memory)
            )
            logits = self.letters(hidden)
            scores[:, place], letter = logits, logits.argmax(1)
        return scores


class Transformer(nn.Layer):
    """An encoder with ERNIE's embeddings, mask and pooler."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8, padding_idx=0), nn.Embedding(8, 8)
        self.types, self.norm, self.pooler = nn.Embedding(2, 8), nn.LayerNorm(8), nn.Linear(8, 8)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), 2)

    def forward(self, input_ids, token_type_ids):
        ones = paddle.ones_like(input_ids)
        mask = ((input_ids == 0).astype("float32") * -1e4).unsqueeze([1, 2])
        x = self.words(input_ids) + self.places(ones.cumsum(-1) - ones) + self.types(token_type_ids)
        y = self.encoder(self.norm(x), mask)
        return y, self.pooler(y[:, 0]).tanh()


class Control(nn.Layer):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(2, 2)

    def forward(self, x):
        if x.sum() > 0:
            y, part = x * 2, x[:1]
        else:
            y, part = x.exp(), x[:, :1]
        if paddle.shape(x)[0] > 2:
            y = y + 1
        state, count = x[:, :2], paddle.zeros([], "int64")
        while state.abs().sum() < 20:
            if count % 2 == 0:
                state = state + self.step(state).tanh()
            state, count = state * 1.5, count + 1
        filled, grown = paddle.zeros_like(x), x[:, :1]
        for column in range(paddle.shape(x)[1]):
            filled[:, column] = x[:, column] + grown.sum(1)
            grown = paddle.concat([grown, y[:, column].unsqueeze(1)], 1)
        return y, part, state, count, filled, grown


def lists(x):
    rows, positive = [], []
    for row in range(paddle.shape(x)[0]):
        rows.append(x[row] * 2)
        positive.append(x[row].masked_select(x[row] > 0) if GENERATION == 2 else x[row].abs())
    return paddle.stack(rows, 1), paddle.concat(positive), rows[0], positive[1]


def anchors(x, size):
    image = paddle.zeros([1, 3, 20, 30])
    priors, variances = ops.prior_box(x, image, [4.0, 6.0], [8.0, 9.0], [2.0, 1.0], flip=True, clip=True)
    others = ops.prior_box(x, image, [4.0], [8.0], [3.0], steps=[3, 4], min_max_aspect_ratios_order=True)[0]
    priors, variances = priors.reshape([-1, 4])[:4], variances.reshape([-1, 4])[:4]
    offsets = x[:, :, 0, 0].reshape([-1, 4, 4])
    return [
        *ops.yolo_box(x[:, :14], size, [10, 13, 16, 30], 2, 0.4, 8),
        *ops.yolo_box(x, size, [10, 13, 16, 30], 2, 0.4, 8, False, scale_x_y=1.1, iou_aware=True),
        *(priors, variances, others, ops.box_coder(priors, variances, offsets, "decode_center_size")),
        ops.box_coder(priors * 30, [0.1, 0.1, 0.2, 0.2], offsets, "decode_center_size", False),
        ops.box_coder(priors, variances, priors[:3], "encode_center_size"),
    ]


def multiclass_nms(corners, scores, counts=None, **options):
    """PaddleDetection's suppression, which Paddle has no public function for."""
    defaults = {"score_threshold": 0.3, "nms_top_k": 8, "keep_top_k": 6, "nms_threshold": 0.3}
    options = defaults | {"normalized": False, "nms_eta": 1.0, "background_label": -1} | options
    if GENERATION == 3:
        return paddle._C_ops.multiclass_nms3(corners, scores, counts, *options.values())
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    dtypes = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {slot: helper.create_variable_for_type_inference(dtype) for slot, dtype in dtypes.items()}
    inputs = {"BBoxes": corners, "Scores": scores} | ({} if counts is None else {"RoisNum": counts})
    helper.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=options)
    return outputs.values()


def suppression(corners, scores):
    by_class = paddle.stack([corners[0], corners[0] + 2, corners[0] * 0.5], 1)
    counts = paddle.stack([paddle.full([], 2, "int32"), paddle.shape(corners)[1].astype("int32") - 2])
    everything = {"nms_top_k": -1, "keep_top_k": -1}
    return [
        *multiclass_nms(corners, scores),
        *multiclass_nms(corners, scores, normalized=True, background_label=1, **everything),
        *multiclass_nms(corners, scores, score_threshold=2.0),
        *multiclass_nms(by_class, scores[0].t(), counts, nms_top_k=-1, background_label=2),
        *ops.matrix_nms(corners, scores, 0.2, 0.3, 8, 6, return_index=True),
        *ops.matrix_nms(corners, scores, 0.2, 0.1, -1, -1, True, 2.0, -1, False),
        ops.nms(corners[0], 0.2),
    ]


def proposals(x, priors):
    size, unit = paddle.to_tensor([[30.0, 28], [25, 32]]), paddle.ones_like(priors)
    rois, scores, counts = ops.generate_proposals(
        x[:, :2], x[:, 2:] * 0.3, size, priors, unit, 14, 6, 0.3, 3.0, return_rois_num=True
    )
    counts = counts.reshape([paddle.shape(x)[0]])  # Paddle 2.6 infers no shape for it.
    shifted = ops.generate_proposals(
        x[:, :2], x[:, 2:] * 0.3, size, priors, unit, pixel_offset=True, return_rois_num=True
    )[0]
    levels, order, level_counts = ops.distribute_fpn_proposals(rois, 2, 4, 3, 8, rois_num=counts)
    return [
        *(rois, scores, counts, shifted, *levels, order, *level_counts),
        ops.roi_align(x[:, :2], rois.reshape([-1, 4]), counts, 2, 0.1),
        ops.roi_align(x[:, :1], rois.reshape([-1, 4]), counts, (1, 2), 0.1, sampling_ratio=2, aligned=False),
    ]


CASES = {
    "activations": function(activations, x=floats("n", 6), p=uniform(0.1, 0.9, "n", 6)),
    "arithmetic": function(
        arithmetic, x=floats("n", 3, 4), y=uniform(0.5, 2, 3, 1), i=uniform(-9, 9, "n", 4, dtype="int64")
    ),
    "reductions": function(reductions, x=floats("n", 3, "w"), y=floats("w", 2)),
    "shapes": function(shapes, x=floats("n", 4, "t")),
    "indexing": function(indexing, x=floats("n", 4, 3), i=indices(3, "n", 2), k=indices(4, "t")),
    "pooling": function(pooling, x=floats("n", 1, "h", "w")),
    "interpolation": function(
        interpolation, ({"h": 4, "w": 5}, {"h": 7, "w": 3}), x=floats(1, 1, "h", "w"), y=floats(1, 1, 3, 4)
    ),
    "images": function(images, x=floats(1, 4, 4, 2), theta=floats(1, 2, 3)),
    "layers": layer(Layers, ({"n": 1, "h": 4, "w": 5}, {"n": 2, "h": 5, "w": 3}), x=floats("n", 2, "h", "w")),
    "recurrent": layer(Recurrent, x=floats("n", "t", 3), lengths=uniform(1, 4, "n", dtype="int32")),
    # Paddle Inference 3.3 never leaves the loop that it saves for `nn.RNN`.
    "decoder": traced(lambda: perturbed(Decoder()), eager=True, x=floats("n", "t", 3)),
    "transformer": layer(Transformer, input_ids=indices(20, "n", "t"), token_type_ids=indices(2, "n", "t")),
    "control": layer(
        Control, [{"n": n, "t": t} for n, t in ((2, 5), (3, 3), (1, 4), (4, 2))], x=floats("n", "t")
    ),
    "lists": function(lists, x=floats("n", "t")),
    "anchors": function(
        anchors,
        ({"n": 2, "h": 2, "w": 2}, {"n": 1, "h": 3, "w": 3}),
        x=floats("n", 16, "h", "w"),
        size=uniform(40, 90, "n", 2, dtype="int32"),
    ),
    "suppression": function(
        suppression,
        ({"n": 2, "m": 12}, {"n": 1, "m": 5}),
        corners=boxes("n", "m"),
        scores=uniform(0, 1, "n", 3, "m"),
    ),
    "proposals": function(proposals, [{}, {}], x=floats(2, 10, 3, 3), priors=boxes(3, 3, 2)),
}
