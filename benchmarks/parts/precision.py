"""Float models in int16 and int8: against float32, against the peers' own short cuts, and the ceilings."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean, median

from benchmarks.ceilings import FMA_STEPS, multiply_add_rate
from benchmarks.flops import count_flops
from benchmarks.measure import Bench, Entry, Race, times, worst_error
from benchmarks.models import Model, prepare
from benchmarks.parts.networks import HALF_TOLERANCE
from benchmarks.parts.quantised import write
from benchmarks.reporting.report import error, milliseconds, speedup, table
from benchmarks.stats import interleave, ratios
from glasswork.devices.cpu.ceilings import dot_rate, dot_types
from glasswork.devices.cpu.targets import find_target

TRANSFORMERS = ("minilm", "bert", "vit", "gpt2")
QUANTISED, BFLOAT16 = "ONNX Runtime", "OpenVINO"


def precision(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    models = list(map(bench.model, names))
    races = {model.name: race_precisions(bench, model) for model in models}
    if transformers := {name: race for name, race in races.items() if name in TRANSFORMERS}:
        yield "Errors are relative L2 distances from the float model in PyTorch, in the worst round."
        yield versus(transformers, "int16", "float32")
        yield versus(transformers, "int8", "float32")
    if own_files := {name: race for name, race in races.items() if race.get(QUANTISED)}:
        yield "ONNX Runtime runs the file that its dynamic quantiser makes, and Glasswork the float file:"
        yield versus(own_files, "int8", QUANTISED)
    if at_defaults := {name: race for name, race in races.items() if race.get(BFLOAT16)}:
        yield "OpenVINO at its defaults, which on this CPU means bfloat16:"
        yield versus(at_defaults, "int16", BFLOAT16)
    yield from against_ceilings(bench, models, races)


def race_precisions(bench: Bench, model: Model) -> Race:
    kinds = ["int16", "int8"] if model.name in TRANSFORMERS else ["int16"]
    entries = {"float32": Entry()}
    entries |= {kind: Entry(options={"precision": kind}, tolerance=HALF_TOLERANCE) for kind in kinds}
    if "openvino" in bench.peers and find_target("native").has("avx512bf16", "amx-bf16"):
        entries[BFLOAT16] = Entry("openvino", options={"keeps_float32": False})
    with ExitStack() as stack:
        workers = stack.enter_context(bench.workers(model, entries))
        if "onnxruntime" in bench.peers and "int8" in kinds:
            quantised = prepare(f"{model.name}-int8", bench.folder, partial(write, bench.folder))
            peer = {QUANTISED: Entry("onnxruntime")}
            entries, workers = entries | peer, workers | stack.enter_context(bench.workers(quantised, peer))
        return bench.time(model, entries, workers)


def versus(races: Mapping[str, Race], ours: str, theirs: str) -> str:
    """Returns a table of two contestants' times and errors. A lossy rival's error divides ours."""
    is_lossy, rows, gains, shares = theirs != "float32", [], [], []
    for name, race in races.items():
        gains.append(ratios(times(race[theirs]), times(race[ours])))
        shares.append(worst_error(race[ours]) / worst_error(race[theirs]))
        errors = [error(race[ours]), *[error(race[theirs]), f"{shares[-1]:.2f}"] * is_lossy]
        rows.append([name, milliseconds(race[theirs]), milliseconds(race[ours]), speedup(gains[-1]), *errors])
    mean_error = ["", *["", f"{geometric_mean(shares):.2f}"] * is_lossy]
    rows.append(["geometric mean", "", "", f"{geometric_mean(map(median, gains)):.2f}x", *mean_error])
    return table(["model", theirs, ours, "speed-up", "error", *["their error", "ratio"] * is_lossy], rows)


def against_ceilings(bench: Bench, models: Sequence[Model], races: Mapping[str, Race]) -> Iterator[str]:
    target = find_target(bench.target)
    loops = {"float32": partial(multiply_add_rate, target, bench.threads, trials=2)}
    loops |= {x.value: partial(dot_rate, target, x, bench.threads, FMA_STEPS, 2) for x in dot_types(target)}
    bench.raw["ceilings"] = rates = interleave(loops, bench.rounds)
    best = {kind: max(each) for kind, each in rates.items()}
    yield "The ceiling of each arithmetic, and the share of it that a whole model reaches:"
    flops = {x.name: count_flops(x.onnx_file, x.feeds()) for x in models if x.name in TRANSFORMERS}
    rows = []
    for kind, ceiling in best.items():
        shares = [n / median(times(races[name][kind])) / ceiling for name, n in flops.items()]
        rows.append(
            [kind, f"{ceiling / 1e9:.0f}", f"{ceiling / best['float32']:.2f}x", *map("{:.0%}".format, shares)]
        )
    yield table(["arithmetic", "G operations/s", "over float32", *flops], rows)
