"""Launches the PTX of these tests. Everything that depends on where it runs is in `launch`."""

import numpy as np

from tilec.sim import GlobalBuffer, Launch, TensorMap, run_ptx

TENSOR_MAP_TYPES = {"uint8": 0, "uint16": 1, "uint32": 2, "int32": 3, "float16": 6, "float32": 7, "bfloat16": 9}

TEMPLATE = """.version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 smem[];
{declarations}
.visible .entry test({parameters}) {directives}
{{
.reg .pred %p<16>;
.reg .b16 %h<16>;
.reg .b32 %r<160>;
.reg .b64 %rd<32>;
.reg .b32 %t, %block, %smem;
mov.u32 %t, %tid.x;
mov.u32 %block, %ctaid.x;
mov.u32 %smem, smem;
{prologue}
{body}
ret;
}}
"""


def poisoned(shape, dtype):
    return np.full(int(np.prod(shape)) * np.dtype(dtype).itemsize, 0xFF, np.uint8).view(dtype).reshape(shape)


def tensor_map(array, box, **options):
    """`box` is in NumPy's order of axes."""
    options.setdefault("element_strides", (1,) * array.ndim)
    kind = TENSOR_MAP_TYPES[array.dtype.name]
    return TensorMap(kind, array.ctypes.data, array.shape[::-1], array.strides[-2::-1], tuple(box[::-1]), **options)


def launch(ptx, entry, arguments, grid=1, threads=32, shared=0, cluster=1, memory=None, names=(), checks=True):
    """Arguments are arrays, NumPy scalars or tensor maps, by name. `memory` holds the arrays behind tensor maps."""
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    arrays.update(memory or {})
    buffers = [GlobalBuffer(name, array.reshape(-1).view(np.uint8)) for name, array in arrays.items()]
    parameters = [
        value
        if isinstance(value, TensorMap)
        else (np.uint64(value.ctypes.data) if isinstance(value, np.ndarray) else value).tobytes()
        for value in arguments.values()
    ]
    grid, threads, cluster = ((*np.atleast_1d(shape).tolist(), 1, 1)[:3] for shape in (grid, threads, cluster))
    run_ptx(ptx, Launch(entry, grid, threads, parameters, buffers, shared, cluster, names), checks=checks)


def kernel(body, arguments, declarations="", directives=""):
    """Wraps `body` in a kernel, where %name is the address of each argument, %t the thread and %smem shared memory."""
    parameters, prologue = [], []
    for name, value in arguments.items():
        prologue.append(f".reg .b64 %{name};")
        if isinstance(value, TensorMap):
            parameters.append(f".param .align 64 .b8 {name}_param[128]")
            prologue.append(f"mov.b64 %{name}, {name}_param; cvta.param.u64 %{name}, %{name};")
        else:
            parameters.append(f".param .u64 {name}_param")
            prologue.append(f"ld.param.u64 %{name}, [{name}_param];")
    return TEMPLATE.format(
        declarations=declarations,
        parameters=", ".join(parameters),
        directives=directives,
        prologue="\n".join(prologue),
        body=body,
    )


def run(body, arguments, declarations="", directives="", **options):
    launch(kernel(body, arguments, declarations, directives), "test", arguments, **options)
