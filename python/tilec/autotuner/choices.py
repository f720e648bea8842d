"""Remembers the findings of searches on disk, for each kind of device and each problem."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
import re
from collections.abc import Callable
from typing import Any

from tilec.runtime import cache
from tilec.runtime.devices import backend_module, is_simulating

from .options import TuningOptions
from .search import Findings, Problem, Search
from .supply import given_inputs, layout_of

_FORMAT_VERSION = 1


def stable_text(value: Any) -> str:
    """Describes a value in the same words in every process."""
    if inspect.isfunction(value):
        with contextlib.suppress(OSError):
            return inspect.getsource(value)
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _device_name(problem: Problem) -> str:
    launcher = backend_module(problem.target.backend, "launcher")
    _, _, number = problem.device.partition(":")
    if is_simulating() or not hasattr(launcher, "device_name") or launcher.current_device() is None:
        return "simulated" if is_simulating() else ""
    return str(launcher.device_name(int(number or 0)))


def _fingerprint(problem: Problem, number: int) -> str | None:
    try:
        return problem.recipe_of(problem.configs[number]).fingerprint
    except Exception:
        return None


def _key(problem: Problem, options: TuningOptions, subject: Any) -> str:
    checks = options.tolerance and [options.ref_prog, *vars(options.tolerance).values()]
    parts = [
        *(_FORMAT_VERSION, subject, [sorted(map(stable_text, config.items())) for config in problem.configs]),
        *(problem.target.name, _device_name(problem), cache.tools_identity(problem.target)),
        [stable_text(part) for part in (options.supply_type, options.supply_prog, options.backend, *(checks or ()))],
        [layout_of(value) for value in given_inputs() or ()],
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def find(problem: Problem, options: TuningOptions, loosely: tuple[Any, Any] | None = None) -> Findings:
    """The stored findings, or those of a new search. Processes that share a cache search once and agree.

    Tracing every candidate to recognise a problem would take long. So a problem is known by the first one's program,
    and findings hold while the winner's program is unchanged. `loosely` is for findings that serve several programs: it
    pairs a description of them all with what tells this one from the others.
    """
    search: Callable[[], Findings] = Search(problem, options).run
    if not cache.is_enabled():
        return search()
    if loosely is None:
        first = next(filter(None, (_fingerprint(problem, number) for number in range(len(problem.configs)))), None)
        loosely = [first, [layout_of(value) for value in problem.passed or ()]], ""
    subject, particulars = loosely

    def build() -> dict[str, Any]:
        findings = search()
        return {"findings": vars(findings), "particulars": particulars, "winner": _fingerprint(problem, findings.best)}

    def is_current(entry: dict[str, Any]) -> bool:
        winner = _fingerprint(problem, Findings(**entry["findings"]).best)
        return winner is not None and (winner == entry["winner"] or particulars != entry["particulars"])

    return Findings(**cache.fetch(_key(problem, options, subject), build, dict, is_current)["findings"])
