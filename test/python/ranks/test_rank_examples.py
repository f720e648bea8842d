"""The examples that span ranks: in the simulator, as code for a large problem, and between two processes on a GPU."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from ranks.spanning import SMALL, TARGETS, simulate
from tilec import distributed
from tilec.backends.nvidia.target import NvidiaTarget

full = pytest.mark.full


@pytest.mark.parametrize(
    ("target", "ranks"),
    [pytest.param(t, n, marks=[full] * ((t, n) != ("sm_90a", 2))) for t in TARGETS for n in (2, 4, 8)],
)
@pytest.mark.parametrize("example", SMALL)
def test_an_example_is_right_and_raises_no_alarm(example, target, ranks, monkeypatch):
    simulate(example, target, ranks, monkeypatch, **SMALL[example])


@full
@pytest.mark.parametrize("example", SMALL)
def test_an_example_with_its_own_sizes_on_three_ranks_without_a_switch(example, monkeypatch):
    simulate(example, "sm_90a", 3, monkeypatch, multicast=False)


@full
@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("example", ["all_gather_gemm", "gemm_reduce_scatter"])
def test_a_fused_gemm_whose_blocks_pair_up(example, target, monkeypatch):
    monkeypatch.setenv("TILEC_TARGET", target)
    monkeypatch.setattr(NvidiaTarget, "fewest_tiles_to_pair", 2)
    module, sizes = runpy.run_module(example), {"M": 200, "N": 136, "K": 136}
    tiling = {"block_M": 128, "block_N": 128, "stages": 2, "threads": 256}
    function = module.get("all_gather_matmul") or module["matmul_reduce_scatter"]
    assert function.compile(ranks=2, **sizes, **tiling).binary.launches[-1].cluster == (2, 1, 1)
    distributed.simulate(lambda: module["check_rank"](**sizes, **tiling), 2)


def roles_of(ptx):
    """The code of the last kernel's producer, and of its consumers."""
    _, *parts = re.split(r"setmaxnreg\.(dec|inc)", ptx.rpartition(".entry")[2])
    roles = dict(zip(parts[::2], parts[1::2]))
    return roles["dec"], roles["inc"]


def large(example, function, target, monkeypatch, **options):
    monkeypatch.setenv("TILEC_TARGET", target)
    kernel = runpy.run_module(example)[function].compile(N=4096, K=4096, **options)
    assert not kernel.remarks
    assert not any(each.local_bytes or each.serializes_gemms for each in kernel.resources.values())
    return kernel


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("sm_100a", marks=full)])
def test_the_fused_gemms_keep_the_plain_ones_schedule(target, monkeypatch):
    def outline(kernel):
        launch, ptx = kernel.binary.launches[-1], kernel.asm["ptx"]
        rings = {name: size for name, _, size in launch.shared_ranges if name.endswith("_tile")}
        counts = [len(re.findall(pattern, ptx)) for pattern in (r"mma(_async)?\.", r"bulk\.tensor\.\dd\.shared")]
        assert "cp.async.cg" not in ptx and re.search(r"bulk\.tensor\.\dd\.global", ptx)
        assert "resident_blocks" in str(launch.grid) or "try_cancel" in ptx
        return launch.threads, launch.cluster, rings, counts

    plain = large("gemm", "matmul", target, monkeypatch, M=8192)
    gather = large("all_gather_gemm", "all_gather_matmul", target, monkeypatch, M=1024, ranks=8)
    scatter = large("gemm_reduce_scatter", "matmul_reduce_scatter", target, monkeypatch, M=1024, ranks=8)
    assert outline(plain) == outline(gather) == outline(scatter)
    # The consumers leave the flags to a courier, and their tiles go to the owner by TMA.
    assert any("courier" in name for name, *_ in scatter.binary.launches[-1].shared_ranges)
    assert target != "sm_90a" or ".sys" not in roles_of(scatter.asm["ptx"])[1]
    assert "cp.reduce.async.bulk.tensor" in scatter.asm["ptx"]


def test_only_the_producer_waits_for_a_tiles_flag(monkeypatch):
    kernel = large("all_gather_gemm", "all_gather_matmul", "sm_90a", monkeypatch, M=1024, ranks=8, senders=0)
    producer, consumers = roles_of(kernel.asm["ptx"])
    assert re.search(r"(?s)ld\.acquire\.sys.*?fence\.proxy\.async\.global;.*?cp\.async\.bulk\.tensor", producer)
    assert producer.count("fence.proxy.async.global;") == 1
    assert ".sys" not in consumers and "fence.proxy.async.global;" not in consumers


@pytest.mark.gpu
@pytest.mark.parametrize("script", [*(f"examples/{name}.py" for name in SMALL), "test/python/ranks/two_processes.py"])
def test_two_processes(script):
    """They share the GPU if there is only one."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    root = Path(__file__).parents[3]
    ended = subprocess.run([*launcher, root / script], capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stderr[-4000:]
    assert "matches torch.distributed on 2 ranks" in ended.stdout
