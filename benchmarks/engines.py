"""The engines under test, each set up as its own manual advises for low latency at float32.

To add one, write its loader and list it in `ENGINES`. A loader imports its engine itself, so that a process
holds only the one that it measures.
"""

import os
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from benchmarks.models import ROOT, Array, Feeds, Model

Run = Callable[[], Array]  # one inference, giving the model's first output

# The peers that compile take minutes over it, so their caches outlive a run.
PEER_CACHES = ROOT / "build" / "peers"


@dataclass(frozen=True)
class Setup:
    threads: int
    options: dict[str, Any] = field(default_factory=dict)  # keywords of `gw.load`, or a peer's own


@dataclass(frozen=True)
class Engine:
    title: str
    load: Callable[[Model, Feeds, Setup], Run]
    environment: dict[str, str] = field(default_factory=dict)  # of its process
    package: str | None = None  # to import, if that is not its name in `ENGINES`


def load_glasswork(model: Model, feeds: Feeds, setup: Setup) -> Run:
    import glasswork as gw

    loaded = gw.load(model.onnx_file, threads=setup.threads, **setup.options)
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
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": setup.threads}
    if setup.options.get("keeps_float32", True):  # The default is a 16-bit type wherever the CPU has one.
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(graph, "CPU", config).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def load_torch(model: Model, feeds: Feeds, setup: Setup, backend: str = "inductor") -> Run:
    """Compiles the network that the model's file was exported from. The first call does all of that work."""
    import torch

    from benchmarks.export import RECIPES, Exportable

    torch.set_num_threads(setup.threads)
    torch.set_grad_enabled(False)
    network = Exportable(RECIPES[model.name]).eval()
    compiled = cache(lambda: torch.compile(network, backend=backend, dynamic=False))
    inputs = [torch.from_numpy(array) for array in feeds.values()]
    return lambda: compiled()(*inputs).numpy()


def load_cold_inductor(model: Model, feeds: Feeds, setup: Setup) -> Run:
    # Its precompiled headers go to the temporary folder, whatever the cache's is.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.tempdir = setup.options["cache"]
    return load_torch(model, feeds, setup)


def load_torch_backend(model: Model, feeds: Feeds, setup: Setup) -> Run:
    """An operator that is left to PyTorch is an error, and so is a weight that cannot be packed."""
    import glasswork as gw

    os.environ["GLASSWORK_CACHE"] = setup.options["cache"]
    warnings.simplefilter("error", gw.GlassworkWarning)
    return load_torch(model, feeds, setup, "glasswork")


def load_tinygrad(model: Model, feeds: Feeds, setup: Setup) -> Run:
    from tinygrad import Tensor, TinyJit
    from tinygrad.helpers import NUM_CPU_THREADS
    from tinygrad.nn.onnx import OnnxRunner

    NUM_CPU_THREADS.value = setup.threads
    runner = OnnxRunner(model.onnx_file)
    # Its short cut for a Gather with constant indices fails on a matrix of them, which BERT and GPT-2 have.
    runner.const_names -= {name for name, x in runner.graph_values.items() if x is not None and x.ndim > 1}
    jitted = TinyJit(lambda **inputs: runner(inputs)[runner.graph_outputs[0]].realize())
    inputs = {name: Tensor(array).realize() for name, array in feeds.items()}
    jitted(**inputs)  # The first call only runs. The second, which the worker makes, captures.
    return lambda: jitted(**inputs).numpy()


QUIET_HUB = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
FREEZING = QUIET_HUB | {"TORCHINDUCTOR_FREEZING": "1"}
INDUCTOR = FREEZING | {
    "TORCHINDUCTOR_CACHE_DIR": str(PEER_CACHES / "inductor"),
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a pool of compilers would stay alive beside the timed rounds
}
TINYGRAD = {"DEV": "CPU", "CACHEDB": str(PEER_CACHES / "tinygrad.sqlite"), "PARALLEL": "0"}

ENGINES = {
    "glasswork": Engine("Glasswork", load_glasswork),
    "onnxruntime": Engine("ONNX Runtime", load_onnxruntime),
    "openvino": Engine("OpenVINO", load_openvino),
    "torch": Engine("torch.compile", load_torch, INDUCTOR),
    "tinygrad": Engine("tinygrad", load_tinygrad, TINYGRAD),
    "torch-glasswork": Engine("Glasswork", load_torch_backend, QUIET_HUB, "torch"),
    "torch-inductor": Engine("Inductor", load_cold_inductor, FREEZING, "torch"),
}
OURS = "glasswork"
PEERS = ("onnxruntime", "openvino")
COMPILERS = ("torch", "tinygrad")  # further peers, in the main table alone
