"""TensorFlow's operators with their awkward attributes, for `make_fixtures`. `x` is `[batch, 4, 6, 4]`."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def weights(*shape):
    return tf.constant(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32))


def whole(x):
    return tf.cast(x * 5, tf.int32)


def arithmetic(x):
    a, b = x[:, 0, :, 0], x[:, 1, :, 1]
    return {
        "unary": tf.stack([f(a) for f in (tf.sin, tf.cos, tf.exp, tf.tanh, tf.square, tf.sign, tf.negative)]),
        "rounded": tf.stack([f(tf.round(a * 4) / 2) for f in (tf.floor, tf.math.ceil, tf.round)]),
        "roots": tf.stack([f(tf.abs(a)) for f in (tf.sqrt, tf.math.rsqrt, tf.math.log)]),
        "activations": tf.stack(
            [f(a * 4) for f in (tf.nn.relu6, tf.nn.elu, tf.nn.softplus, tf.nn.leaky_relu)]
        ),
        "gelu": tf.nn.gelu(a, approximate=True),
        "binary": tf.stack(
            [f(a, b) for f in (tf.maximum, tf.math.squared_difference, tf.math.floormod, tf.atan2)]
        ),
        "power": tf.abs(a) ** b + tf.add_n([a, b, a / 3]) + a // 0.3,
        "integers": tf.stack([whole(a) // 3, whole(a) // -3, whole(a) % 3, whole(a) % -3]),
        "logic": tf.stack([(a > b) & (a <= 0), (a >= b) | ~(a < 0), tf.not_equal(whole(a), 0)]),
        "select": tf.where(a[:, :1] > 0, a, b) + v1.where(a[:, 0] > 0, a, b),
        "reductions": tf.stack(
            [f(x, [1, -2]) for f in (tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_mean)]
        ),
        "product": tf.reduce_prod(a, 1, keepdims=True),
        "any": tf.stack([tf.reduce_any(a > 1, 0), tf.reduce_all(a > -1, 0)]),
        "extremes": tf.argmax(a, 1) + 9 * tf.cast(tf.argmin(a, -1, tf.int32), tf.int64),
        "cumulative": tf.cumsum(a, 1, exclusive=True, reverse=True),
        "softmax": tf.nn.log_softmax(a) + tf.nn.softmax(b, 0) + tf.nn.l2_normalize(a, -1),
        "products": tf.matmul(x[:, 0], x[:, 1], transpose_a=True)
        + tf.einsum("bij,ik->bkj", x[:, 2], weights(6, 4)),
    }


def movement(x):
    a, batch = x[:, 0], tf.shape(x)[0]
    best = tf.math.top_k(a, 2)
    return {
        "strided": x[..., tf.newaxis, ::-2, -1],
        "backward": x[-1, 3:0:-1, 1:100:2],
        "slice": tf.slice(x, [0, 1, 2, 0], [-1, 2, -1, 1]),
        "split": tf.concat([*tf.split(a, [1, -1, 2], 1)[::-1], *tf.split(a, 2, 1)[::-1]], -2),
        "stack": tf.stack(tf.unstack(a, axis=-1), 1),
        "tile": tf.tile(a[:, :2], [2, 1, batch]),
        "reverse": tf.reverse(a, [1, -1]),
        "sequences": tf.reverse_sequence(a, tf.range(batch) + 3, 1, 0),
        "pads": tf.stack(
            [tf.pad(a[:, :3, :3], [[0, 0], [2, 1], [0, 2]], mode) for mode in ("REFLECT", "SYMMETRIC")]
        ),
        "filled": tf.pad(a, [[1, 0], [0, 0], [0, 1]], constant_values=2.5),
        "gather": tf.gather(a, [[3, 0]], axis=2),
        "batched": tf.gather(x[..., :2], best.indices[:, 0], axis=2, batch_dims=1),
        "best": best.values,
        "points": tf.gather_nd(a, tf.where(a > 1)),
        "scatter": tf.scatter_nd([[2], [0], [2]], a[0, :3], [4, 4]),
        "one_hot": tf.one_hot(whole(a[:, 0]), 3, 2.0, -1.0, axis=1),
        "range": tf.range(7 * batch, 1, -3),
        "fractions": tf.range(0.5, tf.cast(batch, tf.float32) * 2, 0.4),
        "fill": tf.fill([batch, 2], a[0, 0, 0]) + tf.zeros_like(a[:, 0, :2]),
        "broadcast": tf.broadcast_to(tf.squeeze(a[:, :1], 1), [2, batch, 4]),
        "depth": tf.nn.depth_to_space(x[:, :2, :2], 2),
        "space": tf.nn.space_to_depth(x[:, :2, :4], 2),
        "blocks": tf.batch_to_space(tf.space_to_batch(a, [4], [[1, 1]]) * weights(2, 1), [4], [[0, 3]]),
    }


def images(x):
    thin, batch = x[..., :1], tf.shape(x)[0]
    resized = {
        f"{resize.__name__}_{corners:d}{half:d}_{size[0]}": resize(
            thin, size, align_corners=corners, half_pixel_centers=half
        )
        for resize in (v1.image.resize_bilinear, v1.image.resize_nearest_neighbor)
        for corners, half in ((False, False), (True, False), (False, True))
        for size in ((7, 9), (3, 4))
    }
    return resized | {
        "explicit": tf.nn.conv2d(x, weights(2, 3, 4, 2), (1, 2), [[0, 0], [1, 0], [2, 1], [0, 0]]),
        "atrous": tf.nn.atrous_conv2d(x, weights(3, 3, 4, 1), 2, "SAME"),
        "up_valid": tf.nn.conv2d_transpose(x, weights(3, 2, 1, 4), [batch, 10, 12, 1], 2, "VALID"),
        "up_odd": tf.nn.conv2d_transpose(x, weights(3, 4, 1, 4), [batch, 7, 11, 1], 2, "SAME"),
        "up_sparse": tf.nn.conv2d_transpose(x, weights(1, 1, 1, 4), [batch, 8, 11, 1], 2, "SAME"),
        "volume": tf.nn.conv3d(x[..., None], weights(2, 3, 2, 1, 2), [1, 2, 2, 1, 1], "SAME"),
        "average": tf.nn.avg_pool2d(x, (3, 4), (2, 3), "SAME"),
        "max": tf.nn.max_pool2d(x, (2, 3), (3, 2), "SAME"),
        "response": tf.nn.local_response_normalization(x[:, :1], 1, 2.0, 0.5, 0.75),
    }


def control(x):
    a, batch = x[:, 0, 0], tf.shape(x)[0]
    count, grown = tf.while_loop(
        lambda n, y: tf.reduce_sum(y) < 100, lambda n, y: (n + 1, y * 2), (0, tf.abs(a))
    )

    def outer(i, y):
        _, z = tf.while_loop(lambda j, z: j < i, lambda j, z: (j + 1, z + a), (0, y))
        return i + 1, tf.cond(i % 2 == 0, lambda: z * 0.5, lambda: tf.tanh(z))

    return {
        "count": count,
        "grown": grown,
        "nested": tf.while_loop(lambda i, y: i < batch + 2, outer, (0, a))[1],
        "chosen": tf.cond(batch > 1, lambda: a[1] * a[0], lambda: tf.sigmoid(a[0])),
    }


def beyond_lite(x):
    """What TFLite has no operator for."""
    a, batch = x[:, 0, :, 0], tf.shape(x)[0]
    boxes = tf.concat([x[..., :2] * 0.3, x[..., :2] * 0.3 + tf.abs(x[..., 2:])], -1)
    boxes, scores = tf.reshape(boxes, [batch, 24, 4]), tf.sigmoid(tf.reshape(x, [batch, 24, 4])[..., 1:])
    detections = tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 3, 12, 0.3, 0.6)
    functions = (tf.math.erf, tf.math.erfc, tf.math.expm1, tf.atan, tf.sinh, tf.nn.selu, tf.nn.softsign)

    def fibonacci(i, rows):
        return i + 1, rows.write(i, rows.read(i - 1) + rows.read(i - 2))

    rows = tf.TensorArray(tf.float32, 5, clear_after_read=False).write(0, a).write(1, a * a)
    growing = tf.TensorArray(tf.float32, batch + 3, element_shape=[6])
    statistics = weights(4), weights(4) + 1, weights(4) / 2, tf.exp(weights(4))
    return detections._asdict() | {
        "functions": tf.stack([f(a) for f in functions]),
        "safe": tf.math.divide_no_nan(a, tf.round(a)) + tf.clip_by_value(a, -0.5, 0.2),
        "finite": tf.math.is_finite(tf.math.log(a)),
        "band": tf.linalg.band_part(x[:, 0], 1, 0),
        "update": tf.tensor_scatter_nd_update(a, [[0, 3]], [7.0]) + tf.tensor_scatter_nd_add(a, [[0]], a[:1]),
        "crops": tf.image.crop_and_resize(
            x, boxes[0, :3], [0, batch - 1, 0], (3, 2), extrapolation_value=0.5
        ),
        "patches": tf.image.extract_patches(x[..., :2], [1, 3, 2, 1], [1, 2, 3, 1], [1, 1, 1, 1], "SAME"),
        "cubic": tf.image.resize(x[..., :1], (8, 12), "bicubic"),
        "pooled": tf.nn.max_pool3d(x[..., None], 2, 2, "VALID"),
        "norm": v1.nn.fused_batch_norm(x[:, :2], *statistics, is_training=False)[0],
        "instance": v1.nn.fused_batch_norm(x[:, :, :2], *statistics[:2], data_format="NCHW")[0],
        "fake": tf.quantization.fake_quant_with_min_max_vars(a, -1.1, 0.9, num_bits=4),
        "segments": tf.math.unsorted_segment_sum(tf.transpose(a), [1, 0, -1, 1, 3, 3], 4),
        "peaks": tf.math.unsorted_segment_max(tf.transpose(a), [1, 0, -1, 1, 2, 2], 3),
        "unique": tf.concat(tf.unique(whole(a[0] / 3)), 0),
        "merits": tf.image.non_max_suppression_with_scores(boxes[0], scores[0, :, 0], 5, 0.2)[1],
        "scan": tf.scan(lambda total, row: total * 0.5 + row, tf.transpose(a), reverse=True),
        "map": tf.map_fn(tf.reduce_max, a),
        "fibonacci": tf.while_loop(lambda i, _: i < 5, fibonacci, (2, rows))[1].stack(),
        "partial": tf.while_loop(
            lambda i, _: i < batch, lambda i, r: (i + 1, r.write(2 * i, a[i])), (0, growing)
        )[1].stack(),
    }


IN_BOTH = [arithmetic, movement, images, control]
