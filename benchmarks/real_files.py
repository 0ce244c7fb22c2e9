"""`python -m benchmarks.real_files [NAME...]`: ONNX files as people have them, beside ONNX Runtime.

What each file is expected to give is ONNX Runtime's own first output.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

from benchmarks.__main__ import COUNT, check_publishable, run_command
from benchmarks.engines import OURS
from benchmarks.measure import Bench, Entry, times
from benchmarks.models import DEFAULT_FOLDER, ROOT, TOLERANCE, BenchmarkError, Feeds, Model, prepare
from benchmarks.reporting.page import publish
from benchmarks.reporting.report import error, milliseconds, speedup, table
from benchmarks.reporting.results import command_line, describe_hardware, describe_versions
from benchmarks.stats import ratios, relative_error
from glasswork.devices.cpu.targets import default_threads

PEER = "onnxruntime"
HEADER = ("file", "Glasswork, ms", "ONNX Runtime, ms", "speed-up", "difference")
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
LIGHT_NAMES = (
    "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"
)
MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
KOKORO_FILES = {"kokoro": "onnx/model.onnx", "kokoro-quantised": "onnx/model_quantized.onnx"}
PAGE = ROOT / "docs" / "onnx.md"
# A last bit can change a code. With MiniLM the peer differs from itself by 1.3e-1, with its optimiser on
# and off.
QUANTISED_TOLERANCE = 2e-1
_KOKORO_SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"  # magnitudes, and then phases
_NUDGES = 3  # Their effects differ fivefold, so one would say little.


def session(path: Path | bytes, level: str = "ORT_ENABLE_ALL", **settings: Any) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    for name, value in {"log_severity_level": 3, "intra_op_num_threads": 1, **settings}.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def nudged(path: Path, seed: int) -> bytes:
    """The model with each element of its weights moved to a neighbouring float."""
    model, random = onnx.load(path), np.random.default_rng(seed)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
            toward = random.choice(np.float32([-np.inf, np.inf]), tuple(tensor.dims))
            moved = np.nextafter(numpy_helper.to_array(tensor), toward)
            tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
    return model.SerializeToString()


def measured_tolerances(path: Path, *calls: Feeds) -> list[float]:
    """For a model that amplifies roundings: the usual, or twice what last bits do to the peer's result."""
    models = chain([path], (nudged(path, seed) for seed in range(_NUDGES)))
    results = [[peer.run(None, feeds)[0] for feeds in calls] for peer in map(session, models)]
    shifts = [max(relative_error(x, want) for x in others) for want, *others in zip(*results, strict=True)]
    if not np.isfinite(shifts).all():
        raise BenchmarkError(f"the last bits of the weights of {path} decide the shape of its result")
    return [max(TOLERANCE, 2 * shift) for shift in shifts]


def light(model: Model) -> Feeds:
    shutil.copyfile(LIGHT / f"{model.name.replace('-', '_')}.onnx", model.onnx_file)
    (image,) = session(model.onnx_file, "ORT_DISABLE_ALL").get_inputs()
    return {image.name: np.random.default_rng(0).standard_normal(image.shape, dtype=np.float32)}


def sentence(length: int = 128) -> Feeds:
    ids = np.random.default_rng(0).integers(1000, 20000, (1, length))
    mask = np.arange(length)[None] < length - 5
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def quantised(model: Model) -> Feeds:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), model.onnx_file)
    return sentence()


def optimised(model: Model) -> Feeds:
    """As the peer's optimiser for transformers leaves it, with operators of the com.microsoft domain."""
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(hf_hub_download(MINILM, "onnx/model.onnx"), "bert", opt_level=0)
    fused.save_model_to_file(str(model.onnx_file))
    return sentence()


def phonemes(length: int = 61) -> Feeds:
    """With these scales the voice has no noise."""
    ids = np.random.default_rng(length).integers(14, 60, (1, length))
    ids[:, 1::2] = 0
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}


def piper(model: Model) -> Feeds:
    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    shutil.copyfile(voice, model.onnx_file)
    return phonemes()


def greeting() -> Feeds:
    """Returns Kokoro's inputs for "Hello world.", in the neutral style, which needs no voice file."""
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 123, 54, 46, 4, 0]])
    return {"input_ids": ids, "style": np.zeros((1, 256), np.float32), "speed": np.ones(1, np.float32)}


