"""Runs programs for armv8-a under QEMU: their own object code and driver, linked with emulated.c."""

import subprocess
from array import array
from io import BytesIO
from pathlib import Path

from tests.support.guarded import GuardError, Job
from tests.support.tools import require_program


class Emulator:
    def __init__(self, folder):
        self._folder, self._linked = folder, None
        self._qemu = require_program("qemu-aarch64", "qemu-user")
        self._gcc = require_program("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")
        self._objcopy = require_program("aarch64-linux-gnu-objcopy", "binutils-aarch64-linux-gnu")
        self._call(self._gcc, "-c", Path(__file__).with_suffix(".c"), "-o", "main.o")

    def run(self, program, parameters, sizes=None, threads=1):
        if program is not self._linked:
            self._link(program)
        job = Job(program, parameters, sizes)
        output = BytesIO(self._call(self._qemu, "./program", input=_encoded(job, threads)))
        return job.results([output.read(job.buffers[k].nbytes) for k in job.outputs.values()])

    def _link(self, program):
        names = [f"kernel{k}" for k in range(len(program.kernels))]
        for name, code in zip(names, program.kernels.values(), strict=True):
            (self._folder / f"{name}.o").write_bytes(code)
            self._call(self._objcopy, f"--redefine-sym=kernel={name}", f"{name}.o")
        (self._folder / "driver.o").write_bytes(program.driver)
        table = [".data", ".balign 8", ".globl kernels", "kernels:", *(f".quad {name}" for name in names), ""]
        (self._folder / "table.s").write_text("\n".join(table))
        objects = [f"{name}.o" for name in ("main", "driver", *names)]
        self._call(self._gcc, "-static", "-pthread", "table.s", *objects, "-lm", "-o", "program")
        self._linked = program

    def _call(self, *command, input=None):
        done = subprocess.run(command, cwd=self._folder, input=input, capture_output=True, timeout=120)
        if done.returncode:
            raise GuardError(f"{command[0]} ended with {done.returncode}: {done.stderr.decode()}")
        return done.stdout


def _words(*values):
    return array("q", values).tobytes()


def _encoded(job, threads):
    scratch = max((call.scratch for call in job.calls), default=0)
    parts = [_words(threads, scratch, len(job.buffers))]
    for buffer in job.buffers:
        parts += [_words(buffer.nbytes, buffer.data is not None), (buffer.data or b"")[: buffer.nbytes]]
    parts.append(_words(len(job.calls)))
    kernels, zero = list(job.program.kernels), len(job.buffers)
    for call in job.calls:
        pairs = [*((k, 0) for k in call.buffers), *((zero, value) for value in call.symbols)]
        parts += [_words(kernels.index(call.kernel), call.tasks, len(pairs)), *(_words(*x) for x in pairs)]
    return b"".join([*parts, _words(len(job.outputs), *job.outputs.values())])
