"""Runs a GPU's loops in NumPy, with all the threads of a launch in step, and checks what a device would hide.

    outputs = simulate(schedule, gpu, parameters, sizes)

PoCL runs a group's threads one after another, and so forgives races that a GPU would not. Here it is a fault
to touch a byte that another thread has written with no barrier between, or to write one that it has read, to
read what nothing wrote, to leave a buffer, to reach a barrier without the rest of the group, or for a
variable to leave the bounds that it declares. It needs no compiler, and takes the loops for any GPU.
"""

from itertools import count

import numpy as np

from glasswork.ir.index import evaluate
from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op
from glasswork.ir.target import GpuLimits, gpu_target
from glasswork.kernel import loops as lp
from glasswork.kernel.backends import lower
from glasswork.kernel.kernel import Role
from glasswork.program.slots import Home
from glasswork.reference.elementwise import apply

H100 = gpu_target(
    "sm_90", GpuLimits("cuda", 1024, 48 * 1024, 32, has_exchange=True), units=132, registers=255
)
PHONE = gpu_target(
    "opencl",
    GpuLimits("opencl", 128, 8 * 1024, 16, image_width=64, image_height=4096, prefers_images=True),
    units=2,
    registers=64,
)
_NOBODY = -1


class FaultError(AssertionError):
    pass


class ReportedError(Exception):
    """A kernel's own failure: the layer, and the index."""


def simulate(schedule, gpu, parameters, sizes=None, watch=None):
    """`watch(temporary, addresses, mask)` sees the bytes at which the main plan's threads load and store."""
    sizes, memories = sizes or {}, {}

    def memory(slot, prepares):
        key = (Home.PREPARED, prepares) if prepares and slot.home is Home.OUTPUT else slot[:2]
        key += (prepares,) if slot.home is Home.ARENA else ()
        if key not in memories:
            given = slot.home in (Home.INPUT, Home.WEIGHT)
            data = np.asarray(parameters[slot.name]).tobytes() if given else None
            data = schedule.prepared[slot.name] if slot.home is Home.PREPARED else data
            memories[key] = _Memory(evaluate(slot.nbytes, sizes), data)
        return memories[key]

    plans = [(key, plan) for key, plan in schedule.prepared.items() if not isinstance(plan, bytes)]
    for key, plan in [*plans, (None, schedule.plan)]:
        for step in plan.steps:
            loops, buffers = lower(step.kernel, step.tactic, gpu), [memory(slot, key) for slot in step.slots]
            if failure := run_loops(loops, gpu, buffers, sizes, None if key else watch):
                raise ReportedError(step.checks[failure[0] - 1].layer, failure[1])
    results = {}
    for name, type in schedule.plan.outputs.items():
        alias = schedule.plan.aliases.get(name)
        held = memories.get((Home.INPUT, alias) if alias else (Home.OUTPUT, name), _Memory(0))
        _require(held.is_known.all(), f"a part of the output {name!r} was never written")
        results[name] = held.bytes.view(type.dtype.numpy).reshape([evaluate(n, sizes) for n in type.shape])
    return results


def run_loops(loops, gpu, buffers=(), sizes=None, watch=None):
    """The code and the detail of the first failure, if there is one."""
    scratch, failures = _Memory(evaluate(loops.scratch_bytes, sizes or {})), []
    for launch in loops.launches:
        _require(launch.threads <= gpu.max_threads, "too many threads")
        _require(launch.shared_bytes <= gpu.shared_bytes, "too much shared memory")
        with np.errstate(all="ignore"):
            failures += _Launch(launch, gpu, buffers, scratch, sizes or {}, watch).run()
    return failures[0] if failures else None


def _require(condition, fault):
    if not condition:
        raise FaultError(fault)


