"""The C printer, on Loops made without the emitter. They run on the GPU under test."""

import re
from dataclasses import replace

import numpy as np
import pytest

import glasswork as gw
from glasswork.codegen.gpu_c import entry, join_sources, print_c, statement_of_each_line
from glasswork.codegen.gpu_c.indices import index_type
from glasswork.devices.cuda.compiler import compile_cubin
from glasswork.devices.gpu import FAILURE_BYTES, Launch, Transfer
from glasswork.devices.gpus import family, find_gpu
from glasswork.errors import UnsupportedError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Var, evaluate, symbol
from glasswork.ir.node import constant, make, transform
from glasswork.ir.op import FLOAT_FUNCTIONS, Op
from glasswork.ir.target import GpuLimits, gpu_target
from glasswork.ir.types import Type
from glasswork.kernel.emit.values import shuffle
from glasswork.kernel.kernel import Buffer, Role
from glasswork.kernel.loops import (
    Access,
    Barrier,
    Carried,
    Exchange,
    Fail,
    Lanes,
    Let,
    Load,
    Loop,
    Loops,
    MemorySpace,
    Spread,
    Store,
    Temporary,
    When,
    each_statement,
)
from tests.support.compiled import RUNNABLE, given, graph_of, run_graph
from tests.support.edges import edges, faults, operations

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about NaNs and overflows

OPENCL = gpu_target("opencl", GpuLimits("opencl", 256, 1 << 15, 8, image_width=64, image_height=64), units=2)
CUDA = gpu_target("sm_90", GpuLimits("cuda", 1024, 1 << 15, 32, has_exchange=True), units=2)
LANE = Var("lane.", 0, 7)
THREAD = Var("thread.", 0, 31)


def types(quick, others):
    """PoCL takes a second or two over each of these kernels."""
    cases = [DType[x] for x in quick.split()] + [
        pytest.param(DType[x], marks=pytest.mark.slow) for x in others.split()
    ]
    return pytest.mark.parametrize("dtype", cases, ids=lambda dtype: dtype.name)


def value(name, dtype=DType.f32, *lanes):
    return make(Op.VALUE, name=f"{name}.0", type=Type(dtype, lanes))


def kernel(body, arrays, *, tasks=1, thread=THREAD, **more):
    """The arrays whose names begin with "out" are written."""
    roles = {name: Role.OUTPUT if name.startswith("out") else Role.INPUT for name in arrays}
    parameters = tuple(Buffer(name, DType.of(x.dtype), roles[name]) for name, x in arrays.items())
    task = tasks if isinstance(tasks, Var) else Var("task.", 0, tasks - 1)
    return replace(Loops(parameters, (), {}, 0, task, tuple(body), thread=thread), **more)


