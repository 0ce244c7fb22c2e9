"""The stand-in for ONNX Runtime's session, beside the real one."""

import queue
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state

import glasswork as gw
import glasswork.onnx as ort
from glasswork.errors import InputError, UnsupportedError
from glasswork.onnx.standin import session as session_module
from tests.support.onnx_models import assert_close, normal
from tests.support.onnx_text import parsed

CPU = "CPUExecutionProvider"
MODEL = parsed("""m (float[batch, 3] x, double[?] z) => (float[batch, 3] y, int64[1] n, seq(double[]) s) {
    y = Tanh(x)
    n = Shape(z)
    s = SequenceConstruct(z)
}""").SerializeToString()
FEEDS = {"x": normal(2, 3), "z": normal(4, dtype="float64")}
BOTH = pytest.mark.parametrize("module", [onnxruntime, ort], ids=["onnxruntime", "glasswork"])


def described(session):
    sides = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(x.name, x.type, x.shape) for x in side] for side in sides]


def fields(thing):
    return {name: x for name in dir(thing) if name[0] != "_" and not callable(x := getattr(thing, name))}


def test_it_answers_as_onnxruntime_does():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, theirs = (module.InferenceSession(MODEL, options, providers=[CPU]) for module in (ort, onnxruntime))
    assert described(ours) == described(theirs)
    assert_close(ours.run(["n", "y"], FEEDS), theirs.run(["n", "y"], FEEDS))
    assert_close(ours.run(None, FEEDS)[2], theirs.run(None, FEEDS)[2])
    assert (ours.get_providers(), ours._model.planner.engine.place.threads) == (theirs.get_providers(), 1)
    assert ours.get_provider_options() == theirs.get_provider_options()
    assert fields(ours.get_modelmeta()) == fields(theirs.get_modelmeta())
    assert (ours.get_session_options(), ours._model_path) == (options, None)


def test_it_describes_a_file_as_onnxruntime_does(tmp_path):
    graph = """m (float[a, b, c, n] x, float[1] w) => (float[] y, int64[k] s, int64[] found) {
        y = Add(x, w)
        s = Shape(x)
        found = NonZero(x)
    }"""
    model = parsed(graph, w=np.ones(1, np.float32))
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[0].dim_param, dims[1].dim_value = "?", -1
    model.producer_name, model.doc_string, model.domain, model.model_version = "p", "d", "org.example", 7
    helper.set_model_props(model, {"character": "a\nß"})
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    sessions = []
    for module in (onnxruntime, ort, ort):  # The last reads the description from the cache.
        options = module.SessionOptions()
        options.add_free_dimension_override_by_name("n", 5)
        sessions.append(module.InferenceSession(path, options))
    theirs, *ours = ((described(x), fields(x.get_modelmeta()), x._model_path) for x in sessions)
    assert ours == [theirs, theirs]
    assert sessions[1].get_inputs()[0].shape == ["?", None, "c", 5]


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_the_options_have_the_same_defaults(name):
    ours, theirs = (fields(getattr(module, name)()) for module in (ort, onnxruntime))
    assert {key: getattr(x, "value", x) for key, x in theirs.items()}.items() <= ours.items()
    with pytest.raises(AttributeError):
        getattr(ort, name)().misspelt = 1


@pytest.mark.parametrize(
    "name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder", "OrtAllocatorType", "OrtMemType"]
)
def test_the_enums_have_the_same_members(name):
    theirs = {key: int(x) for key, x in getattr(onnxruntime, name).__members__.items()}
    assert getattr(ort, name).__members__ == theirs


@BOTH
def test_configuration_entries_are_kept(module):
    options = module.RunOptions()
    options.add_run_config_entry("key", "value")
    assert options.get_run_config_entry("key") == "value"
    with pytest.raises(RuntimeError, match="key"):
        module.SessionOptions().get_session_config_entry("key")


@BOTH
def test_a_feed_may_be_none_a_list_or_a_value(module):
    feeds = {"x": FEEDS["x"].tolist(), "z": module.OrtValue.ortvalue_from_numpy(FEEDS["z"]), "other": None}
    assert_close(module.InferenceSession(MODEL).run(["y"], feeds), [np.tanh(FEEDS["x"])])


