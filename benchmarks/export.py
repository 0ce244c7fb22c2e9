"""`python -m benchmarks.export NAME FOLDER` writes one model, seeded inputs, and PyTorch's output for them.

MiniLM's file is the published one (opset 11, symbolic shapes). The rest come from `torch.onnx.export`.
"""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from benchmarks.models import Feeds, Model

IMAGE = (3, 224, 224)
# Within every vocabulary here, and clear of the special tokens.
WORDS = (1000, 20000)


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], nn.Module]
    feeds: Feeds
    keywords: dict[str, Any] = field(default_factory=dict)  # fixed arguments of the network's `forward`
    published: str | None = None  # a repository whose ONNX file is taken in place of an export


def normal(name: str, *shape: int) -> Feeds:
    return {name: np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}


def image(batch: int = 1) -> Feeds:
    return normal("pixel_values", batch, *IMAGE)


def tokens(length: int, *, batch: int = 1, segments: bool = False) -> Feeds:
    ids = np.random.default_rng(0).integers(*WORDS, size=(batch, length))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    if segments:
        feeds["token_type_ids"] = np.zeros_like(ids)
    return feeds


def pretrained(kind: Any, repository: str) -> Callable[[], nn.Module]:
    return lambda: kind.from_pretrained(repository)


def seeded(build: Callable[[], nn.Module]) -> Callable[[], nn.Module]:
    """Random weights make the activations vanish, unless each batch norm takes a real batch's statistics."""

    def network() -> nn.Module:
        torch.manual_seed(0)
        built = build().train()
        if norms := [layer for layer in built.modules() if isinstance(layer, nn.BatchNorm2d)]:
            for norm in norms:
                norm.reset_parameters()
                norm.momentum = 1.0
            built(torch.randn(8, *IMAGE))
        return built

    return network


def configured(kind: Any, **settings: Any) -> Callable[[], nn.Module]:
    return seeded(lambda: kind(kind.config_class(**settings)))


class UNet(nn.Module):
    """Pairs of 3x3 convolutions, with pools on the way down, and transposed ones and skips on the way up."""

    def __init__(self, widths: Sequence[int] = (32, 64, 128, 256), classes: int = 8) -> None:
        super().__init__()
        rising = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(self.pair(*sizes) for sizes in pairwise((IMAGE[0], *widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*sizes, 2, stride=2) for sizes in rising)
        self.up = nn.ModuleList(self.pair(2 * narrow, narrow) for _, narrow in rising)
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def pair(inputs: int, width: int) -> nn.Module:
        convolutions = [nn.Conv2d(channels, width, 3, padding=1) for channels in (inputs, width)]
        return nn.Sequential(*(nn.Sequential(x, nn.BatchNorm2d(width), nn.ReLU()) for x in convolutions))

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor]:
        x, skips = self.down[0](pixel_values), []
        for pair in self.down[1:]:
            skips.append(x)
            x = pair(nn.functional.max_pool2d(x, 2))
        for enlarge, pair in zip(self.enlarge, self.up, strict=True):
            x = pair(torch.cat([skips.pop(), enlarge(x)], dim=1))
        return (self.head(x),)


def efficientnet_b0() -> nn.Module:
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "image_size": 224}
    config = transformers.EfficientNetConfig(num_labels=1000, **sizes)
    network = transformers.EfficientNetForImageClassification(config)
    # The same mean. OpenVINO refuses the original's window, which is wider than the image.
    network.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)
    return network


def resnet50(batch: int) -> Recipe:
    return Recipe(pretrained(transformers.ResNetForImageClassification, "microsoft/resnet-50"), image(batch))


def minilm(length: int, batch: int = 1) -> Recipe:
    network = pretrained(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    return Recipe(network, tokens(length, batch=batch, segments=True), published="Xenova/all-MiniLM-L6-v2")


RESNET18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}

RECIPES = {
    "resnet50": resnet50(batch=1),
    "mobilenetv2": Recipe(
        configured(transformers.MobileNetV2ForImageClassification, num_labels=1000, tf_padding=False), image()
    ),
    "minilm": minilm(128),
    "bert": Recipe(pretrained(transformers.AutoModel, "google-bert/bert-base-uncased"), tokens(128)),
    "vit": Recipe(pretrained(transformers.ViTForImageClassification, "google/vit-base-patch16-224"), image()),
    "gpt2": Recipe(
        pretrained(transformers.GPT2LMHeadModel, "openai-community/gpt2"), tokens(64), {"use_cache": False}
    ),
    "resnet50-batch8": resnet50(batch=8),
    "minilm-batch8": minilm(128, batch=8),
    **{f"minilm-{length}": minilm(length) for length in (16, 77, 512)},
    "resnet18": Recipe(
        configured(transformers.ResNetForImageClassification, num_labels=1000, **RESNET18), image()
    ),
    "unet": Recipe(seeded(UNet), image()),
    "efficientnet": Recipe(seeded(efficientnet_b0), image()),
    # At its first value of 1e-6, the scale would hide every block from the check of the output.
    "convnext": Recipe(
        configured(transformers.ConvNextForImageClassification, num_labels=1000, layer_scale_init_value=0.5),
        image(),
    ),
    "distilbert": Recipe(configured(transformers.DistilBertModel), tokens(93)),
    "whisper": Recipe(configured(WhisperEncoder), normal("input_features", 1, 80, 3000)),
}

# The six architectures again, for a machine that cannot download their weights.
_SEEDED = {
    "resnet50": configured(transformers.ResNetForImageClassification, num_labels=1000),
    "mobilenetv2": RECIPES["mobilenetv2"].network,
    "minilm": configured(transformers.BertModel, **MINILM),
    "bert": configured(transformers.BertModel),
    "vit": configured(transformers.ViTForImageClassification, num_labels=1000),
    "gpt2": configured(transformers.GPT2LMHeadModel),
}
RECIPES |= {
    f"{name}-seeded": replace(RECIPES[name], network=network, published=None)
    for name, network in _SEEDED.items()
}


class Exportable(nn.Module):
    """A network with the calling convention of an ONNX graph: tensors in order, and one result."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.model = recipe.network()
        self.input_names = list(recipe.feeds)
        self.keywords = recipe.keywords

    def forward(self, *inputs: torch.Tensor) -> Any:
        named = dict(zip(self.input_names, inputs, strict=True))
        return self.model(**named, **self.keywords)[0]


def write(model: Model) -> None:
    recipe = RECIPES[model.name]
    network = Exportable(recipe).eval()
    inputs = tuple(torch.from_numpy(array) for array in recipe.feeds.values())
    np.savez(model.feeds_file, allow_pickle=False, **recipe.feeds)
    np.save(model.expected_file, network(*inputs).numpy())
    if recipe.published:
        shutil.copyfile(hf_hub_download(recipe.published, "onnx/model.onnx"), model.onnx_file)
    else:
        torch.onnx.export(network, inputs, model.onnx_file, input_names=network.input_names, verbose=False)


if __name__ == "__main__":
    with torch.no_grad():
        write(Model(sys.argv[1], Path(sys.argv[2])))
