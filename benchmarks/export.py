"""Exports one PyTorch model to ONNX.

This script runs in the exporter's own environment (see `sources.exported`), so it imports nothing from
Fusewright or from the rest of this package.
"""

import argparse

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

AXIS_NAMES = {
    2: ["batch", "length"],
    3: ["batch", "length", "features"],
    4: ["batch", "channels", "height", "width"],
}


def conv(inputs: int, outputs: int, size: int = 3) -> nn.Module:
    """A convolution that keeps the image's size."""
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Detector(nn.Module):
    """A one-stage detector of torchvision's, without resizing, box decoding and suppression."""

    def __init__(self, name: str) -> None:
        super().__init__()
        whole = torchvision.models.get_model(name, weights_backbone=None)
        self.backbone, self.head = whole.backbone, whole.head
        for module in self.head.modules():
            if isinstance(module, nn.Conv2d):
                module.reset_parameters()  # they start so small that the biases would hide them

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.head(list(self.backbone(x).values())).values())


class Detr(nn.Module):
    """DETR on ResNet-50, in the short form that its paper lists."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            *list(torchvision.models.resnet50().children())[:-2], conv(2048, 256, 1)
        )
        self.transformer = nn.Transformer(
            256, norm_first=True
        )  # untrained, post-norm makes all queries alike
        self.positions = nn.Parameter(torch.randn(1024, 1, 256))
        self.queries = nn.Parameter(torch.randn(100, 1, 256))
        self.classes, self.boxes = nn.Linear(256, 92), nn.Linear(256, 4)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        cells = self.backbone(x).flatten(2).permute(2, 0, 1)
        queries = self.queries.expand(-1, x.shape[0], -1)
        objects = self.transformer(cells + self.positions[: cells.shape[0]], queries).transpose(0, 1)
        return self.classes(objects), self.boxes(objects).sigmoid()


class UNet(nn.Module):
    """One level of a U-Net, with the `depth` levels below it."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.down = self.block(inputs, width)
        self.below = None
        if depth:
            inner = UNet(width, 2 * width, depth - 1)
            self.below = nn.Sequential(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, 2))
            self.up = self.block(2 * width, width)

    @staticmethod
    def block(inputs: int, width: int) -> nn.Module:
        layer = torchvision.ops.Conv2dNormActivation
        return nn.Sequential(layer(inputs, width), layer(width, width))

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(torch.cat([x, self.below(x)], 1)) if self.below else x


