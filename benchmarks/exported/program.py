"""Builds `runner.c` against an exported library, and reads and writes its files."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from glasswork.ir.dtype import Array

Call = Mapping[str, Array]


class CProgram:
    def __init__(self, folder: Path, compiler: Sequence[str] = ("cc",)) -> None:
        """Links the library in the folder, which is named `net`."""
        self.folder, self.path = folder, folder / "runner"
        flags = ["-DSTATE"] if "net_state_run" in (folder / "net.h").read_text() else []
        sources = [Path(__file__).with_name("runner.c"), folder / "libnet.a", "-I", folder]
        subprocess.run([*compiler, "-O2", *flags, *sources, "-lm", "-pthread", "-o", self.path], check=True)

    def command(self, calls: Sequence[Call], like: Call, threads: int) -> list[str]:
        """Returns the command that makes the calls, whose outputs have the ranks and types of `like`."""
        head = [*(n for x in like.values() for n in (x.ndim, x.itemsize)), len(calls)]
        with open(self.folder / "calls", "wb") as file:
            file.write(np.array(head, np.int64).tobytes())
            for x in (x for call in calls for x in call.values()):
                file.write(np.array([x.ndim, *x.shape, x.nbytes], np.int64).tobytes())
                file.write(x.tobytes() + bytes(-x.nbytes % 8))
        return [*(str(self.folder / x) for x in ("runner", "net.weights", "calls", "results")), str(threads)]

    def results(self, like: Call) -> list[dict[str, Array]]:
        """Returns the outputs of each call of the last run."""
        words, results = np.fromfile(self.folder / "results", np.int64), list[dict[str, Array]]()
        while words.size:
            results.append({})
            for name, x in like.items():
                (*shape, nbytes), words = words[1 : words[0] + 2], words[words[0] + 2 :]
                results[-1][name] = np.ndarray(shape, x.dtype, words)
                words = words[-(-nbytes // 8) :]
        return results


def have_same_bits(got: Sequence[Call], want: Sequence[Call]) -> bool:
    def spelled(calls: Sequence[Call]) -> list[object]:
        return [(name, x.shape, x.tobytes()) for call in calls for name, x in call.items()]

    return spelled(got) == spelled(want)
