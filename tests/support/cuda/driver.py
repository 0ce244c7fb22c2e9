"""The calls of the driver API that Glasswork makes, each with the rules that NVIDIA's reference gives it.

A method has the C function's name and arguments, and its annotations are their C types. A function that is
not here cannot be called, so a new call has to be read up and added. Where the reference allows more than one
behaviour, this has the one that forgives least.
"""

import ctypes
import threading
from ctypes import POINTER, c_char_p, c_float, c_int, c_int64, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from itertools import count
from math import prod

from cuda.bindings.driver import CUdevice_attribute

from tests.support.cuda import kernels
from tests.support.cuda.state import (
    OFFSET_BITS,
    Allocation,
    Context,
    Event,
    Executable,
    Graph,
    Module,
    Pinned,
    Refusal,
    Stream,
    need,
)

Handle = c_uint64
NewHandle, NewInt, NewSize = POINTER(c_uint64), POINTER(c_int), POINTER(c_size_t)
Arguments = POINTER(POINTER(c_int64))

_NUMBERS = count(1 << 8)  # No handle is used twice, and no address of the host begins with one.


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("function", Handle),
        ("groups", c_uint * 3),
        ("threads", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", Arguments),
        ("extra", c_void_p),
        ("kernel", Handle),
        ("context", Handle),
    )


