"""Whole models against PyTorch and ONNX Runtime. The first run downloads and exports them to build/models."""

import json
import os
import subprocess
import sys

import numpy as np
import onnxruntime as ort
import pytest
from huggingface_hub import hf_hub_download

import glasswork as gw
from benchmarks.models import NAMES, TOLERANCE, prepare
from benchmarks.stats import relative_error

pytestmark = pytest.mark.slow

MINILM = "Xenova/all-MiniLM-L6-v2"

# Arguments: the model, the cache, then files of feeds. Each answer is saved beside its feeds.
SERVER = """
import json, sys
import numpy as np
import glasswork as gw

model = gw.load(sys.argv[1], cache=sys.argv[2])
for request in sys.argv[3:]:
    np.save(request + ".answer.npy", model.run(dict(np.load(request)))["last_hidden_state"])
imported = [name for name in ("onnx", "ml_dtypes") if name in sys.modules]
print(json.dumps({"compiled": gw.compile_count(), "imported": imported}))
"""


@pytest.fixture(scope="module")
def minilm_file():
    return hf_hub_download(MINILM, "onnx/model.onnx")


@pytest.fixture(scope="module")
def peer(minilm_file):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it takes turns with Glasswork
    return ort.InferenceSession(minilm_file, options, providers=["CPUExecutionProvider"])


def random_shapes(rng, count):
    """Batches of up to 8, of up to 128 tokens; one in thirty is longer, up to 512."""
    lengths = [rng.integers(129, 513) if n % 30 == 29 else rng.integers(1, 129) for n in range(count)]
    return [(int(rng.integers(1, 9)), int(length)) for length in lengths]


def padded_batch(rng, shape):
    """As a tokenizer makes one: sentences of random lengths, padded to the longest."""
    batch, length = shape
    lengths = rng.integers(1, length + 1, batch)
    lengths[rng.integers(batch)] = length
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": rng.integers(1, 30522, shape) * mask,
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 2, shape) * mask,
    }


def assert_matches_peer(got, peer, feeds):
    (want,) = peer.run(None, feeds)
    assert got.shape == want.shape
    # By sentence, so that a large batch cannot hide one bad row.
    worst = max(relative_error(ours, theirs) for ours, theirs in zip(got, want, strict=True))
    assert worst <= TOLERANCE, f"at shape {want.shape[:2]}"


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", NAMES)
def test_matches_pytorch(name):
    model = prepare(name)
    (got,) = gw.load(model.onnx_file).run(model.feeds()).values()
    assert got.dtype == np.float32
    assert relative_error(got, model.expected()) <= TOLERANCE


@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_matches_pytorch_on_a_gpu(name, gpu):
    model = prepare(name)
    (got,) = gw.load(model.onnx_file, device=gpu).run(model.feeds()).values()
    assert relative_error(got, model.expected()) <= TOLERANCE


def test_minilm_is_right_at_any_shape_and_soon_stops_compiling(peer, tmp_path):
    rng = np.random.default_rng(0)
    before = gw.compile_count()
    model = gw.load(f"hf:{MINILM}", cache=tmp_path)
    counts = []
    for shape in random_shapes(rng, 300):
        feeds = padded_batch(rng, shape)
        assert_matches_peer(model.run(feeds)["last_hidden_state"], peer, feeds)
        counts.append(gw.compile_count())
        assert counts[-1] == counts[:5][-1], f"shape number {len(counts)}, {shape}, compiled again"
    assert counts[-1] > before


def test_a_range_compiled_ahead_is_served_from_a_read_only_cache(minilm_file, peer, tmp_path):
    cache, home = tmp_path / "cache", tmp_path / "no-home"
    python("-m", "glasswork", "compile", minilm_file, "--shape", "input_ids=1..8x1..512", "--cache", cache)
    for path in (cache, *cache.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)
    compiled = contents(cache)

    rng = np.random.default_rng(1)
    shapes = [(1, 1), (8, 1), (1, 512), (8, 512), (2, 2), (7, 511), *random_shapes(rng, 30)]
    requests = {tmp_path / f"{n}.npz": padded_batch(rng, shape) for n, shape in enumerate(shapes)}
    for file, feeds in requests.items():
        np.savez(file, **feeds)
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GLASSWORK_", "XDG_", "HF_"))}
    printed = python("-c", SERVER, minilm_file, cache, *requests, env=inherited | {"HOME": str(home)})

    assert json.loads(printed) == {"compiled": 0, "imported": []}
    for file, feeds in requests.items():
        assert_matches_peer(np.load(f"{file}.answer.npy"), peer, feeds)
    # Root may write whatever the permissions say.
    assert contents(cache) == compiled
    assert not home.exists()
