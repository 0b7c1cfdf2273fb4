"""Seeded ONNX graphs that are dense in what rewrites look for, and in near misses of it."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, shape_inference

BATCH = 3
MAX_ELEMENTS = 4000
UNARY = ("Relu", "Tanh", "Sigmoid", "Abs", "Neg", "HardSigmoid", "LeakyRelu", "Identity", "Softplus")


class RandomModel:
    """Axis 0 is the dynamic batch, and stays first. Sizes are often equal, which hides mistakes of layout."""

    def __init__(self, seed):
        self.random, self.nodes, self.constants = np.random.default_rng(seed), [], {}
        self.opset = self.pick(13, 15, 17, 21)
        self.shapes = {"x": (BATCH, *(self.pick(4, 4, 4, 1, 6) for _ in range(self.pick(1, 2, 3, 3, 3))))}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(self.random.integers(4, 25)):
            names = list(self.shapes)
            name = names[-1] if self.random.random() < 0.8 else self.pick(*names)
            try:
                self.pick(*steps)(name, self.shapes[name])
            except shape_inference.InferenceError:
                continue

    def model(self):
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.shapes if name not in read or self.random.random() < 0.05]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ("N", *self.shapes["x"][1:]))],
            list(map(helper.make_empty_tensor_value_info, outputs)),
            self.constants.values(),
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def axis(self, shape):
        return int(self.random.integers(1, len(shape)))

    def noise(self, *shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def node(self, op_type, *operands, **attributes):
        """Operands are names, or constants. Raises if they do not fit."""
        names = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        node = helper.make_node(op_type, names, [f"t{len(self.nodes)}"], **attributes)
        types = {name: helper.make_tensor_type_proto(TensorProto.FLOAT, s) for name, s in self.shapes.items()}
        types |= {
            name: helper.make_tensor_type_proto(t.data_type, t.dims) for name, t in self.constants.items()
        }
        schema = onnx.defs.get_schema(op_type, self.opset)
        (result,) = shape_inference.infer_node_outputs(schema, node, types, self.constants).values()
        shape = tuple(dim.dim_value for dim in result.tensor_type.shape.dim)
        if len(shape) < 2 or shape[0] != BATCH or min(shape) < 1 or np.prod(shape) > MAX_ELEMENTS:
            raise shape_inference.InferenceError("the result is of no use")
        self.nodes.append(node)
        self.shapes[node.output[0]] = shape
        return node.output[0]

    def constant(self, data):
        name = f"c{len(self.constants)}"
        self.constants[name] = numpy_helper.from_array(
            np.float32(data) if isinstance(data, float) else np.array(data), name
        )
        return name

    def add_unary(self, x, shape):
        self.node(self.pick(*UNARY), x)

    def add_affine(self, x, shape):
        for _ in range(self.pick(1, 2)):
            along = (shape[axis := self.axis(shape)], *[1] * (len(shape) - axis - 1))
            c = self.pick(
                0.0, 1.0, 0.5, -2.0, self.noise(*along) + 4, self.noise(*along) + 4, self.noise(1, 1) + 4
            )
            op_type = self.pick("Add", "Sub", "Mul", "Mul", "Div" if np.all(c) else "Add")
            x = self.node(op_type, *(x, c)[:: 1 if op_type == "Div" else self.pick(1, 1, -1)])

    def add_scaled_layer(self, x, shape):
        self.add_affine(x, shape)
        self.pick(self.add_conv, self.add_matmul)(x := list(self.shapes)[-1], self.shapes[x])

    def add_binary(self, x, shape):
        self.node(
            self.pick("Add", "Sub", "Mul", "Max"),
            x,
            self.pick(*(n for n, s in self.shapes.items() if len(s) == len(shape))),
        )

    def add_gate(self, x, shape):
        if self.pick(True, False):
            gate = self.node(
                "Div", self.node("Clip", self.node("Add", x, 3.0), 0.0, self.pick(6.0, 5.0)), 6.0
            )
        else:
            gate = self.node("Sigmoid", self.node("GlobalAveragePool", x) if len(shape) > 2 else x)
        gated = self.node("Mul", x, gate)
        self.node(*self.pick(("Add", x, gated), ("Identity", gated)))

    def add_conv(self, x, shape):
        space, groups, size = len(shape) - 2, self.pick(1, 1, shape[1]), self.pick(1, 1, 2, 3)
        if space:
            filters, pads = groups * self.pick(1, 4), [self.pick(0, size - 1) for _ in range(2 * space)]
            weights = self.noise(filters, shape[1] // groups, *[size] * space) / (2 * size)
            bias = [self.noise(filters)] * self.pick(0, 1)
            if all(n + pads[axis] + pads[axis + space] >= size for axis, n in enumerate(shape[2:])):
                self.node(
                    "Conv", x, weights, *bias, group=groups, pads=pads, strides=[self.pick(1, 1, 2)] * space
                )

    def add_pool(self, x, shape):
        if (space := len(shape) - 2) and min(shape[2:]) > 1:
            kind = self.pick(("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}))
            self.node(kind[0], x, kernel_shape=[2] * space, pads=[self.pick(0, 1)] * 2 * space, **kind[1])

    def add_pad(self, x, shape):
        amounts = [
            self.pick(0, 1) * (axis > self.pick(0, 1, 1, 1)) for axis in range(len(shape)) for _ in "ab"
        ]
        x = self.node("Pad", x, amounts[::2] + amounts[1::2], self.pick(0.0, 0.0, 1.0))
        self.pick(self.add_conv, self.add_pool, self.add_unary)(x, self.shapes[x])

    def add_matmul(self, x, shape):
        self.node("MatMul", x, self.noise(shape[-1], self.pick(4, 1, 6)) / 2)

    def add_batch_norm(self, x, shape):
        self.node(
            "BatchNormalization", x, *(self.noise(shape[1]) for _ in "abc"), self.noise(shape[1]) ** 2 + 1
        )

    def add_layer_norm(self, x, shape):
        axes = [self.pick(-1, -1, self.axis(shape))]
        centred = self.node("Sub", x, self.mean(x, axes))
        variance = self.mean(self.node("Pow", centred, 2.0), axes)
        self.node("Div", centred, self.node("Sqrt", self.node("Add", variance, 0.5)))

    def mean(self, x, axes):
        return self.node("ReduceMean", x, axes) if self.opset >= 18 else self.node("ReduceMean", x, axes=axes)

    def add_softmax(self, x, shape):
        self.node("Softmax", x, axis=self.axis(shape))

    def add_attention(self, x, shape):
        if len(shape) == 4:
            scores = self.node("MatMul", self.node("Tanh", x), self.node("Transpose", x, perm=[0, 1, 3, 2]))
            scores = self.node(self.pick("Mul", "Add"), scores, self.pick(0.3, self.noise(shape[2])))
            self.node("MatMul", self.node("Softmax", scores, axis=self.pick(-1, -1, 2)), x)

    def add_transpose(self, x, shape):
        order = [0, *map(int, self.random.permutation(len(shape) - 1) + 1)]
        x = self.node("Transpose", x, perm=order)
        if self.pick(True, False):
            self.pick(self.add_affine, self.add_unary, self.add_concat, self.add_slices, self.add_softmax)(
                x, self.shapes[x]
            )
            self.node("Transpose", list(self.shapes)[-1], perm=np.argsort(order).tolist())

    def add_reshape(self, x, shape):
        if len(shape) < 4 and self.pick(True, False):
            self.node("Unsqueeze", x, [self.pick(-1, self.axis(shape))])
        else:
            sizes = [size for size in shape[1:] if size > 1]
            self.node("Reshape", x, [0, *self.pick(sizes, sizes[::-1], [-1], [-1, shape[-1]])])

    def add_slices(self, x, shape):
        axis, cut = [self.axis(shape)], [self.pick(1, 2, -1)]
        self.node("Slice", x, [0], cut, axis)
        self.node("Slice", x, cut, *self.pick(([99], axis), ([99], axis, [2]), ([-99], axis, [-1])))

    def add_concat(self, x, shape):
        others = [name for name, other in self.shapes.items() if other == shape]
        self.node("Concat", x, self.pick(*others), axis=self.axis(shape))

    def add_expand(self, x, shape):
        self.node("Expand", self.mean(x, [self.axis(shape)]), [1, *shape[1:]])
