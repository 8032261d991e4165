"""The CUDA driver, called as a library beside PyTorch would call it."""

import contextlib
import ctypes
import functools
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

NON_BLOCKING = 1
THREAD_LOCAL, RELAXED = 1, 2


@functools.cache
def _library():
    return ctypes.CDLL("libcuda.so.1")


def attempt(name, *arguments):
    return getattr(_library(), name)(*arguments)


def call(name, *arguments):
    if code := attempt(name, *arguments):
        raise RuntimeError(f"{name} returned {code}")


def make(name, *arguments):
    """Calls a function whose first parameter receives a handle."""
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def is_mapped(address):
    return _library().cuMemGetAddressRange_v2(byref(c_uint64()), byref(c_size_t()), c_uint64(address)) == 0


def _end_capture(stream):
    graph = c_void_p()
    call("cuStreamEndCapture", c_void_p(stream.cuda_stream), byref(graph))
    return graph


class Graph:
    """Captures `body` on a stream without telling PyTorch."""

    def __init__(self, stream, body):
        call("cuStreamBeginCapture_v2", c_void_p(stream.cuda_stream), RELAXED)
        try:
            body()
        finally:
            graph = _end_capture(stream)
        self._runnable = make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        call("cuGraphDestroy", graph)

    def launch(self, stream):
        call("cuGraphLaunch", self._runnable, c_void_p(stream.cuda_stream))

    def destroy(self):
        call("cuGraphExecDestroy", self._runnable)


class _ConditionalNode(ctypes.Structure):
    _fields_ = (
        ("node_type", c_int),
        ("unused", c_int * 3),
        ("condition", c_uint64),
        ("kind", c_int),
        ("body_count", c_uint),
        ("bodies", ctypes.POINTER(c_void_p)),
        ("context", c_void_p),
        ("padding", c_uint64 * 26),
    )


@contextlib.contextmanager
def conditional_body(outer, inner, mode=THREAD_LOCAL):
    """Adds an `if` node that is always taken to the capture on `outer`, and captures its body on `inner`."""
    stream = c_void_p(outer.cuda_stream)
    graph, last, count = c_void_p(), c_void_p(), c_size_t()
    call("cuStreamGetCaptureInfo_v2", stream, byref(c_int()), None, byref(graph), byref(last), byref(count))
    context, always = make("cuCtxGetCurrent"), c_uint64()
    call("cuGraphConditionalHandleCreate", byref(always), graph, context, 1, 1)
    facts = _ConditionalNode(node_type=13, condition=always.value, body_count=1, context=context.value)
    node = make("cuGraphAddNode_v2", graph, last, None, count, byref(facts))
    call("cuStreamUpdateCaptureDependencies_v2", stream, byref(node), None, c_size_t(1), 1)
    body = c_void_p(facts.bodies[0])
    call("cuStreamBeginCaptureToGraph", c_void_p(inner.cuda_stream), body, None, None, c_size_t(0), mode)
    yield
    _end_capture(inner)


class IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


BUFFER_ID, IPC_CAPABLE, RANGE_START, RANGE_SIZE = 7, 10, 11, 12


def address_range(address):
    base, size = c_uint64(), c_size_t()
    call("cuMemGetAddressRange_v2", byref(base), byref(size), c_uint64(address))
    return base.value, size.value


def attribute(address, which):
    value = c_uint64()
    call("cuPointerGetAttribute", byref(value), which, c_uint64(address))
    return value.value


def looks_mapped(address):
    """NCCL's and SGLang's way to tell memory of cuMemCreate's from cudaMalloc's."""
    return attempt("cuMemRetainAllocationHandle", byref(c_uint64()), c_void_p(address)) == 0


def ipc_handle(address):
    """The handle of the allocation around `address`, and the offset in it."""
    handle, base = IpcHandle(), attribute(address, RANGE_START)
    call("cuIpcGetMemHandle", byref(handle), c_uint64(base))
    return bytes(handle), address - base


def ipc_open(handle):
    return make("cuIpcOpenMemHandle_v2", IpcHandle.from_buffer_copy(handle), 1).value


def ipc_close(base):
    call("cuIpcCloseMemHandle", c_uint64(base))
