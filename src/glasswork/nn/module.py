"""`Module`: an object whose tensors, and those of the modules in it, are known by paths: `blocks.0.weight`.

Nothing is registered. The attributes are looked through when they are needed, so they may change at any time.
To `gw.grad` a module is a container of its parameters alone. The copy that it differentiates shares the
buffers with the original.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple, Self

from glasswork.errors import InputError, UnsupportedError
from glasswork.nn.state import Source, is_float, restore
from glasswork.tensor import api as gw
from glasswork.tensor.lazy import tree
from glasswork.tensor.tensor import Tensor

# The paths of the modules inside the one that is running, by id.
_inner_paths: ContextVar[Mapping[int, str] | None] = ContextVar("glasswork.modules", default=None)


class Module:
    """A subclass sets attributes in `__init__`, and defines `forward`.

    Its float tensors are parameters, unless they are in an attribute that `buffers` names. Tensors and
    modules may be nested in lists, tuples, dicts and dataclasses.
    """

    buffers: ClassVar[tuple[str, ...]] = ()
    training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} cannot be called, since it defines no `forward`")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        path = (_inner_paths.get() or {}).get(id(self))
        token = _inner_paths.set({id(m.item): m.path for m in _members(self) if isinstance(m.item, Module)})
        try:
            with gw.module_scope(path) if path else nullcontext():
                return self.forward(*args, **kwargs)
        finally:
            _inner_paths.reset(token)

    def parameters(self) -> dict[str, Tensor]:
        """Returns the tensors that have gradients, by path. A shared one is listed under all its paths."""
        return {
            path: item
            for path, item, is_buffer in _members(self)
            if isinstance(item, Tensor) and not is_buffer and is_float(item)
        }

    def state(self) -> dict[str, Tensor]:
        """Returns all tensors by path: the parameters and the buffers."""
        return {path: item for path, item, _ in _members(self) if isinstance(item, Tensor)}

    def train(self, mode: bool = True) -> Self:
        """Sets `training` here and in every module inside."""
        for member in list(_members(self)):
            if isinstance(member.item, Module):
                member.item.training = bool(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def save(self, path: str | os.PathLike[str]) -> None:
        gw.save_safetensors(path, self.state())

    def load(self, source: Source) -> Self:
        """Takes all the state from what `gw.load_safetensors` takes or gives, or else changes nothing."""
        restore(self.state(), source)
        return self

    def __glasswork_children__(self) -> dict[str, Tensor]:
        return self.parameters()

    def __glasswork_replace__(self, children: Mapping[str, Any]) -> Self:
        twin: Self = _replaced(self, "", children)
        return twin


class _Member(NamedTuple):
    path: str
    item: Any
    is_buffer: bool


def _members(root: Module) -> Iterator[_Member]:
    """Yields the root and all that is in it, depth first and in the order of the attributes."""
    pending: list[tuple[_Member, tuple[int, ...]]] = [(_Member("", root, False), ())]
    while pending:
        member, holders = pending.pop()
        path, item, is_buffer = member
        if id(item) in holders:
            raise InputError(f"{type(root).__name__} holds itself: {path!r} refers to what it is a part of")
        yield member
        buffers = item.buffers if isinstance(item, Module) else ()
        pending += [
            (_Member(_joined(path, key), part, is_buffer or key in buffers), (*holders, id(item)))
            for key, part in reversed(list(_parts(item).items()))
        ]


def _replaced(x: Any, path: str, tensors: Mapping[str, Any]) -> Any:
    """Returns a copy of `x` with these `tensors` put in. Parts that hold none of them are shared."""
    if isinstance(x, Tensor):
        return tensors.get(path, x)
    old = _parts(x)
    new = {key: _replaced(part, _joined(path, key), tensors) for key, part in old.items()}
    if all(new[key] is part for key, part in old.items()):
        return x
    if not isinstance(x, Module):
        return tree.rebuilt(x, new)
    twin = copy.copy(x)
    vars(twin).update(new)
    return twin


def _parts(x: Any) -> Mapping[Any, Any]:
    return vars(x) if isinstance(x, Module) else tree.children(x) or {}


def _joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)
