from pathlib import Path

import pytest

from benchmarks import models


def write_files(model):
    for file in (model.onnx_file, model.feeds_file, model.expected_file, model.folder / "m.onnx.data"):
        file.write_text("exported")


def test_a_model_is_exported_once(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "export", write_files)
    assert models.prepare("m", tmp_path).exists()
    assert {file.name for file in tmp_path.iterdir()} == {"m.onnx", "m.onnx.data", "m.in.npz", "m.out.npy"}
    monkeypatch.setattr(models, "export", lambda model: pytest.fail("exported again"))
    models.prepare("m", tmp_path)


def test_a_failed_export_leaves_nothing(tmp_path, monkeypatch):
    def fail_at_the_end(model):
        write_files(model)
        raise models.BenchmarkError

    monkeypatch.setattr(models, "export", fail_at_the_end)
    with pytest.raises(models.BenchmarkError):
        models.prepare("m", tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_model_does_not_exist_until_its_last_file_is_in_place(tmp_path, monkeypatch):
    model = models.Model("m", tmp_path)
    model.onnx_file.write_text("left from an older export")
    replace, existed = Path.replace, []

    def watched_replace(file, destination):
        existed.append(model.exists())
        return replace(file, destination)

    monkeypatch.setattr(models, "export", write_files)
    monkeypatch.setattr(Path, "replace", watched_replace)
    assert models.prepare("m", tmp_path).onnx_file.read_text() == "exported"
    assert existed == [False] * 4
