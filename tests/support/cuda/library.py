"""Connects libcuda.c to the simulated driver. The library imports this when the bindings first load it."""

import ctypes
import gc
import os
import sys
import threading
import traceback
from functools import cache, partial

from cuda.bindings.driver import CUresult

from glasswork.devices import cuda
from tests.support.cuda import VIOLATIONS, kernels
from tests.support.cuda.driver import Driver
from tests.support.cuda.state import Refusal, need

_NEED_NO_START = ("cuInit", "cuDriverGetVersion", "cuGetErrorString")
# These take effect even when they are made to fail, as when they report an earlier launch's error.
_RELEASES = ("Destroy", "Free", "Unload", "Release", "Pop")


class Simulation:
    def __init__(self):
        self._lock = threading.Lock()
        self.reset()

    def reset(self):
        self.driver, self.calls, self.violations = Driver(), [], []
        self.failures = {}  # the code that a call is to return, by the call's place in `calls`

    def call(self, name, *arguments):
        with self._lock:
            collects = gc.isenabled()
            gc.disable()  # A finaliser would call the driver from inside it.
            try:
                return int(getattr(CUresult, self._outcome(name, arguments)))
            finally:
                if collects:
                    gc.enable()

    def _outcome(self, name, arguments):
        planned = self.failures.get(len(self.calls))
        self.calls.append(name)
        try:
            need(
                self.driver.is_initialised or name in _NEED_NO_START, "NOT_INITIALIZED", "cuInit comes first"
            )
            if not planned or any(word in name for word in _RELEASES):
                getattr(self.driver, name)(*arguments)
        except Refusal as refusal:
            if refusal.violation:
                self._note(f"{name}: {refusal.violation}")
            return f"CUDA_ERROR_{refusal.code}"
        except Exception:  # ctypes would swallow it, and return any number.
            self._note(traceback.format_exc())
            return "CUDA_ERROR_UNKNOWN"
        return f"CUDA_ERROR_{planned}" if planned else "CUDA_SUCCESS"

    def _note(self, violation):
        self.violations.append(violation)
        with open(kernels.FOLDER / VIOLATIONS, "a") as file:
            print(violation, f"in {os.environ.get('PYTEST_CURRENT_TEST', sys.argv[0])}", file=file)


SIMULATION = Simulation()


@cache
def _callback(name):
    types = getattr(Driver, name).__annotations__.values()
    return ctypes.CFUNCTYPE(ctypes.c_int, *types)(partial(SIMULATION.call, name))


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def _find_function(name):
    return _address(_callback(name.decode())) if hasattr(Driver, name.decode()) else None


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def _compile_and_remember(compile_cubin, source, architecture):
    cubin = compile_cubin(source, architecture)
    kernels.remember(cubin.binary, source, architecture)
    return cubin


ctypes.c_void_p.in_dll(kernels.LIBRARY, "find_function").value = _address(_find_function)
cuda.compile_cubin = partial(_compile_and_remember, cuda.compile_cubin)
