"""The CUDA driver, through ctypes. Nothing is loaded until a GPU is asked for."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import threading
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from tilec.errors import DriverError

# The numbers are those of cuda.h.
CLUSTER_DIMENSION_ATTRIBUTE = 4
_MULTIPROCESSOR_COUNT = 16
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_MAX_SHARED_PER_BLOCK_OPTIN = 97
_FUNCTION_STATIC_SHARED = 1
_FUNCTION_MAX_DYNAMIC_SHARED = 8
_FUNCTION_NON_PORTABLE_CLUSTER = 14
_CAPTURE_MODE_RELAXED = 2
_CAPTURE_NONE, _CAPTURE_ACTIVE = 0, 1
_ERROR_CAPTURE_INVALIDATED = 901
_STREAM_NON_BLOCKING = 1
_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1
_LARGEST_PORTABLE_CLUSTER = 8


class _LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("value", c_uint * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", POINTER(_LaunchAttribute)),
        ("attribute_count", c_uint),
    )


_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuThreadExchangeStreamCaptureMode": (POINTER(c_int),),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamCreate": (POINTER(c_void_p), c_uint),
    "cuStreamIsCapturing": (c_void_p, POINTER(c_int)),
    "cuStreamGetId": (c_void_p, POINTER(c_uint64)),
    "cuStreamGetCaptureInfo_v2": (c_void_p, POINTER(c_int), POINTER(c_uint64), POINTER(c_void_p), c_void_p, c_void_p),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemAllocAsync": (POINTER(c_uint64), c_size_t, c_void_p),
    "cuMemFreeAsync": (c_uint64, c_void_p),
    "cuMemsetD8Async": (c_uint64, ctypes.c_ubyte, c_size_t, c_void_p),
    "cuUserObjectCreate": (POINTER(c_void_p), c_void_p, c_void_p, c_uint, c_uint),
    "cuUserObjectRelease": (c_void_p, c_uint),
    "cuGraphRetainUserObject": (c_void_p, c_void_p, c_uint, c_uint),
    "cuModuleLoadData": (POINTER(c_void_p), c_char_p),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuFuncGetAttribute": (POINTER(c_int), c_int, c_void_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": (POINTER(c_int), c_void_p, c_int, c_size_t),
    "cuOccupancyMaxActiveClusters": (POINTER(c_int), c_void_p, POINTER(_LaunchConfig)),
}
# In the order of `CudaFunctions` in lib/LaunchModule.cpp.
_LAUNCH_FUNCTIONS = (
    "cuLaunchKernelEx",
    "cuTensorMapEncodeTiled",
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
)


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DriverError(f"the NVIDIA driver cannot be loaded: {error}") from None
    for name in (*_PROTOTYPES, *_LAUNCH_FUNCTIONS):
        if not hasattr(library, name):
            raise DriverError(f"the NVIDIA driver lacks {name}; tilec needs one for CUDA 12 or later")
    for name, argument_types in _PROTOTYPES.items():
        getattr(library, name).argtypes = argument_types
    return library


def error(status: int, action: str) -> DriverError:
    """The exception for a status that the driver returned."""
    name, text = c_char_p(), c_char_p()
    _library().cuGetErrorName(status, byref(name))
    _library().cuGetErrorString(status, byref(text))
    reason = f"{name.value.decode()} ({(text.value or b'').decode()})" if name.value else f"status {status}"
    return DriverError(f"{action} failed: {reason}")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise error(status, name)


def _query(result_type: Any, name: str, *arguments: Any) -> int:
    """Calls a function whose first parameter receives its result."""
    result = result_type()
    _call(name, byref(result), *arguments)
    return result.value or 0


def _addresses(*names: str) -> list[int]:
    return [ctypes.cast(getattr(_library(), name), c_void_p).value or 0 for name in names]


@functools.cache
def launch_functions() -> list[int]:
    return _addresses(*_LAUNCH_FUNCTIONS)


def stream_functions() -> list[int]:
    """In the order of `StreamFunctions` in lib/LaunchModule.cpp."""
    return _addresses("cuStreamIsCapturing", "cuStreamGetId")


@functools.cache
def device_count() -> int:
    """The number of GPUs, which is 0 where there is no working driver."""
    try:
        _call("cuInit", 0)
        return _query(c_int, "cuDeviceGetCount")
    except DriverError:
        return 0


class Gpu:
    """One device, used through its primary context, which PyTorch and other libraries share."""

    def __init__(self, number: int) -> None:
        _call("cuInit", 0)
        self._handle = _query(c_int, "cuDeviceGet", number)
        name = ctypes.create_string_buffer(256)
        _call("cuDeviceGetName", name, len(name), self._handle)
        self.name = name.value.decode()
        self.capability = 10 * self._attribute(_CAPABILITY_MAJOR) + self._attribute(_CAPABILITY_MINOR)
        self.multiprocessors = self._attribute(_MULTIPROCESSOR_COUNT)
        self.shared_bytes = self._attribute(_MAX_SHARED_PER_BLOCK_OPTIN)
        # Before CUDA 12.3 a captured graph has no edge for a launch that begins early.
        self.begins_early = _query(c_int, "cuDriverGetVersion") >= 12030
        # Modules are never unloaded, since a captured graph may outlive the kernel object that it launches.
        self._modules: dict[bytes, int] = {}
        self._lock = threading.Lock()

    def _attribute(self, attribute: int) -> int:
        return _query(c_int, "cuDeviceGetAttribute", attribute, self._handle)

    @functools.cached_property
    def context(self) -> int:
        return _query(c_void_p, "cuDevicePrimaryCtxRetain", self._handle)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        # A kernel's first call may come during graph capture, whose default mode forbids some set-up calls.
        mode = c_int(_CAPTURE_MODE_RELAXED)
        with contextlib.ExitStack() as undo:
            _call("cuCtxPushCurrent_v2", self.context)
            undo.callback(_library().cuCtxPopCurrent_v2, byref(c_void_p()))
            _call("cuThreadExchangeStreamCaptureMode", byref(mode))
            undo.callback(_library().cuThreadExchangeStreamCaptureMode, byref(mode))
            yield

    def load(self, image: bytes, entry: str, shared_bytes: int, cluster: tuple[int, int, int]) -> int:
        """A function of a cubin or of PTX text, set up to be launched with this much dynamic shared memory."""
        with self._lock, self._current():
            if image not in self._modules:
                self._modules[image] = _query(c_void_p, "cuModuleLoadData", image)
            function = _query(c_void_p, "cuModuleGetFunction", self._modules[image], entry.encode())
            needed = shared_bytes + _query(c_int, "cuFuncGetAttribute", _FUNCTION_STATIC_SHARED, function)
            if needed > self.shared_bytes:
                raise ValueError(
                    f"{entry} needs {needed} bytes of shared memory, but {self.name} allows {self.shared_bytes}"
                )
            if shared_bytes > _query(c_int, "cuFuncGetAttribute", _FUNCTION_MAX_DYNAMIC_SHARED, function):
                _call("cuFuncSetAttribute", function, _FUNCTION_MAX_DYNAMIC_SHARED, shared_bytes)
            if math.prod(cluster) > _LARGEST_PORTABLE_CLUSTER:
                _call("cuFuncSetAttribute", function, _FUNCTION_NON_PORTABLE_CLUSTER, 1)
            return function

    def synchronize(self, stream: int) -> None:
        with self._current():
            _call("cuStreamSynchronize", stream)

    def stream_id(self, stream: int) -> int:
        """Unlike a handle, it is never that of another stream. The stream must not be capturing."""
        number = c_uint64()
        with self._current():
            _call("cuStreamGetId", stream, byref(number))
        return number.value

    def capture_of(self, stream: int) -> tuple[int, int] | None:
        """The id of the capture that a stream is in, which no other ever has, and the graph that it builds."""
        status, number, graph = c_int(), c_uint64(), c_void_p()
        with self._current():
            _call("cuStreamGetCaptureInfo_v2", stream, byref(status), byref(number), byref(graph), None, None)
        if status.value not in (_CAPTURE_NONE, _CAPTURE_ACTIVE):
            raise error(_ERROR_CAPTURE_INVALIDATED, "capturing a launch")
        return (number.value, graph.value or 0) if status.value == _CAPTURE_ACTIVE else None

    def call_after_graph(self, graph: int, function: int, argument: int) -> None:
        """Has a C function called once a graph, its copies and its executables are gone, and their launches over."""
        with self._current():
            user_object = _query(c_void_p, "cuUserObjectCreate", argument, function, 1, _USER_OBJECT_NO_DESTRUCTOR_SYNC)
            try:
                _call("cuGraphRetainUserObject", graph, user_object, 1, 0)
            finally:
                _call("cuUserObjectRelease", user_object, 1)

    def allocate(self, size: int) -> int:
        with self._current():
            return _query(c_uint64, "cuMemAlloc_v2", size)

    def allocate_on(self, stream: int, size: int) -> int:
        with self._current():
            return _query(c_uint64, "cuMemAllocAsync", size, stream)

    def free_on(self, stream: int, address: int) -> None:
        with self._current():
            _call("cuMemFreeAsync", address, stream)

    def clear_on(self, stream: int, address: int, size: int) -> None:
        with self._current():
            _call("cuMemsetD8Async", address, 0, size, stream)

    def clear_now(self, address: int, size: int) -> None:
        self.clear_on(self._own_stream, address, size)
        self.synchronize(self._own_stream)

    @functools.cached_property
    def _own_stream(self) -> int:
        """It is in no capture, and does not wait for the default stream."""
        with self._current():
            return _query(c_void_p, "cuStreamCreate", _STREAM_NON_BLOCKING)

    def resident_blocks(self, function: int, threads: int, shared_bytes: int, cluster: tuple[int, int, int]) -> int:
        """How many blocks of a function the whole device runs at once."""
        with self._current():
            if cluster == (1, 1, 1):
                query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
                return self.multiprocessors * _query(c_int, query, function, threads, shared_bytes)
            attribute = _LaunchAttribute(CLUSTER_DIMENSION_ATTRIBUTE, cluster)
            grid = (cluster[0] * self.multiprocessors, *cluster[1:])
            config = _LaunchConfig(grid, (threads, 1, 1), shared_bytes, None, ctypes.pointer(attribute), 1)
            return math.prod(cluster) * _query(c_int, "cuOccupancyMaxActiveClusters", function, byref(config))


@functools.cache
def gpu(number: int) -> Gpu:
    return Gpu(number)
