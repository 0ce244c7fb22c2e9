"""Optimisers. Each assigns to its parameters and to state of its own, so a step can be part of a `gw.jit`.

The formulas are PyTorch's. State and arithmetic are in float32 at least, whatever the parameters' type.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from functools import cache
from typing import Any, Self, TypeAlias

from glasswork.errors import DTypeError, InputError
from glasswork.nn.checks import check_below
from glasswork.nn.state import Source, check_fit, is_float, restore, widened
from glasswork.tensor import api as gw
from glasswork.tensor.lazy import tree
from glasswork.tensor.tensor import Tensor

__all__ = ["SGD", "AdamW"]

_Moments: TypeAlias = dict[str, Tensor]


class Optimizer(ABC):
    # `jit` makes these inputs from its first trace on, so not even their first change compiles again.
    __glasswork_varying__ = ("learning_rate", "steps")

    def __init__(self, parameters: Any, learning_rate: float, moments: tuple[str, ...]) -> None:
        """Gives each parameter a tensor of zeros under each of the names in `moments`."""
        check_below(learning_rate=learning_rate)
        self.learning_rate, self.steps = float(learning_rate), 0
        self._parameters = _checked(dict(tree.named_leaves(parameters)))
        firsts: dict[int, str] = {}
        # A tensor that is shared has a gradient under each of its names, and one update by their sum.
        self._names: dict[str, list[str]] = {}
        for name, tensor in self._parameters.items():
            self._names.setdefault(firsts.setdefault(id(tensor), name), []).append(name)
        self._moments = {
            name: {moment: gw.zeros_like(widened(self._parameters[name])) for moment in moments}
            for name in self._names
        }

    def step(self, gradients: Any) -> None:
        """Takes a gradient for each parameter, in the form that `gw.grad` gives."""
        found = {name: gw.asarray(x) for name, x in tree.named_leaves(gradients)}
        check_fit("the gradients", found, self._parameters)
        self.steps += 1
        # As tensors they are one input each, where a number would be one for each parameter.
        numbers = self._factors()
        factors = cache(lambda dtype: [gw.asarray(number, dtype=dtype) for number in numbers])
        for name, names in self._names.items():
            value, (first, *rest) = widened(self._parameters[name]), (found[each] for each in names)
            gradient = sum(rest, first.astype(value.dtype))
            updated = self._updated(value, gradient, self._moments[name], factors(value.dtype))
            self._parameters[name][...] = updated
        gw.realize(self._parameters, self._moments)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the moments and the count of steps, which with the model's weights resume a run."""
        gw.save_safetensors(path, self._state())

    def load(self, source: Source) -> Self:
        state = self._state()
        restore(state, source)
        self.steps = int(state["steps"])
        return self

    def _state(self) -> dict[str, Tensor]:
        return {"steps": gw.asarray(self.steps), **dict(tree.named_leaves(self._moments))}

    @abstractmethod
    def _factors(self) -> list[float]:
        """Returns the numbers in the formula that may change from step to step."""

    @abstractmethod
    def _updated(self, value: Tensor, gradient: Tensor, moments: _Moments, factors: list[Tensor]) -> Tensor:
        """Returns a parameter's next value, and assigns to the moments."""


class SGD(Optimizer):
    def __init__(
        self, parameters: Any, learning_rate: float, *, momentum: float = 0.0, weight_decay: float = 0.0
    ) -> None:
        check_below(1, momentum=momentum)
        check_below(weight_decay=weight_decay)
        super().__init__(parameters, learning_rate, ("velocity",) if momentum else ())
        self._momentum, self._weight_decay = momentum, weight_decay

    def _factors(self) -> list[float]:
        return [self.learning_rate]

    def _updated(self, value: Tensor, gradient: Tensor, moments: _Moments, factors: list[Tensor]) -> Tensor:
        if self._weight_decay:
            gradient = gradient + self._weight_decay * value
        if moments:
            gradient = moments["velocity"][...] = self._momentum * moments["velocity"] + gradient
        return value - factors[0] * gradient


class AdamW(Optimizer):
    """Adam, with the weight decay kept apart from the gradient. With `weight_decay=0` it is plain Adam."""

    def __init__(
        self,
        parameters: Any,
        learning_rate: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise InputError(f"betas must be a pair of numbers, but is {betas!r}")
        check_below(1, **{"betas[0]": betas[0], "betas[1]": betas[1]})
        check_below(eps=eps, weight_decay=weight_decay)
        super().__init__(parameters, learning_rate, ("mean", "square"))
        self._betas, self._eps, self._weight_decay = tuple(map(float, betas)), eps, weight_decay

    def _factors(self) -> list[float]:
        # The moments start at zero, and these make up for it.
        first, second = (1 - beta**self.steps for beta in self._betas)
        return [1 - self.learning_rate * self._weight_decay, self.learning_rate / first, second**-0.5]

    def _updated(self, value: Tensor, gradient: Tensor, moments: _Moments, factors: list[Tensor]) -> Tensor:
        (first, second), mean, square = self._betas, moments["mean"], moments["square"]
        mean[...] = first * mean + (1 - first) * gradient
        square[...] = second * square + (1 - second) * gradient * gradient
        kept, rate, scale = factors
        return kept * value - rate * mean / (gw.sqrt(square) * scale + self._eps)


def _checked(parameters: dict[str, Any]) -> dict[str, Tensor]:
    if not parameters:
        raise InputError("an optimiser needs parameters, but was given none")
    for name, x in parameters.items():
        if not isinstance(x, Tensor) or not is_float(x):
            found = f"a tensor of {x.dtype}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
            raise DTypeError(f"parameters must be float tensors, but {name or 'this'!r} is {found}")
    return parameters
