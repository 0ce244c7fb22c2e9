"""For each format, how to make a changed file, and how to use one."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np

import glasswork as gw
from glasswork.cli.workload import read_workload
from glasswork.engine.model import Model
from glasswork.engine.options import resolve
from glasswork.ir.text import format_graph
from glasswork.loading import make_planner, open_source
from glasswork.trace.reader import read_trace
from glasswork.trace.timeline import chrome_trace
from glasswork.view.documents import Documents
from glasswork.view.export import export_page
from tests.support.random_graphs import random_case
from tests.support.tiny_models import onnx_model, saved
from tools.fuzz.values import changed_json, changed_text

_GRAPHS = 200
_NETWORK = """network (float[1, 8, n, 10] x) => (float[1, m, 20] y) {
    wide = Conv<pads = [1, 1, 1, 1]>(x, square)
    positive = Relu(wide)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(positive)
    rows = Reshape(pooled, shape)
    turned = Transpose<perm = [0, 2, 1]>(rows)
    scores = MatMul(rows, turned)
    shares = Softmax(scores)
    y = MatMul(shares, rows)
}"""


class Format:
    suffix: str

    def __init__(self, folder: Path, device: str) -> None:
        self.folder, self.device = folder, device

    def changed(self, random: Random) -> Iterator[bytes]:
        """Files without end."""
        raise NotImplementedError

    def use(self, path: Path) -> None:
        """As `glasswork run` does."""
        planner = make_planner(open_source(path), resolve({"device": self.device}))
        workload = read_workload(planner.inputs, (), ())
        Model(planner).run(workload.feeds(planner.tables(workload.sizes)))


class Onnx(Format):
    suffix = ".onnx"

    def changed(self, random: Random) -> Iterator[bytes]:
        from tools.fuzz.models import changed_model, sound_models

        operators = sound_models()
        while True:
            yield changed_model(random, random.choice(random.choice(operators))).SerializeToString()


class IrText(Format):
    suffix = ".gw"

    def changed(self, random: Random) -> Iterator[bytes]:
        while True:
            text = format_graph(random_case(random.randrange(_GRAPHS)).graph)
            yield from (changed_text(random, text).encode() for _ in range(20))


class _OfNetwork(Format):
    """A file that compiling one network gives, which has most kinds of choice and of kernel."""

    def __init__(self, folder: Path, device: str) -> None:
        from glasswork.cli import execute

        super().__init__(folder, "cpu" if device == "reference" else device)
        random = np.random.default_rng(0)
        square = random.standard_normal((16, 8, 3, 3), np.float32) / 16
        self.model = saved(onnx_model(_NETWORK, square=square, shape=[1, -1, 20]), folder / "network.onnx")
        self.feeds = {"x": random.standard_normal((1, 8, 14, 10), np.float32)}
        self.tactics, self.trace = folder / "sound.json", folder / "sound.gwtrace"
        flags = ["--shape=1x8x14x10", f"--save-tactics={self.tactics}", f"--trace={self.trace}"]
        assert execute(["run", str(self.model), f"--device={self.device}", *flags]) == 0
        self.want = gw.load(self.model, device="reference").run(self.feeds)["y"]


class Tactics(_OfNetwork):
    suffix = ".json"

    def changed(self, random: Random) -> Iterator[bytes]:
        sound = json.loads(self.tactics.read_bytes())
        while True:
            yield json.dumps(sound | {"layers": changed_json(random, sound["layers"])}).encode()

    def use(self, path: Path) -> None:
        """No choice that is accepted may change the result by more than 16-bit weights do."""
        got = gw.load(self.model, device=self.device, tactics=path).run(self.feeds)["y"]
        np.testing.assert_allclose(got, self.want, rtol=0.05, atol=0.05)


class Traces(_OfNetwork):
    suffix = ".gwtrace"

    def changed(self, random: Random) -> Iterator[bytes]:
        sound = list(map(json.loads, gzip.decompress(self.trace.read_bytes()).splitlines()))
        while True:
            records, at = list(sound), random.randrange(len(sound))
            records[at] = changed_json(random, records[at])
            yield gzip.compress("\n".join(map(json.dumps, records)).encode(), 1)

    def use(self, path: Path) -> None:
        trace = read_trace(path)
        json.dumps(chrome_trace(trace), allow_nan=False)
        str(gw.debug.diff(self.trace, path, source=True))
        export_page(Documents([trace]), self.folder / "page.html")


FORMATS = {"onnx": Onnx, "ir": IrText, "tactics": Tactics, "traces": Traces}
