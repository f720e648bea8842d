"""Compiles CUTLASS's GEMM, for the count of its inner loop."""

import importlib.metadata
import shutil
import subprocess
import tempfile
from pathlib import Path

NEEDS = "nvcc 12.8 or later, and CUTLASS's headers: pip install --no-deps nvidia-cutlass"


def _package():
    return next(iter(importlib.metadata.distributions(name="nvidia-cutlass")), None)


def is_available():
    return _package() is not None and shutil.which("nvcc") is not None


def compiled(name, target, size, tile, stages, threads):
    """Its sizes are those of the call, and its threads its own choice."""
    macros = [*(f"TILE_{axis}={extent}" for axis, extent in zip("MNK", tile)), f"STAGES={stages}", "NDEBUG"]
    macros += ["TENSOR_MEMORY"] * (target.name == "sm_100a")
    headers = _package().locate_file("cutlass_library/source/include")
    options = ["-std=c++17", "--expt-relaxed-constexpr", "-w", f"-arch={target.name}", f"-I{headers}", "-cubin"]
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        source = Path(__file__).with_name("cutlass_gemm.cu")
        subprocess.run(["nvcc", *options, *(f"-D{each}" for each in macros), source, "-o", file.name], check=True)
        return {"cubin": Path(file.name).read_bytes()}
