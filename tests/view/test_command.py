import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from glasswork.cli import execute
from glasswork.trace.reader import read_trace
from tests.support.tiny_models import WORDS, encoder, python, saved

fetch = build_opener(ProxyHandler({})).open


def test_the_server_follows_port_and_browser_and_stops_cleanly(trace, tmp_path):
    os.mkfifo(opened := tmp_path / "opened")
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {shlex.quote(str(opened))}\n')
    browser.chmod(0o755)
    command = [sys.executable, "-m", "glasswork", "view", trace]
    environment = os.environ | {"PORT": "0", "BROWSER": str(browser)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            said = server.stdout.readline()
            assert "http://127.0.0.1:" in said
            url = opened.read_text().strip()
            assert url in said
            assert json.load(fetch(f"{url}api/trace/0/compile/0/assembly/0"))["lines"]
        finally:
            server.send_signal(signal.SIGINT)
        assert server.communicate() == ("", "")
    assert server.returncode == 0


def test_making_every_document_opens_no_device(trace):
    program = """if True:
        import sys
        import glasswork.view.server
        from glasswork.trace.reader import read_trace
        from glasswork.view.documents import Documents
        documents = Documents([read_trace(sys.argv[1])] * 2)
        paths = [x for x in documents.paths() if "assembly" not in x or x.endswith("0/compile/0/assembly/0")]
        print({documents.answer(path).status for path in paths})
        print([x for x in sys.modules if x.startswith(("llvmlite", "glasswork.devices.cpu.driver"))])
    """
    assert python("-c", program, trace).stdout == "{200}\n[]\n"


def test_a_model_is_recorded_under_the_flags_of_run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    saved(encoder(), "m.onnx")
    flags = "--shape ids=2x7 --threads 1 --disable group --no-tuned -v --trace kept"
    assert execute(f"view m.onnx {flags} --export p.html --perfetto p.json --json".split()) == 0
    assert json.loads(capfd.readouterr().out) == {"export": "p.html", "perfetto": "p.json"}
    [compilation] = read_trace("kept/m.gwtrace").compilations
    options = compilation.request.options
    assert [options[x] for x in ("threads", "disable", "tuned", "verbose")] == [1, ["group"], False, 1]
    assert "i64[2, 7]" in compilation.graph.text()
    events = json.loads((tmp_path / "p.json").read_text())["traceEvents"]
    assert {"M", "X"} <= {event["ph"] for event in events}
    assert (tmp_path / "p.html").read_text().startswith("<!doctype html>")


def test_a_model_that_fails_is_shown_as_far_as_it_got(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    saved(encoder(), "m.onnx")
    np.save("ids.npy", [[WORDS]])
    assert execute(["view", "m.onnx", "--input", "ids=ids.npy", "--perfetto", "p.json"]) == 2
    assert "embedded" in capfd.readouterr().err
    assert "schedule" in {x["name"] for x in json.loads((tmp_path / "p.json").read_text())["traceEvents"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.gwtrace", "none.gwtrace: there is no such trace"),
        ("none.onnx", "none.onnx"),
        ("bad.gwtrace", "bad.gwtrace: "),
        ("m.onnx bad.gwtrace", "bad.gwtrace: "),
        (".", "found a folder. Name a file in it, such as t.gwtrace"),
        ("t.gwtrace --export p --perfetto p", "another of the outputs"),
        ("t.gwtrace --shape x=1", "--shape applies to a model"),
        ("t.gwtrace --export t.gwtrace", "is not a page"),
        ("t.gwtrace t.gwtrace --perfetto p.json", "one trace"),
        ("t.gwtrace --port 70000", "70000"),
    ],
)
def test_a_slip_gets_one_message(arguments, message, trace, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PORT", "0")
    (tmp_path / "t.gwtrace").write_bytes(trace.read_bytes())
    (tmp_path / "bad.gwtrace").write_text("text")
    assert execute(["view", "--no-browser", *arguments.split()]) == 2
    out, err = capfd.readouterr()
    assert (out, err.count("Error:")) == ("", 1)
    assert message in err


def test_the_variable_port_is_asked_for_like_the_flag(trace, monkeypatch, capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("PORT", str(port := taken.getsockname()[1]))
        assert execute(["view", str(trace), "--no-browser"]) == 2
    assert f"port {port} is taken" in capfd.readouterr().err


def test_a_port_that_is_no_number_stops_only_the_server(trace, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("PORT", "tcp://db:5432")
    assert execute(["view", str(trace), "--perfetto", str(tmp_path / "p.json")]) == 0
    assert execute(["view", str(trace), "--no-browser"]) == 2
    assert "the variable PORT" in capfd.readouterr().err
