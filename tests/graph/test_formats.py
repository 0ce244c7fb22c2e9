"""The narrow formats, against the ml_dtypes package."""

import ml_dtypes
import numpy as np
import pytest

from glasswork.graph.formats import FORMATS, SmallFloat
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.reference import interpret

FLOATS = [name for name, format in FORMATS.items() if isinstance(format, SmallFloat)]


def apply(function, array):
    x = ops.input_("x", DType.of(array.dtype), array.shape)
    return interpret(Graph((x,), {"y": function(x)}), {"x": array})["y"]


def every_value(name):
    return np.arange(1 << FORMATS[name].bits, dtype=np.uint8).view(getattr(ml_dtypes, name))


@pytest.mark.parametrize("name", FORMATS)
def test_every_code_is_decoded_and_comes_back(name):
    format, values = FORMATS[name], every_value(name)
    decoded = apply(format.decode, values.view(np.uint8))
    np.testing.assert_array_equal(decoded, values.astype(decoded.dtype))
    again = apply(lambda x: format.encode(x, saturate=False, rounding="nearest"), decoded)
    np.testing.assert_array_equal(again[~np.isnan(decoded)], values.view(np.uint8)[~np.isnan(decoded)])


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("saturate", [False, True])
def test_floats_round_at_and_beside_every_tie(name, saturate):
    values = every_value(name)
    finite = np.unique([x for x in values.astype(np.float32) if np.isfinite(x)])
    ties = np.append((finite[1:] + finite[:-1]) / 2, finite[-1] + (finite[-1] - finite[-2]) / 2)
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([1e30, -np.inf])])
    got = apply(lambda x: FORMATS[name].encode(x, saturate=saturate, rounding="nearest"), x)
    want = (x.clip(finite[0], finite[-1]) if saturate else x).astype(values.dtype)
    np.testing.assert_array_equal(got, want.view(np.uint8))
