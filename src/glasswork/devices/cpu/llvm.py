"""Holds all calls into LLVM: IR text to object code, and object code to an address.

Any thread may call these functions, and they keep working in the child of a fork.
"""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import string_at
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding

from glasswork.ir.target import Target
from glasswork.support.lock import generating_code, using_llvm
from glasswork.support.system.pages import release_code

LLVM_VERSION: str = ".".join(map(str, binding.llvm_version_info))

_libraries = weakref.WeakValueDictionary[tuple[bytes, str], "Library"]()  # by object code and symbol
_lasting: set["Library"] = set()
_unused: list[Any] = []  # the trackers of libraries that have gone, whose code is still mapped


class Processor(NamedTuple):
    """Describes a CPU in LLVM's terms."""

    triple: str
    name: str
    features: dict[str, bool]  # true only if the operating system has enabled it too


@cache
def host_processor() -> Processor:
    with using_llvm:
        try:
            features = dict(binding.get_host_cpu_features())
        except RuntimeError:  # The model's name alone would imply features that may be switched off.
            return Processor(binding.get_process_triple(), "generic", {})
        return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def compile_object(source: str, target: Target, *, optimise: bool = False) -> bytes:
    """Compiles IR that names no triple or data layout. Kernels are taken as they are, with no optimiser."""
    with _parsed(source, target) as (machine, module):
        if optimise:
            tuning = binding.create_pipeline_tuning_options(speed_level=2)
            tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
            passes = binding.create_pass_builder(machine, tuning)
            passes.getModulePassManager().run(module, passes)
        return _emit_object(machine, module)


def _emit_object(machine: Any, module: Any) -> bytes:
    """Does what `machine.emit_object` does, but outside llvmlite's one lock, so that two threads can at once.

    LLVM allows that, if each thread has a context and a target machine of its own.
    """
    library = binding.ffi.lib
    with binding.ffi.OutputString() as error:
        if not (buffer := library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def assembly(source: str, target: Target) -> str:
    """Returns the instructions that `compile_object` gives, as text."""
    with _parsed(source, target) as (machine, module):
        return str(machine.emit_assembly(module))


class Library:
    """Holds linked object code, which is unmapped when the last reference to this object goes."""

    def __init__(self, object_code: bytes, symbol: str, *others: str) -> None:
        builder = binding.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name in (symbol, *others):
            builder.export_symbol(name)
        with using_llvm:
            _unmap_unused()
            # A library to each object keeps their symbols apart. Not even a failed one's name can be reused.
            self._tracker = builder.link(_linker(), os.urandom(16).hex())
        weakref.finalize(self, _retire, self._tracker).atexit = False
        self.address = self.find(symbol)

    def find(self, symbol: str) -> int:
        return int(self._tracker[symbol])


def link(object_code: bytes, symbol: str) -> Library:
    """Returns a library with this code. Equal objects share one, for as long as it lives."""
    with using_llvm:
        key = object_code, symbol
        return _libraries.get(key) or _libraries.setdefault(key, Library(object_code, symbol))


def load(object_code: bytes, symbol: str) -> int:
    """Returns the address of a symbol, which is valid for the life of the process."""
    _lasting.add(library := link(object_code, symbol))
    return library.address


def _retire(tracker: Any) -> None:
    """Unmaps a library, or leaves that to the next link if LLVM is busy: a finaliser must not wait."""
    _unused.append(tracker)
    if using_llvm.acquire(blocking=False):
        try:
            _unmap_unused()
        finally:
            using_llvm.release()


def _unmap_unused() -> None:
    while _unused:
        _unused.pop().close()


def release_compiler() -> None:
    """Releases the pages of LLVM's own code, whose 50 MB or so are more than many a model takes."""
    release_code("libllvmlite.so")


@contextmanager
def _parsed(source: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """Yields a target machine and a verified module, in a new context since a context never shrinks."""
    with (
        _free_slot() as slot,
        binding.create_context() as context,
        binding.parse_assembly(source, context) as module,
    ):
        machine = _machine(target.triple, target.cpu, target.features, slot)
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()  # The code generator aborts the process on invalid IR.
        yield machine, module


@contextmanager
def _free_slot() -> Iterator[int]:
    """Holds one of the locks for generating code, a free one if there is any, and yields its number."""
    slot = next((k for k, lock in enumerate(generating_code) if lock.acquire(blocking=False)), None)
    if slot is None:
        generating_code[slot := 0].acquire()
    try:
        yield slot
    finally:
        generating_code[slot].release()


@cache
def _machine(triple: str, cpu: str, features: str, slot: int) -> Any:
    """Returns a target machine for whichever thread holds the slot."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    if cpu in ("x86-64-v3", "x86-64-v4"):
        # These levels leave out prefetching for writing only because of Haswell, which ignores it.
        features += ",+prfchw"
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The older linker can place an object's sections further apart than Arm's relocations reach.
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
