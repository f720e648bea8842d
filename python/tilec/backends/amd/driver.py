"""The HIP runtime, through ctypes. Nothing is loaded until a GPU is asked for."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import threading
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

from tilec.errors import DriverError

# The numbers and offsets are those of hip_runtime_api.h.
MULTIPROCESSOR_COUNT = 63
MAX_SHARED_PER_BLOCK = 74
CAPTURE_MODE_RELAXED = 2
PROPERTIES_BYTES, ARCHITECTURE_OFFSET = 1472, 1160

_LAUNCH = (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p))
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "hipGetDeviceCount": (POINTER(c_int),),
    "hipGetDevice": (POINTER(c_int),),
    "hipSetDevice": (c_int,),
    "hipDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "hipGetDevicePropertiesR0600": (c_void_p, c_int),
    "hipThreadExchangeStreamCaptureMode": (POINTER(c_int),),
    "hipModuleLoadData": (POINTER(c_void_p), c_char_p),
    "hipModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "hipModuleGetGlobal": (POINTER(c_void_p), POINTER(c_size_t), c_void_p, c_char_p),
    "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor": (POINTER(c_int), c_void_p, c_int, c_size_t),
    "hipModuleLaunchKernel": (*_LAUNCH, POINTER(c_void_p)),
    "hipModuleLaunchCooperativeKernel": _LAUNCH,
    "hipMemsetAsync": (c_void_p, c_int, c_size_t, c_void_p),
    "hipMemcpyDtoH": (c_void_p, c_void_p, c_size_t),
    "hipStreamSynchronize": (c_void_p,),
    "hipGetErrorString": (c_int,),
}


def _candidates() -> Iterator[str]:
    # PyTorch brings its own copy, and streams mean nothing to any other.
    with contextlib.suppress(OSError):
        yield from re.findall(r"(?m) (/.*/libamdhip64[^/]*)$", Path("/proc/self/maps").read_text(errors="replace"))[:1]
    yield from ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6")
    yield os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib", "libamdhip64.so")


@functools.cache
def library() -> ctypes.CDLL:
    for candidate in _candidates():
        with contextlib.suppress(OSError):
            return _declared(ctypes.CDLL(candidate))
    raise DriverError("the HIP runtime, libamdhip64.so, cannot be loaded; install ROCm, or set ROCM_PATH")


def _declared(runtime: ctypes.CDLL) -> ctypes.CDLL:
    for name, argument_types in PROTOTYPES.items():
        if not hasattr(runtime, name):
            raise DriverError(f"the HIP runtime lacks {name}; tilec needs ROCm 6 or later")
        getattr(runtime, name).argtypes = argument_types
    runtime.hipGetErrorString.restype = c_char_p
    return runtime


def error(status: int, action: str) -> DriverError:
    """The exception for a status that the runtime returned."""
    return DriverError(f"{action} failed: {(library().hipGetErrorString(status) or b'').decode()} (status {status})")


def call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), name)(*arguments):
        raise error(status, name)


def query(result_type: Any, name: str, *arguments: Any) -> int:
    """Calls a function whose first parameter receives its result."""
    result = result_type()
    call(name, byref(result), *arguments)
    return result.value or 0


@functools.cache
def device_count() -> int:
    """The number of GPUs, which is 0 where there is no working runtime."""
    try:
        return query(c_int, "hipGetDeviceCount")
    except DriverError:
        return 0


class Gpu:
    def __init__(self, number: int) -> None:
        self.number = number
        properties = ctypes.create_string_buffer(PROPERTIES_BYTES)
        call("hipGetDevicePropertiesR0600", properties, number)
        self.name = properties.value.decode()
        self.chip = ctypes.string_at(byref(properties, ARCHITECTURE_OFFSET)).decode().partition(":")[0]
        self.multiprocessors = query(c_int, "hipDeviceGetAttribute", MULTIPROCESSOR_COUNT, number)
        self.shared_bytes = query(c_int, "hipDeviceGetAttribute", MAX_SHARED_PER_BLOCK, number)
        # Modules are never unloaded, since a captured graph may outlive the kernel object that it launches.
        self._modules: dict[bytes, int] = {}
        self.lock = threading.Lock()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        previous = query(c_int, "hipGetDevice")
        if previous == self.number:
            yield
            return
        call("hipSetDevice", self.number)
        try:
            yield
        finally:
            library().hipSetDevice(previous)

    @contextlib.contextmanager
    def _setting_up(self) -> Iterator[None]:
        # A kernel's first call may come during graph capture, whose default mode forbids some set-up calls.
        mode = c_int(CAPTURE_MODE_RELAXED)
        with self.lock, self.current():
            call("hipThreadExchangeStreamCaptureMode", byref(mode))
            try:
                yield
            finally:
                library().hipThreadExchangeStreamCaptureMode(byref(mode))

    def _module(self, image: bytes) -> int:
        if image not in self._modules:
            self._modules[image] = query(c_void_p, "hipModuleLoadData", image)
        return self._modules[image]

    def function(self, image: bytes, entry: str) -> int:
        with self._setting_up():
            return query(c_void_p, "hipModuleGetFunction", self._module(image), entry.encode())

    def variable(self, image: bytes, name: str) -> int:
        with self._setting_up():
            return query(c_void_p, "hipModuleGetGlobal", byref(c_size_t()), self._module(image), name.encode())

    def resident_blocks(self, function: int, threads: int, shared_bytes: int) -> int:
        """How many blocks of a function the whole device runs at once."""
        name = "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"
        with self._setting_up():
            return self.multiprocessors * query(c_int, name, function, threads, shared_bytes)


@functools.cache
def gpu(number: int) -> Gpu:
    return Gpu(number)
