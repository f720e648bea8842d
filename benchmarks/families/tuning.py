"""The candidates that tuning without a list proposes, beside every configuration in a wide grid.

The rounds are those of `tilec.autotune`. They run here so that all problems share one pool of compilers and one timer.
"""

import functools
import inspect
import itertools
import os
import re

import torch

from measure import device_seconds, mismatch, poisoned_allocations
from processes import compilers, reported
from sources import example
from tilec.autotuner.proposals import Proposals
from tilec.autotuner.search import _MOST_ROUNDS
from tilec.autotuner.supply import run_time_sizes
from tilec.plan import Variant
from tilec.runtime.devices import choose_target
from tilec.runtime.kernel import JITKernel

NEEDS_GPU = True
# The first timings are short, so this many of the grid's best are timed again beside the choice.
_FINALISTS = 5


def _grid(fits, **values):
    configs = (dict(zip(values, each)) for each in itertools.product(*values.values()))
    return [config for config in configs if fits(**config)]


def _holds(rows, columns, threads):
    """Whether warpgroups can share the rows, and hold that many sums for each."""
    return rows % (threads // 2) == 0 and rows * columns / threads <= 208


def _gemm_grid(M):
    def fits(block_M, block_N, block_K, stages, threads):
        ring = 2 * (block_M + block_N) * block_K * stages
        return block_M <= M and _holds(block_M, block_N, threads) and 90 << 10 <= ring <= 225 << 10

    sizes = {"block_M": (64, 128, 192, 256), "block_N": (64, 128, 192, 256), "block_K": (64, 128)}
    return _grid(fits, **sizes, stages=(3, 4, 6), threads=(128, 256, 384))


def _attention_grid(dim):
    def fits(block_M, block_N, stages, threads):
        shared = 2 * dim * (block_M + 2 * block_N * stages)
        return _holds(block_M, 1.5 * block_N + dim, threads) and shared <= 225 << 10

    sizes = {"block_M": (64, 128, 192, 256), "block_N": (64, 80, 96, 128, 160, 176, 192)}
    return _grid(fits, **sizes, stages=(2,), threads=(128, 256, 384))


def _norm_grid(N):
    def fits(block_M, threads):
        return block_M * N / threads <= 256

    return _grid(fits, block_M=(1, 2, 4, 8, 16), threads=(32, 64, 128, 256, 512, 1024))


def problems():
    """Each has a name, a jit function, the shapes of its tensors, its other arguments, and a grid."""
    matmul, attention, norm = example("gemm").matmul, example("attention").attention, example("rms_norm").rms_norm
    for M, N, K in ((4096, 4096, 4096), (1024, 14336, 4096), (128, 4096, 14336)):
        yield f"GEMM {M} x {N} x {K}", matmul, [(M, K), (K, N)], {"dtype": "bfloat16"}, _gemm_grid(M)
    for dim, causal in ((64, False), (128, True)):
        name, shapes = f"{'causal ' * causal}attention, head {dim}", [(4, 4096, 2048 // dim, dim)] * 3
        yield name, attention, shapes, {"causal": causal}, _attention_grid(dim)
    for M, N in ((16384, 8192), (65536, 1024)):
        yield f"RMSNorm {M} x {N}", norm, [(M, N), (N,)], {}, _norm_grid(N)


def _text(config):
    return "/".join(map(str, config.values()))


def _problem(name):
    return next(rest for own, *rest in problems() if own == name)


def _recipe(name, config):
    function, shapes, arguments, _ = _problem(name)
    tensors = [torch.empty(shape, dtype=torch.bfloat16) for shape in shapes]
    return function.settings.recipe(function.get_tir(*tensors, **arguments, **config))


def _build(name, config, target):
    """None for a configuration that does not compile."""
    try:
        recipe = _recipe(name, config)
        return recipe, recipe.build(target, Variant())
    except Exception:
        return None


def _propose(proposals, trials):
    """The proposals come back too, since they remember."""
    return proposals, proposals.following(trials, sum(not isinstance(each, str) for _, each in trials))


class _Study:
    """One problem's search and grid. A configuration that is in both is compiled once."""

    def __init__(self, name, pool, target):
        self.name, self._pool, self._target = name, pool, target
        function, self._shapes, _, self.grid = _problem(name)
        defaults = inspect.signature(function.func).parameters
        self._waiting = [{key: defaults[key].default for key in self.grid[0]}]
        self._jobs, self._calls, self._trials = {}, {}, []
        sizes_of = functools.partial(run_time_sizes, passed=None)
        proposals = Proposals(self._waiting[0], functools.partial(_recipe, name), target, sizes_of)
        self._proposing = pool.submit(_propose, proposals, [])

    @functools.cached_property
    def _tensors(self):
        return [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in self._shapes]

    def compile(self, configs):
        for config in configs:
            if _text(config) not in self._jobs:
                self._jobs[_text(config)] = self._pool.submit(_build, self.name, config, self._target)

    def _call(self, recipe, binary):
        def build(target, variant):
            return binary if variant == Variant() else recipe.build(target, variant)

        return functools.partial(JITKernel(recipe.signature, build, recipe.outputs, self._target), *self._tensors)

    def _time(self, texts, rounds):
        """Of those that compile."""
        for text in texts:
            if text not in self._calls and (built := self._jobs[text].result()):
                self._calls[text] = self._call(*built)
                self._calls[text]()
        return device_seconds({text: self._calls[text] for text in texts if text in self._calls}, rounds, 1)

    def start_round(self):
        """Whether there is one."""
        self._proposals, configs = self._proposing.result()
        self._waiting += configs
        self.compile(self._waiting)
        return bool(self._waiting)

    def end_round(self):
        seconds = self._time([*map(_text, self._waiting)], 5)
        self._trials += [(config, seconds.get(_text(config), "does not compile")) for config in self._waiting]
        self._waiting, self._proposing = [], self._pool.submit(_propose, self._proposals, self._trials)

    def time_grid(self):
        seconds = self._time([*map(_text, self.grid)], 3)
        self._ranked = sorted(seconds, key=seconds.get)
        print(self.name, *(f"{text} {seconds[text] * 1e6:.1f}" for text in self._ranked), sep=", ", flush=True)

    def rows(self):
        timed = {_text(config): each for config, each in self._trials if not isinstance(each, str)}
        finalists, choice = self._ranked[:_FINALISTS], min(timed, key=timed.get)
        taken = self._time([*finalists, choice], 20)
        best = min(finalists, key=taken.get)
        with poisoned_allocations():
            fault = mismatch(self._calls[choice](), self._calls[best](), 2 * torch.finfo(torch.bfloat16).eps)
        yield {
            "kernel": self.name,
            "timings": len(timed),
            "choice": choice,
            "us": taken[choice] * 1e6,
            "grid": len(self._ranked),
            "grid's best": best,
            "speed, of the grid's best": taken[best] / taken[choice],
        } | ({"error": fault} if fault else {})


def run(options):
    target = choose_target(None)
    with compilers(os.cpu_count()) as pool:
        studies = [_Study(name, pool, target) for name, *_ in problems() if re.search(options.only, name)]
        for study in studies:
            study.compile(study.grid)
        searching = [study for study in studies if study.start_round()]
        for study in studies:
            study.time_grid()
        for _ in range(_MOST_ROUNDS):
            for study in searching:
                study.end_round()
            searching = [study for study in searching if study.start_round()]
        return [row for study in studies for row in reported(study.name, study.rows())]
