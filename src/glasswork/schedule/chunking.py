"""Chooses into how many chunks to cut the keys of a softmax's weighted sum, to give every core a task."""

from __future__ import annotations

from glasswork.errors import TacticsError
from glasswork.ir.choices import Choices, Json, Space, StaleChoiceError
from glasswork.ir.target import Target
from glasswork.kernel.chunks import Chunked, in_chunks
from glasswork.kernel.cpu.caches import cache_axis
from glasswork.kernel.estimates import least_points
from glasswork.kernel.kernel import Kernel, axes_of
from glasswork.kernel.legality import decode
from glasswork.kernel.softmax import SoftmaxSum, softmax_sum
from glasswork.support.memo import kernel_memo
from glasswork.support.wording import count

CHUNKS = "chunks"

_MOST_CHUNKS = 1024  # No more can be forced, since each chunk stores results of its own.
_COUNTS = range(1, 9)  # After a short prompt, more chunks would take longer to combine than they save.
_NEAR_BEST = 1.1  # Each chunk has an overhead, so the fewest within this factor of the best time win.

_softmax_sum, _in_chunks = kernel_memo(softmax_sum), kernel_memo(in_chunks)


def choose_chunks(
    kernel: Kernel, layer: str, forced: Json, target: Target, choices: Choices
) -> Chunked | None:
    """Returns the two kernels that replace this one, if any. `forced` is a tactic that is forced on it."""
    if (found := _softmax_sum(kernel)) is None:
        return None
    if target.gpu:
        choices.rule_out(layer, CHUNKS, 1, "Only a CPU's tasks take chunks of the keys.")
        return None
    default, reason = _default(kernel, found, target)
    if forced is not None and _fits(forced, kernel):
        default, reason = 1, "The tactic that is forced is one for the whole kernel."
    space = Space(
        lambda: default,
        lambda r: r.choice((1, 2, 3, 5)),
        _decode,
        int,
        reason=reason,
        offered=lambda: (1, 2, 4),
    )
    chunks = choices.unless_disabled(CHUNKS, layer, CHUNKS, space, 1)
    return _in_chunks(kernel, found, chunks) if chunks > 1 else None


def _default(kernel: Kernel, found: SoftmaxSum, target: Target) -> tuple[int, str]:
    if cache_axis(kernel, found.mix) not in found.mix.reduced:
        return 1, "Chunks pay only where a few queries read a symbolic number of keys, as in decoding."
    tasks = least_points(axes_of(found.values).intersection(kernel.shared))
    times = {n: -(-tasks * n // target.cores) / n for n in _COUNTS}
    chunks = next(n for n in _COUNTS if times[n] <= min(times.values()) * _NEAR_BEST)
    return chunks, (
        f"Without chunks there would be {count(tasks, 'task')} for {count(target.cores, 'core')}. "
        + (f"{chunks} chunks divide" if chunks > 1 else "That already divides")
        + " the work among the cores about as evenly as possible."
    )


def _fits(tactic: Json, kernel: Kernel) -> bool:
    try:
        decode(tactic, kernel)
    except (StaleChoiceError, TacticsError):
        return False
    return True


def _decode(value: Json) -> int:
    if type(value) is not int or not 1 <= value <= _MOST_CHUNKS:
        raise TacticsError(f"expected a whole number from 1 to {_MOST_CHUNKS}, but found {value!r}.")
    return value
