"""The programs in docs/export.md run as they stand, on a small model with MiniLM's inputs."""

import re
from pathlib import Path

import numpy as np
import pytest

import glasswork as gw
from tests.export.test_library import export, pytestmark, run  # noqa: F401
from tests.support.onnx_models import normal
from tests.support.onnx_text import parsed
from tests.support.tools import require_program

PAGE = (Path(__file__).parents[2] / "docs" / "export.md").read_text()
TEXT = """g (int64[b, n] input_ids, int64[b, n] mask, int64[b, n] types) => (float[b, n, 4] y) {
    shifted = Add(input_ids, mask)
    y = Gather(table, shifted)
}"""


@pytest.mark.parametrize(
    ("language", "command"),
    [
        ("c", "gcc main.c libnet.a -lm -pthread -o main"),
        pytest.param("rust", "rustc main.rs -L .", marks=pytest.mark.slow),
    ],
)
def test_a_program_of_the_manual(tmp_path, language, command):
    compiler, file, *_ = command = command.split()
    require_program(compiler, compiler)
    export(proto := parsed(TEXT, table=normal(8000, 4)), tmp_path, "--shape=input_ids=1..8x1..256")
    (tmp_path / file).write_text(re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1])
    built = run(*command, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    ids = np.array([[101]])
    want = gw.load(proto, device="reference").run({"input_ids": ids, "mask": ids**0, "types": 0 * ids})["y"]
    assert run("./main", cwd=tmp_path, env={}).stdout == f"{want.flat[0]:.6f}\n"
