"""Decoding with a state: SmolLM2 at 4 bits against ONNX Runtime GenAI and llama.cpp, and float32 files."""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import glasswork as gw
from benchmarks.ceilings import read_rate
from benchmarks.decoding import engines
from benchmarks.decoding.engines import Turn
from benchmarks.decoding.files import RECIPES, decoder_folder
from benchmarks.measure import Bench
from benchmarks.models import ROOT, BenchmarkError
from benchmarks.reporting.report import speedup, table
from benchmarks.stats import interleave, ratios
from benchmarks.worker import wait_until_idle
from glasswork.devices.cpu.targets import find_target

CASES = tuple(RECIPES)
QUANTISED, OURS, MISSING = "smollm2-int4", "Glasswork", "missing"
CACHE_BYTES = 30 * 2 * 3 * 64 * 4  # for each token: SmolLM2's layers, keys and values, heads, and floats
PROMPTS, LONG_PROMPTS = (128, 1024), (2048, 4096)
PERPLEXITY_LIMIT = 0.01  # Further than this from ONNX Runtime's, the result counts as wrong.


class Peer(NamedTuple):
    engine: Callable[..., engines.Generate]
    module: str
    package: str


GENAI, LLAMA = "ONNX Runtime GenAI", "llama.cpp Q4_0"
PEERS = {
    GENAI: Peer(engines.genai, "onnxruntime_genai", "onnxruntime-genai"),
    LLAMA: Peer(engines.llama, "llama_cpp", "llama-cpp-python"),
}

Turns = Mapping[int, Mapping[str, Sequence[Turn]]]  # by the prompt's length and the engine, each round


def decoding(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    bench.packages.append("onnxruntime")
    if QUANTISED in names:
        yield from at_four_bits(bench, decoder_folder(QUANTISED, bench.folder))
    if others := [name for name in names if name != QUANTISED]:
        yield "Milliseconds for 64 greedy tokens in float32, with the prompt or the encoder:"
        header = ["files", OURS, "ONNX Runtime", "speed-up", "the same tokens"]
        yield table(header, [greedy_row(bench, name) for name in others])


def at_four_bits(bench: Bench, folder: Path) -> Iterator[str]:
    from benchmarks.decoding.greedy import PeerModel, page_tokens, perplexity  # These need the 'bench' extra.

    page = page_tokens(folder)
    with TemporaryDirectory() as cache:
        options = {"target": bench.target, "cache": cache}
        turns, peaks, late = race(bench, folder, page, options)
        ours = perplexity(gw.load(folder / "model.onnx", threads=bench.threads, **options), page)
    theirs = perplexity(PeerModel(folder / "model.onnx", bench.threads), page)
    bench.raw[QUANTISED] = turns
    yield "SmolLM2-135M at 4 bits, in tokens a second, with 64 tokens after each prompt:"
    yield rate_table(turns)
    bandwidth = read_rate(find_target(bench.target), bench.threads)
    yield f"Milliseconds for a token. A plain loop reads memory at {bandwidth / 1e9:.0f} GB/s:"
    yield growth_table(turns, (folder / "model.onnx.data").stat().st_size, bandwidth)
    yield "Peak resident MiB, after a prompt of 128 and its tokens:"
    yield memory_table(peaks)
    yield (
        f"Perplexity on a page of {len(page)} tokens is {ours:.2f}, "
        f"and ONNX Runtime's on the same file {theirs:.2f}. "
        f"Compilations after the first text: {late}."
    )
    if not abs(ours / theirs - 1) <= PERPLEXITY_LIMIT:
        bench.faults.append(f"{QUANTISED}: Glasswork's perplexity is {ours:.2f}, and not {theirs:.2f}")


def race(
    bench: Bench, folder: Path, page: Sequence[int], options: dict[str, Any]
) -> tuple[Turns, dict[str, int], int]:
    """Returns every turn, each process's peak after its first, and how often Glasswork compiled later."""
    present = {name: peer for name, peer in PEERS.items() if find_spec(peer.module)}
    bench.packages += [peer.package for peer in present.values()]
    if LLAMA in present:
        make_gguf(folder.parent / engines.GGUF)

    def start(engine: Callable[..., engines.Generate], options: dict[str, Any]) -> Executor:
        fresh = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, fresh, engines.load, (engine, folder, bench.threads, options))

    def turn(process: Executor, length: int) -> Turn:
        return process.submit(engines.take_turn, list(islice(cycle(page), length))).result()

    with start(engines.glasswork, options) as process:
        peaks = {f"{OURS}, compiling": turn(process, PROMPTS[0]).peak_bytes}
    with ExitStack() as stack:
        processes = {OURS: stack.enter_context(start(engines.glasswork, options))}
        processes |= {name: stack.enter_context(start(peer.engine, {})) for name, peer in present.items()}
        peaks |= {name: turn(process, PROMPTS[0]).peak_bytes for name, process in processes.items()}
        turns = {
            length: interleave(
                {name: partial(turn, process, length) for name, process in processes.items()},
                bench.rounds if length in PROMPTS else 1,
            )
            for length in (*PROMPTS, *LONG_PROMPTS)
        }
        return turns, peaks, processes[OURS].submit(engines.compile_count).result()