def run(gpu, loops, arrays, sizes=()):
    """What the arrays hold afterwards, and under "failure" the failure record. The step's number is 6."""
    device = find_gpu(gpu)
    binary = family(gpu.partition(":")[0]).compile_source(print_c(loops, device.target), device.target)
    extra = {
        "scratch": np.zeros(loops.scratch_bytes + 1, "u1"),
        "failure": np.zeros(FAILURE_BYTES // 4, "i4"),
    }
    arrays = {name: array.copy() for name, array in (arrays | extra).items()}
    memories = [device.allocate(array.nbytes) for array in arrays.values()]
    transfers = [
        Transfer(x.view(np.uint8), memory) for x, memory in zip(arrays.values(), memories, strict=True)
    ]
    functions = device.load(binary, [entry(k) for k in range(len(loops.launches))])
    arguments = [*memories[:-2], *sizes, *memories[-2:], 6]
    launches = [
        Launch(function, (each.task.extent, 1, 1), (each.threads, 1, 1), arguments)
        for function, each in zip(functions, loops.launches, strict=True)
    ]
    for command in (*transfers, *launches, *(Transfer(*x[::-1]) for x in transfers)):
        device.compute.put(command)
    device.compute.mark().wait()
    return arrays


def elementwise_kernel(graph, feeds):
    """One kernel for all the outputs, which compiles far sooner than one for each, and its arrays."""
    (size,) = {x.size for x in feeds.values()}
    task = Var("task.", 0, size // THREAD.extent - 1)
    at = THREAD.extent * task.expr + THREAD.expr
    loaded = {x: value(x.attrs["name"], x.dtype) for x in graph.inputs}
    body = [Load(x, Access(node.attrs["name"], at)) for node, x in loaded.items()]
    scalars, arrays = transform(graph.outputs.values(), lambda node: loaded.get(node, node)), dict(feeds)
    for k, node in enumerate(graph.outputs.values()):
        body.append(Store(scalars[node], Access(f"out{k}", at)))
        arrays[f"out{k}"] = np.zeros(size, node.dtype.numpy)
    return kernel(body, arrays, tasks=task), arrays


def run_elementwise(gpu, graph, feeds):
    got = run(gpu, *elementwise_kernel(graph, feeds))
    return {name: got[f"out{k}"] for k, name in enumerate(graph.outputs)}


def every_operation(dtype):
    """And each edge value as a constant, and the operations that treat a constant operand apart."""
    a, b = (x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype)))
    size = -(-a.size // 64) * 64
    feeds = {"a": np.resize(a, size), "b": np.resize(b, size), "c": np.arange(size) % 3 == 0}
    feeds["picks"] = np.arange(size, dtype=np.int32)
    x, y, c, picks = (given(name, size, dtype=DType.of(array.dtype)) for name, array in feeds.items())
    outputs = operations(x, y, c) | {"constants": x}
    for number, edge in enumerate(edges(dtype)):
        outputs["constants"] = ops.select(
            ops.equal(picks, number), constant(edge, dtype), outputs["constants"]
        )
    if dtype.is_integer:
        outputs |= {f"{op} {n}": make(op, x, constant(n, dtype)) for op in (Op.SHL, Op.SHR) for n in (3, 64)}
    if dtype is not DType.bool:
        outputs["negated constant"] = x + -constant(edges(dtype)[0], dtype)
    return graph_of(**outputs), feeds


@types("bool i8 u64 f16 f32", "i16 i32 i64 u8 u16 u32 bf16 f64")
def test_every_operation_on_every_pair_of_edge_values(gpu, dtype):
    graph, feeds = every_operation(dtype)
    assert faults(graph, run_elementwise(gpu, graph, feeds), feeds) == []


@pytest.mark.parametrize(
    "names", ["bool i8 f16", pytest.param("i16 i32 i64 u8 u16 u32 u64 bf16 f32 f64", marks=pytest.mark.slow)]
)
def test_nvrtc_compiles_every_operation(names):
    sources = {x: print_c(elementwise_kernel(*every_operation(DType[x]))[0], CUDA) for x in names.split()}
    log = compile_cubin(join_sources(sources), CUDA.name).log
    assert set(re.findall(r"entry function '(\w+)'", log)) == {entry(0, key) for key in sources}


@pytest.mark.skipif(not {"x86-64-v3", "armv8-a"} & set(RUNNABLE), reason="needs a CPU with multiply-adds")
@types("f32", "f64")
def test_the_maths_functions_give_the_bits_that_the_cpu_does(gpu, dtype):
    """So the errors in docs/numbers.md hold, and no product was fused with a sum."""
    random = np.random.default_rng(0)
    patterns = np.frombuffer(random.bytes(2 * 2048 * dtype.itemsize), dtype.numpy).reshape(2, -1)
    a, b = np.hstack([patterns, random.uniform(-4, 4, (2, 2048)).astype(dtype.numpy)])
    x, y = (given(name, a.size, dtype=dtype) for name in "ab")
    outputs = {op.value: make(op, x) for op in sorted(FLOAT_FUNCTIONS)}
    outputs |= {op.value: make(op, x, y) for op in (Op.POW, Op.DIV, Op.REM)}
    graph, feeds = graph_of(**outputs, unfused=x * y + x, fused=ops.fma(x, y, x)), {"a": a, "b": b}
    got = run_elementwise(gpu, graph, feeds)
    for name, want in run_graph(graph, feeds).items():
        np.testing.assert_array_equal(got[name], want, err_msg=name)


def test_float16_is_rounded_as_numpy_does_at_and_around_every_tie(gpu):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.roll(halves, -1)) / 2
    ties[0x7BFF], ties[0xFBFF] = 65520, -65520  # the least that overflow
    a = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), halves * 1e9])
    got = run_elementwise(gpu, graph_of(y=ops.cast(given("a", a.size), DType.f16)), {"a": a})["y"]
    np.testing.assert_array_equal(got, a.astype(np.float16))
    assert (np.signbit(got) == np.signbit(a))[~np.isnan(a)].all()


