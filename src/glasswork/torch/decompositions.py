"""The operators that PyTorch spells out in simpler ones before Glasswork sees them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from glasswork.torch.operators import OPERATORS
from glasswork.torch.tensors import inverse, memory_order

aten = torch.ops.aten

# Beside those that lead to PyTorch's core set of operators.
_FURTHER = [
    aten._batch_norm_no_update,
    aten._batch_norm_with_update_functional,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten.addmv,
    aten.elu,
    aten.grid_sampler_2d,
    aten.linalg_vector_norm,
    aten.replication_pad1d_backward,
    aten.replication_pad2d_backward,
    aten.replication_pad3d_backward,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_trilinear3d,
]


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Returns the decompositions, except for random operators, which would draw differently from eager."""
    table = _core_aten_decompositions_post_autograd() | get_decompositions(_FURTHER)
    wanted = (x for x in table if x not in OPERATORS and torch.Tag.nondeterministic_seeded not in x.tags)
    return {operator: table[operator] for operator in wanted} | {aten.native_dropout.default: _dropout}


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """Draws the mask apart from `x`, so that PyTorch draws all masks first and the graph stays whole."""
    if train is False or p in (0, 1):
        return NotImplemented if p != 1 else (x * 0, torch.zeros_like(x, dtype=torch.bool))
    blank = torch.empty_like(x, dtype=torch.bool)
    order = memory_order(blank)  # in which eager mode draws, whereas `bernoulli` goes row by row
    mask = aten.bernoulli.p(blank.permute(order), 1 - p).permute(inverse(order))
    return x * mask * (1 / (1 - p)), mask
