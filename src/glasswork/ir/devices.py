"""Names the devices that a plan can run on, and that a copy can go between."""

import re

HOST = "cpu"
FILE = "file"  # as the source of a copy: the host, where the value is read from a file
OWN = ""  # the device that a plan is run on, which its `device` option names
GPU_KINDS = ("opencl", "cuda")  # Each is a folder in `devices`.


def gpu_name(text: str) -> str | None:
    """Returns a GPU's full name, such as "cuda:0" for "cuda", or None if the text names no GPU."""
    kind, colon, number = text.partition(":")
    if kind not in GPU_KINDS or (colon and not re.fullmatch("[0-9]{1,4}", number)):
        return None
    return f"{kind}:{int(number or 0)}"
