"""A sample of the operators of real libraries, unedited. test/clients/operators.py runs them all."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LIBRARIES = ROOT / "build" / "operators"
QUICK = {
    "tileops": "^(LayerNorm|BMM)$",
    "tile_kernels": "^topk_gate$",
    "fla": "^rwkv6_intra$",
    "flash_qla": "^delta_rule/forward$",
}
SLOWER = {
    "tileops": "^(Maximum|Var|Cumsum|GEMM|MoEPermuteAlign)$",
    "tile_kernels": "^(per_token_cast|mhc_post_fwd)$",
    "fla": "^(sinkhorn|parallel_attn)$",
}

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 11) or not LIBRARIES.exists(), reason="needs Python 3.11, and `make clients`"
)


def output_of(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(LIBRARIES), os.environ.get("PYTHONPATH", "")])}
    # Verifying the IR after each pass would double the time.
    environment |= {"TILEC_VERIFY_EACH": "0", "OMP_NUM_THREADS": "1"}
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("samples", [QUICK, pytest.param(SLOWER, marks=pytest.mark.full)], ids=["quick", "slower"])
def test_a_sample_of_each_library(samples):
    output = output_of(ROOT / "test/clients/operators.py", *samples.values())
    assert all(f"right {library} " in output for library in samples)


@pytest.mark.full
def test_tuned_gemms_compile_at_real_sizes():
    output = output_of(ROOT / "test/clients/compile_workloads.py", "^(GEMM/6|BMM/8)-")
    assert output.count("spilled_bytes=0, local_bytes=0, serializes_gemms=False") == 2


@pytest.mark.full
def test_the_benchmark_compares_two_compilers_and_resumes(tmp_path):
    # Under this command tilec also plays TileLang.
    command = ["-m", "tilec.compat", ROOT / "test/clients/benchmark.py", "--jobs=1", "--output", tmp_path / "all.json"]
    output_of(*command, "--library=tile_kernels", "^topk_gate$")
    later = output_of(*command, "--library=tile_kernels", "^(topk_gate|mhc_sinkhorn_fwd)$")
    assert "right tile_kernels mhc_sinkhorn_fwd" in later and "right tile_kernels topk_gate" not in later
    saved = json.loads((tmp_path / "all.json").read_text())
    first, second = saved["cases"]["tile_kernels"].values()
    assert first["agree"] and first["speed"] == first["tilelang"]["seconds"] / first["tilec"]["seconds"]
    assert saved["summary"]["all"]["geometric mean"] == pytest.approx((first["speed"] * second["speed"]) ** 0.5)
    assert saved["summary"]["all"]["minimum"] == min(first["speed"], second["speed"])
