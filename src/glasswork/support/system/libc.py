"""The C library, for the calls that Python does not offer."""

import ctypes

libc = ctypes.CDLL(None, use_errno=True)
libc_with_gil = ctypes.PyDLL(None, use_errno=True)  # No other Python thread runs during its calls.

# The address of a C function that ignores its arguments and has no effect.
DO_NOTHING = ctypes.cast(libc.getpid, ctypes.c_void_p).value
