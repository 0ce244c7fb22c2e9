"""Opening models: the forms that they come in, their keys, where their weights lie, and damaged files."""

import gzip
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper

from glasswork.errors import Error, MissingFileError, ModelError
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.onnx.source import open_model
from glasswork.program.source import Port, Span
from tests.support.onnx_models import ModelBuilder, assert_close, imported, ints, normal, run_reference

X, WEIGHTS = normal(2, 40), normal(40, 30)
FEEDS, WANT = {"x0": X}, [(X @ WEIGHTS).reshape(6, 10)]


def dense(weights=WEIGHTS, shape=(6, 10)):
    builder = ModelBuilder()
    y = builder.node("MatMul", builder.input(X, ["batch", 40]), weights)
    return builder.model(builder.node("Reshape", y, ints(*shape)))


def save(model, folder, location=None):
    """With a `location`, every tensor goes there, however small."""
    folder.mkdir(exist_ok=True)
    external = {"save_as_external_data": True, "location": location, "size_threshold": 0} if location else {}
    onnx.save(model, folder / "model.onnx", convert_attribute=True, **external)
    return folder / "model.onnx"


def point_at(location, path):
    model = dense()
    weights = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weights, location)
    weights.ClearField("raw_data")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_every_form_of_a_model_is_the_same_model(tmp_path):
    path = save(dense(), tmp_path)
    forms = [path, str(path), path.read_bytes(), bytearray(path.read_bytes()), dense()]
    assert len({open_model(form).key for form in forms}) == 1
    assert open_model(path).name == str(path)
    for form in forms:
        assert_close(run_reference(form, FEEDS), WANT)


def test_signature_leaves_out_inputs_that_have_initialisers():
    model = dense()
    model.graph.input.append(helper.make_tensor_value_info("w0", TensorProto.FLOAT, WEIGHTS.shape))
    model.graph.input.append(helper.make_tensor_value_info("spare", TensorProto.BOOL, [None, -1, "?", 0]))
    signature = open_model(model).signature()
    assert signature.inputs == (
        Port("x0", DType.f32, ("batch", 40)),
        Port("spare", DType.bool, (None, None, None, 0)),
    )
    assert signature.outputs == (Port("v1", DType.f32, None),)


@pytest.mark.parametrize("location", [None, "weights.bin"])
def test_the_key_covers_shape_tensors_but_not_weights(tmp_path, location):
    models = [dense(), dense(weights=-WEIGHTS), dense(shape=(10, 6))]
    keys = [open_model(save(model, tmp_path / str(k), location)).key for k, model in enumerate(models)]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("location", [None, "weights.bin"])
@pytest.mark.parametrize("holder", ["initialiser", "constant"])
def test_a_large_weight_is_a_span_of_its_file(tmp_path, location, holder):
    model = dense()
    if holder == "constant":
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["w0"], value=model.graph.initializer.pop(0))
        )
    path = save(model, tmp_path, location)
    graph = imported(path, FEEDS)
    ((name, span),) = graph.data.items()
    assert (name, span.file) == ("w0", location or "")
    assert (tmp_path / (span.file or path)).read_bytes()[span.offset :][: span.size] == WEIGHTS.tobytes()
    assert_close(graph.run(FEEDS), WANT)


def test_weights_stored_as_a_list_of_floats_are_a_span_too():
    model = dense()
    model.graph.initializer[0].CopyFrom(
        helper.make_tensor("w0", TensorProto.FLOAT, WEIGHTS.shape, WEIGHTS.ravel())
    )
    graph = imported(model, FEEDS)
    assert isinstance(graph.data["w0"], Span)
    assert_close(graph.run(FEEDS), WANT)


def test_an_array_is_read_only_and_outlives_its_source(tmp_path):
    path = save(dense(), tmp_path)
    source, span = open_model(path), imported(path, FEEDS).data["w0"]
    array = source.read(span)
    del source
    assert (array.dtype, array.flags.writeable, array.tobytes()) == (np.uint8, False, WEIGHTS.tobytes())


def test_a_cached_plan_needs_no_slow_import(tmp_path):
    script = """if True:
        import sys
        from glasswork.onnx.source import open_model
        from glasswork.program.source import Span
        source, span = open_model(sys.argv[1]), Span("weights.bin", 0, 16)
        source.name, source.key, source.read(span)
        print(*{"onnx", "ml_dtypes", "huggingface_hub", "google.protobuf"} & set(sys.modules), end="none")
    """
    path = save(dense(), tmp_path, "weights.bin")
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "none"


