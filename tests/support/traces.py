"""Makes small traces, and checks a trace's deltas against the graphs that the compiler really had."""

import hashlib
from contextlib import contextmanager
from dataclasses import replace

import pytest

import glasswork as gw
from glasswork.compiler import pipeline
from glasswork.ir.op import Op
from glasswork.ir.text import format_attributes
from glasswork.trace.reader import read_trace
from tests.support.tiny_models import encoder, encoder_feeds


def encoder_trace(path, runs=1, **options):
    with gw.record(path):
        model = gw.load(encoder(), **options)
        for _ in range(runs):
            model.run(encoder_feeds(3, 5))
    return read_trace(path)


@contextmanager
def scheduled_graphs():
    """Collects each graph that reaches the scheduler."""
    graphs, schedule = [], pipeline.schedule
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            pipeline, "schedule", lambda graph, *rest: graphs.append(graph) or schedule(graph, *rest)
        )
        yield graphs


def assert_rewrites_lead_to(history, compiled):
    """Applies the rewrites one by one to the first graph. Nodes are interned, so `==` compares all."""
    # The state after a pass would make up for a wrong rewrite, so only passes without rules keep theirs.
    without_rules = {0, *(k for k, rewrite in enumerate(history.rewrites, 1) if not rewrite.layer)}
    from_deltas = replace(history, settled=[x for x in history.settled if x.rewrites in without_rules])
    before = from_deltas.graph(0)
    for number, rewrite in enumerate(history.rewrites, 1):
        after = from_deltas.graph(number)
        assert rewrite.old not in after.nodes or not rewrite.layer
        assert (rewrite.new in after.nodes) >= (rewrite.old in before.nodes)
        before = after
    assert _with_literals(before, compiled).to_ir().outputs == compiled.outputs
    final = _with_literals(history.graph(), compiled).to_ir()
    assert (final.inputs, final.outputs, final.layers) == (compiled.inputs, compiled.outputs, compiled.layers)


def _with_literals(recorded, compiled):
    constants = (node for node in compiled.nodes if node.op is Op.CONSTANT)
    by_hash = {hashlib.sha256(node.attrs["bits"]).hexdigest()[:16]: node for node in constants}
    restored = {
        number: replace(node, attributes=format_attributes(by_hash[node.omitted.hash]), omitted=None)
        for number, node in recorded.nodes.items()
        if node.omitted
    }
    return replace(recorded, nodes=recorded.nodes | restored)