def opened_kokoro(name: str, *, is_fed: bool) -> onnx.ModelProto:
    """Returns the model with its unrounded durations and its source's spectrum as further outputs.

    Both jump with a last bit: durations are rounded, and the spectrum has the phases of frequencies that are
    only rounding noise. If `is_fed`, the rest of the model takes the two as inputs, and so can be compared.
    """
    model = onnx.load(hf_hub_download(KOKORO, KOKORO_FILES[name]))
    nodes, declared = model.graph.node, partial(onnx.helper.make_tensor_value_info, shape=None)
    (durations,) = (node.input[0] for node in nodes if node.op_type == "Round")
    for port, value in {"durations": durations, "spectrum": _KOKORO_SPECTRUM}.items():
        model.graph.output.append(declared(value, onnx.TensorProto.FLOAT))
        if is_fed:
            model.graph.input.append(declared(port, onnx.TensorProto.FLOAT))
            for node in nodes:
                node.input[:] = [port if x == value else x for x in node.input]
    return model


def kokoro(model: Model) -> Feeds:
    """Both files are fed what the peer computes with the float one."""
    peer = session(opened_kokoro("kokoro", is_fed=False).SerializeToString())
    _, durations, spectrum = peer.run(None, greeting())
    onnx.save(opened_kokoro(model.name, is_fed=True), model.onnx_file)
    return greeting() | {"durations": durations, "spectrum": spectrum}


def exported(model: Model) -> Feeds:
    command = [sys.executable, "-m", "benchmarks.real_exports", model.name, str(model.folder)]
    if subprocess.run(command, cwd=ROOT, stdout=2).returncode:
        raise BenchmarkError(f"could not export {model.name}, which needs the 'bench' extra and the network")
    return model.feeds()


# Each writes a model's ONNX file, and gives its inputs.
FILES: dict[str, Callable[[Model], Feeds]] = {
    **{f"light-{name}": light for name in LIGHT_NAMES.split()},
    "minilm-quantised": quantised,
    "minilm-optimised": optimised,
    "piper": piper,
    **dict.fromkeys(KOKORO_FILES, kokoro),
    "whisper-decoder": exported,
    "detr": exported,
}


def write(model: Model) -> None:
    feeds = FILES[model.name](model)
    np.savez(model.feeds_file, allow_pickle=False, **feeds)
    np.save(model.expected_file, session(model.onnx_file).run(None, feeds)[0])


real_file = partial(prepare, folder=DEFAULT_FOLDER, write=write)


def tolerance_for(model: Model) -> float:
    if model.name == "piper":
        return measured_tolerances(model.onnx_file, model.feeds())[0]
    return QUANTISED_TOLERANCE if model.name.endswith("quantised") else TOLERANCE


def row(bench: Bench, name: str) -> list[str]:
    model = real_file(name)
    race = bench.race(model, {OURS: Entry(tolerance=tolerance_for(model)), PEER: Entry(PEER)})
    ours, theirs = times(race[OURS]), times(race[PEER])
    return [name, *map(milliseconds, race.values()), speedup(ratios(theirs, ours)), error(race[OURS])]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(FILES)))
@click.option("--threads", type=COUNT, default=default_threads)
@click.option("--rounds", type=COUNT, default=7)
@click.option("--seconds", type=float, default=0.3, help="The length of each engine's turn.")
@click.option("--write", "publishes", is_flag=True, help="Rewrite the figures in docs/onnx.md.")
def main(names: tuple[str, ...], threads: int, rounds: int, seconds: float, publishes: bool) -> None:
    if publishes:
        check_publishable(bool(names), rounds)
    bench = Bench(threads, rounds, seconds)
    rows = [row(bench, name) for name in names or FILES]
    text = (
        f"{table(HEADER, rows)}\n\n- Command: `{command_line('benchmarks.real_files')}`\n"
        f"- Hardware: {describe_hardware()}. Threads: {threads}. Rounds: {rounds}\n"
        f"- Versions: {describe_versions([PEER])}"
    )
    click.echo(text)
    if publishes:
        publish(PAGE, "real-files", text)
    for fault in bench.faults:
        click.echo(fault, err=True)
    sys.exit(1 if bench.faults else 0)


if __name__ == "__main__":
    run_command(main)
