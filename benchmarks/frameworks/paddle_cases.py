"""How a Paddle model is described, saved and recorded. It runs in Paddle's own environment."""

import copy
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import paddle

from benchmarks.frameworks.recording import Recording
from fusewright.formats.paddle.oracle import Predictor

GENERATION = int(paddle.__version__[0])
#: What the named sizes stand for in each recording, unless a case says otherwise.
SIZES = ({"n": 2, "h": 7, "w": 10, "t": 5}, {"n": 3, "h": 8, "w": 5, "t": 3})

Sizes = Mapping[str, int]
Run = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]
Draw = Callable[[np.random.Generator, list[int]], np.ndarray]


@dataclass(frozen=True)
class Input:
    #: Numbers, and the names of sizes that the saved model leaves open.
    shape: Sequence[int | str]
    dtype: str = "float32"
    draw: Draw = lambda random, shape: random.standard_normal(shape)

    @property
    def declared(self) -> list[int]:
        return [size if isinstance(size, int) else -1 for size in self.shape]

    def arrays(self, name: str, random: np.random.Generator, sizes: Sizes) -> dict[str, np.ndarray]:
        shape = [sizes.get(size, size) for size in self.shape]
        return {name: np.asarray(self.draw(random, shape), self.dtype)}


def floats(*shape: int | str) -> Input:
    return Input(shape)


def uniform(low: float, high: float, *shape: int | str, dtype: str = "float32") -> Input:
    return Input(shape, dtype, lambda random, sizes: random.uniform(low, high, sizes))


def indices(limit: int, *shape: int | str) -> Input:
    return uniform(0, limit, *shape, dtype="int64")


@dataclass(frozen=True)
class Case:
    #: Saves the model, given the path of its files without their suffixes. Where Paddle cannot run what it
    #: has saved, this returns another way to have it compute the outputs.
    save: Callable[[Path], Run | None]
    inputs: Mapping[str, Input]
    sizes: Sequence[Sizes] = SIZES

    def export(self, folder: Path) -> None:
        """Writes the model, and Paddle's outputs for each choice of sizes."""
        seed = zlib.crc32(folder.name.encode())
        paddle.seed(seed)
        np.random.seed(seed)
        run = self.save(folder / "inference") or Predictor(folder).run
        _forget_call_stacks(folder / "inference.pdmodel")
        random = np.random.default_rng(seed)
        for number, sizes in enumerate(self.sizes):
            inputs = {}
            for name, declared in self.inputs.items():
                inputs |= declared.arrays(name, random, sizes)
            Recording(inputs, run(inputs)).save(folder / f"{number}.npz")


def _forget_call_stacks(program: Path) -> None:
    """Paddle 2 notes where in the source each operator was made, with the paths of the saving machine."""
    if program.exists():
        message = paddle.base.proto.framework_pb2.ProgramDesc.FromString(program.read_bytes())
        for operation in (operation for block in message.blocks for operation in block.ops):
            for attribute in operation.attrs:
                if attribute.name == "op_callstack":
                    del attribute.strings[:]
        program.write_bytes(message.SerializeToString())


def traced(
    build: Callable[[], Callable], sizes: Sequence[Sizes] = SIZES, /, *, eager: bool = False, **inputs: Input
) -> Case:
    """The layer or function that `build` returns, as `paddle.jit.save` writes it.

    With `eager`, Paddle 3 gives the outputs by calling the layer, not by running what it saved.
    """

    def save(prefix: Path) -> Run | None:
        specs = [paddle.static.InputSpec(x.declared, x.dtype, name) for name, x in inputs.items()]
        network = build()
        if isinstance(network, paddle.nn.Layer):
            network.eval()
        run = partial(_call, copy.deepcopy(network)) if eager and GENERATION == 3 else None
        paddle.jit.save(paddle.jit.to_static(network, specs, full_graph=True), str(prefix))
        return run

    return Case(save, inputs, sizes)


def _call(network: Callable, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    results = paddle.utils.flatten(network(*map(paddle.to_tensor, inputs.values())))
    return {f"fetch_name_{number}": result.numpy() for number, result in enumerate(results)}


def function(body: Callable, sizes: Sequence[Sizes] = SIZES, /, **inputs: Input) -> Case:
    return traced(lambda: body, sizes, **inputs)


def layer(kind: type, sizes: Sequence[Sizes] = SIZES, /, **inputs: Input) -> Case:
    return traced(lambda: perturbed(kind()), sizes, **inputs)


def perturbed(network: paddle.nn.Layer) -> paddle.nn.Layer:
    """Fresh biases are zero and fresh scales are one, under which a wrong reading would go unnoticed."""
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1:
            is_shift = name.endswith(("bias", "_mean")) or "bias_" in name
            bounds = (-0.2, 0.2) if is_shift else (0.5, 1.5)
            parameter.set_value(np.random.uniform(*bounds, parameter.shape).astype("float32"))
    return network


def with_statistics(network: paddle.nn.Layer, run: Callable[[], object], shift: float = 0) -> paddle.nn.Layer:
    """Gives each batch norm the scale of what it sees during `run`, so that signals do not fade.

    A `shift` of their biases keeps activations nearer to linear, so that a deep network amplifies less.
    """

    def adopt(norm: paddle.nn.Layer, inputs: Sequence[paddle.Tensor]) -> None:
        x = np.moveaxis(inputs[0].numpy(), 1, 0).reshape(inputs[0].shape[1], -1)
        # Exact centring and tiny variances would make an untrained network amplify its own rounding.
        norm._mean.set_value(x.mean(1) / 2)
        norm._variance.set_value(np.square(x).mean(1) / 2 + np.square(x).mean() / 2)

    perturbed(network).eval()
    norms = [part for part in network.sublayers() if hasattr(part, "_variance")]
    for norm in norms if shift else ():
        norm.bias.set_value(norm.bias + shift)
    hooks = [norm.register_forward_pre_hook(adopt) for norm in norms]
    with paddle.no_grad():
        run()
    for hook in hooks:
        hook.remove()
    return network
