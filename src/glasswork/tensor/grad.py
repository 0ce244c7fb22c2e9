"""Defines `grad` and `value_and_grad`. A function is recorded, and its gradient is one more lazy operation.

That operation's recipe is made of ordinary primitives, so it can be differentiated again, or be part of a
trace.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import wraps
from typing import Any

from glasswork.errors import DTypeError, InputError, ShapeError
from glasswork.graph.gradients import gradients
from glasswork.ir import ops
from glasswork.ir.node import Node, constant, walk
from glasswork.support.lock import compiling
from glasswork.tensor.copies import Copies
from glasswork.tensor.custom import GradientRules
from glasswork.tensor.lazy import tree
from glasswork.tensor.lazy.compute import record
from glasswork.tensor.lazy.layers import current_layer
from glasswork.tensor.lazy.tape import Tape, TapeCache
from glasswork.tensor.lazy.values import (
    Pins,
    Recipe,
    Value,
    assume,
    next_serial,
    pinning,
    placeholder,
    shared_recipe,
    tracing,
)
from glasswork.tensor.ops.building import apply, as_value
from glasswork.tensor.tensor import Tensor, TensorLike, read

_GRADIENTS_KEPT = 128  # A program differentiates only a few functions, and each entry holds a whole graph.

_recipes: TapeCache[Recipe] = TapeCache(_GRADIENTS_KEPT)


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """Returns a function that gives the gradient of a scalar `function` for the argument at `argnums`.

    The gradient has the form of that argument. With several `argnums` there is a tuple of gradients. With
    `has_aux` the function returns `(scalar, aux)`, and the result is `(gradient, aux)`.
    """
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Works like `grad`, but the new function returns `(what the function returns, gradient)`."""
    if not callable(function):
        raise DTypeError(f"only a function can be differentiated, and this is a {type(function).__name__}")
    wanted = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    is_single = not isinstance(argnums, Sequence)

    @wraps(function, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        result, found = _differentiate(function, args, kwargs, _checked(wanted, len(args)), has_aux)
        return result, found[0] if is_single else found

    return both


def stop_gradient(x: TensorLike, /) -> Tensor:
    """Returns the same elements, through which no gradient passes."""
    return apply(lambda node: ops.stop_gradient(node) if node.dtype.is_float else node, x)


def _checked(argnums: tuple[int, ...], count: int) -> list[int]:
    if not all(isinstance(k, int) and -count <= k < count for k in argnums):
        raise InputError(f"argnums is {argnums}, but the function was given {count} positional argument(s)")
    if len({k % count for k in argnums}) < len(argnums):
        raise InputError(f"argnums {argnums} names an argument twice")
    return [k % count for k in argnums]


def _differentiate(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Any, argnums: list[int], has_aux: bool
) -> tuple[Any, tuple[Any, ...]]:
    layer, start, outer = current_layer(), next_serial(), pinning.get()
    pins = outer or Pins()
    token, copies = pinning.set(pins), Copies()
    given, marks, forms = list(args), [], []
    try:
        for k in argnums:
            own = [_mark(x, path, layer) for path, x in tree.named_leaves(args[k], f"argument {k}")]
            given[k] = tree.with_leaves(args[k], map(Tensor, own))
            copies.add(args[k], given[k])
            # The function may change the argument's form, and the gradient has the one from before.
            forms.append(tree.with_leaves(args[k], tree.leaves(given[k])))
            marks += own
        pins.marks.update(marks)
        result = function(*given, **kwargs)
        loss, *found = map(Tensor, _record_gradients(_scalar(result, has_aux), marks, start, f"{layer}/grad"))
    finally:
        pins.marks.difference_update(marks)
        try:
            copies.write_back()
        finally:
            pinning.reset(token)
            if outer is None:
                pins.close()
    supply = iter(found)
    return (loss, result[1]) if has_aux else loss, tuple(tree.with_leaves(form, supply) for form in forms)


def _mark(x: Any, path: str, layer: str) -> Value:
    """Returns an equal value with an identity of its own, since the function may reach `x` another way."""
    try:
        value = as_value(x)
    except DTypeError as error:
        raise DTypeError(f"{path}: {error}") from None
    if not value.type.dtype.is_float:
        raise DTypeError(f"only floats have gradients, but {path} is {value.type.dtype.value}")
    same = (placeholder(0, value.type),)
    return record(shared_recipe(same, same), [value], layer)[0]


def _scalar(result: Any, has_aux: bool) -> Value:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise DTypeError(f"with has_aux the function must return a pair, not a {type(result).__name__}")
    loss = result[0] if has_aux else result
    if not isinstance(loss, Tensor | float):
        advice = ". Pass has_aux=True to return more" * isinstance(loss, tuple)
        raise DTypeError(f"the function must return a scalar tensor, not a {type(loss).__name__}{advice}")
    value = read(loss) if isinstance(loss, Tensor) else as_value(loss)
    if value.type.shape:
        shape = tuple(map(assume().hint, value.type.shape))
        raise ShapeError(f"the function must return a scalar, but its result has the shape {shape}")
    if not value.type.dtype.is_float:
        raise DTypeError(f"the function must return a float, but its result is {value.type.dtype.value}")
    return value


def _layers(forward: Recipe, sources: Mapping[Node, Node]) -> dict[Node, str]:
    """Names each of a gradient's nodes after the layer that it passes back through."""
    layers, seen = dict(forward.layers), set(forward.nodes)
    for term, source in sources.items():
        fresh = [node for node in walk([term], known=seen) if node not in seen]
        seen.update(fresh)
        layers |= dict.fromkeys(fresh, f"{forward.layers[source]}/grad")
    return layers


def _record_gradients(loss: Value, marks: list[Value], start: int, layer: str) -> list[Value]:
    """Records the loss and its gradients as one operation's results, so that they are computed together."""
    marked, roots = set(marks), [loss, *marks]
    with compiling:
        tape = Tape(roots, lambda x: x in marked or x.operation is None or x.operation.serial < start)
        rules = GradientRules(tape)

        def build(fixed: Collection[int]) -> Recipe:
            forward = tape.join(roots, fixed)
            output, *wrt = forward.outputs
            sources: dict[Node, Node] = {}
            found = gradients([output], [constant(1, output.dtype)], wrt, rules.by_name, sources)
            parameters = (*forward.parameters, *rules.captured.values())
            return Recipe(
                parameters, (output, *found), (*forward.customs, *rules.customs), _layers(forward, sources)
            )

        if rules.by_name:  # They are Python functions, which may do something else each time.
            recipe, inputs = build(fixed := tape.literals()), tape.free_leaves(fixed)
        else:
            # Two traces of a function must be alike, so in those no literal turns into an input.
            literals = tuple(tape.literals().values()) if tracing.get() else None
            recipe, inputs = _recipes.find((tape.key(roots), literals), tape, build)
    inputs = [*inputs, *rules.captured]
    devices = [*dict.fromkeys(x.device for x in inputs if x.device)]
    if not recipe.has_copies and len(devices) < 2:
        return record(recipe, inputs, layer)
    results = record(recipe, inputs, layer, next(iter(devices), None))
    for result, root in zip(results, roots, strict=True):  # Each gradient is where its argument is.
        result.device = root.device
    return results
