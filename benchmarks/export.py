"""`python -m benchmarks.export NAME FOLDER` writes one model, seeded inputs, and PyTorch's output for them.

MiniLM's file is the published one (opset 11, symbolic shapes). The rest come from `torch.onnx.export`.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

from benchmarks.models import Feeds, Model

IMAGE = (3, 224, 224)
# Within every vocabulary here, and clear of the special tokens.
WORDS = (1000, 20000)


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], torch.nn.Module]
    feeds: Feeds
    keywords: dict[str, Any] = field(default_factory=dict)  # fixed arguments of the network's `forward`
    published: str | None = None  # a repository whose ONNX file is taken in place of an export


def image() -> Feeds:
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, *IMAGE), dtype=np.float32)}


def tokens(length: int, *, segments: bool = False) -> Feeds:
    ids = np.random.default_rng(0).integers(*WORDS, size=(1, length))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    if segments:
        feeds["token_type_ids"] = np.zeros_like(ids)
    return feeds


def pretrained(kind: Any, repository: str) -> Callable[[], torch.nn.Module]:
    return lambda: kind.from_pretrained(repository)


def seeded_mobilenet() -> torch.nn.Module:
    """Random weights make the activations vanish, unless each batch norm takes a real batch's statistics."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    network = transformers.MobileNetV2ForImageClassification(config)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    network.train()
    network(torch.randn(8, *IMAGE))
    return network


RECIPES = {
    "resnet50": Recipe(pretrained(transformers.ResNetForImageClassification, "microsoft/resnet-50"), image()),
    "mobilenetv2": Recipe(seeded_mobilenet, image()),
    "minilm": Recipe(
        pretrained(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
        tokens(128, segments=True),
        published="Xenova/all-MiniLM-L6-v2",
    ),
    "bert": Recipe(pretrained(transformers.AutoModel, "google-bert/bert-base-uncased"), tokens(128)),
    "vit": Recipe(pretrained(transformers.ViTForImageClassification, "google/vit-base-patch16-224"), image()),
    "gpt2": Recipe(
        pretrained(transformers.GPT2LMHeadModel, "openai-community/gpt2"), tokens(64), {"use_cache": False}
    ),
}


class Exportable(torch.nn.Module):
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
