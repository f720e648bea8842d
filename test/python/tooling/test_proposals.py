"""Tuning without a list, and in buckets. Candidates are run and checked, but the tests say how long each takes."""

import json
import math
import runpy
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import harness
import tilec
import tilec.language as T
from attention import attention
from gemm import matmul
from rms_norm import rms_norm
from runtime.programs import gpu_or_simulator, random  # noqa: F401
from runtime.test_tuning import _quiet_and_modest, disk, searches  # noqa: F401
from tilec.autotuner import trials
from tilec.autotuner.proposals import Proposals
from tilec.autotuner.tunables import tunables
from tilec.backends import resolve_target
from tilec.explain.estimates.counting import workloads_of
from tilec.explain.estimates.timing import seconds_of
from tilec.plan import evaluate

WINNERS = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "tunings.py"))
# Microseconds on an H200, by tile sizes, stages and threads. Attention has 4 sequences and 16 heads.
TIMINGS = json.loads(Path(__file__).with_name("timings.json").read_text())
FULL = pytest.mark.full


def proposals_for(function, target="sm_90a", **sizes):
    """It starts from a poor tiling, so that the function's defaults must earn their place."""
    start = tunables("f", function.signature, function._runtime_parameters, None) | {"threads": 64}
    start |= {"block_M": 32, "block_N": 32} if "block_N" in start else {}

    def recipe_of(values):
        return function.settings.recipe(function.get_tir(**sizes, **values))

    return Proposals(start, recipe_of, resolve_target(target), lambda recipe: {})


def first_round(function, target="sm_90a", **sizes):
    return proposals_for(function, target, **sizes).following([], 0)


def timed_problem(name):
    sizes = [int(each) for each in name.split() if each.isdecimal()]
    timings = {tuple(map(int, tiling.split("/"))): us for tiling, us in TIMINGS[name].items()}
    if "GEMM" in name:
        return matmul, dict(zip("MNK", sizes)), timings
    return attention, heads(sizes[1], sizes[0], "causal" in name) | {"heads": 16, "kv_heads": 16}, timings


@pytest.mark.parametrize("name", TIMINGS)
def test_the_estimates_are_near_the_timings(name):
    (function, sizes, timings), target = timed_problem(name), resolve_target("sm_90a")
    (work,) = workloads_of(function.get_tir(**sizes).ir, target, {}, function is attention)
    tiled = {t: work.tiled(dict(zip(work.products[0].axes, t[:-2])), t[-1], t[-2]) for t in timings}
    errors = [abs(seconds_of(tiled[t], target, target.card) * 1e6 / us - 1) for t, us in timings.items()]
    assert statistics.median(errors) < 0.1


@FULL
@pytest.mark.parametrize("name", TIMINGS)
def test_sixteen_timings_come_within_three_percent_of_a_grid(name):
    """What the grid lacks counts as slow."""
    function, sizes, timings = timed_problem(name)
    proposals, found = proposals_for(function, **sizes), []
    configs = [proposals._start, *proposals.following([], 0)]
    while configs:
        found += [(each, timings.get(tuple(each.values()), 1e6)) for each in configs]
        configs = proposals.following(found, len(found))
    assert len(found) == 16
    assert min(us for _, us in found) <= 1.03 * min(timings.values())


