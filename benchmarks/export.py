"""Exports one PyTorch image model to ONNX.

This script runs in the exporter's own environment (see `sources.exported`), so it imports nothing from
Fusewright or from the rest of this package.
"""

import argparse

import timm
import torch
import torchvision
import transformers

IMAGE_SHAPE = (1, 3, 224, 224)


def build(library: str, name: str, *, pretrained: bool) -> torch.nn.Module:
    """The network called `name` in `library`."""
    if library == "timm":
        return timm.create_model(name, pretrained=pretrained)
    if library == "transformers":
        return transformers.AutoModelForImageClassification.from_pretrained(name)
    # Segmentation networks would otherwise download a trained backbone.
    is_segmentation = name in torchvision.models.list_models(torchvision.models.segmentation)
    options = {"weights_backbone": None} if is_segmentation else {}
    return torchvision.models.get_model(name, weights="DEFAULT" if pretrained else None, **options)


@torch.no_grad()
def imitate_training(network: torch.nn.Module) -> None:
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
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # adopt the statistics of the one batch below
    network.train()(torch.randn(8, *IMAGE_SHAPE[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["timm", "torchvision", "transformers"])
    parser.add_argument("name")
    parser.add_argument("destination")
    parser.add_argument("--exporter", choices=["dynamo", "torchscript"], required=True)
    parser.add_argument("--weights", choices=["trained", "random"], required=True)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    network = build(arguments.library, arguments.name, pretrained=arguments.weights == "trained")
    if arguments.weights == "random":
        imitate_training(network)
    torch.onnx.export(
        network.eval(),
        (torch.randn(IMAGE_SHAPE),),
        arguments.destination,
        input_names=["x"],
        dynamo=arguments.exporter == "dynamo",
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    main()
