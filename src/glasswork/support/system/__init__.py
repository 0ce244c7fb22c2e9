"""All the calls to the operating system that are not portable Python. They are for Linux and macOS.

| module      | holds                                                        |
| ----------- | ------------------------------------------------------------ |
| `host`      | the cores, caches and memory that this process may use       |
| `pages`     | mapping, protecting and giving back memory                   |
| `threads`   | hooks round a fork, and constants for the native thread pool |
| `processes` | process groups, forks, time limits, signals and a lock       |
| `files`     | reading at an offset                                         |
| `watch`     | noticing a write to an open file                             |
| `libc`      | the C library                                                |

Whatever compiles or runs imports this package, so this is where another system is refused.
"""

import sys

from glasswork.errors import UnsupportedError

if sys.platform == "win32":
    raise UnsupportedError("Glasswork does not support Windows. Run it on Linux, for example under WSL 2.")
