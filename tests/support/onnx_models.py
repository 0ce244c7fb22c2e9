"""Small ONNX models for tests, and ways to run one: on the reference interpreter, and on ONNX Runtime."""

import numpy as np
from onnx import helper, numpy_helper, shape_inference

from glasswork.ir.guards import Assumptions
from glasswork.ir.op import Op
from glasswork.onnx.source import open_model
from glasswork.reference import interpret


def normal(*shape, dtype=np.float32):
    """The same numbers whenever the shape is the same."""
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class ModelBuilder:
    """Values go by name. An array given as an operand becomes an initialiser, and None leaves one out."""

    def __init__(self, opset=20):
        self.opset = opset
        self.nodes, self.inputs, self.initialisers, self.feeds = [], [], [], {}

    def input(self, array, shape=None):
        name = f"x{len(self.inputs)}"
        self.inputs.append(value_info(name, array.dtype, array.shape if shape is None else shape))
        self.feeds[name] = array
        return name

    def node(self, op, *operands, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}" + (f"_{k}" if k else "") for k in range(outputs)]
        self.nodes.append(helper.make_node(op, map(self._name, operands), names, **attributes))
        return names[0] if outputs == 1 else names

    def model(self, *outputs, dtype=None, functions=()):
        """The outputs' types are inferred, unless `dtype` is given."""
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(d, 1) for d in domains)]
        graph = helper.make_graph(self.nodes, "test", self.inputs, [], self.initialisers)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)
        known = [] if dtype else [*shape_inference.infer_shapes(model).graph.value_info, *self.inputs]
        codes = {info.name: info.type.tensor_type.elem_type for info in known}
        for name in outputs:
            found = dtype or helper.tensor_dtype_to_np_dtype(codes[name])
            model.graph.output.append(value_info(name, found, None))
        return model

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        self.initialisers.append(numpy_helper.from_array(np.asarray(operand), f"w{len(self.initialisers)}"))
        return self.initialisers[-1].name


def value_info(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def one_node(op, x, *operands, opset=20, outputs=1, dtype=None, **attributes):
    """A model of one node whose first operand is its input, and the feeds for it."""
    builder = ModelBuilder(opset)
    made = builder.node(op, builder.input(x), *operands, outputs=outputs, **attributes)
    return builder.model(*([made] if outputs == 1 else made), dtype=dtype), builder.feeds


def contrib_model(op, operands, outputs, attributes):
    """A model of one of ONNX Runtime's own operators, all of whose operands are inputs, and its feeds."""
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    builder = ModelBuilder()
    names = [None if x is None else builder.input(np.array(x, order="C")) for x in operands]
    made = builder.node(op, *names, outputs=outputs, domain=domain, **attributes)
    model = builder.model(*([made] if outputs == 1 else made), dtype=np.float32)
    if op == "EmbedLayerNormalization":
        model.graph.output[1].type.tensor_type.elem_type = 6  # int32
    return model, builder.feeds


class Imported:
    """A model's graph for some input shapes, which may hold symbols."""

    def __init__(self, model, shapes, hints=None):
        source, assume = open_model(model), Assumptions(hints)
        self.graph, self.data, handover, _ = source.segment(None, shapes, assume)
        assert handover is None
        self.guards = assume.guards
        self.weights = {}
        for node in self.graph.nodes:
            if node.op is Op.WEIGHT:
                data = self.data[node.attrs["name"]]
                raw = data if isinstance(data, bytes) else source.read(data)
                self.weights[node.attrs["name"]] = np.frombuffer(raw, node.dtype.numpy).reshape(node.shape)

    def run(self, feeds, sizes=None):
        return list(interpret(self.graph, self.weights | feeds, sizes).values())

    def ops(self):
        return [node.op for node in self.graph.nodes]


def imported(model, feeds):
    return Imported(model, {name: array.shape for name, array in feeds.items()})


def run_reference(model, feeds):
    return imported(model, feeds).run(feeds)


def run_onnxruntime(model, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_close(got, want, rtol=1e-5, atol=1e-5):
    """For lists of arrays. Types and shapes must be the same, and all but floats exactly equal."""
    for a, b in zip(got, want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b)
        else:
            np.testing.assert_allclose(a.astype(np.float64), b.astype(np.float64), rtol, atol)
