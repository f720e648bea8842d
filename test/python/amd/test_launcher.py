"""What reaches the HIP runtime. A stub that is built from HIP's header stands in for it, and CPU tensors for the GPU's.

The stub's launch takes the parameters apart by the code object's metadata, as the runtime does, and simulates them.
"""

import ctypes
import importlib.util
import re
import shutil
import subprocess
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from amd.launching import needs_llvm
from tilec.backends.amd import driver, launcher
from tilec.backends.amd.messages import PRINTED
from tilec.backends.amd.toolchain import find_toolchain
from tilec.errors import DriverError
from tilec.runtime.devices import choose_target
from tilec.sim import GlobalBuffer, Launch, run_amdgcn

pytestmark = needs_llvm
STREAM = 0x7F00_0000_5000


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    triton = importlib.util.find_spec("triton")
    if triton is None or not shutil.which("c++"):
        pytest.skip("needs a C++ compiler, and the HIP headers that come with Triton")
    # It stays loaded, so under the runtime's own name later tests would find a GPU.
    library = tmp_path_factory.mktemp("hip") / "hip_stub.so"
    headers, names = Path(triton.origin).parent / "backends/amd/include", (f"DESCRIBE({n})" for n in driver.PROTOTYPES)
    flags = ["-std=c++17", "-shared", "-fPIC", "-D__HIP_PLATFORM_AMD__", f"-DFUNCTIONS={' '.join(names)}"]
    subprocess.run(["c++", *flags, "-I", headers, Path(__file__).parent / "hip_stub.cpp", "-o", library], check=True)
    return library


def metadata_of(hsaco, entry, folder):
    (folder / "loaded.hsaco").write_bytes(hsaco)
    notes = find_toolchain().run("llvm-readelf", "--notes", folder / "loaded.hsaco")
    text = next(part for part in notes.split("\n  - .") if re.search(rf"\.name: +{entry}\n", part))
    found = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(\w+)", text)
    facts = {key: int(number) for key, number in re.findall(r"\n    \.(\w+): +(\d+)", text)}
    arguments = [(int(offset), int(size), kind) for offset, size, kind in found if not kind.startswith("hidden")]
    return SimpleNamespace(arguments=arguments, chip=re.search(r"amdhsa\.target: .*--(\w+)", notes)[1], **facts)


@pytest.fixture
def hip(stub, monkeypatch, tmp_path):
    """`hip.call(kernel, *arguments)` launches, and `hip.launches` records what the runtime got."""
    hip = SimpleNamespace(launches=[], status=0, failures=[], folder=tmp_path)

    def simulate(image, entry, shape, device, stream, parameters, cooperative):
        hsaco = hip.kernel.asm["hsaco"]
        assert ctypes.string_at(image, len(hsaco)) == hsaco
        metadata, grid, block = metadata_of(hsaco, entry.decode(), tmp_path), tuple(shape[:3]), tuple(shape[3:6])
        assert block[0] == metadata.max_flat_workgroup_size and metadata.group_segment_fixed_size == 0
        values = [ctypes.string_at(parameters[n], size) for n, (_, size, _) in enumerate(metadata.arguments)]
        record = {"grid": grid, "device": device, "stream": stream, "cooperative": cooperative}
        hip.launches.append(SimpleNamespace(metadata=metadata, **record))
        log = np.ctypeslib.as_array(POINTER(ctypes.c_uint8).in_dll(driver.library(), "printed_log"), (1 << 22,))
        buffers = [GlobalBuffer("tensor", tensor.view(-1).view(torch.uint8).numpy()) for tensor in hip.tensors]
        launch = Launch(entry.decode(), grid, block, values, [*buffers, GlobalBuffer(f"@{PRINTED}", log)], shape[6])
        if hip.tensors:
            run_amdgcn(hip.kernel.asm["llir"], metadata.chip, launch)

    @CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(c_uint), c_int, c_void_p, POINTER(c_void_p), c_bool)
    def on_launch(*arguments):
        try:
            simulate(*arguments)
        except Exception as failure:
            hip.failures.append(failure)
        return hip.status

    def call(kernel, *arguments, simulated=True):
        hip.kernel, hip.tensors = kernel, [each for each in arguments if simulated and isinstance(each, torch.Tensor)]
        kernel(*arguments)
        assert not hip.failures

    def forget():
        for cached in (driver.library, driver.device_count, driver.gpu):
            cached.cache_clear()

    forget()
    monkeypatch.delenv("TILEC_SIMULATE", raising=False)
    monkeypatch.setattr(driver, "_candidates", lambda: iter([str(stub)]))
    monkeypatch.setattr(launcher, "DEVICE_TYPES", (1,))
    monkeypatch.setattr(launcher, "current_stream", lambda number: STREAM)
    c_void_p.in_dll(driver.library(), "on_launch").value = ctypes.cast(on_launch, c_void_p).value
    hip.call = call
    yield hip
    driver.library().hipSetDevice(0)
    forget()


