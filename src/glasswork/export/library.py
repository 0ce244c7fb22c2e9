"""Exports a model: for each target its plans and weights, and then the files that make up the library."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from glasswork.devices.cpu.driver import driver_source
from glasswork.devices.cpu.llvm import compile_object
from glasswork.devices.cpu.targets import best_first, find_target
from glasswork.engine.options import Options
from glasswork.engine.planner import Planner
from glasswork.errors import OptionError, UnsupportedError
from glasswork.export import sources
from glasswork.export.archive import shared_library, static_library, with_prefix
from glasswork.export.native import calls, models, states
from glasswork.export.native.records import LIBRARY, LibraryTable, TargetTable
from glasswork.export.native.translate import NativeFunction, print_functions, print_record
from glasswork.export.plans import ExportedPlan, ExportedPlans, Interface, find_plans, with_loops_unrolled
from glasswork.export.processors import probes_source, required_features
from glasswork.export.tables import PlanDescriber, PortLayout, kernel_prefix
from glasswork.export.weights import MAGIC, WeightBlock, WeightsWriter
from glasswork.ir.devices import HOST
from glasswork.ir.target import Target
from glasswork.loading import make_planner
from glasswork.program.program import kernel_steps
from glasswork.program.source import Source
from glasswork.support.cache import Cache, make_key
from glasswork.support.console import warn
from glasswork.support.outputs import FileKind, declare_output, writing

_FUNCTIONS: dict[str, NativeFunction] = {
    "open": models.open_model,
    "shapes": calls.model_shapes,
    "run": calls.model_run,
    "close": models.close_model,
    "error": models.last_message,
    "target": models.target_name,
}
_STATE_FUNCTIONS: dict[str, NativeFunction] = {
    "state_open": states.open_state,
    "state_copy": states.copy_state,
    "state_shapes": calls.state_shapes,
    "state_run": calls.state_run,
    "state_close": states.close_state,
}

_SOURCE = FileKind(
    "from `glasswork export`", lambda head: head.startswith(b"/* Written by `glasswork export`")
)
_WEIGHTS = FileKind("a file of exported weights", lambda head: head.startswith(MAGIC))
# Of the libraries, only one that defines our functions is ours.
_STATIC = FileKind("an exported library", lambda head: head.startswith(b"!<arch>") and b".library\0" in head)
_SHARED = FileKind("an exported library", lambda head: head.startswith(b"\x7fELF") and b"_shapes\0" in head)


class ExportFiles(NamedTuple):
    header: Path
    static: Path
    weights: Path
    example: Path
    shared: Path


class ExportSummary(NamedTuple):
    targets: Sequence[str]
    plans: int
    kernels: int
    files: dict[Path, int]  # the bytes of each that was written


def check_request(name: str, options: Options) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise OptionError(
            f"the name {name!r} starts C names, so it should be a letter, then letters, digits or _."
        )
    if options.device != HOST:
        raise OptionError(f"a library runs on the cpu, and not on the device {options.device}.")
    targets = list(map(find_target, best_first(options.target)))
    if len({target.is_arm for target in targets}) > 1:
        raise OptionError("a library is for x86-64 or for Arm, so export once for each.")
    if "linux" not in targets[0].triple:
        raise UnsupportedError("exporting works only on Linux.")


def declare_files(folder: Path, name: str) -> ExportFiles:
    """Makes the folder, and checks that the export would replace nothing in it but an earlier one."""
    names = f"{name}.h", f"lib{name}.a", f"{name}.weights", "example.c", f"lib{name}.so"
    files = ExportFiles(*(folder / each for each in names))
    if folder.exists() and not folder.is_dir():
        raise OptionError(f"{folder}: expected a folder to write to, but this is a file.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, kind in zip(files, (_SOURCE, _STATIC, _WEIGHTS, _SOURCE, _SHARED), strict=True):
        declare_output(path, kind)
    return files


def export(
    source: Source, interface: Interface, options: Options, name: str, files: ExportFiles
) -> ExportSummary:
    # The files fit only each other, so none is complete until all are. Ctrl-C would keep a complete one.
    with ExitStack() as drafts:
        weights = WeightsWriter(drafts.enter_context(writing(files.weights, _WEIGHTS)))
        table, kernels, plans = _compile(with_loops_unrolled(source), interface, options, weights)
        baseline = find_target("armv8-a" if find_target(options.target).is_arm else "x86-64")
        objects = _runtime(name, table, baseline, Cache(options.cache_folder()))
        objects += [with_prefix(code, f"{name}.{kernel_prefix(key)}") for key, code in kernels.items()]
        archive, names = static_library(objects), [target.name for target in table.targets]
        contents = [
            (files.header, _SOURCE, sources.header(name, interface, plans, names).encode()),
            (files.static, _STATIC, archive),
            (files.example, _SOURCE, sources.example(name, interface, plans).encode()),
        ]
        if shared := shared_library(name, archive, baseline):
            contents.append((files.shared, _SHARED, shared))
        elif files.shared.exists():
            warn(f"{files.shared} is from an earlier export, since no C compiler could link a new one.")
        for path, kind, data in contents:
            drafts.enter_context(writing(path, kind)).write(data)
    sizes = {path: len(data) for path, _, data in contents} | {files.weights: weights.nbytes}
    return ExportSummary(names, sum(len(x.plans) for x in table.targets), len(kernels), sizes)


def _compile(
    source: Source, interface: Interface, options: Options, weights: WeightsWriter
) -> tuple[LibraryTable, dict[str, bytes], Sequence[ExportedPlan]]:
    """Writes the weights, and returns the tables, each kernel's code, and the plans of any one target."""
    targets: list[TargetTable] = []
    kernels: dict[str, bytes] = {}
    for target in best_first(options.target):
        # As in Python, the option `tune` times only the code that this machine would pick.
        tune = options.tune if find_target(target) == find_target(options.target) else 0
        planner = make_planner(source, replace(options, target=target, tune=tune))
        assert isinstance(planner, Planner)
        found = find_plans(planner, interface)
        layout = PortLayout(interface, planner.signature, found)
        targets.append(_describe(target, found, layout, weights))
        for program in (x.plan.program for x in found.plans):
            kernels |= {x.kernel: program.kernels[x.kernel] for x in kernel_steps(program.steps)}
    return layout.library(targets, weights.finish(), weights.nbytes), kernels, found.plans


def _describe(name: str, found: ExportedPlans, layout: PortLayout, weights: WeightsWriter) -> TargetTable:
    block = WeightBlock()
    for exported in found.plans:
        weights.add(exported.plan, block)
    plans = [PlanDescriber(exported, layout, block.offsets).table() for exported in found.plans]
    features = required_features(find_target(name))
    return TargetTable(name, features, plans, block.extents, block.nbytes, block.checksum)


def _runtime(name: str, table: LibraryTable, baseline: Target, cache: Cache) -> list[bytes]:
    """Returns the objects that are not kernels. They run on any CPU of the family."""

    def compiled(source: str, *, optimise: bool = False) -> bytes:
        key = make_key(source, repr(baseline))
        if (code := cache.get("runtimes", key)) is None:
            cache.put("runtimes", key, code := compile_object(source, baseline, optimise=optimise))
        return code

    public = _FUNCTIONS | (_STATE_FUNCTIONS if table.kept else {})
    public |= {"seed": models.set_seed} if table.draws else {}
    return [
        compile_object(print_record(name, LIBRARY, table) + probes_source(name, baseline), baseline),
        compiled(print_functions(name, public, {"IS_ARM": baseline.is_arm}), optimise=True),
        with_prefix(compiled(driver_source()), f"{name}."),
    ]