def make_gguf(path: Path) -> None:
    command = [sys.executable, "-m", "benchmarks.decoding.quantise_gguf", path]
    if not path.exists() and subprocess.run(command, cwd=ROOT, stdout=2).returncode:
        raise BenchmarkError(f"could not make {path.name}, which needs the package gguf and the network")


def rate_table(turns: Turns) -> str:
    rows = []
    for length in PROMPTS:
        for kind, label in (("prompt", "a prompt of"), ("decoding", "decoding after")):
            rates = {
                name: [length / x.prompt_s if kind == "prompt" else 1 / x.token_s for x in each]
                for name, each in turns[length].items()
            }
            row = [f"{label} {length:,}", f"{median(rates[OURS]):,.0f}"]
            for name in PEERS:
                if name not in rates:
                    row += [MISSING, ""]
                    continue
                row += [f"{median(rates[name]):,.0f}", speedup(ratios(rates[OURS], rates[name]))]
            rows.append(row)
    return table(["", OURS, *(cell for name in PEERS for cell in (name, "speed-up"))], rows)


def growth_table(turns: Turns, weight_bytes: int, bandwidth: float) -> str:
    """A token has to read the file's weights and the cache once."""
    rows = []
    for length, by_engine in turns.items():
        seconds = {name: median(x.token_s for x in each) for name, each in by_engine.items()}
        least = (weight_bytes + CACHE_BYTES * (length + engines.TOKENS // 2)) / bandwidth
        peers = [f"{seconds[name] * 1e3:.2f}" if name in seconds else MISSING for name in PEERS]
        ours = [f"{seconds[OURS] * 1e3:.2f}", f"{least * 1e3:.2f}", f"{least / seconds[OURS]:.0%}"]
        rows.append([f"{length:,}", *ours, *peers])
    return table(["after", OURS, "to read the weights and the cache", "share of the bandwidth", *PEERS], rows)


def memory_table(peaks: Mapping[str, int]) -> str:
    rows = []
    for name in dict.fromkeys([*peaks, *PEERS]):
        share = ""
        if name.startswith(OURS) and GENAI in peaks:
            share = f"{peaks[name] / peaks[GENAI]:.2f}x"
        rows.append([name, f"{peaks[name] / 2**20:.0f}" if name in peaks else MISSING, share])
    return table(["engine", "MiB", "of GenAI's"], rows)


def greedy_row(bench: Bench, name: str) -> list[str]:
    from benchmarks.decoding.greedy import PeerModel, greedy

    def timed(generate: Callable[[], list[int]]) -> float:
        wait_until_idle()
        began = time.perf_counter()
        generate()
        return time.perf_counter() - began

    folder = decoder_folder(name, bench.folder)
    with TemporaryDirectory() as cache:
        ours = greedy(folder, partial(gw.load, threads=bench.threads, target=bench.target, cache=cache))
        theirs = greedy(folder, partial(PeerModel, threads=bench.threads))
        if not (is_same := ours() == theirs()):
            bench.faults.append(f"{name}: Glasswork's tokens are not ONNX Runtime's")
        players = {OURS: partial(timed, ours), "peer": partial(timed, theirs)}
        times = bench.raw[name] = interleave(players, bench.rounds)
    return [
        name,
        *(f"{median(each) * 1e3:,.0f}" for each in times.values()),
        speedup(ratios(times["peer"], times[OURS])),
        "yes" if is_same else "no",
    ]
