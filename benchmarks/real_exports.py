"""`python -m benchmarks.real_exports NAME FOLDER` exports DETR or Whisper's decoder, with seeded inputs."""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from benchmarks.models import Feeds, Model

DETR, WHISPER = "facebook/detr-resnet-50", "openai/whisper-tiny"
PAST_TOKENS, FRAMES = 32, 1500

# DETR's backbone is saved under timm's names. These make it transformers' own ResNet, which needs no timm.
BACKBONE = "model.backbone.conv_encoder.model."
RENAMES: dict[str, Any] = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers",
    r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}.convolution",
    r"bn(\d)": lambda match: f"layer.{int(match[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config = transformers.DetrConfig.from_pretrained(DETR)
        config.backbone_config = transformers.ResNetConfig(out_indices=[1, 2, 3, 4])
        self.model = transformers.DetrForObjectDetection.from_pretrained(DETR, config=config)
        weights = {}
        for name, weight in load_file(hf_hub_download(DETR, "model.safetensors")).items():
            if name.startswith(BACKBONE):
                name = name.removeprefix(BACKBONE)
                for old, new in RENAMES.items():
                    name = re.sub(old, new, name)
                weights[name] = weight
        self.model.model.backbone.model.load_state_dict(weights)

    def forward(self, pixel_values: torch.Tensor, pixel_mask: torch.Tensor) -> Any:
        found = self.model(pixel_values, pixel_mask)
        return found.logits, found.pred_boxes


class Decoder(nn.Module):
    """One token's step. It takes each layer's own keys and values, and then those of the audio."""

    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)

    def forward(self, input_ids: torch.Tensor, own: list[torch.Tensor], audio: list[torch.Tensor]) -> Any:
        caches = [transformers.DynamicCache(), transformers.DynamicCache()]
        for cache, tensors in zip(caches, (own, audio), strict=True):
            for layer in range(len(tensors) // 2):
                cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
        unread = torch.zeros(1, FRAMES, self.model.config.d_model)  # The cache holds all that it would give.
        past = transformers.EncoderDecoderCache(*caches)
        hidden = self.model.model.decoder(input_ids, encoder_hidden_states=unread, past_key_values=past)[0]
        return self.model.proj_out(hidden), *(
            x for each in caches[0].layers for x in (each.keys, each.values)
        )


def export_detr(model: Model) -> Feeds:
    pixels = np.random.default_rng(0).standard_normal((1, 3, 480, 640), dtype=np.float32)
    feeds = {"pixel_values": pixels, "pixel_mask": np.ones((1, 480, 640), np.int64)}
    feeds["pixel_mask"][..., 600:] = 0
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(Detector().eval(), inputs, model.onnx_file, input_names=list(feeds), verbose=False)
    return feeds


def export_decoder(model: Model) -> Feeds:
    network, random = Decoder().eval(), np.random.default_rng(0)
    config = network.model.config
    heads, width = config.decoder_attention_heads, config.d_model // config.decoder_attention_heads
    own, audio = (
        {
            f"{kind}_{part}_{layer}": random.standard_normal((1, heads, length, width), dtype=np.float32)
            for layer in range(config.decoder_layers)
            for part in ("keys", "values")
        }
        for kind, length in (("past", PAST_TOKENS), ("audio", FRAMES))
    )
    feeds = {"input_ids": np.array([[440]]), **own, **audio}
    inputs = torch.tensor([[440]]), *(list(map(torch.from_numpy, x.values())) for x in (own, audio))
    past = torch.export.Dim("past", max=config.max_target_positions - 1)
    shapes = [None, [{2: past}] * len(own), [None] * len(audio)]
    torch.onnx.export(
        network, inputs, model.onnx_file, input_names=list(feeds), dynamic_shapes=shapes, verbose=False
    )
    return feeds


if __name__ == "__main__":
    wanted = Model(sys.argv[1], Path(sys.argv[2]))
    with torch.no_grad():
        made = {"detr": export_detr, "whisper-decoder": export_decoder}[wanted.name](wanted)
    np.savez(wanted.feeds_file, allow_pickle=False, **made)