def heads(dim, length, causal=False):
    counts = {"batch": 16384 // length, "heads": 2048 // dim, "kv_heads": 2048 // dim}
    return {**counts, "q_len": length, "kv_len": length, "dim": dim, "causal": causal}


@pytest.mark.parametrize(
    ("function", "problems", "winners"),
    [
        (rms_norm, [{"M": 16384, "N": 8192}], WINNERS["ROWS"]),
        pytest.param(matmul, [{"M": 1024, "N": 14336, "K": 4096}], WINNERS["LARGE_GEMM"], marks=FULL),
        pytest.param(
            matmul,
            [{"M": 128, "N": 14336, "K": 4096}, {"M": 128, "N": 4096, "K": 14336}],
            WINNERS["THIN_GEMM"],
            marks=FULL,
        ),
        *(
            pytest.param(attention, [heads(dim, 8192), heads(dim, 2048, True)], WINNERS["ATTENTION"][dim], marks=FULL)
            for dim in (64, 128, 256)
        ),
    ],
)
def test_the_proposals_have_what_won_on_an_h100(function, problems, winners):
    rounds = [first_round(function, **sizes) for sizes in problems]
    assert all(len(each) <= 12 for each in rounds)
    proposed = [{"block_K": 64} | config for each in rounds for config in each]
    assert [each for each in winners if not any(({"block_K": 64} | each).items() <= c.items() for c in proposed)] == []


@FULL
@pytest.mark.parametrize("target", ["sm_86", "gfx942"])
def test_proposals_fit_other_chips(target):
    sizes = {"M": 4096, "N": 4096, "K": 4096}
    for config in first_round(matmul, target, **sizes)[:2]:
        (resources,) = tilec.compile(matmul.get_tir(**sizes, **config), target=target).resources.values()
        assert not resources.spilled_bytes


@pytest.fixture
def timings(searches, monkeypatch):  # noqa: F811
    """The grid and threads of each candidate that is timed. The fastest has 64 threads, and a grid of four blocks."""
    timed = []

    def time(self, options):
        (launch,) = self._kernel.binary.launches
        arguments = self._kernel._binder.bind(self._given.inputs.restore()).arguments
        timed.append((evaluate(launch.grid[0], arguments), launch.threads))
        return 1 + abs(math.log2(timed[-1][0] / 4)) + abs(math.log2(launch.threads / 64))

    monkeypatch.setattr(trials.Trials, "time", time)
    return timed


def doubling():
    @tilec.jit
    def double(x, factor=2, tile=256, threads=128):
        n = T.dynamic("n")
        x: T.Tensor((n,), T.float32)
        y = T.empty((n,), T.float32)
        with T.Kernel(T.ceildiv(n, tile), threads=threads) as block:
            for i in T.Parallel(tile):
                y[block * tile + i] = factor * x[block * tile + i]
        return y

    return double


@FULL
def test_a_bare_decorator_times_at_most_sixteen_and_remembers(timings, searches, disk):  # noqa: F811
    x, tuned = random(2048), tilec.autotune(doubling())
    assert torch.equal(tuned(x), 2 * x)
    result = tuned.compile(x).tuning
    assert result.trials[0][0] == {"tile": 256, "threads": 128}
    assert len(timings) == len(result.trials) == len({tuple(config.values()) for config, _ in result.trials}) == 16
    assert result.latency == min(latency for _, latency in result.trials)
    leader, _ = min(result.trials[:13], key=lambda trial: trial[1])
    assert len(leader.items() - result.trials[13][0].items()) == 1
    assert tilec.autotune(doubling()).compile(x).config == result.config
    assert searches == ["double"]


@FULL
def test_a_passed_parameter_is_held_and_the_others_are_tuned(timings):
    x, tuned = random(2048), tilec.autotune(doubling())
    assert tuned.compile(x, tile=1024).config == {"threads": 64}
    assert {grid for grid, _ in timings} == {2}
    assert tuned.compile(x, tile=64, threads=32).config is None


def test_values_that_change_the_result_are_dropped_however_many_agree(timings):
    @tilec.autotune(tune=["limit"])
    @tilec.jit
    def clamp(x, limit=1):
        x: T.Tensor((64,), T.float32)
        y = T.empty((64,), T.float32)
        with T.Kernel(1, threads=32 * min(limit, 2)):
            for i in T.Parallel(64):
                y[i] = T.min(x[i], limit)
        return y

    x = random(64).clamp(max=2)
    with pytest.warns(UserWarning, match="5 candidates of clamp disagree"):
        assert torch.equal(clamp(x), x.clamp(max=1))


@FULL
def test_values_that_change_the_tensors_are_not_proposed(timings):
    @tilec.autotune
    @tilec.jit(out_idx=-1)
    def maxima(block_N=32, threads=32):
        @T.prim_func
        def program(x: T.Tensor((128,), T.float32), y: T.Tensor((128 // block_N,), T.float32)):
            with T.Kernel(128 // block_N, threads=threads) as block:
                tile, largest = T.alloc_fragment((block_N,), T.float32), T.alloc_fragment((1,), T.float32)
                T.copy(x[block * block_N], tile)
                T.reduce_max(tile, largest, dim=0)
                T.copy(largest, y[block])

        return program

    assert {config["block_N"] for config, _ in maxima().tuning.trials} == {32}
    assert maxima().config["threads"] == 64


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tune": ["x"]}, "'x', which is no compile-time parameter"),
        ({"tune": ["tile"], "configs": [{}]}, "takes no `tune`"),
        ({"buckets": {"n": (64, 16)}}, "rising whole numbers"),
        ({"buckets": "m"}, "'m', which is no T.dynamic"),
        ({"buckets": "n", "supply_prog": list}, "no supply_prog"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        tilec.autotune(**options)(doubling())(random(8))


def test_a_function_without_usual_names_is_asked_for_them():
    with pytest.raises(ValueError, match="say which to tune"):
        tilec.autotune(tilec.jit(lambda block_size=128: None))()


TILES = [{"tile": 32}, {"tile": 256}]


def test_each_bucket_is_tuned_once(timings, searches, disk):  # noqa: F811
    tuned = tilec.autotune(configs=TILES, buckets="n")(doubling())
    for size in (100, 128, 65, 1000, 600):
        x = random(size)
        assert torch.equal(tuned(x), 2 * x)
    assert tuned.compile(x).choices == {(128,): {"tile": 32}, (1024,): {"tile": 256}}
    assert tilec.autotune(configs=TILES, buckets="n")(doubling()).compile(x).tune(n=70).config == {"tile": 32}
    assert len(searches) == 2
    assert torch.equal(tuned.simulate(x, 3), 3 * x)
    assert len(searches) == 3


@FULL
def test_a_scalar_picks_a_bucket(timings):
    @tilec.autotune(configs=TILES, buckets={"count": (200,)})
    @tilec.jit
    def make(tile=32):
        @T.prim_func
        def increment(x: T.Tensor((1024,), T.float32), count: T.int32):
            with T.Kernel(T.ceildiv(count, tile), threads=64) as block:
                for i in T.Parallel(tile):
                    if block * tile + i < count:
                        x[block * tile + i] += 1

        return increment

    x = random(1024)
    expected = x.clone()
    for count in (128, 1000, 200):
        make()(x, count)
        expected[:count] += 1
    assert torch.equal(x, expected)
    assert make().choices == {(200,): {"tile": 32}, (math.inf,): {"tile": 256}}


_WITHOUT_THE_COMPILER = """
import sys, numpy as np, tilec
kernel = tilec.load(sys.argv[1])
for size in (5, 128, 1000, 5000):
    x = np.random.rand(size).astype(np.float32)
    assert (kernel.simulate(x) == 2 * x).all()
    print(tilec.plan.evaluate(kernel.select(x).binary.launches[0].grid[0], [0, 0, 1024]))
print(list(kernel.choices.items()), "tilec._mlir" in sys.modules)
"""


@FULL
def test_an_export_picks_among_its_choices_without_the_compiler(timings, tmp_path):
    kernel = tilec.autotune(configs=TILES, buckets={"n": (16, 128, 512, 1024)})(doubling()).compile(random(1))
    with pytest.raises(ValueError, match="no choice to export yet"):
        tilec.export(kernel, tmp_path / "double")
    kernel.tune(n=128)
    kernel.tune(n=1024)
    tilec.export(kernel, tmp_path / "double")
    printed = subprocess.check_output([sys.executable, "-c", _WITHOUT_THE_COMPILER, tmp_path / "double"], text=True)
    assert printed.splitlines() == ["32", "32", "4", "4", "[((128,), {'tile': 32}), ((1024,), {'tile': 256})] False"]
    x = torch.randn(700)
    assert torch.equal(harness.run(tilec.load(tmp_path / "double"), x), 2 * x)


@FULL
def test_buckets_work_under_torch_compile(timings):
    tuned = tilec.autotune(configs=TILES, buckets="n")(doubling())
    compiled = torch.compile(lambda x: tuned(x) + 1, backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (100, 1000):
        x = random(size)
        assert torch.equal(compiled(x), 2 * x + 1)
    assert [*tuned.compile(x).choices.values()] == TILES


@pytest.mark.gpu
def test_a_gemm_is_tuned_on_the_gpu_without_a_list():
    A, B = random(1024, 1024, dtype=torch.float16), random(1024, 1024, dtype=torch.float16)
    kernel = tilec.autotune(matmul, warmup=1, rep=5).compile(A, B)
    assert 12 < sum(not isinstance(latency, str) for _, latency in kernel.tuning.trials) <= 16
    torch.testing.assert_close(kernel(A, B), A @ B, rtol=2**-8, atol=2**-4)
