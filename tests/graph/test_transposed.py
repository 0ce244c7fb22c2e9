"""A transposed convolution adds each product where it lands, and touches nothing else."""

from itertools import product

import numpy as np
import pytest

from glasswork.graph.convolution import Sweep, convolve, convolve_transposed
from glasswork.graph.gradients import gradients
from glasswork.ir.guards import Assumptions
from glasswork.reference import interpret
from tests.support.compiled import given, graph_of, parameters_for, run_graph


def scattered(x, w, sweep):
    y = np.zeros((1, w.shape[1], (x.shape[2] - 1) * sweep.stride + sweep.span), np.float32)
    for place, tap in product(range(x.shape[2]), range(sweep.size)):
        y[0, :, place * sweep.stride + tap * sweep.dilation] += x[0, :, place] @ w[:, :, tap]
    return y


@pytest.mark.parametrize(("size", "stride", "dilation"), list(product([1, 2, 3, 5], [1, 2, 3, 4], [1, 2, 3])))
def test_a_nan_reaches_only_the_elements_that_its_taps_land_on(size, stride, dilation):
    sweep, x, w = Sweep(size, stride, dilation), given("x", 1, 3, 6), given("w", 3, 2, size)
    y = convolve_transposed(x, w, None, [sweep], 1, Assumptions({}))
    image = given("image", *y.shape)
    (slope,) = gradients([convolve(image, w, None, [sweep], 1, Assumptions({}))], [x], [image])
    graph = graph_of(y=y, slope=slope)
    parameters = parameters_for(graph)
    parameters["x"][0, 1, 2] = np.nan
    results = run_graph(graph, parameters) if size == 3 else interpret(graph, parameters)
    for got in results.values():
        np.testing.assert_allclose(got, scattered(parameters["x"], parameters["w"], sweep), atol=1e-5)
