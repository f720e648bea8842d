"""Proposes configurations where none are listed.

Tracing the program with one parameter changed shows what that parameter is: a tile size, the threads or the stages. The
effect of those is estimated without a trace, so thousands of configurations are ranked in a second. Any other parameter
is traced at each value. The first round takes the best estimates, spread over unlike tiles since the model is rough,
and later ones take neighbours of what was measured as fastest.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tilec.explain.estimates.cards import card_for
from tilec.explain.estimates.counting import workloads_of
from tilec.explain.estimates.tilings import Tiling, tilings
from tilec.explain.estimates.timing import seconds_of
from tilec.explain.estimates.workload import Workload
from tilec.plan import Signature
from tilec.runtime.recipe import Recipe

if TYPE_CHECKING:
    from tilec.target import Target

MOST_TIMINGS = 16
_FIRST_ROUND, _LATER_ROUND = 13, 2
# For each combination of the parameters that have to be traced, and of those combinations.
_MOST_TILINGS, _MOST_TRACED = 400, 27
# A program that refuses this many proposals in a round will refuse the rest.
_MOST_REFUSALS = 48
# Each earlier proposal of its kind counts as this much of a candidate's time.
_SAME_FAMILY, _SAME_TILE, _SAME_BUT_STAGES = 1.025, 1.03, 1.12

Values = dict[str, int]


class _Candidate(NamedTuple):
    """`kinds` has what it may share with others: its rows and threads, its tile, and all but its stages."""

    score: float
    values: Values
    kinds: tuple[object, object, object]


class _Meanings(NamedTuple):
    axes: dict[str, list[int]]
    threads: str | None
    stages: str | None


def _interface(signature: Signature) -> object:
    return [(each.kind, each.dtype, each.shape) for each in signature.parameters if each.kind != "workspace"]


def _shapes(work: Workload) -> object:
    return [each.shape for each in work.buffers], [each.shape for each in work.products]


def _distance(first: Values, second: Values) -> float:
    return sum(abs(math.log2(max(value, 0.5) / max(second[name], 0.5))) for name, value in first.items())


def _oddness(values: Sequence[int]) -> float:
    """Loads, swizzles and masks all do best with round sizes."""
    return math.prod(
        1 if each.bit_count() == 1 else {64: 1.005, 32: 1.01}.get(math.gcd(each, 64), 1.04) for each in values
    )


class Proposals:
    """`start` is the first candidate. `sizes_of` gives the run-time arguments of a program, by their numbers."""

    def __init__(
        self,
        start: Values,
        recipe_of: Callable[[Values], Recipe],
        target: Target,
        sizes_of: Callable[[Recipe], Mapping[int, int]],
    ) -> None:
        self._start, self._recipe_of, self._target, self._sizes_of = start, recipe_of, target, sizes_of
        self._seen = [start]

    def following(self, trials: Sequence[tuple[Mapping[str, int], float | str]], timings: int) -> list[Values]:
        """The next round, after `trials`, of which so many were timed. `start` is part of the first."""
        timed = [(latency, number) for number, (_, latency) in enumerate(trials) if not isinstance(latency, str)]
        room = min(MOST_TIMINGS - timings, _LATER_ROUND if timed else _FIRST_ROUND - (not trials))
        candidates = self._near(dict(trials[min(timed)[1]][0])) if timed else self._spread()
        found: list[Values] = []
        for values in itertools.islice(candidates, room + _MOST_REFUSALS):
            if len(found) == room:
                break
            self._seen.append(values)
            found += [values] * (self._accepted(values) is not None)
        return found

    def _spread(self) -> Iterator[Values]:
        waiting = [each for each in self._ranking if each.values not in self._seen]
        tolls: dict[tuple[int, object], float] = {}
        while waiting:
            best = min(waiting, key=lambda each: each.score * math.prod(tolls.get(k, 1) for k in enumerate(each.kinds)))
            waiting.remove(best)
            for kind, toll in zip(enumerate(best.kinds), (_SAME_FAMILY, _SAME_TILE, _SAME_BUT_STAGES)):
                tolls[kind] = tolls.get(kind, 1) * toll
            yield best.values

    def _near(self, winner: Values) -> Iterator[Values]:
        """Each parameter gets its turn. Estimates count for little, since the measurements have overruled them."""
        waiting = [each for each in self._ranking if each.values not in self._seen]
        tolls = dict.fromkeys(winner, 1.1)

        def changed(candidate: _Candidate) -> list[str]:
            return [name for name in winner if candidate.values[name] != winner[name]]

        def cost(candidate: _Candidate) -> float:
            remoteness = 1.03 ** _distance(winner, candidate.values)
            return float(candidate.score**0.4 * remoteness * math.prod(tolls[name] for name in changed(candidate)))

        while waiting:
            best = min(waiting, key=cost)
            waiting.remove(best)
            tolls |= {name: tolls[name] * 1.08 for name in changed(best)}
            yield best.values

    def _accepted(self, values: Values) -> Recipe | None:
        """None if the program refuses these values, or then takes other tensors and so is another computation."""
        try:
            recipe = self._recipe_of(values)
        except Exception:
            return None
        return recipe if _interface(recipe.signature) == _interface(self._first.signature) else None

    @functools.cached_property
    def _first(self) -> Recipe:
        return self._recipe_of(self._start)

    def _workloads(self, recipe: Recipe) -> list[Workload]:
        return workloads_of(recipe.ir, self._target, self._sizes_of(recipe), recipe.options.fast_math)

    def _meanings(self, works: Sequence[Workload], main: int) -> _Meanings:
        work, axes, others = works[main], dict[str, list[int]](), {}
        for name, value in self._start.items():
            tried = ({**self._start, name: other} for other in (value * 2 or 2, value // 2) if other)
            probe, recipe = next(((each, made) for each in tried if (made := self._accepted(each))), ({}, None))
            if recipe is None or len(probed := self._workloads(recipe)) != len(works):
                continue
            other, pair = probed[main], (value, probe[name])
            moved = {
                n: new.extent for n, (old, new) in enumerate(zip(work.axes, other.axes)) if old.extent != new.extent
            }
            if _shapes(work.resized(moved)) != _shapes(other):
                continue
            if (work.threads, other.threads) == pair and not moved and not work.addresses_threads:
                others["threads"] = name
            elif (work.stages, other.stages) == pair and not moved:
                others["stages"] = name
            elif (
                moved and work.threads == other.threads and not any(moved.keys() & set(each) for each in axes.values())
            ):
                axes |= (
                    {name: [*moved]} if all(work.axes[n].extent * pair[1] == moved[n] * value for n in moved) else {}
                )
        return _Meanings(axes, others.get("threads"), others.get("stages"))

    def _combinations(self, names: Sequence[str]) -> list[Values]:
        """Multiples of each parameter's start by powers of two, nearest first."""
        reach = range(-2, 3) if len(names) > 1 else range(-5, 6)
        ladders = [sorted({int((self._start[name] or 1) * 2.0**power) for power in reach} - {0}) for name in names]
        every = ({**self._start, **dict(zip(names, values))} for values in itertools.product(*ladders))
        return sorted(every, key=functools.partial(_distance, self._start))[:_MOST_TRACED]

    def _values_of(self, tiling: Tiling, work: Workload, meanings: _Meanings) -> Values:
        values = {
            name: max(self._start[name] * tiling.extents[group[0]] // work.axes[group[0]].extent, 1)
            for name, group in meanings.axes.items()
        }
        counts = (meanings.threads, tiling.threads), (meanings.stages, tiling.stages)
        return values | {name: count for name, count in counts if name}

    @functools.cached_property
    def _ranking(self) -> list[_Candidate]:
        target, card = self._target, card_for(self._target)
        if card is None or not (works := self._workloads(self._first)):
            combinations = enumerate(self._combinations([*self._start]))
            return [_Candidate(1 + _distance(self._start, each) / 20, each, (n, n, n)) for n, each in combinations]
        main = max(range(len(works)), key=lambda number: seconds_of(works[number], target, card))
        work, meanings = works[main], self._meanings(works, main)
        ranked = tilings(work, target, card, [*meanings.axes.values()], bool(meanings.threads), bool(meanings.stages))
        opaque = [name for name in self._start if name not in (*meanings.axes, meanings.threads, meanings.stages)]
        found = []
        for number, values in enumerate(self._combinations(opaque)):
            recipe = self._accepted(values)
            if recipe is None or len(traced := self._workloads(recipe) if number else works) <= main:
                continue
            rest = sum(seconds_of(each, target, card) for each in (*traced[:main], *traced[main + 1 :]))
            own = traced[main]
            for tiling in ranked[:_MOST_TILINGS]:
                sized = {n: tiling.extents[n] for group in meanings.axes.values() for n in group if n < len(own.axes)}
                threads = tiling.threads if meanings.threads else own.threads
                changed = own.tiled(sized, threads, tiling.stages if meanings.stages else own.stages)
                if (seconds := rest + seconds_of(changed, target, card)) < math.inf:
                    tile = tuple(axis.extent for axis in changed.axes if axis.loop is None)
                    kinds = (tile[:1], threads), (tile, threads, number), (tiling.extents, threads, number)
                    score = seconds * _oddness([*sized.values()])
                    found.append(_Candidate(score, values | self._values_of(tiling, work, meanings), kinds))
        return sorted(found, key=lambda each: each.score)
