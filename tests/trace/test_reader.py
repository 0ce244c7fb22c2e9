import gzip
import json
import random
from pathlib import Path

import pytest

from glasswork.errors import MissingFileError, TraceFileError
from glasswork.trace.file import is_trace, pack
from glasswork.trace.reader import read_trace
from glasswork.trace.timeline import chrome_trace

# Written by the first release. It is never made anew, since it stands for the traces that users have kept.
VERSION_1 = Path(__file__).with_name("version_1.gwtrace")


def lines():
    return [json.loads(line) for line in gzip.decompress(VERSION_1.read_bytes()).splitlines()]


def written(folder, records):
    (folder / "t.gwtrace").write_bytes(b"".join(pack(json.dumps(record)) for record in records))
    return folder / "t.gwtrace"


def test_version_1_opens():
    trace = read_trace(VERSION_1)
    (compilation,) = trace.compilations
    assert [rewrite.rule for rewrite in compilation.history.rewrites] == ["merge_reshapes"]
    assert compilation.history.graph().to_ir().outputs["y"].shape == (4, 8)
    assert [step.layers[0] for step in compilation.plan.steps] == ["dense", "y"]
    assert all("define i32 @kernel" in trace.kernels[step.kernel].source for step in compilation.plan.steps)
    assert (len(compilation.runs), len(trace.searches), len(trace.ceilings), trace.notes) == (2, 1, 1, ())
    assert is_trace(VERSION_1) and not is_trace(__file__)


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(TraceFileError, match=r"t\.gwtrace: this is version 2 .* reads up to 1"):
        read_trace(written(tmp_path, [{"format": "glasswork-trace", "version": 2}]))


def test_unknown_kinds_and_fields_are_passed_over(tmp_path):
    trace = read_trace(written(tmp_path, [*lines(), {"novelty": 1}, {"note": {"text": "hi", "colour": 2}}]))
    assert trace.notes == ("hi",)


def test_a_file_that_was_zipped_again_as_a_whole_is_the_same(tmp_path):
    (tmp_path / "t.gwtrace").write_bytes(gzip.compress(gzip.decompress(VERSION_1.read_bytes())))
    assert read_trace(tmp_path / "t.gwtrace").compilations == read_trace(VERSION_1).compilations


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"\x80\x04K\x01.", "something else"),
        (gzip.compress(b"[1]"), "something else"),
        (gzip.compress(b"not JSON"), "damaged at byte 0"),
        (gzip.compress(b"{}")[:-3], "ends inside its first record"),
    ],
    ids=range(5),
)
def test_what_is_no_trace_is_refused_by_name(data, message, tmp_path):
    (tmp_path / "t.gwtrace").write_bytes(data)
    with pytest.raises(TraceFileError, match=rf"t\.gwtrace: .*{message}"):
        read_trace(tmp_path / "t.gwtrace")


def test_a_missing_file_and_a_folder_are_errors(tmp_path):
    with pytest.raises(MissingFileError, match="no such trace"):
        read_trace(tmp_path / "absent.gwtrace")
    with pytest.raises(TraceFileError, match="cannot be read"):
        read_trace(tmp_path)


def test_a_changed_byte_is_damage(tmp_path):
    data = bytearray(written(tmp_path, lines()).read_bytes())
    data[len(pack(json.dumps(lines()[0]))) + 100] ^= 0x10
    (tmp_path / "t.gwtrace").write_bytes(data)
    with pytest.raises(TraceFileError, match="damaged at byte"):
        read_trace(tmp_path / "t.gwtrace")


def test_a_file_that_ends_anywhere_gives_what_came_before(tmp_path):
    packed = [pack(json.dumps(record)) for record in lines()]
    for count in range(1, len(packed)):
        (tmp_path / "t.gwtrace").write_bytes(b"".join(packed[:count]) + packed[count][:20])
        trace = read_trace(tmp_path / "t.gwtrace")
        assert "cut short" in trace.notes[-1]
        assert all((x.crash is None) == (x.plan is not None) for x in trace.compilations)
        assert chrome_trace(trace)["traceEvents"] or count <= 2


def test_any_value_in_any_place_is_refused_or_harmless(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        holder = records = lines()
        key = rng.randrange(len(records))
        while isinstance(holder[key], list | dict) and holder[key] and rng.random() < 0.9:
            holder = holder[key]
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = rng.choice([None, -1, 0, 1, 10**9, 10**400, float("nan"), "x", [], {}, [7], True])
        try:
            trace = read_trace(written(tmp_path, records))
        except TraceFileError:
            refused += 1
            continue
        json.dumps(chrome_trace(trace), allow_nan=False)
        for compilation in trace.compilations:
            compilation.step_seconds()
            compilation.history.graph().text()
    assert 100 < refused < 300
