import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import glasswork as gw
from tests.support.tensors import FLOATS, INTEGERS, same, sample


def raw_file(header, data=b"", padding=b""):
    text = json.dumps(header).encode() + padding
    return len(text).to_bytes(8, "little") + text + data


def test_files_pass_both_ways_with_the_formats_own_library(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {dtype: sample(rng, (3, 1), dtype) for dtype in ["bool", *INTEGERS, *FLOATS]}
    arrays |= {"scalar": np.array(2.5), "none": np.zeros((0, 2), np.float32)}
    safetensors.numpy.save_file(arrays, tmp_path / "theirs")
    loaded = gw.load_safetensors(tmp_path / "theirs")
    gw.save_safetensors(tmp_path / "ours", loaded, metadata={"by": "test"})
    back = safetensors.numpy.load_file(tmp_path / "ours")
    for name, array in arrays.items():
        same(loaded[name], array)
        same(loaded[name], back[name])
    assert safetensors.safe_open(tmp_path / "ours", "numpy").metadata() == {"by": "test"}


def test_a_loaded_file_can_be_replaced_and_is_never_written_to(tmp_path):
    path = tmp_path / "model.safetensors"
    gw.save_safetensors(path, {"layers": [{"w": gw.arange(4, dtype=gw.bfloat16)}]})
    old = gw.load_safetensors(tmp_path)["layers.0.w"]
    changed = gw.load_safetensors(path)["layers.0.w"]
    changed[0] = 9
    gw.save_safetensors(path, {"w": changed})
    assert old.astype(int).tolist() == [0, 1, 2, 3]
    same(gw.load_safetensors(path)["w"], np.array([9, 1, 2, 3], gw.bfloat16))
    assert list(tmp_path.iterdir()) == [path]


def test_an_unaligned_tensor(tmp_path):
    header = {"w": {"dtype": "F32", "shape": [8, 8], "data_offsets": [1, 257]}}
    header["byte"] = {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}
    array = np.arange(64, dtype=np.float32).reshape(8, 8)
    for padding in (b"", b" "):
        (path := tmp_path / f"w{len(padding)}").write_bytes(
            raw_file(header, b"\0" + array.tobytes(), padding)
        )
        w = gw.load_safetensors(path)["w"]
        same(gw.jit(lambda x, w=w: x @ w)(array), array @ array)
        same(w + 1, array + 1)


def test_shards_in_a_folder_and_in_the_hubs_cache(tmp_path, monkeypatch):
    repository = tmp_path / "models--owner--name"
    folder = repository / "snapshots" / ("a" * 40)
    folder.mkdir(parents=True)
    for name in "ab":
        gw.save_safetensors(folder / f"{name}.safetensors", {name: gw.asarray(ord(name))})
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"b": "b.safetensors", "a": "a.safetensors"}}))
    (lacking := repository / ".no_exist" / folder.name).mkdir(parents=True)
    (lacking / "model.safetensors").touch()
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in (folder, index, f"hf:owner/name@{'a' * 40}"):
        assert {key: int(x) for key, x in gw.load_safetensors(name).items()} == {"a": 97, "b": 98}
    for home, message in [
        ("b.safetensors", "not there"),
        ("c", "does not exist"),
        ("../a", "outside the folder"),
    ]:
        index.write_text(json.dumps({"weight_map": {"a": home}}))
        with pytest.raises(gw.Error, match=message):
            gw.load_safetensors(folder)


def test_a_weight_is_read_late_and_not_kept_after_packing(tmp_path):
    def product(w):
        function = gw.jit(lambda x: x @ w)
        assert function(gw.ones((16, 4096))).numpy().min() == 4096
        return function

    gw.save_safetensors(path := tmp_path / "w", {"w": np.ones((4096, 2048), gw.bfloat16)})
    product(gw.load_safetensors(path)["w"])  # Imports and compiles, outside the measurement.
    tracemalloc.start()  # It sees what is read. Packed weights come straight from the system.
    try:
        w = gw.load_safetensors(path)["w"]
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
        _function = product(w)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 4 << 20 and peak > 16 << 20


