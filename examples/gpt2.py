"""GPT-2. The attributes have the checkpoint's names, so its weights load as they are."""

import glasswork as gw
from glasswork import nn


class Projection(nn.Module):
    """A linear layer whose weight is (inputs, outputs), as GPT-2 stores it."""

    def __init__(self, inputs, outputs):
        self.weight, self.bias = gw.random.normal((inputs, outputs), std=0.02), gw.zeros(outputs)

    def forward(self, x):
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self, width, heads):
        self.c_attn, self.c_proj, self.heads = Projection(width, 3 * width), Projection(width, width), heads

    def forward(self, x, cache, position):
        batch, length, width = x.shape
        parts = self.c_attn(x).reshape(batch, length, 3, self.heads, width // self.heads)
        queries, keys, values = parts.transpose(2, 0, 3, 1, 4)
        mixed = gw.attention(queries, *cache.write(keys, values, position), causal=True)
        return self.c_proj(mixed.transpose(0, 2, 1, 3).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, width):
        self.c_fc, self.c_proj = Projection(width, 4 * width), Projection(4 * width, width)

    def forward(self, x):
        return self.c_proj(gw.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width, heads, eps):
        self.ln_1, self.attn = nn.LayerNorm(width, eps=eps), Attention(width, heads)
        self.ln_2, self.mlp = nn.LayerNorm(width, eps=eps), FeedForward(width)

    def forward(self, x, cache, position):
        x = x + self.attn(self.ln_1(x), cache, position)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    def __init__(self, config):
        width, self.heads, eps = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]
        self.longest = config["n_positions"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(self.longest, width)
        self.h = [Block(width, self.heads, eps) for _ in range(config["n_layer"])]
        self.ln_f = nn.LayerNorm(width, eps=eps)

    def load_checkpoint(self, weights):
        """It also holds each layer's causal mask, which is not needed."""
        return self.load({name: x for name, x in weights.items() if not name.endswith(".attn.bias")})

    def new_caches(self, capacity):
        width = self.wte.weight.shape[1] // self.heads
        return [nn.KeyValueCache(1, self.heads, capacity, width) for _ in self.h]

    def forward(self, tokens, caches, position):
        """The logits of what follows `tokens`, which are (1, length) and start at `position`."""
        x = self.wte(tokens) + self.wpe(gw.arange(tokens.shape[1]) + position)
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, cache, position)
        return self.ln_f(x[:, -1]) @ self.wte.weight.T
