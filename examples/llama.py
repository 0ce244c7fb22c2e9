"""The Llama architecture, as SmolLM2 has it. The attributes have the checkpoint's names.

The weights stay bfloat16 in memory. Activations are float32, so a product widens its weight as it reads it.
"""

import glasswork as gw
from glasswork import nn


def rotate(x, cos, sin):
    """Turns each pair of a head's first and second halves by an angle that says where the token is."""
    first, second = gw.split(x, 2, axis=-1)
    return gw.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Attention(nn.Module):
    def __init__(self, width, head_width, key_heads):
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, key_heads * head_width, bias=False)
        self.v_proj = nn.Linear(width, key_heads * head_width, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)
        self.head_width = head_width

    def forward(self, x, turn, cache, position):
        queries, keys, values = (
            project(x).reshape(*x.shape[:2], -1, self.head_width).transpose(0, 2, 1, 3)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        keys, values = cache.write(rotate(keys, *turn), values, position)
        mixed = gw.attention(rotate(queries, *turn), keys, values, causal=True)
        return self.o_proj(mixed.transpose(0, 2, 1, 3).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, width, inner):
        self.gate_proj = nn.Linear(width, inner, bias=False)
        self.up_proj = nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x):
        return self.down_proj(gw.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config, head_width):
        width, eps = config["hidden_size"], config["rms_norm_eps"]
        self.input_layernorm = nn.RMSNorm(width, eps=eps)
        self.self_attn = Attention(width, head_width, config["num_key_value_heads"])
        self.post_attention_layernorm = nn.RMSNorm(width, eps=eps)
        self.mlp = FeedForward(width, config["intermediate_size"])

    def forward(self, x, turn, cache, position):
        x = x + self.self_attn(self.input_layernorm(x), turn, cache, position)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config):
        width, self.key_heads = config["hidden_size"], config["num_key_value_heads"]
        self.head_width = width // config["num_attention_heads"]
        self.theta, self.longest = config["rope_theta"], config["max_position_embeddings"]
        self.embed_tokens = nn.Embedding(config["vocab_size"], width)
        self.layers = [Block(config, self.head_width) for _ in range(config["num_hidden_layers"])]
        self.norm = nn.RMSNorm(width, eps=config["rms_norm_eps"])

    def load_checkpoint(self, weights):
        return self.load({name.removeprefix("model."): x for name, x in weights.items()})

    def new_caches(self, capacity):
        return [nn.KeyValueCache(1, self.key_heads, capacity, self.head_width) for _ in self.layers]

    def forward(self, tokens, caches, position):
        """The logits of what follows `tokens`, which are (1, length) and start at `position`."""
        rates = gw.asarray([self.theta ** (-k / self.head_width) for k in range(0, self.head_width, 2)])
        angles = (gw.arange(tokens.shape[1]) + position)[:, None] * rates
        turn = gw.cos(angles), gw.sin(angles)
        x = self.embed_tokens(tokens).astype(gw.float32)
        for block, cache in zip(self.layers, caches, strict=True):
            x = block(x, turn, cache, position)
        return self.norm(x[:, -1]) @ self.embed_tokens.weight.T
