"""All that Glasswork asks of LLVM: IR text to object code, and object code to an address.

Any thread may call these functions, and they keep working in the child of a fork.
"""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding

from glasswork.ir.target import Target
from glasswork.support.memory import release_code

LLVM_VERSION: str = ".".join(map(str, binding.llvm_version_info))

# Held round every use of LLVM, and by `fork`, so that a child never inherits LLVM in mid-thought.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_libraries: dict[bytes, str] = {}  # the name of each linked object, by the hash of its code


class Processor(NamedTuple):
    """A CPU in LLVM's words."""

    triple: str
    name: str
    features: dict[str, bool]  # true only if the operating system has enabled it too


@cache
def host_processor() -> Processor:
    with _lock:
        try:
            features = dict(binding.get_host_cpu_features())
        except RuntimeError:  # The model's name alone would imply features that may be switched off.
            return Processor(binding.get_process_triple(), "generic", {})
        return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def compile_object(source: str, target: Target) -> bytes:
    """Compiles IR that names no triple or data layout. It is taken as it is, with no optimising passes."""
    with _parsed(source, target) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(source: str, target: Target) -> str:
    """The instructions that `compile_object` gives, as text."""
    with _parsed(source, target) as (machine, module):
        return str(machine.emit_assembly(module))


def load(object_code: bytes, symbol: str) -> int:
    """The address of a symbol, valid for the life of the process. Equal objects are linked only once."""
    digest = hashlib.sha256(object_code).digest()
    with _lock:
        if digest in _libraries:
            tracker = _linker().lookup(_libraries[digest], symbol)
        else:
            # A library to each object keeps their symbols apart. Not even a failed one's name can be reused.
            name = os.urandom(16).hex()
            builder = binding.JITLibraryBuilder().add_object_img(object_code).add_current_process()
            tracker = builder.export_symbol(symbol).link(_linker(), name)
            _libraries[digest] = name
        tracker.detach()  # Otherwise its destructor would unload the code.
        return int(tracker[symbol])


def release_compiler() -> None:
    """LLVM's own code takes some 50 MB of memory once it has run, which is more than many a model does."""
    release_code("libllvmlite.so")


@contextmanager
def _parsed(source: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """A target machine and a verified module. A context keeps all that it has seen, so each gets its own."""
    with _lock, binding.create_context() as context, binding.parse_assembly(source, context) as module:
        machine = _machine(target.triple, target.cpu, target.features)
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()  # The code generator aborts the process on invalid IR.
        yield machine, module


@cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The older linker can place an object's sections further apart than Arm's relocations reach.
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
