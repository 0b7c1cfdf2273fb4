"""One member of each architecture family in `paddle.vision.models`."""

import paddle

from benchmarks.frameworks.paddle_cases import Case, floats, traced, with_statistics


def classifier(
    name: str, side: int, channels: int = 3, *, is_open: bool = False, shift: float = 0, **options: int
) -> Case:
    """For images of `side` pixels, and with `is_open` for any others too."""

    def build() -> paddle.nn.Layer:
        network = getattr(paddle.vision.models, name)(**options)
        return with_statistics(network, lambda: network(paddle.randn([2, channels, side, side])), shift)

    sizes = [{"n": 1, "h": side, "w": side}, {"n": 2, "h": side + 9, "w": side - 5}]
    return traced(build, sizes, x=floats("n", channels, *(("h", "w") if is_open else (side, side))))


CASES = {
    "lenet": classifier("LeNet", 28, channels=1),
    "alexnet": classifier("alexnet", 224),
    "vgg11": classifier("vgg11", 64, batch_norm=True),
    "resnet18": classifier("resnet18", 64, is_open=True),
    "resnet50": classifier("resnet50", 224),
    "resnext50": classifier("resnext50_32x4d", 64),
    "wide_resnet50": classifier("wide_resnet50_2", 64),
    "mobilenet_v1": classifier("mobilenet_v1", 64, is_open=True),
    "mobilenet_v2": classifier("mobilenet_v2", 64, is_open=True),
    "mobilenet_v3_small": classifier("mobilenet_v3_small", 64, is_open=True),
    "mobilenet_v3_large": classifier("mobilenet_v3_large", 224),
    "densenet121": classifier("densenet121", 64),
    "googlenet": classifier("googlenet", 224),
    "inception_v3": classifier("inception_v3", 107, shift=0.5),
    "shufflenet_v2": classifier("shufflenet_v2_x0_5", 64),
    "shufflenet_v2_swish": classifier("shufflenet_v2_swish", 64),
    "squeezenet1_0": classifier("squeezenet1_0", 64, is_open=True),
    "squeezenet1_1": classifier("squeezenet1_1", 64),
}