class BiLstm(nn.Module):
    """An acoustic model: from frames of 80 mel bands to log-probabilities of letters."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(80, 320, num_layers=3, batch_first=True, bidirectional=True)
        self.letters = nn.Linear(640, 29)
        for parameter in self.parameters():
            if parameter.ndim == 2:
                nn.init.kaiming_normal_(parameter)  # or the input would fade from layer to layer

    def forward(self, x: Tensor) -> Tensor:
        return self.letters(self.lstm(x)[0]).log_softmax(-1)


class Configured(nn.Module):
    """The first output of a Transformers model, built from its default configuration and `changes`."""

    def __init__(self, model: type[transformers.PreTrainedModel], **changes: object) -> None:
        super().__init__()
        self.model = model(model.config_class(**changes))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]


def espcn() -> nn.Module:
    """ESPCN, which enlarges luminance three times."""
    return nn.Sequential(conv(1, 64, 5), nn.Tanh(), conv(64, 32), nn.Tanh(), conv(32, 9), nn.PixelShuffle(3))


def edsr() -> nn.Module:
    """The baseline EDSR, which enlarges twice."""
    blocks = [Residual(conv(64, 64), nn.ReLU(), conv(64, 64)) for _ in range(16)]
    body = Residual(*blocks, conv(64, 64))
    return nn.Sequential(conv(3, 64), body, conv(64, 256), nn.PixelShuffle(2), conv(64, 3))


# wav2vec 2.0 and GPT-2 have their base models' widths but fewer layers, to stay below 300 MB.
LOCAL = {
    "bilstm": BiLstm,
    "detr": Detr,
    "distilbert": lambda: Configured(transformers.DistilBertModel),
    "edsr": edsr,
    "espcn": espcn,
    "fcos": lambda: Detector("fcos_resnet50_fpn"),
    "gpt2": lambda: Configured(transformers.GPT2Model, n_layer=4, use_cache=False),
    "segformer": lambda: Configured(transformers.SegformerForSemanticSegmentation, num_labels=150),
    "ssdlite": lambda: Detector("ssdlite320_mobilenet_v3_large"),
    "t5_encoder": lambda: Configured(transformers.T5EncoderModel, attn_implementation="eager"),
    "unet": lambda: nn.Sequential(UNet(3, 32, depth=4), conv(32, 2, 1)),
    "wav2vec2": lambda: Configured(transformers.Wav2Vec2ForCTC, num_hidden_layers=6),
    "whisper_encoder": lambda: Configured(transformers.models.whisper.modeling_whisper.WhisperEncoder),
}


def build(library: str, name: str, *, pretrained: bool) -> nn.Module:
    """The network called `name` in `library`."""
    if library == "local":
        return LOCAL[name]()
    if library == "timm":
        return timm.create_model(name, pretrained=pretrained)
    if library == "transformers":
        return transformers.AutoModelForImageClassification.from_pretrained(name)
    # Segmentation networks would otherwise download a trained backbone.
    is_segmentation = name in torchvision.models.list_models(torchvision.models.segmentation)
    options = {"weights_backbone": None} if is_segmentation else {}
    return torchvision.models.get_model(name, weights="DEFAULT" if pretrained else None, **options)


@torch.no_grad()
def imitate_training(network: nn.Module, shape: torch.Size) -> None:
    """Replaces the initial values under which a wrong optimization would go unnoticed.

    Fresh biases are zero, fresh scales are one (or zero, which silences a residual branch), and fresh
    batch-norm statistics make that layer an identity.
    """
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(std=0.1)
        elif parameter.ndim == 1:
            parameter.uniform_(0.5, 1.5)
    for module in network.modules():
        if isinstance(module, torchvision.models.resnet.Bottleneck):
            module.bn3.weight *= 0.25  # at full strength, sixteen such branches amplify rounding to 1e-4
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0  # adopt the statistics of the one batch below
    if norms:
        network.train()(torch.randn(8, *shape[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["timm", "torchvision", "transformers", "local"])
    parser.add_argument("name")
    parser.add_argument("inputs", help="an .npz file with an example of each input")
    parser.add_argument("destination")
    parser.add_argument("--exporter", choices=["dynamo", "torchscript"], required=True)
    parser.add_argument("--weights", choices=["trained", "random"], required=True)
    parser.add_argument("--dynamic", type=int, nargs="*", default=[], help="the inputs' axes of any size")
    arguments = parser.parse_args()

    inputs = {name: torch.from_numpy(array) for name, array in np.load(arguments.inputs).items()}
    shape = next(iter(inputs.values())).shape
    axes = {axis: AXIS_NAMES[len(shape)][axis] for axis in arguments.dynamic}
    dynamo = arguments.exporter == "dynamo"
    options = {}
    if axes and dynamo:
        options["dynamic_shapes"] = [axes] * len(inputs)
        if 0 in axes:  # this exporter takes a size of one for a constant
            inputs = {name: torch.cat([tensor, tensor]) for name, tensor in inputs.items()}
    elif axes:
        options["dynamic_axes"] = dict.fromkeys(inputs, axes)

    torch.manual_seed(0)
    network = build(arguments.library, arguments.name, pretrained=arguments.weights == "trained")
    if arguments.weights == "random":
        imitate_training(network, shape)
    torch.onnx.export(
        network.eval(),
        tuple(inputs.values()),
        arguments.destination,
        input_names=list(inputs),
        dynamo=dynamo,
        external_data=False,
        verbose=False,
        **options,
    )


if __name__ == "__main__":
    main()
