"""Changes the models of the ONNX standard's own cases, which have every operator and attribute."""

from math import prod
from random import Random

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from tools.fuzz.values import FLOATS, INTEGERS, STRINGS, changed_list

_MOST_NODES = 12
_LARGEST_INPUT = 1_000_000  # elements. Honest work on more would be taken for a hang.
_LARGEST_CONSTANT = 16  # elements. Shapes, axes and scales are no longer.


def sound_models() -> list[list[ModelProto]]:
    """By operator, so that one with many cases is not drawn more often. Small inputs become constants."""
    by_operator: dict[str, list[ModelProto]] = {}
    for case in collect_testcases():
        graph = case.model.graph
        if len(graph.node) <= _MOST_NODES:
            for info, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
                if isinstance(value, np.ndarray | np.generic) and value.size <= _LARGEST_CONSTANT:
                    graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
            by_operator.setdefault(graph.node[-1].op_type, []).append(case.model)
    return list(by_operator.values())


def changed_model(random: Random, sound: ModelProto) -> ModelProto:
    model = ModelProto.FromString(sound.SerializeToString())
    if random.random() < 0.1:
        model.opset_import[0].version = random.randrange(5, 30)
    for _ in range(random.choice([1, 1, 2])):
        random.choice([_change_attribute, _change_constant, _change_input, _rewire])(
            random, _a_graph(random, model)
        )
    return model


def _a_graph(random: Random, model: ModelProto) -> GraphProto:
    inner = [x.g for node in model.graph.node for x in node.attribute if x.g.node]
    return random.choice([model.graph, *inner])


def _integer(random: Random) -> int:
    return random.choice(INTEGERS[:9] if random.random() < 0.7 else INTEGERS)


def _change_attribute(random: Random, graph: GraphProto) -> None:
    if not (attributes := random.choice(graph.node).attribute):
        _change_input(random, graph)
        return
    attribute = random.choice(attributes)
    if random.random() < 0.1:
        attributes.remove(attribute)
    elif attribute.type == AttributeProto.INTS:
        attribute.ints[:] = changed_list(random, list(attribute.ints), _integer(random))
    elif attribute.type == AttributeProto.FLOATS:
        attribute.floats[:] = changed_list(random, list(attribute.floats), random.choice(FLOATS))
    else:  # Its type says which of these counts.
        attribute.i, attribute.f = _integer(random), random.choice(FLOATS)
        attribute.s = random.choice([*STRINGS, attribute.s.decode()[1:]]).encode()


def _change_constant(random: Random, graph: GraphProto) -> None:
    if not graph.initializer:
        _change_attribute(random, graph)
        return
    tensor = random.choice(graph.initializer)
    array = numpy_helper.to_array(tensor)
    if array.dtype.kind in "iuf":
        fresh = random.choice(FLOATS) if array.dtype.kind == "f" else _integer(random)
        with np.errstate(all="ignore"):
            items = np.array(changed_list(random, array.ravel().tolist(), fresh)).astype(array.dtype)
        items = items.reshape(array.shape) if items.size == array.size else items
        tensor.CopyFrom(numpy_helper.from_array(items[None] if random.random() < 0.1 else items, tensor.name))


def _change_input(random: Random, graph: GraphProto) -> None:
    if not (tensors := [x for x in graph.input if x.type.HasField("tensor_type")]):
        return
    info = random.choice(tensors)
    kind, shape = info.type.tensor_type.elem_type, [x.dim_value for x in info.type.tensor_type.shape.dim]
    if random.random() < 0.25:
        kind = random.choice(TensorProto.DataType.values())
    else:
        shape = changed_list(random, shape, random.choice([0, 0, 1, 2, 5]))
    if prod(shape) > _LARGEST_INPUT:
        return
    info.CopyFrom(helper.make_tensor_value_info(info.name, kind, shape))


def _rewire(random: Random, graph: GraphProto) -> None:
    node = random.choice(graph.node)
    names = node.input if random.random() < 0.8 else node.output
    names[:] = changed_list(random, list(names), random.choice(["", "other", *node.input]))
