"""The back end of `torch.compile`. PyTorch finds it through an entry point, and all of it is internal.

Dynamo -> AOTAutograd -> graph of ATen operators -partition-> pieces -lowering-> Graph
                                                          \\-> what stays with PyTorch
"""

import torch

from glasswork.errors import UnsupportedError
from glasswork.support.console import warn

_RELEASE = (2, 13)


def _check_release() -> None:
    """Checks PyTorch's version before any module uses its private names, which change between releases."""
    found = tuple(map(int, torch.__version__.split(".")[:2]))
    mismatch = f"Glasswork is made for PyTorch {_RELEASE[0]}.{_RELEASE[1]}, and this is {torch.__version__}"
    if found < _RELEASE:
        raise UnsupportedError(f"{mismatch}. Upgrade PyTorch to use it as a back end.")
    if found > _RELEASE:
        warn(f"{mismatch}. It may fail, or be slower.")


_check_release()
