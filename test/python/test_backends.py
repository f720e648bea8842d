"""A backend is a folder: one can be added from outside the package, and using one imports no other."""

import json
import os
import subprocess
import sys

import pytest

from runtime.programs import needs_cpu_backend
from tilec.backends import register_backend

PROGRAM = """
import sys
import numpy as np
import tilec
import tilec.language as T

tilec.disable_cache()

@T.prim_func
def double(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
    with T.Kernel(1, threads=64):
        for i in T.Parallel(64):
            Y[i] = X[i] * 2

X = np.arange(64, dtype=np.float32)
{use}
assert (Y == 2 * X).all()
print(*sorted({{name.split(".")[2] for name in sys.modules if name.startswith("tilec.backends.")}}))
"""

# It lowers nothing, and runs the one kind of statement that the program has.
TOY = {
    "backend.json": json.dumps(
        {"version": 1, "name": "toy", "kinds": ["toy"], "targets": "toy\\d", "device_types": [1], "rank": 99}
    ),
    "__init__.py": "",
    "target.py": """
from tilec.ir.attributes import get_attr
from tilec.ir.structure import walk
from tilec.plan import Binary
from tilec.target import Target
from tilec.transforms.passes import CLEAN_UP

class Toy(Target):
    backend, dialect, warp_size, role_size = "toy", "toy", 1, 1

    def entry_registers(self, threads, blocks):
        return 0

    def gemm_implementations(self):
        return ()

    def lowering_passes(self):
        return (CLEAN_UP,)

    def assemble(self, module, options):
        (product,), (loop,) = walk(module.operation, "arith.mulf"), walk(module.operation, "tile.parallel")
        factor = get_attr(product.rhs.owner.opview, "value")
        return Binary(self.name, {"listing": f"{loop.extents[0]} {factor}"}, (), {})

TARGETS = {"toy1": Toy("toy1", 1, 0)}
match = TARGETS.get
""",
    "launcher.py": """
import ctypes
import numpy as np

DEVICE_TYPES, FALLBACK_TARGET = (1,), "toy1"
assembler_identity = lambda: ""
current_device = lambda: 0
current_stream = lambda number: 0
target_of = lambda number: "toy1"
unfit_arguments = lambda binary, arguments: frozenset()

def prepare(binary, target, number, arguments, slots):
    size, factor = binary.asm["listing"].split()

    def launch(values, stream):
        array = ctypes.c_float * int(size)
        source, result = (np.ctypeslib.as_array(array.from_address(values[slots[n]])) for n in (0, 1))
        result[:] = source * float(factor)
        return 0

    return [launch]
""",
}


def backends_imported_by(use, folder):
    (folder / "program.py").write_text(PROGRAM.format(use=use))
    environment = {name: value for name, value in os.environ.items() if name not in ("TILEC_TARGET", "TILEC_SIMULATE")}
    done = subprocess.run([sys.executable, folder / "program.py"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(
    ("target", "backend"), [("sm_80", "nvidia"), ("gfx942", "amd"), pytest.param("cpu", "cpu", marks=needs_cpu_backend)]
)
def test_using_one_backend_imports_no_other(target, backend, tmp_path):
    call = "kernel" if backend == "cpu" else "kernel.simulate"
    use = f"kernel = tilec.compile(double, out_idx=[1], target={target!r}); Y = {call}(X)"
    assert backends_imported_by(use, tmp_path) == [backend]


def write_toy(folder, package="toy_backend", **changes):
    (folder / package).mkdir()
    for file, text in TOY.items():
        (folder / package / file).write_text(json.dumps(json.loads(text) | changes) if file == "backend.json" else text)


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_backend_registers_from_outside_the_package(is_installed, tmp_path):
    write_toy(tmp_path)
    use = "Y = tilec.compile(double, out_idx=[1], target='toy1')(X)"
    if is_installed:
        (tmp_path / "toy-1.dist-info").mkdir()
        (tmp_path / "toy-1.dist-info" / "METADATA").write_text("Name: toy\nVersion: 1\n")
        (tmp_path / "toy-1.dist-info" / "entry_points.txt").write_text("[tilec.backends]\ntoy = toy_backend\n")
    else:
        use = f"from tilec.backends import register_backend; register_backend('toy_backend'); {use}"
    assert backends_imported_by(use, tmp_path) == []


@pytest.mark.parametrize(
    ("package", "changes", "message"),
    [
        ("newer", {"version": 2}, "it has format version 2, and this tilec reads 1"),
        ("rival", {"name": "amd"}, "tilec.backends.amd is already the backend 'amd'"),
        ("absent", None, "there is no such package"),
        ("json", None, "backend.json does not describe a backend"),
    ],
)
def test_a_package_that_is_no_backend_is_refused(package, changes, message, tmp_path, monkeypatch):
    if changes:
        write_toy(tmp_path, package, **changes)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=message):
        register_backend(package)
