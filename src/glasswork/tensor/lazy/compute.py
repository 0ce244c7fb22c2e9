"""Computes values: records operations, and runs those behind a value as one plan when it is needed.

A loop settles on one plan, because each pass leaves nothing behind for the next to compute again: whatever a
plan passes on its way, and something else still reads, is one of its outputs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from glasswork.engine.options import Options, resolve
from glasswork.errors import TraceError
from glasswork.ir.index import evaluate
from glasswork.ir.op import VIEWS, Op
from glasswork.support.lock import compiling
from glasswork.tensor.lazy.host import snapshot
from glasswork.tensor.lazy.plans import RecipePlan, updated_in_place
from glasswork.tensor.lazy.residence import find_spread
from glasswork.tensor.lazy.tape import Tape, TapeCache
from glasswork.tensor.lazy.values import Operation, Recipe, Value, common_device, tracing

# A chain of operations is computed when it is this long, so a loop that asks for nothing stays small. It may
# go on to twice the length to be cut where the last one was, since equal pieces share a plan.
_DEEP = 100
# In bytes. Past this, a value that nobody asked for is kept only if an input is as large: it may be a
# broadcast that fits in no memory.
_LARGEST_KEPT = 64 << 20
_BYTES_PER_OPERATION = 1 << 20  # so that a chain holds a few hundred megabytes at most, or eight arrays
_PLANS_KEPT = 256  # This bounds the memory of a program whose shapes keep changing.
_CAN_FAIL = frozenset({Op.GATHER, Op.SCATTER, Op.CUSTOM})
_FREE = VIEWS | {Op.INPUT, Op.CONSTANT, Op.IOTA}

_plans: TapeCache[RecipePlan] = TapeCache(_PLANS_KEPT)
_cuts: set[Hashable] = set()


def record(recipe: Recipe, inputs: Sequence[Value], layer: str, device: str | None = None) -> list[Value]:
    """Returns the recipe's results, not yet computed. They are on `device`, or else where the inputs are."""
    device = device or common_device(inputs)
    if any(x.may_change for x in inputs) and tracing.get() is None:
        return _record_on_shared(recipe, inputs, layer, device)
    depth = max([x.depth for x in inputs], default=0)
    if depth >= _DEEP and tracing.get() is None:
        site = layer, recipe.outputs[0].op
        deep = [x for x in inputs if x.depth >= _DEEP and x.operation and not x.operation.is_pinned]
        if deep and (site in _cuts or max(x.depth for x in deep) >= 2 * _DEEP):
            _cuts.add(site)
            compute(deep)
            depth = max(x.depth for x in inputs)
    depth += 1 + _burden(inputs)
    return Operation(recipe, inputs, layer).make_results(device, depth)


def compute(values: Iterable[Value], options: Options | None = None) -> None:
    """Gives each value its array."""
    pending = [x for x in dict.fromkeys(values) if x.array is None]
    if not pending:
        return
    options = options or resolve({})
    with compiling:  # Another thread may be about to compute, and so take apart, the same operations.
        for device in dict.fromkeys(x.device for x in pending):
            if roots := [x for x in pending if x.device == device and x.array is None]:
                _compute(roots, on_device(options, device), options.device)


def on_device(options: Options, device: str | None) -> Options:
    return options if device in (None, options.device) else replace(options, device=str(device))


def _record_on_shared(recipe: Recipe, inputs: Sequence[Value], layer: str, device: str | None) -> list[Value]:
    """Copies the arrays that the user could change, or computes the results at once if they are smaller."""
    shared = sum(_nbytes(x) for x in inputs if x.may_change)
    is_smaller = sum(evaluate(x.type.nbytes, {}) for x in recipe.outputs) < shared
    # A gradient reads the inputs again later, and a gradient rule's own inputs have no elements yet.
    if not is_smaller or any(x.operation.is_pinned if x.operation else x.array is None for x in inputs):
        copies = {x: snapshot(x) for x in set(inputs)}
        return record(recipe, [copies[x] for x in inputs], layer, device)
    results = Operation(recipe, inputs, layer).make_results(device, 0)
    compute(results)
    for result in results:
        result.operation = None
    return results


def _burden(inputs: Sequence[Value]) -> int:
    """Returns the depth to add for large inputs, which the chain may soon be all that keeps alive."""
    nbytes = 0
    for x in inputs:
        if x.is_owned and x.readers <= 1 and x.array is not None:
            nbytes += x.array.nbytes
    return min(nbytes // _BYTES_PER_OPERATION, _DEEP // 4)


def _compute(roots: list[Value], options: Options, default: str) -> None:
    """Computes roots that are on the device of `options`. Inputs may be on others, or on `default`."""
    tape = Tape(roots, lambda value: value.array is not None)
    if any(leaf.array is None for leaf in tape.leaves):
        raise TraceError(
            "the elements of a tensor are needed in a gradient rule, where they are not known yet"
        )
    roots, still_read = _outputs(tape, roots)
    private = _private_leaves(tape, still_read) - set(roots)
    devices = default, *[x.device for x in roots]
    key = tape.key(roots), options, frozenset(tape.leaves[x] for x in private), devices

    def build(fixed: Iterable[int]) -> RecipePlan:
        fixed = set(fixed)
        recipe, free = tape.join(roots, fixed), tape.free_leaves(fixed)
        # After a failure the operations are still there to be run again, so their inputs must be too.
        can_fail = any(node.op in _CAN_FAIL for node in recipe.nodes)
        bases = (updated_in_place(recipe, node) for node in recipe.outputs if not can_fail)
        donated = {k for k in bases if k is not None and free[k] in private}
        return RecipePlan(recipe, options, donated, spread=find_spread(tape, roots, default))

    plan, arguments = _plans.find(key, tape, build)
    results = plan.run(arguments, {}, None)
    holders = Counter([*results, *arguments])
    for root, result in zip(roots, results, strict=True):
        assert result.array is not None
        result.is_owned &= holders[result] == 1
        root.settle(result.array, result.is_owned)


def _outputs(tape: Tape, roots: list[Value]) -> tuple[list[Value], set[Value]]:
    """Returns the values to keep, and all that will still be read once those drop their operations."""
    reads = Counter(x for operation in tape.operations for x in operation.inputs)
    still_read = {x for x in tape.leaves if x.readers > reads[x]}
    largest = max([_LARGEST_KEPT, *map(_nbytes, tape.leaves)])
    kept = dict.fromkeys(roots)
    for operation in reversed(tape.operations):
        for result in operation.results:
            value = result()
            if value is None or value.array is not None or value in kept:
                continue
            if value.readers > reads[value] or value in still_read:
                if _is_free(operation.recipe) or _nbytes(value) > largest:
                    still_read.update(operation.inputs)
                else:
                    kept[value] = None
    return list(kept), still_read


def _private_leaves(tape: Tape, still_read: set[Value]) -> set[Value]:
    """Returns the leaves that an update may overwrite, since nothing else will ever read them."""
    if any(operation.is_pinned for operation in tape.operations):
        return set()
    updates = (x for x in tape.operations if x.recipe.outputs[0].op is Op.UPDATE)
    bases = (operation.inputs[0] for operation in updates)
    return {x for x in bases if x in tape.leaves and x.is_owned and x not in still_read}


def _is_free(recipe: Recipe) -> bool:
    """Says whether the recipe takes no work to compute again, inside whichever kernel reads it."""
    return all(node.op in _FREE for node in recipe.nodes)


def _nbytes(value: Value) -> int:
    return evaluate(value.type.nbytes, {})
