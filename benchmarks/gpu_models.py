"""The models of the GPU benchmark, with random weights."""

import timm
import torch
import transformers
from torch import Tensor, nn

from benchmarks.export import imitate_training

MODELS = ("resnet50", "mobilenetv3", "minilm", "vit")
TOKENS = 128


class FirstOutput(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs)[0]


def build(name: str, batch: int) -> tuple[nn.Module, list[Tensor]]:
    """The network and its inputs, on the CPU. A name that is not in `MODELS` is one of timm's."""
    torch.manual_seed(0)
    if name == "minilm":
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        network = FirstOutput(transformers.BertModel(config, add_pooling_layer=False))
        mask = (torch.arange(TOKENS) < TOKENS - 5).long().repeat(batch, 1)
        inputs = [torch.randint(config.vocab_size, (batch, TOKENS)), mask]
    elif name == "vit":
        network = FirstOutput(transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)))
        inputs = [torch.randn(batch, 3, 224, 224)]
    else:
        network = timm.create_model("mobilenetv3_large_100" if name == "mobilenetv3" else name)
        inputs = [torch.randn(batch, *network.default_cfg["input_size"])]
    imitate_training(network, inputs[0].shape)
    return network.eval(), inputs
