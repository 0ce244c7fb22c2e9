"""Packs a weight on a GPU, into a buffer or a 2-D image."""

from __future__ import annotations

from math import isqrt

from glasswork.ir.dtype import DType
from glasswork.ir.target import GpuLimits
from glasswork.kernel.gpu.streams import simple_tactic
from glasswork.kernel.packing import PackedWeight, with_all_axes_shared

CHANNELS = 4


def packed_on_gpu(weight: PackedWeight, gpu: GpuLimits, *, as_image: bool) -> PackedWeight:
    """Returns the same copy spread over groups of threads, and for an image padded to whole rows."""
    kernel = with_all_axes_shared(weight.kernel)
    weight = weight._replace(kernel=kernel, tactic=simple_tactic(kernel, gpu))
    assert isinstance(weight.size, int)
    image = image_shape(weight.size, kernel.stages[0].value.dtype, gpu) if as_image else None
    return weight._replace(size=CHANNELS * image[0] * image[1], image=image) if image else weight


def image_shape(size: int, dtype: DType, gpu: GpuLimits) -> tuple[int, int] | None:
    """Returns the width and height of a near-square image for `size` elements, if the device has one."""
    pixels = -(-size // CHANNELS)
    width = 1 << isqrt(pixels).bit_length() - 1
    while width > max(1, gpu.image_width):
        width //= 2
    while -(-pixels // width) > gpu.image_height and width * 2 <= gpu.image_width:
        width *= 2
    height = -(-pixels // width)
    return (
        (width, height)
        if dtype is DType.f32 and width <= gpu.image_width and height <= gpu.image_height
        else None
    )
