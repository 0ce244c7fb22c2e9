"""hf: names, through the real client against a small hub on the loopback interface."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import onnx
import pytest

from glasswork.errors import MissingFileError, ModelError
from glasswork.onnx.source import open_model
from tests.support.onnx_models import assert_close, normal, one_node, run_reference

X, WEIGHTS = normal(2, 40), normal(40, 30)
COMMIT = "c0ffee" + "0" * 34


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files` as the repository own/net."""

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        self.server.requests.append(path)
        self.server.downloads += self.command == "GET"
        if self.server.refusal:
            return self.answer(self.server.refusal[0], code=self.server.refusal[1])
        if "/own/net/" not in path:
            return self.answer(404, code="RepoNotFound")
        if path.startswith("/api/"):
            listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
            return self.answer(200, json.dumps(listing).encode())
        revision, _, file = path.removeprefix("/own/net/resolve/").partition("/")
        if revision not in ("main", "v2", self.server.commit):
            return self.answer(404, code="RevisionNotFound")
        return self.answer(200, files[file]) if file in files else self.answer(404, code=self.server.no_entry)

    do_HEAD = do_GET

    def answer(self, status, body=b"", code=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", self.server.commit)
        if code:
            self.send_header("X-Error-Code", code)
        if code == "GatedRepo":
            self.send_header("X-Error-Message", "Your request is awaiting a review.")
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    model, _ = one_node("MatMul", X, WEIGHTS)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="model.data")
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.files = {f"onnx/{file.name}": file.read_bytes() for file in tmp_path.iterdir()}
    server.requests, server.no_entry = [], "EntryNotFound"
    server.commit, server.downloads, server.refusal = COMMIT, 0, None
    endpoint = f"http://127.0.0.1:{server.server_port}"
    api = huggingface_hub.HfApi(endpoint=endpoint, token=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", api.hf_hub_download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", api.list_repo_files)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["hf:own/net", "hf:own/net@v2", f"hf:own/net@{COMMIT}/onnx/model.onnx"])
def test_a_model_and_its_data_are_downloaded_once(hub, name):
    assert_close(run_reference(name, {"x0": X}), [X @ WEIGHTS])
    assert f"/own/net/resolve/{COMMIT}/onnx/model.data" in hub.requests
    hub.requests.clear()
    assert_close(run_reference(name, {"x0": X}), [X @ WEIGHTS])
    assert (hub.downloads, len(hub.requests)) == (2, 0 if COMMIT in name else 1)


def publish(hub, **files):
    """Moves the branch to a new commit, in which each of the files is a model that scales by its number."""
    hub.commit = hashlib.sha1(hub.commit.encode()).hexdigest()
    hub.files = {
        {"top": "model.onnx", "nested": "onnx/model.onnx"}[name]: one_node("MatMul", X, WEIGHTS * k)[
            0
        ].SerializeToString()
        for name, k in files.items()
    }


def assert_scales(name, k):
    assert_close(run_reference(name, {"x0": X}), [X @ WEIGHTS * k])


def test_a_branch_is_followed_as_it_moves_and_a_commit_is_not(hub):
    assert_scales(f"hf:own/net@{COMMIT}", 1)
    for files, k in [
        ({"nested": 2}, 2),
        ({"nested": 3}, 3),
        ({"top": 4, "nested": 3}, 4),
        ({"nested": 5}, 5),
    ]:
        publish(hub, **files)
        assert_scales("hf:own/net", k)
    assert_scales(f"hf:own/net@{COMMIT}", 1)


def test_a_name_means_the_same_file_whatever_is_cached(hub, monkeypatch):
    publish(hub, top=2, nested=3)
    assert_scales("hf:own/net/onnx/model.onnx", 3)
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        with pytest.raises(MissingFileError, match=r"whether model.onnx exists.* Add /onnx/model.onnx"):
            open_model("hf:own/net")
    assert_scales("hf:own/net", 2)


def test_the_cached_copy_serves_when_the_hub_is_down_and_in_offline_mode(hub, monkeypatch):
    assert_scales("hf:own/net", 1)
    publish(hub, top=2)
    hub.refusal = 503, None
    assert_scales("hf:own/net", 1)
    hub.refusal, hub.requests = None, []
    monkeypatch.setenv("HF_HUB_OFFLINE", "yes")
    assert_scales("hf:own/net", 1)
    assert hub.requests == []


def test_the_reason_for_a_gated_repository_is_passed_on(hub):
    hub.refusal = 403, "GatedRepo"
    with pytest.raises(MissingFileError, match=r"is gated.* Your request is awaiting a review"):
        open_model("hf:own/net")


def test_a_mirror_need_not_say_why_a_file_is_missing(hub):
    hub.no_entry = None
    assert_close(run_reference("hf:own/net", {"x0": X}), [X @ WEIGHTS])


def test_a_cached_model_opens_without_the_client(hub):
    key = open_model("hf:own/net").key
    script = """if True:
        import sys
        from glasswork.onnx.source import open_model
        print(open_model("hf:own/net").key, "huggingface_hub" in sys.modules)
    """
    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=offline) == f"{key} False\n"


def test_with_no_usual_file_the_others_are_listed(hub):
    hub.files = {"README.md": b"", "onnx/encoder.onnx": b"", "decoder.onnx": b""}
    with pytest.raises(MissingFileError, match=r"ONNX files are:\n  decoder.onnx\n  onnx/encoder.onnx$"):
        open_model("hf:own/net")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:own/other", "no such repository"),
        ("hf:own/net@v3", "no revision 'v3'"),
        ("hf:own/net/small.onnx", "no small.onnx in this repository"),
        ("hf:own/net", "'model.data' is not in the repository"),
    ],
)
def test_what_is_missing_is_named(hub, name, message):
    del hub.files["onnx/model.data"]
    with pytest.raises(MissingFileError, match=f"^{name}: .*{message}"):
        open_model(name).signature()


def test_offline_and_not_cached(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(MissingFileError, match="not in the local cache, and the download failed"):
        open_model("hf:own/net")


@pytest.mark.parametrize(
    "name", ["hf:", "hf:net", "hf:own/net@", "hf:own/net/../model.onnx", "hf:own/net@.."]
)
def test_a_malformed_name(hub, name):
    with pytest.raises(ModelError, match="has the form hf:OWNER/NAME"):
        open_model(name)
    assert hub.requests == []
