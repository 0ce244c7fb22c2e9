"""PyTorch with Glasswork's back end, and comparisons with eager mode. Importing this needs PyTorch."""

import torch


def compiled(function, **keywords):
    return torch.compile(function, backend="glasswork", **{"fullgraph": True} | keywords)


def assert_same(got, want, **tolerances):
    """Values, types, shapes, and the strides of all axes on which they matter."""
    got, want = (torch.utils._pytree.tree_leaves(each) for each in (got, want))
    assert len(got) == len(want)
    faults = []
    for number, (x, y) in enumerate(zip(got, want, strict=True)):
        if x is None and y is None:
            continue
        try:
            torch.testing.assert_close(x, y, equal_nan=True, **tolerances)
            assert _strides(x) == _strides(y), f"strides {x.stride()}, not {y.stride()}"
        except AssertionError as error:
            faults.append(f"result {number}: {' '.join(str(error).split())}")
    assert not faults, "\n".join(faults)


def _strides(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()]
