"""Writes `fixtures.tar.xz`: small models as TensorFlow saves them, with its own outputs and LiteRT's.

`python -m benchmarks.frameworks.tensorflow --fixtures` runs this in TensorFlow's environment.
"""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from flatbuffers import flexbuffers
from keras import layers
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils
from tensorflow.python.grappler import tf_optimizer

from benchmarks.frameworks.tensorflow_saving import convert, freeze, imitate_training, record
from tests.tensorflow_format import operators

v1 = tf.compat.v1


def classifier(x):
    """What ResNet, MobileNet and EfficientNet are made of."""
    x = layers.Normalization(mean=[0.1, 0.2, 0.3], variance=[1, 2, 3])(layers.Rescaling(0.5, -0.1)(x))
    x = layers.Conv2D(12, 3, 2)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    x = layers.MaxPool2D(3, 1)(layers.ZeroPadding2D(1)(layers.ReLU()(layers.BatchNormalization()(x))))
    y = layers.DepthwiseConv2D(3, padding="same", use_bias=False)(x)
    y = layers.Activation("hard_swish")(layers.BatchNormalization()(y))
    gate = layers.Reshape((1, 1, 12))(layers.GlobalAveragePooling2D()(y))
    gate = layers.Conv2D(12, 1, activation="sigmoid")(layers.Conv2D(4, 1, activation="swish")(gate))
    x = x + layers.BatchNormalization()(layers.Conv2D(12, 1)(y * gate))
    x = layers.ReLU(6)(layers.DepthwiseConv2D(3, 2)(layers.ZeroPadding2D(1)(x)))
    x = layers.Conv2D(12, 3, padding="same")(layers.AveragePooling2D(3, 2, "same")(x))
    return layers.Dense(10)(layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x)))


def flattening(x):
    x = layers.MaxPool2D()(layers.Conv2D(4, 3, activation="relu")(x))
    return layers.Dense(5, activation="softmax")(layers.Flatten()(layers.Conv2D(3, 2, activation="elu")(x)))


def segmenter(x):
    skip = layers.PReLU(shared_axes=[1, 2])(layers.Conv2D(4, 3, padding="same")(x))
    y = layers.SeparableConv2D(4, 3, 2, padding="same", depth_multiplier=2, activation="gelu")(skip)
    y = layers.LeakyReLU(0.1)(layers.Conv2D(4, 3, padding="same", dilation_rate=2)(y))
    y = layers.DepthwiseConv2D(3, padding="same", dilation_rate=2)(y)
    ups = [
        layers.BatchNormalization()(layers.Conv2DTranspose(2, 3, 2, padding="same")(y)),
        layers.Conv2DTranspose(2, 2, 2)(y),
        layers.UpSampling2D(interpolation="bilinear")(y),
        layers.UpSampling2D()(y),
    ]
    return layers.Conv2D(3, 1, activation="softmax")(layers.Concatenate()([skip, *ups]))


def detector(x):
    """Two heads whose boxes are joined, decoded and suppressed."""
    fine = layers.Conv2D(6, 3, 2, padding="same", activation="relu6")(x)
    coarse = layers.Conv2D(6, 3, 2, padding="same", groups=2)(fine)
    heads = [layers.Reshape((-1, 5))(layers.Conv2D(10, 1)(level)) for level in (fine, coarse)]

    def suppress(rows):
        centres, sides, scores = tf.split(rows[0], [2, 2, 1], axis=-1)
        boxes = tf.concat([centres - tf.exp(sides), centres + tf.exp(sides)], -1)
        return tf.gather(boxes, tf.image.non_max_suppression(boxes, tf.sigmoid(scores[:, 0]), 6, 0.4, 0.3))

    rows = layers.Concatenate(1)(heads)
    return {"rows": rows, "boxes": layers.Lambda(suppress, output_shape=(4,))(rows)}


def recurrent(x):
    x = layers.Conv1D(4, 2, padding="causal", dilation_rate=2)(x)
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x)
    return layers.Dense(2)(layers.GRU(4)(x))


def masked(x):
    return layers.LSTM(3)(layers.Embedding(9, 4, mask_zero=True)(x))


def transformer(x):
    x = layers.Embedding(9, 8)(x) * 20
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(8)(layers.Dense(16, activation="gelu")(x)))
    return layers.GlobalAveragePooling1D()(x)


def wide(x):
    """Large enough for the converter to quantize its weights, or to store them sparsely."""
    return layers.Dense(32)(layers.GlobalAveragePooling2D()(layers.Conv2D(32, 4, activation="relu")(x)))


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def tokens(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 9, shape, np.int32)


