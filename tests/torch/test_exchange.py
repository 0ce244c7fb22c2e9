"""Tensors that PyTorch takes from Glasswork."""

import pytest
import torch

import glasswork as gw


@pytest.mark.parametrize("take", [torch.from_dlpack, torch.as_tensor, torch.asarray, torch.tensor])
def test_a_write_by_pytorch_changes_no_tensor(take):
    x = gw.asarray([1.0, 2.0])
    copy, later = x.copy(), x + 1
    assert take(x).zero_().tolist() == [0, 0]
    assert (x.tolist(), copy.tolist(), later.tolist()) == ([1, 2], [1, 2], [2, 3])
