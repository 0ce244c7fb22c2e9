"""The benchmark's models as files. `prepare` makes those that are missing.

NAME.onnx is the last of a model's files to appear, so an interrupted export never looks finished.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]

NAMES = ("resnet50", "mobilenetv2", "minilm", "bert", "vit", "gpt2")
ROOT = Path(__file__).resolve().parent.parent
DEFAULT_FOLDER = ROOT / "build" / "models"
# The relative L2 error from PyTorch that still counts as float32 accuracy.
TOLERANCE = 2e-5


class BenchmarkError(Exception):
    """The benchmark cannot go on. If a child process failed, it has printed why."""


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path

    @property
    def onnx_file(self) -> Path:
        return self.folder / f"{self.name}.onnx"

    @property
    def feeds_file(self) -> Path:
        return self.folder / f"{self.name}.in.npz"

    @property
    def expected_file(self) -> Path:
        return self.folder / f"{self.name}.out.npy"

    def tactics_file(self, budget: float) -> Path:
        """Where the result of tuning for `budget` seconds is kept, for every report that needs it."""
        return self.folder / f"{self.name}.tuned-{budget:g}s.json"

    def exists(self) -> bool:
        return all(file.exists() for file in (self.onnx_file, self.feeds_file, self.expected_file))

    def feeds(self) -> Feeds:
        with np.load(self.feeds_file) as arrays:
            return dict(arrays)

    def expected(self) -> Array:
        """PyTorch's output for `feeds`."""
        return np.asarray(np.load(self.expected_file))


def prepare(name: str, folder: Path = DEFAULT_FOLDER, write: Callable[[Model], None] | None = None) -> Model:
    """`write` makes the model's files. By default they are exported from PyTorch."""
    model = Model(name, folder.resolve())
    if not model.exists():
        print(f"exporting {name} to {folder}", file=sys.stderr)
        model.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=model.folder) as scratch:
            draft = Model(name, Path(scratch))
            (write or export)(draft)
            publish(draft, model)
    return model


def export(model: Model) -> None:
    """In a child, so that PyTorch's memory and threads are gone before anything is timed."""
    command = [sys.executable, "-m", "benchmarks.export", model.name, str(model.folder)]
    # Descriptor 2 is standard error: standard output is kept for the tables.
    if subprocess.run(command, cwd=ROOT, stdout=2).returncode:
        raise BenchmarkError(f"could not export {model.name}, which needs the 'bench' extra and the network")


def publish(draft: Model, model: Model) -> None:
    model.onnx_file.unlink(missing_ok=True)
    for file in sorted(draft.folder.iterdir(), key=lambda file: file == draft.onnx_file):
        file.replace(model.folder / file.name)
