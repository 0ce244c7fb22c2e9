"""Runs a program so that any stray access shows. It uses no arena, launcher or driver.

    outputs = run_guarded(program, parameters, sizes)

Every buffer has pages of its own between two inaccessible ones, and the rest of those pages is guard bytes.
The program runs twice: with each buffer against its upper page, then against its lower one, with another
poison in all unwritten memory and the tasks in reverse. Both runs must give the same bits. Inputs and weights
are read-only. Kernels run in a child process, so that a fault fails one test and names its step.
"""

import ctypes
import faulthandler
import mmap
import os
import resource
import signal
import traceback
import warnings
from typing import NamedTuple

import numpy as np

from glasswork.devices.cpu.llvm import load
from glasswork.ir.index import evaluate
from glasswork.program.slots import Home

PAGE = mmap.PAGESIZE
_LEAST_GUARD = 256  # bytes; more than the widest vector
_NO_ACCESS = 0
_SECONDS = 60  # after which a kernel is taken to loop for ever

_Kernel = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class GuardError(AssertionError):
    pass


class Buffer(NamedTuple):
    name: str
    nbytes: int
    data: bytes | None  # of one that may only be read


class Call(NamedTuple):
    layer: str
    kernel: str
    tasks: int
    scratch: int
    buffers: list[int]
    symbols: list[int]


class Job:
    """A program at given sizes, as one list of calls over numbered buffers. Weights are prepared first."""

    def __init__(self, program, parameters, sizes=None):
        self.program, self._parameters, self.sizes = program, parameters, sizes or {}
        self.buffers, self.calls, self._numbers = [], [], {}
        for key, recipe in program.prepared.items():
            if not isinstance(recipe, bytes):
                self._add(recipe, key)
        self._add(program.main, None)
        self.outputs = {
            name: self._buffer(Home.OUTPUT, name, type.nbytes, None)
            for name, type in program.main.outputs.items()
        }

    def results(self, contents):
        """The outputs, from the bytes of each in turn."""
        return {
            name: np.frombuffer(data, type.dtype.numpy).reshape([self._number(n) for n in type.shape])
            for (name, type), data in zip(self.program.main.outputs.items(), contents, strict=True)
        }

    def _number(self, dim):
        return evaluate(dim, self.sizes)

    def _add(self, routine, prepares):
        for step in routine.steps:
            buffers = [self._buffer(*slot, prepares) for slot in step.slots]
            tasks, scratch = self._number(step.tasks), self._number(step.scratch)
            symbols = [self.sizes[name] for name in step.symbols]
            self.calls.append(Call(step.layers[0], step.kernel, tasks, scratch, buffers, symbols))

    def _buffer(self, home, name, nbytes, prepares):
        if home is Home.OUTPUT and prepares:
            home, name = Home.PREPARED, prepares
        key = home, name, prepares if home is Home.ARENA else None
        if key not in self._numbers:
            self._numbers[key] = len(self.buffers)
            self.buffers.append(Buffer(f"{home} {name!r}", self._number(nbytes), self._data(home, name)))
        return self._numbers[key]

    def _data(self, home, name):
        if home in (Home.INPUT, Home.WEIGHT):
            return np.asarray(self._parameters[name]).tobytes()
        recipe = self.program.prepared[name] if home is Home.PREPARED else None
        return recipe if isinstance(recipe, bytes) else None


def run_guarded(program, parameters, sizes=None):
    return run_guarded_at(program, [(parameters, sizes)])[0]


def run_guarded_at(program, calls):
    """The outputs for each pair of parameters and sizes. One child runs them all, since forking is slow."""
    functions = {key: _Kernel(load(code, "kernel")) for key, code in program.kernels.items()}
    jobs = [Job(program, *call) for call in calls]
    pairs = [(_Run(job, 0xFF, is_high=True), _Run(job, 0x5A, is_high=False)) for job in jobs]
    note = mmap.mmap(-1, PAGE)
    _in_child(lambda: [run.execute(functions, note) for pair in pairs for run in pair], note)
    return [_compared(job, *pair) for job, pair in zip(jobs, pairs, strict=True)]


def _compared(job, high, low):
    first, second = high.outputs(), low.outputs()
    for name, a, b in zip(job.outputs, first, second, strict=True):
        if a != b:
            fault = "depends on unwritten memory, or on the order of the tasks"
            raise GuardError(f"output {name!r} {fault}, at the sizes {job.sizes}")
    return job.results(first)


class _Region:
    """Memory that a child process shares with its parent."""

    def __init__(self, buffer, poison, is_high):
        self.name, self.nbytes, self._poison = buffer.name, buffer.nbytes, poison
        room = -(-(buffer.nbytes + _LEAST_GUARD) // PAGE) * PAGE
        self._pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)[PAGE:-PAGE]
        self._pages[:] = poison
        first = self._pages.ctypes.data
        self._start = room - buffer.nbytes if is_high else 0
        self.address = first + self._start
        self.bytes = self._pages[self._start :][: buffer.nbytes]
        _protect(first - PAGE, PAGE, _NO_ACCESS)
        _protect(first + room, PAGE, _NO_ACCESS)
        if buffer.data is not None:
            self.bytes[:] = np.frombuffer(buffer.data, np.uint8)[: buffer.nbytes]
            _protect(first, room, mmap.PROT_READ)

    def check(self):
        guards = self._pages[: self._start], self._pages[self._start + self.nbytes :]
        if any((guard != self._poison).any() for guard in guards):
            raise GuardError(f"the guard bytes of {self.name} were overwritten")


class _Run:
    def __init__(self, job, poison, is_high):
        self._job, self._poison, self._is_high = job, poison, is_high
        self._regions = [_Region(buffer, poison, is_high) for buffer in job.buffers]
        self._scratch = {
            nbytes: _Region(Buffer("the scratch memory", nbytes, None), poison, is_high)
            for nbytes in {call.scratch for call in job.calls}
        }

    def execute(self, functions, note):
        for call in self._job.calls:
            _write(note, f"the step of layer {call.layer!r}")
            words = [*(self._regions[k].address for k in call.buffers), *call.symbols]
            arguments, scratch = (ctypes.c_int64 * len(words))(*words), self._scratch[call.scratch]
            for task in range(call.tasks)[:: 1 if self._is_high else -1]:
                ctypes.memset(scratch.address, self._poison, scratch.nbytes)
                if code := functions[call.kernel](arguments, scratch.address, task):
                    raise GuardError(f"layer {call.layer!r} reported failure {code}")

    def outputs(self):
        for region in (*self._regions, *self._scratch.values()):
            region.check()
        return [self._regions[k].bytes.tobytes() for k in self._job.outputs.values()]


def _protect(address, nbytes, access):
    if _mprotect(address, nbytes, access):
        raise OSError("mprotect failed")


def _write(note, text):
    note[:] = text.encode()[-PAGE:].ljust(PAGE)


def _in_child(work, note):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # The child takes no lock.
        child = os.fork()
    if not child:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_SECONDS)
            work()
            os._exit(0)
        except BaseException:
            _write(note, traceback.format_exc())
        finally:
            os._exit(1)
    if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        text = note[:].decode(errors="replace").strip()
        raise GuardError(f"{signal.Signals(-code).name} in {text}" if code < 0 else text)