class _Memory:
    """For each byte: who wrote it and who read it since the last barrier, and which group wrote it at all."""

    def __init__(self, nbytes, data=None):
        self.bytes = np.full(nbytes, 0xFF, np.uint8)
        self.is_known = np.full(nbytes, data is not None)
        if data is not None:
            self.bytes[:] = np.frombuffer(data, np.uint8)[:nbytes]

    def begin_launch(self):
        self.writer, self.reader, self.owner = np.full((3, len(self.bytes)), _NOBODY, np.int32)
        self.is_read_by_many = np.zeros(len(self.bytes), bool)

    def pass_barrier(self, tasks):
        theirs = np.isin(self.owner, tasks)
        self.writer[theirs], self.reader[theirs], self.is_read_by_many[theirs] = _NOBODY, _NOBODY, False

    def read(self, places, who, task, name):
        self._require_settled(places, who, task, name)
        _require(self.is_known[places].all(), f"{name} is read where nothing has written")
        before = self.reader[places]
        self.reader[places] = who
        is_shared = (self.reader[places] != who) | ((before != _NOBODY) & (before != who))
        self.is_read_by_many[places[is_shared]] = True
        return self.bytes[places]

    def write(self, places, data, who, task, name):
        self._require_settled(places, who, task, name)
        is_free = _is_only(self.reader[places], who) and not self.is_read_by_many[places].any()
        _require(is_free, f"{name} is written while another thread may be reading it")
        self.bytes[places], self.is_known[places] = data, True
        self.writer[places], self.owner[places] = who, task
        _require((self.writer[places] == who).all(), f"{name} is written by two threads at once")

    def _require_settled(self, places, who, task, name):
        is_settled = _is_only(self.writer[places], who) and _is_only(self.owner[places], task)
        _require(is_settled, f"{name} is used while another thread may be writing it")


def _is_only(found, who):
    return ((found == _NOBODY) | (found == who)).all()