class Driver:
    def __init__(self):
        self.version, self.devices, self.memory_bytes, self.most_peers = 13000, 2, 1 << 33, 8
        self.are_peers = True
        self.attributes = {  # as an H100 has them
            "COMPUTE_CAPABILITY_MAJOR": 9,
            "COMPUTE_CAPABILITY_MINOR": 0,
            "MULTIPROCESSOR_COUNT": 132,
            "MAX_THREADS_PER_BLOCK": 1024,
            "MAX_SHARED_MEMORY_PER_BLOCK": 48 * 1024,
            "WARP_SIZE": 32,
        }
        self.is_initialised = False
        self.objects = {}  # all that is alive, by handle
        self._functions = {}
        self._thread = threading.local()

    @property
    def stack(self):
        """This thread's contexts."""
        return vars(self._thread).setdefault("stack", [])

    # Initialisation and devices

    def cuGetErrorString(self, code: c_int, text: POINTER(c_char_p)):
        text[0] = b"a simulated error"

    def cuDriverGetVersion(self, version: NewInt):
        version[0] = self.version

    def cuInit(self, flags: c_uint):
        need(flags == 0, "INVALID_VALUE", "the flags must be 0")
        need(self.devices, "NO_DEVICE", None)
        self.is_initialised = True

    def cuDeviceGetCount(self, count: NewInt):
        count[0] = self.devices

    def cuDeviceGet(self, device: NewInt, number: c_int):
        device[0] = self._device(number)

    def cuDeviceGetName(self, name: c_void_p, length: c_int, device: c_int):
        self._device(device)
        ctypes.memmove(name, b"Simulated GPU\0".ljust(length, b"?"), length)

    def cuDeviceTotalMem(self, nbytes: NewSize, device: c_int):
        self._device(device)
        nbytes[0] = self.memory_bytes

    def cuDeviceGetAttribute(self, value: NewInt, attribute: c_int, device: c_int):
        self._device(device)
        value[0] = self.attributes[CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDeviceCanAccessPeer(self, answer: NewInt, device: c_int, peer: c_int):
        answer[0] = self._device(device) != self._device(peer) and self.are_peers

    # Contexts

    def cuDevicePrimaryCtxRetain(self, context: NewHandle, device: c_int):
        context[0] = self._primary(device) or self._add(Context(device))
        self.objects[context[0]].references += 1

    def cuDevicePrimaryCtxRelease(self, device: c_int):
        need(handle := self._primary(device), "INVALID_CONTEXT", "the context is not retained")
        context = self.objects[handle]
        context.references -= 1
        if not context.references:
            del self.objects[handle]
            left = [x for x in self.objects.values() if getattr(x, "context", None) is context]
            need(not left and context not in self.stack, "INVALID_CONTEXT", "the context is still in use")

    def cuCtxPushCurrent(self, context: Handle):
        self.stack.append(self._context(context))

    def cuCtxPopCurrent(self, context: NewHandle):
        need(self.stack, "INVALID_CONTEXT", "no context is current")
        context[0] = self._primary(self.stack.pop().device)

    def cuCtxSynchronize(self):
        context = self._current()
        for stream in list(self.objects.values()):
            if isinstance(stream, Stream) and stream.context is context:
                stream.end().reach()

    def cuCtxEnablePeerAccess(self, peer: Handle, flags: c_uint):
        context, peer = self._current(), self._context(peer)
        need(flags == 0, "INVALID_VALUE", "the flags must be 0")
        need(peer is not context, "INVALID_CONTEXT", "a context is not its own peer")
        need(self.are_peers, "PEER_ACCESS_UNSUPPORTED", "cuDeviceCanAccessPeer says no")
        need(peer not in context.peers, "PEER_ACCESS_ALREADY_ENABLED", None)
        need(len(context.peers) < self.most_peers, "TOO_MANY_PEERS", None)
        context.peers.add(peer)

    # Memory

    def cuMemGetInfo(self, free: NewSize, total: NewSize):
        free[0], total[0] = self._free_bytes(Allocation), self.memory_bytes

    def cuMemAlloc(self, address: NewHandle, nbytes: c_size_t):
        address[0] = self._add(self._allocate(Allocation, nbytes)) << OFFSET_BITS

    def cuMemFree(self, address: Handle):
        need(address % (1 << OFFSET_BITS) == 0, "INVALID_VALUE", "the address is not an allocation's first")
        need(
            not self._remove(address >> OFFSET_BITS, Allocation).is_overrun(),
            "ILLEGAL_ADDRESS",
            "it was overrun",
        )

    def cuMemHostAlloc(self, address: NewHandle, nbytes: c_size_t, flags: c_uint):
        need(flags == 1, "INVALID_VALUE", "only portable memory is pinned for every context")
        pinned = self._allocate(Pinned, nbytes)
        address[0], self.objects[pinned.address] = pinned.address, pinned

    def cuMemFreeHost(self, address: Handle):
        need(not self._remove(address, Pinned).is_overrun(), "ILLEGAL_ADDRESS", "it was overrun")

    def cuMemsetD8Async(self, address: Handle, value: c_ubyte, nbytes: c_size_t, stream: Handle):
        memory, start = self._place(address, nbytes, self._current())
        self._find(stream, Stream).put(lambda: ctypes.memset(start, value, nbytes), [memory])

    def cuMemcpyHtoDAsync(self, address: Handle, host: Handle, nbytes: c_size_t, stream: Handle):
        memory, start = self._place(address, nbytes, self._current())
        pinned = self._pinned(host, nbytes)
        source = host if pinned else ctypes.string_at(host, nbytes)  # Pageable memory is staged at once.
        self._find(stream, Stream).put(lambda: ctypes.memmove(start, source, nbytes), [memory, pinned])

    def cuMemcpyDtoHAsync(self, host: Handle, address: Handle, nbytes: c_size_t, stream: Handle):
        memory, start = self._place(address, nbytes, self._current())
        pinned = self._pinned(host, nbytes)
        end = self._find(stream, Stream).put(lambda: ctypes.memmove(host, start, nbytes), [memory, pinned])
        if not pinned:  # Then the call returns only once the copy is complete.
            end.reach()

    def cuMemcpyDtoDAsync(self, to: Handle, source: Handle, nbytes: c_size_t, stream: Handle):
        need(abs(to - source) >= nbytes, "INVALID_VALUE", "the two ranges overlap")
        self._copy(to, self._current(), source, self._current(), nbytes, stream)

    def cuMemcpyPeerAsync(
        self,
        to: Handle,
        to_context: Handle,
        source: Handle,
        context: Handle,
        nbytes: c_size_t,
        stream: Handle,
    ):
        self._copy(to, self._context(to_context), source, self._context(context), nbytes, stream)

    # Streams and events

    def cuStreamCreate(self, stream: NewHandle, flags: c_uint):
        need(flags in (0, 1), "INVALID_VALUE", "there is no such flag")
        stream[0] = self._add(Stream(self._current()))

    def cuStreamDestroy(self, stream: Handle):
        self._remove(stream, Stream)

    def cuStreamWaitEvent(self, stream: Handle, event: Handle, flags: c_uint):
        need(flags == 0, "INVALID_VALUE", "a flag is only valid during a capture")
        self._find(stream, Stream).put(self._recorded(event, anywhere=True).point.reach)

    def cuEventCreate(self, event: NewHandle, flags: c_uint):
        need(flags < 4, "INVALID_VALUE", "there is no such flag")
        event[0] = self._add(Event(self._current(), is_timed=not flags & 2))

    def cuEventDestroy(self, event: Handle):
        self._remove(event, Event)

    def cuEventRecord(self, event: Handle, stream: Handle):
        event = self._find(event, Event)
        point = event.point = self._find(stream, Stream).put(lambda: point.stamp())

    def cuEventSynchronize(self, event: Handle):
        self._recorded(event).point.reach()

    def cuEventElapsedTime(self, milliseconds: POINTER(c_float), start: Handle, end: Handle):
        start, end = self._recorded(start), self._recorded(end)
        need(start.is_timed and end.is_timed, "INVALID_HANDLE", "an event was made without timing")
        need(start.point.is_reached() and end.point.is_reached(), "NOT_READY", "an event is not complete")
        milliseconds[0] = (end.point.time_ns - start.point.time_ns) / 1e6

    # Modules and launches

    def cuModuleLoadData(self, module: NewHandle, image: c_void_p):
        need(found := kernels.find(image), "INVALID_IMAGE", "the image is not a cubin")
        major, minor = divmod(int(found[0].removeprefix("sm_")), 10)
        own = [self.attributes[f"COMPUTE_CAPABILITY_{part}"] for part in ("MAJOR", "MINOR")]
        need(major == own[0] and minor <= own[1], "NO_BINARY_FOR_GPU", "it is for another architecture")
        module[0] = self._add(Module(self._current(), found[1]))

    def cuModuleUnload(self, module: Handle):
        self._remove(module, Module)

    def cuModuleGetFunction(self, function: NewHandle, module: Handle, name: c_char_p):
        need(kernel := self._find(module, Module).kernels.get(name.decode()), "NOT_FOUND", "no such kernel")
        function[0] = next(_NUMBERS)
        self._functions[function[0]] = module, kernel

    def cuLaunchKernel(
        self,
        function: Handle,
        groups_x: c_uint,
        groups_y: c_uint,
        groups_z: c_uint,
        threads_x: c_uint,
        threads_y: c_uint,
        threads_z: c_uint,
        shared_bytes: c_uint,
        stream: Handle,
        arguments: Arguments,
        extra: c_void_p,
    ):
        shape = (groups_x, groups_y, groups_z), (threads_x, threads_y, threads_z)
        launch = self._launch(KernelNode(function, *shape, shared_bytes, arguments, extra))
        self._find(stream, Stream).put(*launch())

    # Graphs

    def cuGraphCreate(self, graph: NewHandle, flags: c_uint):
        need(flags == 0, "INVALID_VALUE", "the flags must be 0")
        graph[0] = self._add(Graph(self._current()))

    def cuGraphDestroy(self, graph: Handle):
        self._remove(graph, Graph)

    def cuGraphAddKernelNode(
        self, node: NewHandle, graph: Handle, after: NewHandle, count: c_size_t, launch: POINTER(KernelNode)
    ):
        nodes, after = self._find(graph, Graph).nodes, after[:count]
        need(len(set(after) & nodes.keys()) == count, "INVALID_VALUE", "a dependency is repeated or foreign")
        nodes[handle := next(_NUMBERS)] = self._launch(launch[0]), after
        node[0] = handle

    def cuGraphInstantiateWithFlags(self, executable: NewHandle, graph: Handle, flags: c_uint64):
        """Nodes run in the reverse of the order in which they were added, as far as dependencies allow."""
        need(flags == 0, "INVALID_VALUE", "no flag is simulated")
        left, launches = dict(self._find(graph, Graph).nodes), {}
        while left:
            ready = next(node for node in reversed(left) if left.keys().isdisjoint(left[node][1]))
            launches[ready] = left.pop(ready)[0]
        executable[0] = self._add(Executable(self._current(), graph, launches))

    def cuGraphExecKernelNodeSetParams(self, executable: Handle, node: Handle, launch: POINTER(KernelNode)):
        """It affects neither the launches that are queued already nor the original graph."""
        executable = self._find(executable, Executable)
        need(node in executable.launches, "INVALID_VALUE", "the executable was not made from this node")
        need(executable.graph in self.objects, "INVALID_VALUE", "the node has gone with its graph")
        executable.launches[node] = self._launch(launch[0])
        self._find(self._functions[launch[0].function][0], Module)  # The function's context cannot change.

    def cuGraphExecDestroy(self, executable: Handle):
        self._remove(executable, Executable)

    def cuGraphLaunch(self, executable: Handle, stream: Handle):
        executable, stream = self._find(executable, Executable), self._find(stream, Stream)
        if executable.last:
            stream.put(executable.last.reach)
        for launch in executable.launches.values():
            executable.last = stream.put(*launch())

    # The checks that the calls share

    def _device(self, number):
        need(number in range(self.devices), "INVALID_DEVICE", "there is no such device")
        return number

    def _primary(self, device):
        self._device(device)
        return next((k for k, x in self.objects.items() if isinstance(x, Context) and x.device == device), 0)

    def _context(self, handle):
        need(isinstance(self.objects.get(handle), Context), "INVALID_CONTEXT", "the context is not alive")
        return self.objects[handle]

    def _current(self):
        need(self.stack, "INVALID_CONTEXT", "no context is current")
        need(not self.stack[-1].fault, "LAUNCH_FAILED", None)
        return self.stack[-1]

    def _add(self, thing):
        self.objects[handle := next(_NUMBERS)] = thing
        return handle

    def _find(self, handle, kind, context=None):
        found = self.objects.get(handle)
        need(type(found) is kind, "INVALID_HANDLE", f"the {kind.__name__} is not alive")
        need(found.context is (context or self._current()), "INVALID_HANDLE", "it is of another context")
        return found

    def _remove(self, handle, kind):
        found = self._find(handle, kind)
        streams = [x for x in self.objects.values() if isinstance(x, Stream) and kind is not Event]
        del self.objects[handle]
        if busy := [x for x in streams if any(found in uses for _, uses in x.waiting)]:
            for stream in busy:
                stream.end().reach()
            raise Refusal("ILLEGAL_ADDRESS", f"a command that has not finished uses the {kind.__name__}")
        return found

    def _recorded(self, handle, anywhere=False):
        self._current()
        event = self._find(
            handle, Event, getattr(self.objects.get(handle), "context", None) if anywhere else None
        )
        need(event.point, "INVALID_HANDLE", "the event was never recorded")
        return event

    def _free_bytes(self, kind):
        context = self._current()
        used = sum(x.nbytes for x in self.objects.values() if type(x) is kind and x.context is context)
        return self.memory_bytes - used

    def _allocate(self, kind, nbytes):
        need(nbytes, "INVALID_VALUE", "the size is 0")
        need(nbytes <= self._free_bytes(kind), "OUT_OF_MEMORY", None)
        return kind(self._current(), nbytes)

    def _place(self, address, nbytes, context):
        """The allocation that holds a range of device memory, and where the range lies in this process."""
        handle, offset = divmod(address, 1 << OFFSET_BITS)
        memory = self._find(handle, Allocation, context)
        need(offset + nbytes <= memory.nbytes, "INVALID_VALUE", "the range passes its allocation's end")
        return memory, memory.address + offset

    def _pinned(self, address, nbytes):
        need(address >> OFFSET_BITS not in self.objects, "INVALID_VALUE", "the address is not the host's")
        for pinned in self.objects.values():
            if isinstance(pinned, Pinned) and 0 <= (offset := address - pinned.address) < pinned.nbytes:
                need(
                    offset + nbytes <= pinned.nbytes, "INVALID_VALUE", "the range passes its allocation's end"
                )
                return pinned
        return None

    def _copy(self, to, to_context, source, context, nbytes, stream):
        (written, to), (read, source) = (
            self._place(to, nbytes, to_context),
            self._place(source, nbytes, context),
        )
        self._find(stream, Stream).put(lambda: ctypes.memmove(to, source, nbytes), [written, read])

    def _launch(self, node):
        """Copies the arguments now. The result checks that they are still alive, and gives the command."""
        need(node.function in self._functions, "INVALID_HANDLE", "there is no such function")
        (module, kernel), context = self._functions[node.function], self._current()
        groups, threads = prod(node.groups), prod(node.threads)
        need(not node.extra and not node.shared_bytes, "INVALID_VALUE", "the kernels take neither of these")
        need((node.groups[0], node.threads[0]) == (groups, threads), "INVALID_VALUE", "only x is simulated")
        need(0 < groups < 1 << 31 and 0 < threads <= kernel.most_threads, "INVALID_VALUE", "a count is wrong")
        given = [node.arguments[k][0] for k in range(len(kernel.types))]

        def command():
            pairs = zip(given, kernel.types, strict=True)
            places = [self._place(x, 0, context) if x and "*" in type else (None, x) for x, type in pairs]

            def run():
                context.fault = context.fault or kernel.run([x for _, x in places], groups, threads)
                need(not context.fault, "LAUNCH_FAILED", f"{kernel.name} {context.fault}")

            return run, [self._find(module, Module), *(memory for memory, _ in places if memory)]

        return command
