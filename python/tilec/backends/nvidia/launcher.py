"""Prepares launches on NVIDIA GPUs. `tilec.runtime.devices` lists what the runtime expects of this module."""

from __future__ import annotations

import functools
import importlib.metadata
import math
import re
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import unquote

from tilec._launch import CudaLaunch
from tilec.backends.nvidia import driver, toolkit
from tilec.backends.nvidia.foreign import clang
from tilec.backends.nvidia.target import JETSONS, TARGETS, match, stand_in_for
from tilec.backends.nvidia.workspaces import workspaces_of
from tilec.errors import DriverError
from tilec.plan import Binary, LaunchPlan, TensorMapPlan, WorkspacePlan, evaluate

if TYPE_CHECKING:
    from tilec.target import Target

# DLPack's device memory and managed memory.
DEVICE_TYPES = (2, 13)
FALLBACK_TARGET = "sm_90a"

# The tensor map type for padded 4-bit elements, which needs twice the usual alignment.
_PADDED_TYPE = 14
# The bits of an element, by `CUtensorMapDataType`.
_MAP_ELEMENT_BITS = (8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 4, 6)
_SMALL_TENSOR_BYTES, _LARGE_TENSOR_BIT = 128 * 1024, 1 << 21
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_AS_IN_A_URL = {"\\\\": "%5C", "\\": "%", "%": "%25"}
_SIMULATED_MULTIPROCESSORS = 4
# `CUlaunchAttributeID`.
_COOPERATIVE_ATTRIBUTE = 2
_PROGRAMMATIC_SERIALIZATION_ATTRIBUTE = 6


@functools.cache
def assembler_identity() -> str:
    """The version of the package that holds ptxas and libdevice, or else what a toolkit's ptxas says of itself."""
    installed = next((each.version for each in importlib.metadata.distributions(name="nvidia-cuda-nvcc-cu12")), "")
    return installed or toolkit.assembler_version()


def sources_identity(ir: str, target: Target, flags: Sequence[str]) -> str:
    """Changes with the C++ compiler, and with each file that the sources in traced IR include."""
    lists = re.findall(r'tile\.sources = \[((?:"[^"]*",? ?)*)\]', ir)
    # In a string, MLIR writes a backslash twice, and any other byte that needs it as two hexadecimal digits.
    texts = (text for each in lists for text in re.findall(r'"([^"]*)"', each))
    sources = (unquote(re.sub(r"\\\\|\\|%", lambda found: _AS_IN_A_URL[found[0]], text)) for text in texts)
    return clang.digest(clang.joined(list(dict.fromkeys(sources))), TARGETS[target.name], flags)


def _torch_cuda() -> Any:
    """`torch.cuda`, if the caller is using it."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None


def current_device() -> int | None:
    if not driver.device_count():
        return None
    return int(cuda.current_device()) if (cuda := _torch_cuda()) else 0


def current_stream(number: int) -> int:
    return int(cuda.current_stream(number).cuda_stream) if (cuda := _torch_cuda()) else 0


def multiprocessors(number: int) -> int:
    return driver.gpu(number).multiprocessors if driver.device_count() else _SIMULATED_MULTIPROCESSORS


def runs(target: Target, number: int) -> bool:
    return TARGETS[target.name].runs_on(driver.gpu(number).capability)


def device_name(number: int) -> str:
    return driver.gpu(number).name


def synchronize(number: int, stream: int) -> None:
    driver.gpu(number).synchronize(stream)


def target_of(number: int) -> str | Target:
    gpu = driver.gpu(number)
    if own := match(f"sm_{gpu.capability}"):
        return own.name
    if portable := stand_in_for(gpu.capability, gpu.shared_bytes):
        return portable
    raise DriverError(f"{gpu.name} is sm_{gpu.capability}, and tilec needs sm_70 or later")


def grid_of(launch: LaunchPlan, arguments: Sequence[int], resident_blocks: int) -> tuple[int, int, int] | None:
    """The grid of a call, or None if it is empty."""
    x, y, z = grid = [evaluate(extent, arguments, resident_blocks) for extent in launch.grid]
    if min(grid) <= 0:
        return None
    for axis, extent, largest, step in zip("xyz", grid, _LARGEST_GRID, launch.cluster):
        if extent > largest:
            raise ValueError(f"{launch.entry} needs {extent} blocks along {axis}, but a grid has at most {largest}")
        if extent % step:
            raise ValueError(f"{launch.entry} has {extent} blocks along {axis}, which clusters of {step} do not divide")
    return x, y, z


def map_extents(plan: TensorMapPlan, arguments: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The sizes and byte strides of a tensor map in a call."""
    sizes = tuple(evaluate(size, arguments) for size in plan.sizes)
    return sizes, tuple(evaluate(stride, arguments) for stride in plan.byte_strides)


