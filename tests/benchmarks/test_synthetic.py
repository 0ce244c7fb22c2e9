import numpy as np
from onnx import load, numpy_helper

from benchmarks.synthetic import attention, group_norm, matmul


def test_attention_is_the_textbooks(tmp_path):
    model = attention(5, heads=2, width=4).prepare("attention", tmp_path)
    q, k, v, mask = model.feeds().values()
    shares = np.exp(q @ k.mT / 2 + mask)
    np.testing.assert_allclose(model.expected(), shares / shares.sum(-1, keepdims=True) @ v, atol=1e-5)


def test_group_norm_normalises_groups_of_channels(tmp_path):
    model = group_norm((1, 6, 3, 3), 2).prepare("norm", tmp_path)
    a, b, scale, bias = map(numpy_helper.to_array, load(model.onnx_file).graph.initializer)
    x = model.feeds()["x"].reshape(2, -1).T
    normal = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * a + b
    np.testing.assert_allclose(model.expected(), normal.T.reshape(1, 6, 3, 3) * scale + bias, atol=1e-5)


def test_a_changed_case_does_not_find_the_old_files(tmp_path):
    assert [matmul(size).prepare("same", tmp_path).expected().shape for size in (2, 3)] == [(2, 2), (3, 3)]