@pytest.mark.slow
def test_float16_is_rounded_between_the_barriers_of_a_fused_kernel(gpu):
    x, w = np.random.default_rng(0).random((2, 6, 8, 8)).astype(np.float16)
    results = []
    for device in (gpu, "reference"):
        a, b = (gw.asarray(each, device=device) for each in (x, w))
        results.append(np.asarray(gw.softmax(a @ b) @ b))
    np.testing.assert_allclose(*results, rtol=2e-3)


def test_any_nonzero_byte_is_true(gpu):
    a, b = (given(name, 32, dtype=DType.bool) for name in "ab")
    raw = {"a": np.arange(32, dtype=np.uint8) * 6, "b": np.ones(32, np.uint8)}
    graph = graph_of(same=a, both=a & b, count=ops.cast(a, DType.i32))
    got = run_elementwise(gpu, graph, {name: x.view(bool) for name, x in raw.items()})
    assert got["same"].view("u1").tolist() == got["both"].view("u1").tolist() == [0] + [1] * 31
    assert got["count"].tolist() == [0] + [1] * 31


ROW = 16 * THREAD.expr + LANE.expr
COPIES = {  # the index, how many lanes are active, and the lengths of the vectors that float32 moves in
    "aligned": (ROW, None, "44"),
    "off by two": (ROW + 2, None, "242"),
    "odd rows": (9 * THREAD.expr + LANE.expr, None, ""),
    "strided": (ROW + LANE.expr, None, ""),
    "seven lanes": (ROW, 7, "42"),
    "any number of lanes": (ROW, THREAD.expr + 1, ""),
    "whole vectors of lanes": (ROW, 4 * (THREAD.expr % 3) + 4, "44"),
}


def copy(dtype, name, index, active):
    x, lanes = value(name, dtype, 8), Lanes(LANE, active)
    whole = Access(f"out whole {name}", 8 * THREAD.expr + LANE.expr, Lanes(LANE))
    return [
        Load(x, Access("x", index, lanes)),
        Store(x, Access(f"out {name}", index, lanes)),
        Store(x, whole),
    ]


@pytest.mark.parametrize("target", [OPENCL, CUDA], ids=["opencl", "cuda"])
@pytest.mark.parametrize("name", COPIES)
def test_lanes_move_as_vectors_only_where_that_is_aligned(target, name):
    index, active, lengths = COPIES[name]
    arrays = dict.fromkeys(["x", f"out {name}"], np.zeros(1, np.float32))
    source = print_c(kernel(copy(DType.f32, name, index, active)[:2], arrays), target)
    assert "".join(re.findall(r"float(\d) \*\)&x\[", source)) == lengths
    assert "".join(re.findall(r"float(\d) \*\)&out", source)) == lengths


@types("bool f32", "i8 f16 i64")
def test_only_active_lanes_are_moved_and_the_others_hold_zero(gpu, dtype):
    x = (np.arange(520) % 100 + 1).astype(dtype.numpy)
    arrays, body = {"x": x}, []
    for name, (index, active, _) in COPIES.items():
        arrays |= {f"out {name}": np.zeros_like(x), f"out whole {name}": np.ones_like(x[:256])}
        body += copy(dtype, name, index, active)
    got = run(gpu, kernel(body, arrays), arrays)
    compile_cubin(print_c(kernel(body, arrays), CUDA), CUDA.name)
    for name, (index, active, _) in COPIES.items():
        moved, whole = np.zeros_like(x), np.zeros_like(x[:256]).reshape(32, 8)
        for thread, lane in np.ndindex(whole.shape):
            at = {THREAD.name: thread, LANE.name: lane}
            if active is None or lane < evaluate(active, at):
                moved[evaluate(index, at)] = whole[thread, lane] = x[evaluate(index, at)]
        assert got[f"out {name}"].tolist() == moved.tolist(), name
        assert got[f"out whole {name}"].tolist() == whole.ravel().tolist(), name