def keras_fixture(folder, network, shape, tried, make=noise, lite=("float",), lite_shape=None):
    """`shape` has None for the dynamic sizes, and `tried` are the shapes that are recorded."""
    keras.utils.set_random_seed(0)
    samples = [{"x": make(each, seed)} for seed, each in enumerate(tried)]
    dtype = samples[0]["x"].dtype.name
    x = keras.Input(batch_shape=shape, dtype=dtype, name="x")
    model = keras.Model(x, network(x))
    imitate_training(model, samples[-1]["x"])
    for weight in model.trainable_weights if "sparse" in lite else ():
        weight.assign(weight * (np.abs(weight) > np.quantile(np.abs(weight), 0.9)))
    model.export(folder / "saved_model", verbose=False)
    function = tf.function(model).get_concrete_function(tf.TensorSpec(shape, dtype, name="x"))
    freeze(function, folder / "frozen.pb")
    record(folder / "saved_model", samples)
    record(folder / "frozen.pb", samples)
    with tempfile.TemporaryDirectory() as scratch:
        model.export(scratch, verbose=False, input_signature=[tf.TensorSpec(lite_shape or shape, dtype, "x")])
        for kind in lite:
            path = folder / f"{kind}.tflite"
            convert(Path(scratch), path, kind, samples[:1] if lite_shape else samples)
            given = (
                [{"x": (s["x"] * 40 + 128).clip(0, 255).astype(np.uint8)} for s in samples]
                if kind == "uint8"
                else samples
            )
            record(path, given[:1] if lite_shape else given, is_int8="int8" in kind)


def operator_fixture(folder, function, lite=True):
    """Each of `operators` takes `x`, which is `[batch, 4, 6, 4]`, and gives a dictionary."""
    module = tf.Module()
    module.serve = tf.function(function, input_signature=[tf.TensorSpec([None, 4, 6, 4], name="x")])
    tf.saved_model.save(module, folder / "saved_model", module.serve)
    samples = [{"x": noise((batch, 4, 6, 4), batch)} for batch in (1, 2)]
    record(folder / "saved_model", samples)
    if lite:
        convert(folder / "saved_model", folder / "float.tflite")
        record(folder / "float.tflite", samples)
    if function is operators.control:
        freeze(module.serve.get_concrete_function(), folder / "frozen.pb")
        record(folder / "frozen.pb", samples)


def first_generation(folder):
    """A TensorFlow 1 graph with variables, control inputs and a training switch: saved, frozen and fused."""
    samples = [{"x": noise((batch, 6, 6, 3), batch)} for batch in (1, 2)]
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session() as session, tf.device("/device:CPU:0"):
        x = v1.placeholder(tf.float32, [None, 6, 6, 3], "x")

        def weights(*shape):
            return v1.Variable(noise(shape, sum(shape)) / 3, use_resource=False)

        def conv(x):
            return tf.nn.conv2d(x, weights(3, 3, x.shape[-1], 4), 1, "SAME")

        def norm(x):
            statistics = weights(4), tf.exp(weights(4))
            return v1.nn.fused_batch_norm(x, weights(4), weights(4), *statistics, is_training=False)[0]

        with tf.control_dependencies([tf.debugging.assert_positive(tf.size(x))]):
            y = tf.nn.relu(tf.nn.bias_add(conv(x), weights(4)))
        y = tf.nn.leaky_relu(tf.nn.bias_add(conv(tf.nn.relu6(norm(conv(y)))), weights(4)), 0.3)
        is_training = v1.placeholder_with_default(False, [], "is_training")
        y = tf.identity(tf.cond(is_training, lambda: tf.nn.dropout(y, 0.5), lambda: y), "y")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "saved_model"), {"x": x}, {"y": y})
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    v1.enable_control_flow_v2()
    with tf.Graph().as_default():
        tf.import_graph_def(frozen, name="")
        v1.add_to_collection("train_op", v1.get_default_graph().get_operation_by_name("y"))
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.optimizers.extend(["constfold", "remap"])
        fused = tf_optimizer.OptimizeGraph(config, v1.train.export_meta_graph())
    assert any(node.op == "_FusedConv2D" for node in fused.node)
    (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
    (folder / "fused.pb").write_bytes(fused.SerializeToString())
    for name in ("saved_model", "frozen.pb", "fused.pb"):
        record(folder / name, samples)


def first_generation_loops(folder):
    """TensorFlow 1's loops over tensor arrays, one of which has a conditional inside."""
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        rows = v1.map_fn(lambda row: tf.cond(row[0] > 0, lambda: tf.exp(row), lambda: -row), x)
        tf.identity(v1.scan(lambda total, row: tf.tanh(total) + row, rows, tf.ones(3)), "y")
        pruned = v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["y"])
    v1.enable_control_flow_v2()
    assert any(node.op == "TensorArrayV3" for node in pruned.node)
    (folder / "frozen.pb").write_bytes(pruned.SerializeToString())
    record(folder / "frozen.pb", [{"x": noise((rows, 3), rows)} for rows in (1, 6)])


