"""A recipe, compiled for the device that the options name: a function from computed values to new ones."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from glasswork.engine.engine import Engine, GraphKey
from glasswork.engine.interpreted import interpret_graph
from glasswork.engine.options import Options
from glasswork.engine.plan import EnginePlan
from glasswork.engine.step_log import StepLog
from glasswork.engine.weights import WeightSet
from glasswork.execute.gpu.arrays import AnyArray
from glasswork.ir import ops
from glasswork.ir.devices import gpu_name
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.index import Expr, variables
from glasswork.ir.node import Node, variables_in
from glasswork.ir.op import PARAMETERS, Op
from glasswork.ir.text import hash_graph
from glasswork.ir.types import Type
from glasswork.program.domain import Sizes
from glasswork.program.observing import Origin
from glasswork.tensor.lazy.layers import site_of
from glasswork.tensor.lazy.residence import (
    ResultDevices,
    host_array,
    read_for_gpus,
    read_on_host,
    with_missing_copies,
)
from glasswork.tensor.lazy.tape import instantiate
from glasswork.tensor.lazy.values import REFERENCE, Recipe, Value
from glasswork.tuner.on_compile import tune_on_compile

if TYPE_CHECKING:
    from glasswork.execute.steps import Functions
    from glasswork.tensor.lazy.weights import JitWeights

Run: TypeAlias = "Callable[[Mapping[str, Array], Sizes, WeightSet | None], dict[str, Array]]"


class RecipePlan:
    """A compiled recipe. `weights` names parameters that never change. `donated` ones may be overwritten."""

    def __init__(
        self,
        recipe: Recipe,
        options: Options,
        donated: Collection[int] = (),
        weights: Mapping[int, str] | None = None,
        store: JitWeights | None = None,
        spread: ResultDevices | None = None,
    ) -> None:
        weights = weights or {}
        parameters = list(recipe.parameters)
        for number, name in weights.items():
            parameters[number] = _as_weight(parameters[number], name)
        graph, results = _graph(recipe, parameters, spread)
        labels = dict(zip(results, spread.devices, strict=True)) if spread else {}
        read = set(graph.inputs)
        self._inputs = [(x.attrs["name"], k) for k, x in _nodes(parameters).items() if x in read]
        self._places = [(str(x), k) for k, x in enumerate(parameters) if isinstance(x, Expr)]
        self._symbols = sorted({x.name for x in variables_in(graph.nodes)} - dict(self._places).keys())
        self._outputs = [
            (name, None if variables(*x.shape) else x.type, x.dtype, labels.get(x))
            for name, x in graph.outputs.items()
        ]
        # Each result's place among the arguments, followed by the graph's outputs.
        sources = [*parameters, *graph.outputs.values()]
        self._results = list(map({x: k for k, x in enumerate(sources)}.__getitem__, results))
        self._log = StepLog(options.verbose) if options.verbose else None
        functions = {custom.name: custom.run for custom in recipe.customs}
        gpu = gpu_name(options.device)
        self._read = (
            partial(read_for_gpus, default=None if spread else gpu) if gpu or spread else read_on_host
        )
        self._is_on_host = not (gpu or spread)
        self._store = store
        self._run: Run = lambda inputs, sizes, store: {}
        if graph.outputs:
            names = frozenset(name for name, number in self._inputs if number in donated)
            origin = Origin(store.owner if store else "tensors", site_of=site_of)
            self._run = runnable(graph, options, origin, names, functions, is_tunable=store is not None)

    def run(self, arguments: Sequence[Value], sizes: Sizes, device: str | None) -> list[Value]:
        """Returns a value for each output. An output that is a parameter is that very argument."""
        inputs: dict[str, Any] = {}
        for name, number in self._inputs:
            value = arguments[number]
            is_ready = self._is_on_host and value.origin is None and type(value.array) is np.ndarray
            inputs[name] = value.array if is_ready else self._fetch(value)
        if len(sizes) > len(self._symbols):  # Those that no kernel reads would only be bound in vain.
            sizes = {name: sizes[name] for name in self._symbols}
        if self._places:
            sizes = {**sizes, **{name: int(host_array(arguments[k])) for name, k in self._places}}
        arrays = self._run(inputs, sizes, self._store)
        values = [*arguments]
        for name, known, dtype, label in self._outputs:
            array = arrays[name]
            values.append(Value(known or Type(dtype, array.shape), array, label or device, True))
        return [values[k] for k in self._results]

    def log_source(self, value: Value) -> None:
        if self._log and value.origin:
            self._log.note(value.origin.step, value.type, value.origin.detail)

    def _fetch(self, value: Value) -> AnyArray:
        self.log_source(value)
        array = self._read(value)
        value.origin = None
        return array


def updated_in_place(recipe: Recipe, output: Node) -> int | None:
    """Returns the number of the parameter of which `output` is a changed version, if it is one."""
    base = output
    while base.op in (Op.UPDATE, Op.SCATTER):
        base = base.inputs[0]
    return recipe.parameters.index(base) if base is not output and base.op is Op.INPUT else None


def _nodes(parameters: Sequence[object]) -> dict[int, Node]:
    return {number: x for number, x in enumerate(parameters) if isinstance(x, Node)}


def _as_weight(parameter: Any, name: str) -> Node:
    return ops.weight(name, parameter.dtype, parameter.shape)


def _graph(
    recipe: Recipe, parameters: Sequence[Node | Expr], spread: ResultDevices | None
) -> tuple[Graph, list[Node]]:
    """Returns the graph, and a node for each of the recipe's outputs. A parameter is none of the graph's."""
    made = instantiate(recipe, parameters)
    if spread:
        moved = with_missing_copies(made.values())
        made = {node: moved[x] for node, x in made.items()}
    layers = {made[node]: (recipe.layers[node],) for node in recipe.nodes if node in recipe.layers}
    read = {x for node in recipe.nodes for x in made[node].inputs if x.op is Op.INPUT}
    inputs = tuple(x for x in _nodes(parameters).values() if x in read)

    def graph_of(results: Sequence[Node]) -> Graph:
        computed = (x for x in dict.fromkeys(results) if x.op not in PARAMETERS)
        return Graph(inputs, {f"y{number}": x for number, x in enumerate(computed)}, layers)

    results = [made[node] for node in recipe.outputs]
    if spread:
        pinned = spread.pin(graph_of(results), results)
        layers |= {new: layers[old] for old, new in zip(results, pinned, strict=True) if old in layers}
        results = pinned
    return graph_of(results), results


def runnable(
    graph: Graph,
    options: Options,
    origin: Origin,
    donated: frozenset[str] = frozenset(),
    functions: Functions = MappingProxyType({}),
    *,
    is_tunable: bool = True,
) -> Run:
    """Returns the graph as a function, on the device that the options name. Results stay there."""
    if options.device == REFERENCE:
        return partial(_interpret, graph, functions, StepLog(options.verbose) if options.verbose else None)
    key, tuner = GraphKey(hash_graph(graph), tuple(sorted(donated))), tune_on_compile if is_tunable else None
    return EnginePlan(
        Engine(options), key, graph, origin, WeightSet(), tuner, functions, is_resident=True
    ).run


def _interpret(
    graph: Graph,
    functions: Functions,
    log: StepLog | None,
    inputs: Mapping[str, Array],
    sizes: Sizes,
    weights: WeightSet | None,
) -> dict[str, Array]:
    weights = weights or WeightSet()
    outputs = interpret_graph(graph, weights.files, weights.data, inputs, sizes, functions)
    if log:
        for name, node in graph.outputs.items():
            log.note("reference", Type(node.dtype, outputs[name].shape), graph.layer(node))
    return outputs