def test_tensors_that_were_used_survive_an_overwrite_and_the_others_are_refused(tmp_path):
    table = np.arange(1 << 21, dtype=np.float32).reshape(-1, 32)
    arrays = {"table": table, "eager": table[:9], "seen": table[:8], "unused": table[:7]}
    safetensors.numpy.save_file(arrays, path := tmp_path / "w")
    loaded = gw.load_safetensors(path)
    look_up = gw.jit(lambda ids: loaded["table"][ids])
    ids, seen = gw.asarray([5, 60000]), loaded["seen"].numpy()
    gw.realize(look_up(ids), loaded["eager"] + 1)
    path.write_bytes(b"")
    same(look_up(ids), table[[5, 60000]])
    same(loaded["eager"] * 2, table[:9] * 2)
    same(loaded["seen"], seen)
    assert np.array_equal(seen, table[:8])
    with pytest.raises(gw.Error, match="w: the file was overwritten after it was loaded"):
        (loaded["unused"] + 1).numpy()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("F8_E4M3", ml_dtypes.float8_e4m3fn),
        ("F8_E5M2", ml_dtypes.float8_e5m2),
        ("F8_E8M0", ml_dtypes.float8_e8m0fnu),
    ],
)
def test_every_float8_value_is_loaded_exactly(tmp_path, name, dtype):
    codes = np.arange(256, dtype=np.uint8)
    header = {"w": {"dtype": name, "shape": [16, 16], "data_offsets": [0, 256]}}
    (tmp_path / "w").write_bytes(raw_file(header, codes.tobytes()))
    w = gw.load_safetensors(tmp_path / "w")["w"]
    assert w.dtype == gw.bfloat16
    want = codes.view(dtype).astype(np.float32).reshape(16, 16)
    np.testing.assert_array_equal(w.numpy().astype(np.float32), want)


def test_a_tensor_of_a_type_that_is_lacking_is_left_out_with_a_warning(tmp_path):
    header = {"z": {"dtype": "C64", "shape": [1], "data_offsets": [0, 8]}}
    header["w"] = {"dtype": "U8", "shape": [2], "data_offsets": [8, 10]}
    (tmp_path / "w").write_bytes(raw_file(header, bytes(range(10))))
    with pytest.warns(gw.GlassworkWarning, match="left out 1 tensor .* such as 'z'"):
        loaded = gw.load_safetensors(tmp_path / "w")
    assert {name: x.tolist() for name, x in loaded.items()} == {"w": [8, 9]}


def entry(**changes):
    return raw_file({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes}, bytes([2] * 8))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "does not start like one"),
        (b"version https://git-lfs", "does not start like one"),
        (entry()[:20], "cut short"),
        (entry()[:-1], "tensor 'w': the file is cut short"),
        (entry().replace(b":", b";"), "not JSON"),
        (entry(shape=[3]), "takes 12 bytes"),
        (entry(shape=[-2]), "expected a dtype, a shape"),
        (entry(dtype="F8_E4M3"), "takes 2 bytes"),
        (entry(dtype="BOOL", shape=[8]), "neither 0 nor 1"),
    ],
    ids=range(9),
)
def test_a_damaged_file(contents, message, tmp_path):
    (tmp_path / "bad").write_bytes(contents)
    with pytest.raises(gw.Error, match=f"bad: .*{message}"):
        gw.load_safetensors(tmp_path / "bad")


def test_missing_places(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent: the file does not exist"):
        gw.load_safetensors(tmp_path / "absent")
    with pytest.raises(gw.Error, match="cannot be written"):
        gw.save_safetensors(tmp_path / "absent" / "w", {"w": gw.asarray(1)})


@pytest.mark.parametrize(
    "damage",
    [lambda raw: raw[:-3] + b"\r" + raw[-3:], lambda raw: raw.replace(b"[4,8]", b"[0,4]")],
    ids=["a spare byte", "an overlap"],
)
def test_tensors_must_fill_the_file_exactly(tmp_path, damage):
    path = tmp_path / "model.safetensors"
    gw.save_safetensors(path, {"a": gw.ones(1), "b": gw.zeros(1)})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(gw.Error, match="damaged"):
        gw.load_safetensors(path)