@BOTH
def test_errors_have_the_classes_that_programs_catch(module, tmp_path):
    errors = ort.capi.onnxruntime_pybind11_state if module is ort else onnxruntime_pybind11_state
    session, stopped = module.InferenceSession(MODEL), module.RunOptions()
    stopped.terminate = True
    for kind, call in [
        (errors.NoSuchFile, lambda: module.InferenceSession(tmp_path / "absent.onnx")),
        (errors.InvalidProtobuf, lambda: module.InferenceSession(b"\xff" * 9)),
        (errors.InvalidArgument, lambda: session.run(["absent"], FEEDS)),
        (errors.InvalidArgument, lambda: session.run(None, FEEDS | {"x": normal(2, 4)})),
        (errors.InvalidArgument, lambda: session.run(None, FEEDS | {"absent": normal(1)})),
        (ValueError, lambda: session.run(None, {"x": FEEDS["x"]})),
        (errors.Fail, lambda: session.run(None, FEEDS, stopped)),
    ]:
        with pytest.raises(kind):
            call()


def test_a_program_may_ask_its_sessions_to_share_an_arena():
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({"max_mem": 1}))
    options = ort.SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", "1")
    assert ort.InferenceSession(MODEL, options).run(["n"], FEEDS) == [4]


def test_what_cannot_be_honoured_is_refused(tmp_path):
    options = ort.SessionOptions()
    with pytest.raises(UnsupportedError, match="custom operators"):
        options.register_custom_ops_library("ops.so")
    with pytest.raises(UnsupportedError, match="initialisers"):
        options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(normal(1)))
    options.enable_profiling = True
    with pytest.raises(UnsupportedError, match="GLASSWORK_TRACE"):
        ort.InferenceSession(MODEL, options).end_profiling()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    with pytest.warns(gw.GlassworkWarning, match="optimized_model_filepath"):
        ort.InferenceSession(MODEL, options)


def test_an_unknown_keyword_gets_a_warning():
    with pytest.warns(gw.GlassworkWarning, match="'precison'.*'precision'") as caught:
        ort.InferenceSession(MODEL, precison="int8", disabled_optimizers=["ConstantFolding"])
    assert len(caught) == 1


def test_a_run_in_the_background_calls_back_with_its_results_or_its_error():
    session, done = ort.InferenceSession(MODEL, device="reference"), queue.Queue()
    session.run_async(["n"], FEEDS, lambda *answer: done.put(answer), "mine")
    assert done.get(timeout=60) == ([4], "mine", "")
    session.run_async(["n"], {}, lambda *answer: done.put(answer), None)
    assert "no value was given" in done.get(timeout=60)[2]


def test_a_seed_makes_the_sequence_of_draws_repeatable(monkeypatch):
    monkeypatch.setattr(session_module, "_seed", None)
    model = parsed("m () => (float[4] y) { y = RandomNormal<shape=[4]>() }")
    ort.set_seed(3)
    sessions = (ort.InferenceSession(model, device="reference") for _ in range(2))
    first, second = ([session.run(None, {})[0].tolist() for _ in range(2)] for session in sessions)
    assert first == second and first[0] != first[1]


def test_a_provider_that_is_not_there_is_passed_over_with_a_warning():
    providers = ["CoreMLExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99}), CPU]
    with pytest.warns(gw.GlassworkWarning) as caught:
        assert ort.InferenceSession(MODEL, providers=providers).get_providers() == [CPU]
    assert ["CoreML" in str(caught[0].message), "CUDAExecution" in str(caught[1].message)] == [True, True]


def test_an_unknown_output_is_named():
    with pytest.raises(InputError, match=r"there is no output 'logits'\. Its outputs are 'y'"):
        ort.InferenceSession(MODEL, device="reference").run(["logits"], FEEDS)


def test_a_warm_start_does_not_import_onnx():
    ort.InferenceSession(MODEL).get_outputs()
    code = f"import sys, glasswork.onnx as ort; ort.InferenceSession({MODEL!r}).get_outputs()"
    assert subprocess.run([sys.executable, "-c", f"{code}; sys.exit('onnx' in sys.modules)"]).returncode == 0
