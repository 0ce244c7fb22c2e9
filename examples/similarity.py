"""How alike sentences are, by MiniLM: `python -m examples.similarity "A first one" "A second" ...`."""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import glasswork as gw
from glasswork import nn

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat sleeps on the windowsill.",
    "A kitten is napping by the window.",
    "The central bank raised interest rates.",
    "Borrowing money has become more expensive.",
]
# From the checkpoint's names to those below, applied in this order.
RENAMED = {
    "embeddings.LayerNorm": "norm",
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "kinds",
    "encoder.layer": "blocks",
    "attention.self": "attention",
    "attention.output.dense": "attention.output",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "up",
    "output.dense": "down",
    "output.LayerNorm": "norm",
}
UNUSED = ("pooler.", "embeddings.position_ids")


class Block(nn.Module):
    def __init__(self, config):
        width, inner, eps = config["hidden_size"], config["intermediate_size"], config["layer_norm_eps"]
        self.attention = nn.MultiHeadAttention(width, config["num_attention_heads"])
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)
        self.attention_norm, self.norm = nn.LayerNorm(width, eps=eps), nn.LayerNorm(width, eps=eps)

    def forward(self, x, is_word):
        x = self.attention_norm(x + self.attention(x, mask=is_word[:, None, None, :]))
        return self.norm(x + self.down(gw.gelu(self.up(x))))


class Encoder(nn.Module):
    def __init__(self, config):
        width = config["hidden_size"]
        self.words = nn.Embedding(config["vocab_size"], width)
        self.positions = nn.Embedding(config["max_position_embeddings"], width)
        self.kinds = nn.Embedding(config["type_vocab_size"], width)
        self.norm = nn.LayerNorm(width, eps=config["layer_norm_eps"])
        self.blocks = [Block(config) for _ in range(config["num_hidden_layers"])]

    @gw.jit
    def forward(self, tokens, is_word):
        """For each sentence, the direction of the mean of its words' vectors."""
        x = self.norm(self.words(tokens) + self.positions.weight[: tokens.shape[1]] + self.kinds.weight[0])
        for block in self.blocks:
            x = block(x, is_word)
        total = gw.sum(x * is_word[..., None], axis=1)
        return total / gw.sqrt(gw.sum(total * total, axis=-1, keepdims=True))


def renamed(name):
    for old, new in RENAMED.items():
        name = name.replace(old, new)
    return name


def similarities(sentences):
    """The cosine between each two of the sentences."""
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    weights = gw.load_safetensors(f"hf:{REPOSITORY}")
    encoder = Encoder(config).load({renamed(k): x for k, x in weights.items() if not k.startswith(UNUSED)})
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest sentence
    batch = tokenizer.encode_batch(sentences)
    vectors = encoder(np.array([x.ids for x in batch]), np.array([x.attention_mask for x in batch], bool))
    return (vectors @ vectors.T).numpy()


def main(sentences):
    for sentence, row in zip(sentences, similarities(sentences), strict=True):
        print(*(f"{cosine:5.2f}" for cosine in row), "", sentence)


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
