"""A model's plans on disk: all that it takes to serve a shape with no front end and no pass.

Plans that come from the same model and the same choices form a family, with a folder of its own. A plan for
one shape is found by its key. The few plans with symbols are listed, and searched.
"""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass

from glasswork.engine.seeded import Tables
from glasswork.ir.choices import Json, Layers
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Guard
from glasswork.ir.parse import parse_dim
from glasswork.program.domain import Box, Domain, Range, Sizes, dims, is_point, point
from glasswork.program.program import Program
from glasswork.program.segments import Handover
from glasswork.program.source import Port, Signature, Span
from glasswork.support.cache import Cache, make_key


@dataclass(frozen=True, eq=False)
class CompiledPlan:
    domain: Domain
    program: Program
    weights: Mapping[str, Span | bytes]
    choices: Layers  # all that were made
    stale: Sequence[str]  # a line for each forced choice that was not followed
    tables: Tables  # for seeding inputs
    cores: int  # of the machine that compiled it, which its default tactics went by
    handover: Handover | None  # if the model goes on after it

    def to_json(self) -> Json:
        return {
            "domain": _domain_to_json(self.domain),
            "program": self.program.to_json(),
            "weights": {
                name: astuple(data) if isinstance(data, Span) else b64encode(data).decode()
                for name, data in self.weights.items()
            },
            "choices": self.choices,
            "stale": self.stale,
            "cores": self.cores,
            "handover": self.handover and self.handover.text,
            "tables": {name: list(map(str, extents)) for name, extents in self.tables.items()},
        }

    @staticmethod
    def from_json(data: Json) -> CompiledPlan:
        box = {name: Range(*ends) for name, ends in data["domain"]["box"].items()}
        symbols = dims(box)
        guards = (Guard(parse_dim(dim, symbols), relation) for dim, relation in data["domain"]["guards"])
        return CompiledPlan(
            Domain(box, tuple(guards)),
            Program.from_json(data["program"]),
            {name: b64decode(w) if isinstance(w, str) else Span(*w) for name, w in data["weights"].items()},
            data["choices"],
            data["stale"],
            {name: [parse_dim(dim, symbols) for dim in extents] for name, extents in data["tables"].items()},
            data["cores"],
            data["handover"] and Handover.parse(data["handover"]),
        )


class PlanCache:
    """One family's entries. `family` is a key made from all that its plans depend on, but for shapes."""

    def __init__(self, cache: Cache, family: str) -> None:
        self._cache = cache
        self._kind = f"plans/{family}"
        self._symbolic_kind = f"{self._kind}/symbolic"
        self._domains: dict[str, Domain] = {}  # by key, so that no entry is read just to be passed over again

    def get_signature(self) -> Signature | None:
        if (data := self._get(self._kind, "signature")) is None:
            return None
        inputs, outputs = (tuple(map(_port_from_json, data[side])) for side in ("inputs", "outputs"))
        return Signature(inputs, outputs, data["draws"])

    def put_signature(self, signature: Signature) -> None:
        inputs, outputs = (list(map(_port_to_json, side)) for side in (signature.inputs, signature.outputs))
        data = {"inputs": inputs, "outputs": outputs, "draws": signature.draws}
        self._put(self._kind, "signature", data)

    def find(self, sizes: Sizes, box: Box | None = None) -> CompiledPlan | None:
        """The narrowest plan that serves the sizes. With a box, only one that was compiled for just that."""
        if box is None or is_point(box):
            exact = self._read(self._kind, _key(Domain(point(sizes))))
            if exact or box is not None:
                return exact
        found = [
            (sum(high - low for low, high in domain.box.values()), key)
            for key, domain in self._symbolic_domains()
            if domain.contains(sizes) and box in (None, domain.box)
        ]
        return next(filter(None, (self._read(self._symbolic_kind, key) for _, key in sorted(found))), None)

    def put(self, plan: CompiledPlan) -> None:
        self._put(self._kind_of(plan), _key(plan.domain), plan.to_json())

    def holds(self, plan: CompiledPlan) -> bool:
        return self._cache.get(self._kind_of(plan), _key(plan.domain)) is not None

    def _kind_of(self, plan: CompiledPlan) -> str:
        return self._kind if is_point(plan.domain.box) else self._symbolic_kind

    def _symbolic_domains(self) -> Iterator[tuple[str, Domain]]:
        for key in self._cache.keys(self._symbolic_kind):
            if key not in self._domains and (plan := self._read(self._symbolic_kind, key)):
                self._domains[key] = plan.domain
        return iter(self._domains.items())

    def _read(self, kind: str, key: str) -> CompiledPlan | None:
        data = self._get(kind, key)
        return None if data is None else CompiledPlan.from_json(data)

    def _get(self, kind: str, key: str) -> Json:
        data = self._cache.get(kind, key)
        return None if data is None else json.loads(data)

    def _put(self, kind: str, key: str, data: Json) -> None:
        self._cache.put(kind, key, json.dumps(data).encode())


def _key(domain: Domain) -> str:
    return make_key(json.dumps(_domain_to_json(domain), sort_keys=True))


def _domain_to_json(domain: Domain) -> Json:
    return {"box": dict(domain.box), "guards": [(str(guard.dim), guard.relation) for guard in domain.guards]}


def _port_to_json(port: Port) -> Json:
    return port.name, port.dtype.value, port.shape, port.is_sequence, port.is_optional, port.format


def _port_from_json(data: Json) -> Port:
    name, dtype, shape, *kind = data
    return Port(name, DType(dtype), None if shape is None else tuple(shape), *kind)