def test_the_calls_and_numbers_are_those_of_the_header(hip):
    library, letters = driver.library(), {c_int: "i", c_uint: "u", c_size_t: "z"}
    library.declarations.restype = c_char_p
    declared = dict(line.split() for line in library.declarations().decode().splitlines())
    assert declared == {name: "".join(letters.get(t, "p") for t in types) for name, types in driver.PROTOTYPES.items()}
    numbers = [driver.MULTIPROCESSOR_COUNT, driver.MAX_SHARED_PER_BLOCK, driver.CAPTURE_MODE_RELAXED]
    assert list((c_int * 5).in_dll(library, "facts")) == [*numbers, driver.PROPERTIES_BYTES, driver.ARCHITECTURE_OFFSET]


def test_the_device_chooses_the_target(hip):
    assert choose_target("hip").name == "gfx942"
    driver.call("hipSetDevice", 1)
    assert (choose_target("hip").name, launcher.device_name(1), launcher.multiprocessors(1)) == ("gfx1201", "a stub", 3)


def mixed(chip="gfx942"):
    n = T.dynamic("n")

    @T.prim_func
    def mixed(
        X: T.Tensor((n,), "float64"),
        a: T.int8,
        b: T.int64,
        c: T.float16,
        d: T.float32,
        Y: T.Tensor((n,), "float64"),
        e: T.bool,
    ):
        with T.Kernel(T.ceildiv(n, 64), threads=64) as block:
            staged = T.alloc_shared((64,), "float64")
            T.copy(X[block * 64], staged)
            for i in T.Parallel(64):
                Y[block * 64 + i] = staged[i] * a + b + T.float64(c) * d + T.if_then_else(e, 0.5, 0)

    return tilec.compile(mixed, target=chip)


def test_parameters_lie_as_the_metadata_says(hip):
    kernel = mixed()
    for size, a, e in ((100, -3, True), (100, 5, False), (130, 7, True), (0, 1, True)):
        X, Y = torch.randn(size, dtype=torch.float64), torch.full((size,), torch.nan, dtype=torch.float64)
        hip.call(kernel, X, a, -(2**40), 1.5, -0.25, Y, e)
        torch.testing.assert_close(Y, X * a - 2**40 - 0.375 + 0.5 * e, rtol=0, atol=1e-3)
    assert [(each.grid, each.stream) for each in hip.launches] == [((n, 1, 1), STREAM) for n in (2, 2, 3)]
    offsets, sizes, kinds = zip(*hip.launches[0].metadata.arguments)
    assert (offsets, sizes) == ((0, 8, 16, 24, 28, 32, 40, 44), (8, 1, 8, 2, 4, 8, 1, 4))
    assert [n for n, kind in enumerate(kinds) if kind == "global_buffer"] == [0, 5]
    assert hip.launches[0].metadata.wavefront_size == 64


def test_a_launch_goes_to_its_tensors_device_and_leaves_the_current_one(hip):
    driver.call("hipSetDevice", 1)
    hip.call(mixed(), torch.zeros(8).double(), 1, 1, 1, 1, torch.zeros(8).double(), True)
    assert (hip.launches[0].device, launcher.current_device()) == (0, 1)


def test_failures_name_their_cause(hip):
    arguments = torch.zeros(8).double(), 1, 1, 1, 1, torch.zeros(8).double(), True
    with pytest.raises(ValueError, match="a kernel for gfx1100 cannot run on a stub, which is gfx942"):
        hip.call(mixed("gfx1100"), *arguments)
    hip.status = 719
    with pytest.raises(DriverError, match=r"launching mixed failed: launch failure \(status 719\)"):
        hip.call(mixed(), *arguments)


def test_a_grid_that_synchronizes_is_launched_cooperatively_if_it_fits(hip):
    @T.prim_func
    def together(X: T.Tensor((1,), "int32"), blocks: T.int32):
        with T.Kernel(blocks):
            T.sync_grid()
            X[0] = 1

    kernel, X = tilec.compile(together, target="gfx942"), torch.zeros(1, dtype=torch.int32)
    hip.call(kernel, X, 6, simulated=False)
    assert (hip.launches[-1].cooperative, hip.launches[-1].grid) == (True, (6, 1, 1))
    with pytest.raises(ValueError, match="its 7 blocks must run at once, but a stub holds 6"):
        hip.call(kernel, X, 7, simulated=False)


def test_what_a_kernel_prints_comes_out_once(hip, capsys):
    @T.prim_func
    def hello(X: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            T.print(X[0])

    kernel = tilec.compile(hello, target="gfx942")
    for number in (-4, 5):
        hip.call(kernel, torch.tensor([number], dtype=torch.int32))
        assert capsys.readouterr().out == f"block (0, 0, 0) thread (0, 0, 0): {number}\n"
    assert PRINTED in find_toolchain().run("llvm-nm", "--dynamic", hip.folder / "loaded.hsaco")
