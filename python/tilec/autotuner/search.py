"""One search: traces and compiles every candidate, then checks and times each, and names the fastest."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilec.plan import Binary
from tilec.profiler.checking import Outcome, run_reference
from tilec.profiler.snapshot import Snapshot
from tilec.profiler.timing import do_bench
from tilec.runtime.binding import Binder
from tilec.runtime.recipe import Recipe

from .compiling import compile_all
from .options import TuningOptions
from .supply import inputs_for
from .trials import Trials
from .worker import Inline, Worker, WorkerError, describe_error

if TYPE_CHECKING:
    from tilec.target import Target

Config = Mapping[str, Any]

_FAILURES_SHOWN = 10
# A tensor at an address that the program loads or computes.
_COMPUTED_TENSOR = re.compile(r"tile\.tensor .*: i64 to ")
_logger = logging.getLogger("tilec")


@dataclass(frozen=True)
class Problem:
    """`recipe_of` traces a candidate. `passed` holds the arguments of an eager call, and `device` is PyTorch's name."""

    name: str
    configs: Sequence[Config]
    recipe_of: Callable[[Config], Recipe]
    target: Target
    device: str
    passed: Sequence[Any] | None = None


@dataclass(frozen=True)
class Findings:
    """For each candidate, its latency in milliseconds or the reason why it was dropped."""

    trials: tuple[float | str, ...]
    ref_latency: float | None

    @property
    def best(self) -> int:
        return min((latency, n) for n, latency in enumerate(self.trials) if not isinstance(latency, str))[1]


def _progress(items: Iterable[Any], count: int, label: str) -> Any:
    from tqdm.auto import tqdm

    return tqdm(items, label, count, leave=False, unit="candidate", disable=os.environ.get("TILEC_PROGRESS") == "0")


class Search:
    def __init__(self, problem: Problem, options: TuningOptions) -> None:
        self._problem = problem
        self._options = options
        self._trials: dict[int, float | str] = {}
        self._make_trials = functools.partial(Trials, problem.device)
        self._runner: Worker | Inline = Worker(self._make_trials)
        self._inputs: dict[Hashable, tuple[Snapshot, Outcome | None]] = {}
        self._sent: Snapshot | None = None

    def run(self) -> Findings:
        import torch

        problem = self._problem
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(f"{problem.name} cannot be tuned during graph capture; call it once beforehand")
        try:
            recipes = self._trace()
            self._start_runner(list(recipes.values()))
            binaries = self._compile(recipes)
            self._await_runner()
            for number in _progress(sorted(binaries), len(binaries), f"timing {problem.name}"):
                self._record(number, self._try(recipes[number], binaries[number]))
        finally:
            self._runner.stop()
        trials = tuple(self._trials[number] for number in range(len(problem.configs)))
        if all(isinstance(trial, str) for trial in trials):
            reasons = [f"{dict(config)}: {trial}" for config, trial in zip(problem.configs, trials)]
            summary = f"none of the {len(trials)} candidates of {problem.name} works:"
            raise RuntimeError("\n  ".join([summary, *reasons[:_FAILURES_SHOWN]]))
        return Findings(trials, self._time_reference())

    def _record(self, number: int, trial: float | str) -> None:
        self._trials[number] = trial
        verdict = f"dropped: {trial}" if isinstance(trial, str) else f"{trial:.4g} ms"
        _logger.info("%s with %s: %s", self._problem.name, dict(self._problem.configs[number]), verdict)

    def _trace(self) -> dict[int, Recipe]:
        recipes, configs = {}, self._problem.configs
        for number, config in _progress(enumerate(configs), len(configs), f"tracing {self._problem.name}"):
            try:
                recipes[number] = self._problem.recipe_of(config)
            except Exception as error:
                self._record(number, describe_error(error))
        return recipes

    def _compile(self, recipes: Mapping[int, Recipe]) -> dict[int, Binary]:
        binaries = {}
        with contextlib.closing(compile_all(recipes, self._problem.target, self._options.timeout)) as results:
            for number, result in _progress(results, len(recipes), f"compiling {self._problem.name}"):
                if isinstance(result, Binary):
                    binaries[number] = result
                else:
                    self._record(number, str(result))
        return binaries

    def _start_runner(self, recipes: Sequence[Recipe]) -> None:
        # An address means nothing in another process.
        has_addresses = any(
            _COMPUTED_TENSOR.search(recipe.ir) or any(each.kind == "pointer" for each in recipe.signature.parameters)
            for recipe in recipes
        )
        if has_addresses or not self._options.isolate:
            self._runner = Inline(self._make_trials)
        elif recipes and isinstance(self._runner, Worker):
            self._runner.start()

    def _await_runner(self) -> None:
        if isinstance(self._runner, Worker) and self._runner.is_running:
            try:
                self._runner.wait_until_ready()
            except WorkerError as error:
                message = f"candidates run in this process, since no other can use the device ({error})"
                warnings.warn(message, stacklevel=2)
                self._runner.stop()
                self._runner = Inline(self._make_trials)

    def _inputs_of(self, recipe: Recipe) -> tuple[Snapshot, Outcome | None]:
        """The inputs and what the reference makes of them. A failure here is no candidate's, and ends the search."""
        options, binder = self._options, Binder(recipe.signature, recipe.outputs)
        parameters = [recipe.signature.parameters[index] for index in binder.inputs]
        key = tuple((each.kind, each.dtype, each.shape, each.strides) for each in parameters)
        if key not in self._inputs:
            inputs = Snapshot(inputs_for(binder, options, self._problem.passed, self._problem.device))
            expected = run_reference(options.ref_prog, inputs) if options.ref_prog and options.tolerance else None
            self._inputs[key] = inputs, expected
        return self._inputs[key]

    def _try(self, recipe: Recipe, binary: Binary) -> float | str:
        options, runner = self._options, self._runner
        inputs, expected = self._inputs_of(recipe)
        timing: dict[str, Any] = {"warmup": options.warmup, "rep": options.rep, "backend": options.backend}
        if options.early_stop and (times := [each for each in self._trials.values() if not isinstance(each, str)]):
            timing["early_stop_baseline"] = min(times) * options.early_stop_factor
        try:
            if self._sent is not inputs or not runner.is_running:
                self._sent = None
                runner.call("set_inputs", inputs, timeout=options.timeout)
                self._sent = inputs
            kept = runner.call("run", recipe, self._problem.target, binary, bool(expected), timeout=options.timeout)
            if expected and options.tolerance:
                tensors, slots = kept[0].restore(), kept[1]
                count = len(tensors) - len(slots)
                options.tolerance.check(Outcome(tensors[:count], dict(zip(slots, tensors[count:]))), expected)
            return float(runner.call("time", timing, timeout=options.timeout))
        except Exception as error:
            try:
                if runner.is_running:
                    runner.call("check_device", timeout=options.timeout)
            except WorkerError:
                runner.stop()
            return describe_error(error)

    def _time_reference(self) -> float | None:
        options, reference = self._options, self._options.ref_prog
        if reference is None:
            return None
        inputs = next(iter(self._inputs.values()))[0].restore()
        latency = do_bench(lambda: reference(*inputs), options.warmup, options.rep, device=self._problem.device)
        return float(latency)
