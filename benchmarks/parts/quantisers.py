"""`python -m benchmarks.parts.quantisers KIND SOURCE FEEDS TARGET` runs one of ONNX Runtime's tools."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from benchmarks.models import Feeds

SHUFFLED_BATCHES = 3  # that calibrate a static quantiser, besides the benchmark's own inputs


class Calibration:
    """What the static quantiser reads its batches from."""

    def __init__(self, feeds: Feeds) -> None:
        random = np.random.default_rng(1)
        shuffled = [
            {name: random.permutation(x.ravel()).reshape(x.shape) for name, x in feeds.items()}
            for _ in range(SHUFFLED_BATCHES)
        ]
        self._batches = iter([feeds, *shuffled])

    def get_next(self) -> Feeds | None:
        return next(self._batches, None)


def dynamic(model: onnx.ModelProto, feeds: Feeds, target: Path) -> None:
    options = {"weight_type": QuantType.QInt8, "per_channel": True, "op_types_to_quantize": ["MatMul"]}
    quantization.quantize_dynamic(model, target, **options)


def static(model: onnx.ModelProto, feeds: Feeds, target: Path) -> None:
    options = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8, "per_channel": True}
    quantization.quantize_static(model, target, Calibration(feeds), **options)


def four_bits(model: onnx.ModelProto, feeds: Feeds, target: Path) -> None:
    quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


def float16(model: onnx.ModelProto, feeds: Feeds, target: Path) -> None:
    onnx.save(convert_float_to_float16(model, keep_io_types=True), target)


KINDS: dict[str, Callable[[onnx.ModelProto, Feeds, Path], None]] = {
    "int8": dynamic,
    "qdq": static,
    "q4": four_bits,
    "fp16": float16,
}


def quantise(kind: str, source: str, feeds: str, target: str) -> None:
    logging.disable(logging.WARNING)  # The tools report on every node.
    model = onnx.load(source)
    del model.graph.value_info[:]  # The tools infer these again.
    with np.load(feeds) as arrays:
        KINDS[kind](model, dict(arrays), Path(target))


if __name__ == "__main__":
    quantise(*sys.argv[1:])
