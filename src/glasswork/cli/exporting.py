"""Defines the command `export`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glasswork.cli.flags import declare_trace, json_flag, option_flags, shape_flag, take_options
from glasswork.errors import InputError, OptionError, ShapeError
from glasswork.support.wording import count, duration, listing, printable

if TYPE_CHECKING:
    from glasswork.engine.pairing import Pairs
    from glasswork.export.plans import Interface
    from glasswork.program.source import Source


@click.command(
    epilog="MODEL is an ONNX file, hf:OWNER/NAME[@REVISION][/FILE], or a file of Glasswork's IR text."
)
@click.argument("model")
@click.option("-o", "--output", type=Path, required=True, metavar="FOLDER", help="Where to write the files.")
@click.option("--name", default="net", metavar="NAME", help="What the files and C names start with: net.")
@shape_flag
@click.option(
    "--state",
    "pairs",
    multiple=True,
    metavar="OUTPUT=INPUT",
    help="An output that feeds an input of the next call. By default, present.* feeds past_key_values.*.",
)
@click.option("--no-state", is_flag=True, help="Leave a decoder's caches as plain inputs and outputs.")
@json_flag
@option_flags
def export(
    *,
    model: str,
    output: Path,
    name: str,
    shapes: Sequence[str],
    pairs: Sequence[str],
    no_state: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Write a model as a C library that needs no Python."""
    from glasswork.cli.report import Report
    from glasswork.export import library
    from glasswork.loading import open_source

    if pairs and no_state:
        raise OptionError("--state and --no-state cannot be used together.")
    options = take_options(flags)
    declare_trace(options.trace)
    library.check_request(name, options)
    source = open_source(model)
    start = time.perf_counter()
    interface = _read_interface(source, shapes, () if no_state else _read_pairs(source, pairs))
    done = library.export(source, interface, options, name, library.declare_files(output, name))

    report, seconds = Report(as_json=as_json), time.perf_counter() - start
    report.data |= {"targets": done.targets, "plans": done.plans, "kernels": done.kernels}
    report.data |= {"compile_s": seconds, "state": dict(interface.pairs)}
    report.data["files"] = {str(path): nbytes for path, nbytes in done.files.items()}
    report.say("model", f"{printable(source.name)} for {listing(done.targets)}")
    report.say("shapes", printable(interface.inputs.describe(interface.box)))
    if interface.pairs:
        report.say("state", count(len(interface.pairs), "tensor"))
    report.say(
        "compile", f"{count(done.plans, 'plan')}, {count(done.kernels, 'kernel')}, in {duration(seconds)}"
    )
    report.say("wrote", *(f"{printable(str(path))}, {count(n, 'byte')}" for path, n in done.files.items()))
    if "native" in done.targets and len(done.targets) == 1:
        report.say(
            "", "It runs only on CPUs with this one's instructions. For others, name levels with --target."
        )
    report.finish()
    return 0


def _read_pairs(source: Source, flags: Sequence[str]) -> Pairs:
    from glasswork.engine.pairing import find_pairs, pairs_by_name

    signature, given = source.signature(), {}
    for flag in flags:
        # Names may hold "=" themselves, so the model's own decide where the flag divides.
        known = (port.name for port in signature.outputs if flag.startswith(f"{port.name}="))
        output = next(known, flag.partition("=")[0])
        if "=" not in flag:
            raise InputError(f"--state {flag} names no input. Write --state OUTPUT=INPUT.")
        given[output] = flag[len(output) + 1 :]
    given = given or pairs_by_name(signature)
    return find_pairs(source.name, signature, given) if given else ()


def _read_interface(source: Source, shapes: Sequence[str], pairs: Pairs) -> Interface:
    from glasswork.cli.workload import read_workload
    from glasswork.export.plans import Interface, callers_ports

    inputs, outputs = callers_ports(source.name, source.signature(), pairs)
    for _, kept in pairs:
        if any(flag.rpartition("=")[0] == kept for flag in shapes):
            raise InputError(
                f"{source.name}: input {kept!r} comes from the state. Leave it out, or add --no-state."
            )
    workload = read_workload(inputs, (), shapes)
    if workload.defaulted and pairs:
        raise ShapeError(
            f"{source.name}: give the range of {listing(map(repr, workload.defaulted))} with --shape, "
            "as in input_ids=1x1..512 and attention_mask=1x1..2048."
        )
    workload.say_defaults()
    return Interface(inputs, outputs, pairs, workload.box, source.signature().draws)