class _Launch:
    """Every value has a row for each thread of the grid, and a column for each lane."""

    def __init__(self, loops, gpu, buffers, scratch, sizes, watch):
        self.loops, self.gpu, self.watch, self.failures = loops, gpu, watch, []
        self.tasks = evaluate(loops.task.extent, sizes)
        self.who = np.arange(self.tasks * loops.threads)[:, None]
        self.task, thread = np.divmod(self.who, loops.threads)
        self.indices = {symbol.name: sizes[symbol.name] for symbol in loops.symbols}
        self.indices |= {loops.task.name: self.task, loops.thread.name: thread}
        self.values = {}
        self.parameters = {x.name: (x, held) for x, held in zip(loops.parameters, buffers, strict=True)}
        self.fenced = {
            lp.MemorySpace.SCRATCH: scratch,
            lp.MemorySpace.SHARED: _Memory(self.tasks * loops.shared_bytes),
        }
        for memory in (*buffers, *self.fenced.values()):
            memory.begin_launch()

    def run(self):
        if self.tasks:
            self._block(self.loops.body, np.ones(self.who.shape, bool), is_guarded=False)
        return self.failures

    def _block(self, body, mask, is_guarded):
        for statement in body:
            match statement:
                case lp.Loop():
                    self._loop(statement, mask, is_guarded)
                case lp.When(positive, inner):
                    narrower = mask & np.all([self._rows(self._index(x)) > 0 for x in positive], axis=0)
                    outer = self.indices, self.values
                    self.indices, self.values = map(dict, outer)
                    if narrower.any():
                        self._block(inner, narrower, is_guarded=True)
                    self.indices, self.values = outer
                case lp.Barrier() | lp.Exchange():
                    groups = mask.reshape(self.tasks, -1)
                    _require(not is_guarded and (groups == groups[:, :1]).all(), "the group has parted")
                    self._together(statement, np.flatnonzero(groups[:, 0]))
                case _:
                    self._alone(statement, mask)

    def _together(self, statement, tasks):
        if isinstance(statement, lp.Barrier):
            for memory in self.fenced.values():
                memory.pass_barrier(tasks)
            return
        is_whole = self.gpu.has_exchange and self.loops.threads % self.gpu.subgroup == 0
        _require(is_whole and statement.distance < self.gpu.subgroup, "an exchange outside a subgroup")
        given = self._rows(self._value(statement.given))
        self.values[statement.value] = given[self.who[:, 0] ^ statement.distance]

    def _alone(self, statement, mask):
        match statement:
            case lp.Let(var, least_of):
                parts = [self._value(x) if isinstance(x, Node) else self._index(x) for x in least_of]
                self._bind(var, np.min([self._rows(x) for x in parts], axis=0), mask)
            case lp.Load(value, access):
                memory, places, on = self._places(access, value.dtype, mask)
                data = np.zeros(places.shape, np.uint8)
                data[on] = memory.read(places[on], *self._users(on), access.buffer)
                self.values[value] = data.view(value.dtype.numpy)[..., 0]
            case lp.Store(value, access):
                memory, places, on = self._places(access, value.dtype, mask, is_store=True)
                data = np.broadcast_to(self._value(value), on.shape)[on][:, None].view(np.uint8)
                memory.write(places[on], data, *self._users(on), access.buffer)
            case lp.Spread(value, index, lanes):
                self.values[value] = self._index(index, lanes)
            case lp.Compute(value):
                self._value(value)
            case lp.Fail(condition, code, detail):
                fails, details = np.broadcast_arrays(self._value(condition) & mask, self._value(detail))
                self.failures += [(code, int(x)) for x in details[fails][:1]]
            case _:
                raise FaultError(f"a GPU has no {statement}")

    def _loop(self, loop, mask, is_guarded):
        trips = self._rows(self._index(loop.count))
        state = [self._value(x.first) for x in loop.carried]
        indices, values = self.indices, self.values
        for step in count():
            if not (on := mask & (step < trips)).any():
                break
            self.indices = dict(indices)
            self.values = values | {x.value: now for x, now in zip(loop.carried, state, strict=True)}
            self._bind(loop.var, step, on)
            self._block(loop.body, on, is_guarded)
            state = [
                np.where(on, self._value(x.following), old)
                for x, old in zip(loop.carried, state, strict=True)
            ]
        self.indices = indices
        self.values = values | {x.value: last for x, last in zip(loop.carried, state, strict=True)}

    def _bind(self, var, value, mask):
        """The simplifier of indices, and the printer's choice of 32 bits, rely on the bounds."""
        is_inside = (value >= var.first) & (var.last is None or value <= self._index(var.last))
        _require(is_inside[mask].all() if np.shape(is_inside) else is_inside, f"{var} leaves its bounds")
        self.indices[var.name] = value

    def _places(self, access, dtype, mask, is_store=False):
        """The memory, the bytes of each element in it, and which elements are in use."""
        index, on = self._index(access.index, access.lanes), mask
        if access.offset is not None:
            index = index + self._value(access.offset)
        if lanes := access.lanes:
            on = on & (
                np.arange(lanes.width) < (lanes.width if lanes.active is None else self._index(lanes.active))
            )
        start, base = np.broadcast_to(index * dtype.itemsize, on.shape), 0
        if temporary := self.loops.temporaries.get(access.buffer):
            memory, offset = self.fenced[temporary.memory], evaluate(temporary.offset, self.indices)
            _require(offset % 16 == 0 and (start[on] >= 0).all(), f"{access.buffer} is out of place")
            is_shared, declared = temporary.memory is lp.MemorySpace.SHARED, temporary.dtype
            start, end = start + offset, self.loops.shared_bytes if is_shared else len(memory.bytes)
            base = self.task * end * is_shared
        else:
            buffer, memory = self.parameters[access.buffer]
            _require(buffer.role is Role.OUTPUT or not is_store, f"{buffer.name} may only be read")
            end, declared = len(memory.bytes), buffer.dtype
            _require(not buffer.image or 16 * np.prod(buffer.image) == end, "an image is not whole")
        _require(declared is dtype, f"{access.buffer} holds {declared}, not {dtype}")
        _require(
            ((start >= 0) & (start + dtype.itemsize <= end))[on].all(), f"an access leaves {access.buffer}"
        )
        if self.watch:
            self.watch(temporary, start, on)
        return memory, (start + base)[..., None] + np.arange(dtype.itemsize), on

    def _users(self, on):
        return [np.broadcast_to(x, on.shape)[on][:, None] for x in (self.who, self.task)]

    def _rows(self, value):
        return np.broadcast_to(value, self.who.shape)

    def _index(self, index, lanes=None):
        lane = {lanes.var.name: np.arange(lanes.width)[None]} if lanes else {}
        return _evaluate(index, self.indices | lane if lanes else self.indices)

    def _value(self, root):
        values = self.values
        for node in walk([root], known=values):
            inputs = [values[x] for x in node.inputs]
            if node.op is Op.CONSTANT:
                values[node] = node.array.reshape(1, -1)
            elif node.op is Op.INDEX:
                values[node] = np.array(self._index(node.attrs["value"]), np.int64, ndmin=2)
            elif node.op is Op.SHUFFLE:
                pair = [np.broadcast_to(x, (len(self.who), node.inputs[0].size)) for x in inputs]
                values[node] = np.concatenate(pair, axis=1)[:, node.attrs["picks"]]
            else:
                _require(node.op is not Op.VALUE, f"{node.attrs.get('name')} is used outside its scope")
                values[node] = apply(node.op, node.dtype, inputs)
        return values[root]


def _evaluate(index, values):
    """As `evaluate`, for arrays whose shapes differ."""
    if isinstance(index, int):
        return index
    result = 0
    for monomial, factor in index.terms.items():
        term = factor
        for atom in monomial:
            if hasattr(atom, "top"):
                term = (
                    term
                    * np.divmod(_evaluate(atom.top, values), _evaluate(atom.bottom, values))[
                        int(atom.is_remainder)
                    ]
                )
            else:
                term = term * values[atom.name]
        result = result + term
    return result