def test_missing_and_short_external_data(tmp_path):
    path, span = point_at("w.bin", tmp_path / "model.onnx"), Span("w.bin", 0, WEIGHTS.nbytes)
    for use in (lambda source: source.signature(), lambda source: source.read(span)):
        (tmp_path / "w.bin").unlink(missing_ok=True)
        with pytest.raises(MissingFileError, match=r"model.onnx: .*'w.bin' does not exist"):
            use(open_model(path))
        (tmp_path / "w.bin").write_bytes(bytes(100))
        with pytest.raises(ModelError, match=r"model.onnx: .*'w.bin' is cut short: it has 100 bytes.*4800"):
            use(open_model(path))


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(MissingFileError, match="loaded by path"):
        open_model(point_at("w.bin", tmp_path / "model.onnx").read_bytes()).signature()


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_stays_in_the_folder(tmp_path, way):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(WEIGHTS.tobytes())
    location = {"parent": "../outside.bin", "absolute": str(outside), "link": "link.bin"}[way]
    path = point_at(location, tmp_path / "model" / "model.onnx")
    path.with_name("link.bin").symlink_to(outside)
    with pytest.raises(ModelError, match="the model's folder"):
        open_model(path).signature()


@pytest.mark.parametrize("blobs", ["models--a--b/blobs", "blobs/5e"])
def test_links_in_the_hub_cache_are_followed(tmp_path, blobs):
    path = point_at("w.bin", tmp_path / "models--a--b/snapshots/commit/onnx/model.onnx")
    (tmp_path / blobs).mkdir(parents=True)
    (tmp_path / blobs / "hash").write_bytes(WEIGHTS.tobytes())
    path.with_name("w.bin").symlink_to(tmp_path / blobs / "hash")
    assert_close(run_reference(path, FEEDS), WANT)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html>", "not an ONNX model, but a web page"),
        (b"PK\x03\x04" + bytes(60), "not an ONNX model, but a zip archive"),
        (pickle.dumps({"w": X}), "but a Python pickle"),
        (safetensors.numpy.save({"w": X}), "but a safetensors file"),
        (gzip.compress(dense().SerializeToString(), mtime=0), "compressed with gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (numpy_helper.from_array(X).SerializeToString(), "not an ONNX model"),
        (dense().SerializeToString()[:3000], "cut short"),
    ],
    ids=["empty", "html", "zip", "pickle", "safetensors", "gzip", "pointer", "tensor", "truncated"],
)
def test_a_file_that_is_no_model(tmp_path, contents, message):
    (tmp_path / "bad.onnx").write_bytes(contents)
    with pytest.raises(ModelError, match=f"bad.onnx: .*{message}"):
        open_model(tmp_path / "bad.onnx").signature()


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(MissingFileError, match=r"absent.onnx: the file does not exist"):
        open_model(tmp_path / "absent.onnx")
    with pytest.raises(ModelError, match="is a folder"):
        open_model(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ModelError, match="not a regular file"):
        open_model(tmp_path / "pipe")
    with pytest.raises(ModelError, match="but got int"):
        open_model(3)


def test_random_damage_gives_a_graph_or_an_error_that_names_the_model():
    builder = ModelBuilder()
    op, x = builder.node, builder.input(normal(1, 2, 4, 4))
    y = op("MaxPool", op("Conv", x, normal(2, 2, 1, 1), pads=[1] * 4), kernel_shape=[2, 2], strides=[2, 2])
    y = op("Reshape", y, op("Concat", op("Shape", y, end=1), op("Constant", value_ints=[-1]), axis=0))
    y = op("Slice", op("Einsum", y, y, equation="ab,ac->bc"), ints(1), ints(9))
    data = builder.model(op("Softmax", y, axis=0)).SerializeToString()
    random, refused = np.random.default_rng(0), 0
    for _ in range(2000):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] ^= 1 << random.integers(8)
        try:
            source = open_model(damaged)
            source.segment(
                None, {port.name: (1, 2, 4, 4) for port in source.signature().inputs}, Assumptions()
            )
        except Error as error:
            assert str(error).startswith("<model in memory>: ")
            refused += 1
    assert refused > 1000
