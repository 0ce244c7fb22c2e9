"""The engines under test, each set up as its own manual advises for low latency at float32.

To add one, write its loader and list it in `ENGINES`. A loader imports its engine itself, so that a process
holds only the one that it measures.
"""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.models import Array, Feeds, Model

Run = Callable[[], Array]  # one inference, giving the model's first output


@dataclass(frozen=True)
class Setup:
    threads: int
    target: str  # for Glasswork alone, as is `cache`: the peers use all that the CPU has
    cache: str


@dataclass(frozen=True)
class Engine:
    title: str
    load: Callable[[Model, Feeds, Setup], Run]


def load_glasswork(model: Model, feeds: Feeds, setup: Setup) -> Run:
    import glasswork as gw

    loaded = gw.load(model.onnx_file, threads=setup.threads, target=setup.target, cache=setup.cache)
    output = loaded.outputs[0].name
    return lambda: loaded.run(feeds)[output]


def load_onnxruntime(model: Model, feeds: Feeds, setup: Setup) -> Run:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = setup.threads
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(model.onnx_file, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)[0]


def load_openvino(model: Model, feeds: Feeds, setup: Setup) -> Run:
    import openvino as ov

    core = ov.Core()
    graph = core.read_model(model.onnx_file)
    graph.reshape({name: list(array.shape) for name, array in feeds.items()})
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # the default is a 16-bit type wherever the CPU has one
        "INFERENCE_NUM_THREADS": setup.threads,
    }
    request = core.compile_model(graph, "CPU", config).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


# By the name of the package to import.
ENGINES = {
    "glasswork": Engine("Glasswork", load_glasswork),
    "onnxruntime": Engine("ONNX Runtime", load_onnxruntime),
    "openvino": Engine("OpenVINO", load_openvino),
}
OURS = "glasswork"
PEERS = tuple(name for name in ENGINES if name != OURS)