def assembled(path, code, operands, outputs, options=None, custom=None):
    """A TFLite model of one operator that today's converter does not write.

    Each operand is the shape of an input, float weights, a tensor that holds its data, or a state.
    """
    model, graph, operator = schema.ModelT(), schema.SubGraphT(), schema.OperatorT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    model.operatorCodes = [schema.OperatorCodeT(min(code, 127), custom, 1, code)]
    graph.tensors, graph.inputs, graph.operators = [], [], [operator]

    def add(shape, buffer=0, **fields):
        graph.tensors.append(
            schema.TensorT(list(shape), buffer=buffer, name=f"t{len(graph.tensors)}", **fields)
        )
        return len(graph.tensors) - 1

    def operand(given):
        if isinstance(given, schema.TensorT):
            model.buffers.append(schema.BufferT(given.buffer.view(np.uint8)))
            return add(given.shape, len(model.buffers) - 1, type=given.type, quantization=given.quantization)
        if isinstance(given, np.ndarray):
            model.buffers.append(schema.BufferT(given.astype(np.float32).ravel().view(np.uint8)))
            return add(given.shape, len(model.buffers) - 1)
        if isinstance(given, tuple):
            graph.inputs.append(add(given))
            return graph.inputs[-1]
        return -1 if given is None else add(given["state"], isVariable=True)

    operator.inputs = list(map(operand, operands))
    operator.outputs = graph.outputs = list(map(add, outputs))
    if custom:
        operator.customOptions = np.frombuffer(options, np.uint8)
    else:
        operator.builtinOptions = options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
    flatbuffer_utils.write_model(model, str(path))
    inputs = [graph.tensors[index] for index in graph.inputs]
    record(path, [{tensor.name: noise(tensor.shape, seed) for tensor in inputs} for seed in (0, 1)])


def lite_only(folder):
    custom = schema.BuiltinOperator.CUSTOM
    operands = [(1, 3, 5, 2), noise((3, 2, 2, 2)), noise(3)]
    options = np.array([1, 2, 2], np.int32).tobytes()
    assembled(folder / "up.tflite", custom, operands, [(1, 6, 10, 3)], options, "Convolution2DTransposeBias")

    anchors = np.concatenate([noise((20, 2)) / 4, np.abs(noise((20, 2), 1)) + 0.5], 1)
    for name, regular in (("fast", False), ("regular", True)):
        settings = {"max_detections": 5, "max_classes_per_detection": 1, "detections_per_class": 2}
        settings |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.3, "num_classes": 3}
        settings |= {
            "y_scale": 10.0,
            "x_scale": 8.0,
            "h_scale": 5.0,
            "w_scale": 4.0,
            "use_regular_nms": regular,
        }
        operands, options = [(1, 20, 4), (1, 20, 4), anchors], bytes(flexbuffers.Dumps(settings))
        assembled(
            folder / f"{name}.tflite", custom, operands, [()] * 4, options, "TFLite_Detection_PostProcess"
        )

    starts = schema.TensorT([2], schema.TensorType.INT32, np.array([1, 9], np.int32))
    code, options = schema.BuiltinOperator.DYNAMIC_UPDATE_SLICE, schema.DynamicUpdateSliceOptionsT()
    assembled(folder / "update.tflite", code, [(4, 5), (2, 3), starts], [(4, 5)], options)

    scaling = schema.QuantizationParametersT(scale=[0.5, 0.25], zeroPoint=[0, 0])
    nibbles = schema.TensorT(
        [2, 4], schema.TensorType.INT4, np.array([0x8F, 0x17, 0x2E, 0xA3], np.uint8), quantization=scaling
    )
    code, options = schema.BuiltinOperator.DEQUANTIZE, schema.DequantizeOptionsT()
    assembled(folder / "int4.tflite", code, [nibbles], [(2, 4)], options)

    gates = [noise(shape, seed) for shape in ((3, 2), (3, 3), 3) for seed in range(4)]
    operands = [
        (2, 6, 2),
        *gates[:8],
        *[None] * 3,
        *gates[8:],
        None,
        None,
        *[{"state": (2, 3)}] * 2,
        *[None] * 4,
    ]
    options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH, cellClip=0.7)
    code = schema.BuiltinOperator.UNIDIRECTIONAL_SEQUENCE_LSTM
    assembled(folder / "lstm.tflite", code, operands, [(2, 6, 3)], options)


