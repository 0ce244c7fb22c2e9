"""Recognises other file formats by their first bytes, so that an error can say what a file is."""

import re

from glasswork.errors import ModelError
from glasswork.support.reading import HeldFile

_EXPORT = "Export the model to ONNX"
# No ONNX model begins like any of these.
_FORMATS = {
    rb"version https://git-lfs": ("only a Git LFS pointer", "`git lfs pull` fetches the model"),
    rb"PK\x03\x04": ("a zip archive, as PyTorch, Keras and NumPy write", f"{_EXPORT}, or unpack it"),
    rb"\x80[\x02-\x05]": ("a Python pickle", _EXPORT),
    rb"(?s).{4}\0{4}\{\"": ("a safetensors file, which holds only weights", _EXPORT),
    rb"GGUF": ("a GGUF file", _EXPORT),
    rb"\x89HDF": ("an HDF5 file, as Keras writes", _EXPORT),
    rb"(?s).\0{3}TFL3": ("a TensorFlow Lite model", _EXPORT),
    rb"(?s).\0{3}ORTM": ("in ONNX Runtime's own format", "Use the .onnx file that it was made from"),
    rb"\x1f\x8b": ("compressed with gzip", "Unpack it"),
    rb"(?i)\s*<(!doctype )?html": ("a web page", "Download the file itself, not the page that shows it"),
}
_HEAD_BYTES = 64
_IR_VERSION_TAG = b"\x08"  # the first byte that every exporter writes


def refuse_other_formats(contents: bytes | HeldFile) -> None:
    if not (head := contents[:_HEAD_BYTES]):
        raise ModelError("the file is empty")
    if head.startswith(_IR_VERSION_TAG) and b"\0" not in head[:8]:  # which spares compiling the patterns
        return
    for start, (what, advice) in _FORMATS.items():
        if re.match(start, head):
            raise ModelError(f"it is not an ONNX model, but {what}. {advice}")
