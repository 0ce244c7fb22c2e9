import pytest

from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph, Provenance
from glasswork.ir.node import constant
from glasswork.ir.op import Op
from glasswork.ir.pattern import Add, Mul, Neg, Permute, Reshape, Scalar, Sub, any_of, matches, wildcards
from glasswork.ir.rewrite import rewrite, rule

x, y, shape = wildcards("x y shape")
A, B = (ops.input_(name, DType.f32, (2, 3)) for name in "ab")


@rule(Reshape(Reshape(x), shape=shape))
def merge(x, shape):
    return ops.reshape(x, shape)


@rule(Mul(x, Scalar(1)))
def times_one(x):
    return x


@rule(Sub(x, y))
def add_negative(x, y):
    return x + -y


@rule(Neg(Neg(x)))
def two_negatives(x):
    return x


def layered(**layers):
    """A graph of these layers, whose output is the last."""
    provenance = Provenance()
    for name, node in layers.items():
        provenance.add(node, [name])
    return provenance.graph([A, B], {"y": node})


def run(graph, *rules, choices=None):
    return rewrite(graph, rules, choices or Choices())


def test_patterns_bind_operands_attributes_and_named_nodes():
    inner = ops.reshape(A, (6,))
    pattern = Reshape(Reshape(x).named("inner"), shape=shape)
    assert list(matches(pattern, ops.reshape(inner, (3, 2)), {})) == [
        {"x": A, "inner": inner, "shape": (3, 2)}
    ]
    assert not list(matches(pattern, inner, {}))


@pytest.mark.parametrize(
    ("pattern", "hit", "miss"),
    [
        (Add(x, x), A + A, A + B),
        (Add(Neg(x), x), A + -A, B + -A),
        (Sub(x, Scalar(2)), A - 2, 2 - A),
        (Add(x, Scalar(-0.0)), -0.0 + A, A + 0.0),
        (Add(x, Scalar(1)), A + 1, A + constant([[1] * 3] * 2, DType.f32)),
        (Reshape(x, shape=(6,)), ops.reshape(A, (6,)), ops.reshape(A, (3, 2))),
        (any_of({Op.ADD, Op.NEG}), -A, abs(A)),
    ],
)
def test_what_a_pattern_matches(pattern, hit, miss):
    assert list(matches(pattern, hit, {}))
    assert not list(matches(pattern, miss, {}))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Add(x), "add takes 2 operand"),
        (lambda: Permute(x, shape=shape), "permute takes 1 operand.* and order"),
        (lambda: Add(x, 1), "must be patterns"),
        (lambda: rule(Neg(x))(lambda z: z), "does not bind z"),
        (lambda: rule(x)(lambda x: x), "must be a primitive"),
        (lambda: rule(Neg(x).named("node"))(lambda x: x), "may not bind it"),
    ],
)
def test_mistakes_are_found_when_a_rule_is_made(make, message):
    with pytest.raises(TypeError, match=message):
        make()


def test_rules_apply_to_what_rules_made():
    assert run(layered(a=A - -B), add_negative, two_negatives).outputs["y"] is A + B


def test_a_rule_that_declines_leaves_the_node_to_the_next():
    declines = rule(Mul(x, y))(lambda: None)
    assert run(layered(a=A * 1), declines, times_one).outputs["y"] is A


def test_a_rule_may_not_change_the_type():
    flattens = rule(Neg(x))(lambda x: ops.reshape(x, (6,)))
    with pytest.raises(RuntimeError, match=r"layer 'a'.*f32\[2, 3\] into f32\[6\]"):
        run(layered(a=-A), flattens)


@pytest.mark.parametrize("replace", [lambda x, y: y - x, lambda x, y: -x - y, lambda node: -node])
def test_rules_that_loop_are_reported(replace):
    with pytest.raises(RuntimeError, match="never settle"):
        run(layered(a=A - B), rule(Sub(x, y))(replace))


def test_new_nodes_belong_to_the_layer_that_they_replace():
    result = run(layered(first=abs(A), second=abs(A) - B), add_negative)
    assert result.layer(abs(A)) == "first"
    assert result.layers[-B] == result.layers[abs(A) + -B] == ("second",)


def test_merged_nodes_keep_every_name_and_the_first_stays_first():
    result = run(layered(early=abs(A * 1), late=abs(A), sum=abs(A * 1) + abs(A)), times_one)
    assert result.layers[abs(A)] == ("late", "early")


def test_an_input_keeps_its_own_name_when_a_layer_merges_into_it():
    result = run(Graph((A,), {"y": A * 1}, {A * 1: ("scale",)}), times_one)
    assert result.layers == {A: ("a", "scale")}


def test_a_swallowed_layer_goes_to_its_consumer():
    flat = ops.reshape(abs(A), (6,))
    result = run(layered(size=abs(A), flat=flat, tall=ops.reshape(flat, (3, 2))), merge)
    assert result.layers[result.outputs["y"]] == ("tall", "flat")


def test_a_rule_can_be_off_for_one_layer():
    choices = Choices({"kept": {"times_one": False}})
    result = run(layered(kept=A * 1, dropped=B * 1, sum=A * 1 + B * 1), times_one, choices=choices)
    assert result.outputs["y"] is A * 1 + B
    assert (choices.made, choices.stale()) == ({"kept": {"times_one": False}}, [])


def test_the_gate_is_asked_only_where_a_rule_would_fire():
    choices = Choices(disabled=["times_one", "<lambda>"])
    declines = rule(Mul(x, y))(lambda: None)
    run(layered(two=A * 2, one=A * 2 * 1), declines, times_one, choices=choices)
    assert choices.made == {"one": {"times_one": False}}


@pytest.mark.slow
def test_a_chain_of_100_000_nodes():
    node, layers = A, {}
    for k in range(50_000):
        node = abs(node) * 1
        layers[node] = (f"layer{k}",)
    result = run(Graph((A,), {"y": node}, layers), times_one)
    assert [node.op for node in result.nodes] == [Op.INPUT] + [Op.ABS] * 50_000
    assert result.layer(result.outputs["y"]) == "layer49999"


def test_60_stacked_diamonds():
    node = want = A
    for _ in range(60):
        node, want = abs(node * 1) + -node, abs(want) + -want
    assert run(Graph((A,), {"y": node}), times_one).outputs["y"] is want