def test_offsets_from_data_and_shuffles(gpu):
    arrays = {"x": np.arange(300, dtype="f4"), "rows": np.arange(32)[::-1] // 2, "out": np.zeros(768, "f4")}
    row, places, lanes = value("row", DType.i64), value("places", DType.i64, 8), Lanes(LANE)
    aligned, odd, spread = (value(name, DType.f32, 8) for name in ("aligned", "odd", "spread"))
    body = [
        Load(row, Access("rows", THREAD.expr)),
        Spread(places, LANE.expr // 2, lanes),
        Load(aligned, Access("x", LANE.expr, lanes, row * 12 + row * 4)),
        Load(odd, Access("x", LANE.expr, lanes, row * 12 + row)),
        Load(spread, Access("x", 1, lanes, places + row)),
    ]
    for k, x in enumerate([aligned, shuffle(aligned, odd, range(15, 7, -1)), spread]):
        body.append(Store(x, Access("out", 256 * k + 8 * THREAD.expr + LANE.expr, lanes)))
    rows, lane = arrays["rows"][:, None], np.arange(8)
    want = np.stack([16 * rows + lane, 13 * rows + 7 - lane, 1 + rows + lane // 2])
    assert run(gpu, kernel(body, arrays), arrays)["out"].tolist() == want.ravel().tolist()
    assert print_c(kernel(body, arrays), CUDA).count("float4 *)&x[") == 2


def test_indices_floor_and_do_not_overflow(gpu):
    t, n, small = THREAD.expr, symbol("n"), symbol("int", 1, 9)
    indices = [(t - 20) // 7, (t - 20) % 7, (5 - 3 * t) // small, (5 - 3 * t) % small, -t - small]
    indices += [t * (1 << 27), t * 65536 * small * 8000, n * t + 1, (n + t) % small, t // 5]
    indices += [(t * (1 << 30) + 7) // 1001, t * (1 << 26) + (1 << 30), t - (1 << 40)]
    arrays, body = {"out": np.zeros(32 * len(indices), np.int64)}, []
    for k, index in enumerate(indices):
        body.append(Store(ops.index(index), Access("out", 32 * k + t)))
    symbols = tuple(x.atoms()[0] for x in (n, small))
    got = run(gpu, kernel(body, arrays, symbols=symbols), arrays, [1 << 33, 9])["out"].tolist()
    assert got == [evaluate(x, {"n": 1 << 33, "int": 9, THREAD.name: k}) for x in indices for k in range(32)]


def test_an_index_has_32_bits_only_if_every_step_of_it_fits():
    i, j = Var("i", 0, 1 << 15).expr, Var("j", 0, 1 << 15).expr
    assert {index_type(x) for x in (i * j, i * j + i - j, (1 << 31) - 1, i // 3)} == {DType.i32}
    assert {index_type(x) for x in (2 * i * j, 65536 * i - 65536 * j, symbol("n"), 1 << 31)} == {DType.i64}


def test_carried_values_change_all_at_once_in_loops_of_any_length(gpu):
    a, b, zero = value("a", DType.i32), value("b", DType.i32), constant(0, DType.i32)
    trips = Var("trips.0", 0, 10)
    loop = Loop(Var("k.0", 0, 9), trips.expr, (), (Carried(b, zero + 1, a + b), Carried(a, zero, b)))
    body = [
        Let(trips, (10, THREAD.expr, ops.index(THREAD.expr + 5))),
        loop,
        Store(a, Access("out", THREAD.expr)),
    ]
    arrays = {"out": np.zeros(32, np.int32)}
    assert (
        run(gpu, kernel(body, arrays), arrays)["out"].tolist()
        == [0, 1, 1, 2, 3, 5, 8, 13, 21, 34] + [55] * 22
    )


def two_launches():
    """Two groups each reverse a row in shared memory. A second launch swaps the rows, less their ends."""
    arrays = {"x": np.arange(64, dtype="f4"), "out": np.zeros(64, "f4")}
    task, t, x, y = Var("task.", 0, 1), THREAD.expr, value("x"), value("y")
    temporaries = {"row": Temporary(DType.f32, 16, MemorySpace.SHARED), "both": Temporary(DType.f32, 32)}
    first = [Load(x, Access("x", 32 * task.expr + t)), Store(x, Access("row", t)), Barrier()]
    first += [Load(y, Access("row", 31 - t)), Store(y, Access("both", 32 * task.expr + t))]
    swap = Load(x, Access("both", 32 - 32 * task.expr + t)), Store(x, Access("out", 32 * task.expr + t))
    settings = {"tasks": task, "temporaries": temporaries, "shared_bytes": 144, "scratch_bytes": 288}
    second = kernel([When((t, 31 - t), swap)], arrays, **settings)
    return kernel(first, arrays, then=second, **settings), arrays


def test_shared_memory_scratch_memory_and_a_second_launch(gpu):
    want = np.arange(64)[::-1].reshape(2, 32) * (np.arange(32) % 31 > 0)
    assert run(gpu, *two_launches())["out"].tolist() == want.ravel().tolist()


@pytest.mark.parametrize("target", [OPENCL, CUDA], ids=["opencl", "cuda"])
def test_each_line_is_linked_to_its_statement(target):
    loops, _ = two_launches()
    lines = list(zip(print_c(loops, target).splitlines(), statement_of_each_line(loops, target), strict=True))
    statements = [x for launch in loops.launches for x in each_statement(launch.body)]
    marks = ["= x[", "row[thread] =", "barrier|__sync", "= row[", "both[", "if (", "= both[", "out["]
    for statement, mark in zip(statements, marks, strict=True):
        own = "".join(text for text, reason in lines if reason is statement)
        assert any(part in own for part in mark.split("|"))
    assert {reason for text, reason in lines if "glasswork_" in text} == {None}


def test_cuda_unrolls_a_loop_that_reads_only_shared_memory():
    k, arrays = Var("k.0", 0, 31), {"x": np.zeros(32, "f4")}
    loops = [Loop(k, 32, (Load(value(name), Access(name, k.expr)),)) for name in ("x", "row")]
    temporaries = {"row": Temporary(DType.f32, 0, MemorySpace.SHARED)}
    source = print_c(kernel(loops, arrays, temporaries=temporaries, shared_bytes=128), CUDA)
    assert re.findall(r"#pragma unroll 8\n.*\n.* = (\w+)\[", source) == ["row"]


def test_threads_exchange_values(gpu):
    arrays = {"out": np.zeros(32, np.int64)}
    got = value("got", DType.i64)
    body = [Exchange(got, ops.index(THREAD.expr) << 40, 4), Store(got, Access("out", THREAD.expr))]
    assert entry(0) in compile_cubin(print_c(kernel(body, arrays), CUDA), CUDA.name).log
    if find_gpu(gpu).target.gpu.has_exchange:
        assert run(gpu, kernel(body, arrays), arrays)["out"].tolist() == [(k ^ 4) << 40 for k in range(32)]


def test_the_first_failure_is_recorded_and_the_threads_go_on(gpu):
    places, arrays = value("places", DType.i64, 8), {"out": np.zeros(32, np.int32)}
    body = [
        Spread(places, 8 * THREAD.expr + LANE.expr, Lanes(LANE)),
        Fail(places < 0, 1, places),
        Fail(ops.equal(places, 77), 2, places - (1 << 40)),
        Barrier(),
        Fail(places < 9, 3, places),
        Store(constant(1, DType.i32), Access("out", THREAD.expr)),
    ]
    got = run(gpu, kernel(body, arrays), arrays)
    assert (*got["failure"][:2], got["failure"].view(np.int64)[1]) == (7, 2, 77 - (1 << 40))
    assert got["out"].all()


def test_an_image_is_read_by_whole_pixels_where_the_lanes_allow():
    arrays = {"x": np.zeros(1, np.float32), "out": np.zeros(1, np.float32)}
    loops = kernel([Load(value("x", DType.f32, 8), Access("x", ROW + 2, Lanes(LANE)))], arrays)
    image = replace(loops.parameters[0], image=(16, 9))
    source = print_c(replace(loops, parameters=(image, loops.parameters[1])), OPENCL)
    assert re.findall(r"read_(\w+)\(x, 16, ", source) == ["channel", "channel", "pixel", "channel", "channel"]


def test_a_device_without_float64_refuses_it_but_has_powers():
    target = replace(OPENCL, gpu=replace(OPENCL.gpu, has_float64=False))

    def source(dtype):
        x = given("x", 32, dtype=dtype)
        return print_c(
            elementwise_kernel(graph_of(y=make(Op.POW, x, x)), {"x": np.ones(32, dtype.numpy)})[0], target
        )

    assert not re.search("double|fp64", source(DType.f32) + source(DType.f16))
    with pytest.raises(UnsupportedError, match="has no float64"):
        source(DType.f64)