def raw_cast(folder):
    """A cast takes the integers of a quantized tensor as they are."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [
            tf.function(lambda x: tf.cast(x, tf.float32) + 1).get_concrete_function(
                tf.TensorSpec([4], tf.uint8, "x")
            )
        ],
        tf.Module(),
    )
    model = flatbuffer_utils.convert_bytearray_to_object(converter.convert())
    (graph,) = model.subgraphs
    graph.tensors[graph.inputs[0]].quantization = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[128])
    flatbuffer_utils.write_model(model, str(folder / "cast.tflite"))
    record(folder / "cast.tflite", [{"x": np.array([0, 7, 128, 255], np.uint8)}])


def dropout(folder):
    """Keras draws this layer's masks, and advances their seed, even though inference does not use them."""
    keras.utils.set_random_seed(0)
    x = keras.Input((3, 2), name="x")
    keras.Model(x, layers.LSTM(2, dropout=0.2)(x)).export(folder / "saved_model", verbose=False)
    record(folder / "saved_model", [{"x": noise((batch, 3, 2))} for batch in (1, 2)])


def refused(folder):
    """Files that must give an error."""
    module = tf.Module()
    module.calls = tf.Variable(0.0)

    def with_effects(x):
        tf.io.write_file("written-by-the-model", "text")
        module.calls.assign_add(1.0)
        return tf.linalg.cholesky(tf.math.lgamma(x)) + tf.numpy_function(np.sin, [x], tf.float32)

    module.serve = tf.function(with_effects, input_signature=[tf.TensorSpec([2, 2], name="x")])
    tf.saved_model.save(module, folder / "effects", module.serve)

    def with_state(x):
        module.calls.assign(module.calls + x)
        return module.calls * 2

    module.serve = tf.function(with_state, input_signature=[tf.TensorSpec([], name="x")])
    tf.saved_model.save(module, folder / "state", module.serve)
    tf.train.Checkpoint(calls=module.calls).save(folder / "checkpoint" / "model")
    flex = tf.function(lambda x: tf.linalg.cholesky(tf.math.lgamma(x)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [flex.get_concrete_function(tf.ones([2, 2]))], flex
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    (folder / "flex.tflite").write_bytes(converter.convert())


def sized(*shape):
    """A dynamic batch, and the shapes to record."""
    return {"shape": (None, *shape), "tried": [(1, *shape), (3, *shape)]}


FIXTURES = {
    "classifier": lambda f: keras_fixture(
        f, classifier, **sized(12, 12, 3), lite=("float", "f16", "int8", "uint8")
    ),
    "flattening": lambda f: keras_fixture(f, flattening, **sized(8, 10, 1)),
    "segmenter": lambda f: keras_fixture(
        f,
        segmenter,
        (None, None, None, 3),
        [(1, 6, 8, 3), (2, 10, 4, 3)],
        lite_shape=(1, 6, 8, 3),
        lite=("float", "int8"),
    ),
    "detector": lambda f: keras_fixture(f, detector, **sized(6, 6, 3)),
    "recurrent": lambda f: keras_fixture(
        f, recurrent, (None, None, 3), [(2, 5, 3), (3, 1, 3), (1, 7, 3)], lite_shape=(2, 5, 3)
    ),
    "masked": lambda f: keras_fixture(f, masked, (None, None), [(2, 8), (3, 11)], tokens, lite_shape=(2, 8)),
    "transformer": lambda f: keras_fixture(f, transformer, (None, None), [(2, 5), (3, 7)], tokens),
    "wide": lambda f: keras_fixture(f, wide, **sized(5, 5, 3), lite=("dynamic", "sparse")),
    **{each.__name__: lambda f, each=each: operator_fixture(f, each) for each in operators.IN_BOTH},
    "beyond_lite": lambda f: operator_fixture(f, operators.beyond_lite, lite=False),
    "first_generation": first_generation,
    "first_generation_loops": first_generation_loops,
    "raw_cast": raw_cast,
    "dropout": dropout,
    "lite_only": lite_only,
    "refused": refused,
}


def main(names):
    """Writes all fixtures, or replaces the named ones."""
    archive = Path(__file__).with_name("fixtures.tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        if names and archive.exists():
            shutil.unpack_archive(archive, scratch, filter="data")
        for name in names or FIXTURES:
            shutil.rmtree(folder := Path(scratch) / name, ignore_errors=True)
            folder.mkdir()
            FIXTURES[name](folder)
        with tarfile.open(archive, "w:xz") as packed:
            for folder in sorted(Path(scratch).iterdir()):
                packed.add(folder, folder.name)


if __name__ == "__main__":
    main(sys.argv[1:])