def _fits(plan: TensorMapPlan, arguments: Sequence[int]) -> bool:
    sizes, strides = map_extents(plan, arguments)
    alignment = 32 if plan.data_type == _PADDED_TYPE else 16
    # The driver takes sizes up to 2^32, but the coordinates of a copy are signed 32-bit numbers.
    return (
        arguments[plan.argument] % alignment == 0
        and all(0 < size <= 2**31 - box for size, box in zip(sizes, plan.box))
        and all(0 < stride < 2**40 and stride % alignment == 0 for stride in strides)
    )


def _wrong_bits(gpu: driver.Gpu, plan: TensorMapPlan, sizes: Sequence[int], strides: Sequence[int]) -> int:
    """The bits that a driver may wrongly set in a tensor map's second word, after which Blackwell faults now and then.

    CUTLASS and Triton clear this one for drivers up to CUDA 13.1. NVIDIA's notes still list the fault for driver 595,
    and a sound driver leaves the bit clear, so the version is not asked. Its meaning is known only for Blackwell.
    """
    last = (sizes[0] - 1) * _MAP_ELEMENT_BITS[plan.data_type] // 8
    last += sum((size - 1) * stride for size, stride in zip(sizes[1:], strides))
    return _LARGE_TENSOR_BIT if 100 <= gpu.capability < 130 and last + 1 < _SMALL_TENSOR_BYTES else 0


def unfit_arguments(binary: Binary, arguments: Sequence[int]) -> frozenset[int]:
    """The tensors whose tensor maps cannot be encoded for this call."""
    return frozenset(
        parameter.argument
        for launch in binary.launches
        if grid_of(launch, arguments, math.prod(launch.cluster))
        for parameter in launch.parameters
        if isinstance(parameter, TensorMapPlan) and not _fits(parameter, arguments)
    )


def _image(binary: Binary, target: Target, gpu: driver.Gpu) -> bytes:
    if not TARGETS[target.name].runs_on(gpu.capability):
        raise ValueError(f"a kernel for {target.name} cannot run on {gpu.name}, which is sm_{gpu.capability}")
    # Machine code runs within one generation. For any other chip the driver assembles the PTX.
    chips = {gpu.capability, target.capability}
    native = len(chips) == 1 or (gpu.capability // 10 == target.capability // 10 and chips.isdisjoint(JETSONS))
    image = binary.asm["cubin" if native and "cubin" in binary.asm else "ptx"]
    return image.encode() if isinstance(image, str) else image


def prepare(
    binary: Binary, target: Target, number: int, arguments: Sequence[int], slots: Mapping[int, int]
) -> list[Callable[[list[Any], int], int]]:
    """A function for each launch, from a call's list of values and its stream to the driver's status.

    `slots` says where in that list an argument is. Any other argument has the same value in every such call.
    """
    gpu = driver.gpu(number)
    image = _image(binary, target, gpu)
    launches = []
    for plan in (each.for_call(arguments) for each in binary.launches):
        function = gpu.load(image, plan.entry, plan.shared_bytes, plan.cluster)
        resident_blocks = gpu.resident_blocks(function, plan.threads, plan.shared_bytes, plan.cluster)
        if not resident_blocks:
            raise ValueError(f"{gpu.name} lacks the registers or shared memory to run a block of {plan.entry}")
        grid = grid_of(plan, arguments, resident_blocks)
        if grid is None:
            continue
        block = (plan.threads, 1, 1)
        launch = CudaLaunch(driver.launch_functions(), gpu.context, function, grid, block, plan.shared_bytes)
        if plan.cluster != (1, 1, 1):
            launch.add_attribute(driver.CLUSTER_DIMENSION_ATTRIBUTE, struct.pack("3I", *plan.cluster))
        if plan.cooperative:
            if math.prod(grid) > resident_blocks:
                raise ValueError(
                    f"{plan.entry} uses T.sync_grid, so its {math.prod(grid)} blocks must run at once, "
                    f"but {gpu.name} holds {resident_blocks}"
                )
            launch.add_attribute(_COOPERATIVE_ATTRIBUTE, struct.pack("i", 1))
        if plan.dependent and gpu.begins_early:
            launch.add_attribute(_PROGRAMMATIC_SERIALIZATION_ATTRIBUTE, struct.pack("i", 1))
        for parameter in plan.parameters:
            if isinstance(parameter, TensorMapPlan):
                sizes, strides = map_extents(parameter, arguments)
                layout = (
                    parameter.box,
                    parameter.swizzle,
                    parameter.l2_promotion,
                    _wrong_bits(gpu, parameter, sizes, strides),
                )
                launch.add_tensor_map(slots[parameter.argument], parameter.data_type, sizes, strides, *layout)
            elif isinstance(parameter, WorkspacePlan):
                workspaces = workspaces_of(gpu, parameter.zeroed)
                launch.add_workspace(driver.stream_functions(), workspaces.kept, workspaces.provide, parameter.bytes)
            elif parameter in slots:
                launch.add_value(slots[parameter])
            else:
                launch.add_constant(arguments[parameter])
        launches.append(launch.launch)
    return launches


def raise_for(status: int, name: str) -> NoReturn:
    raise driver.error(status, f"launching {name}")
