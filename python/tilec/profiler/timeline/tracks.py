"""Turns a launch's records into spans of time. `record_clocks.py` says how they are laid out."""

from __future__ import annotations

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tilec.errors import SourceLine
from tilec.transforms.timeline.activities import BARRIER, LOAD, MULTIPLY, REGION, UNTIMED, UPKEEP, WAITS, WORK, Activity
from tilec.transforms.timeline.record_clocks import END, FIELD_SHIFTS, PASSED, START, Legend
from tilec.transforms.timeline.recorders import Recorder

WORDS = 4
NO_STAGE = -1
_WRAP = 1 << 32
# Lines this close are shown as one range.
_NEAR = 3
_UPKEEP = Activity(UPKEEP, "scalar code, signals and probes", ())


class Span(NamedTuple):
    """`start` and `end` are cycles since the launch began on the track's multiprocessor."""

    start: int
    end: int
    activity: Activity
    stage: int | None


@dataclass(frozen=True)
class Track:
    """What a group of threads of one block did. Its spans, less those of regions, fill the time from `start` to `end`.

    `table` has a row for each: its start, its end, the number of its activity, its stage, and a number for the sampled
    loop that it is in, or 0. `gemms` has times, and the multiplications that were issued by each since the one before.
    A track `is_cut` if it had no room for all its records.
    """

    block: int
    recorder: Recorder
    multiprocessor: int
    start: int
    end: int
    nanosecond: int
    is_cut: bool
    table: Any
    gemms: Any
    activities: Sequence[Activity]

    @property
    def name(self) -> str:
        role, threads, team = self.recorder
        if role == "threads":
            return f"threads {threads.start} to {threads[-1]}" + ": second team" * team
        return f"{role}{', second team' * team}: threads {threads.start} to {threads[-1]}"

    def has_kind(self, *kinds: str) -> Any:
        """For each row of the table."""
        return np.array([each.kind in kinds for each in self.activities])[self.table[:, 2]]

    def by_statement(self) -> Track:
        """As the summary and the picture show it, with upkeep as part of the work or the gemm that it leads up to.

        Upkeep is slow mostly where it queues behind a gemm in flight, so apart it would look like a loss. A barrier
        that nothing follows is left out, since threads that wait there have finished.
        """
        table, rows = self.table.copy(), np.arange(len(self.table))
        busy = np.flatnonzero(~self.has_kind(UPKEEP, REGION, *WAITS))
        if not len(busy):
            return self
        leaders = busy[np.minimum(np.searchsorted(busy, rows), len(busy) - 1)]
        joins = self.has_kind(UPKEEP) & self.has_kind(WORK, MULTIPLY)[leaders] & (rows < leaders)
        table[joins, 2] = table[leaders[joins], 2]
        table = table[~(self.has_kind(BARRIER) & (rows > busy[-1]))]
        continues = (table[1:, 0] == table[:-1, 1]) & (table[1:, [2, 4]] == table[:-1, [2, 4]]).all(axis=1)
        merged = table[np.append(True, ~continues)]
        merged[:, 1] = table[np.append(~continues, True), 1]
        return replace(self, table=merged)

    def spans(self) -> Iterator[Span]:
        for start, end, number, stage, _ in self.table.tolist():
            yield Span(start, end, self.activities[number], None if stage == NO_STAGE else stage)


@dataclass(frozen=True)
class Launch:
    """`megahertz` is measured against the device's timer, and is None if the launch was too short for that.

    `matrix_rate` is the multiplications that a multiprocessor can do in a cycle. `notes` say what to be wary of.
    Of its `blocks`, one in each `stride` has tracks.
    """

    entry: str
    tracks: Sequence[Track]
    megahertz: float | None
    matrix_rate: int | None
    notes: Sequence[str]
    blocks: int
    stride: int

    @functools.cached_property
    def by_multiprocessor(self) -> dict[int, list[Track]]:
        found = defaultdict(list)
        for track in self.tracks:
            found[track.multiprocessor].append(track)
        return dict(found)

    @property
    def cycles(self) -> int:
        """Of the multiprocessor that took longest."""
        return max((track.end for track in self.tracks), default=0)

    @functools.cached_property
    def matrix_busy(self) -> float | None:
        """The cycles that the gemms take at the unit's peak, over those in which their multiprocessors ran."""
        work = cycles = 0
        for tracks in self.by_multiprocessor.values():
            last = self.cycles if self.stride > 1 else max(each.end for each in tracks)
            end = min((each.end for each in tracks if each.is_cut), default=last)
            work += sum(each.gemms[each.gemms[:, 0] <= end, 1].sum() for each in tracks)
            cycles += end
        return float(work * self.stride / self.matrix_rate / cycles) if work and cycles and self.matrix_rate else None

    @functools.cached_property
    def shares(self) -> dict[str, dict[Activity, float]]:
        """For each role, the share of its time that each activity took, largest first."""
        found = {}
        for role in dict.fromkeys(track.recorder.role for track in self.tracks):
            tracks = [each.by_statement() for each in self.tracks if each.recorder.role == role]
            total = sum(int(np.diff(each.table[~each.has_kind(REGION), :2]).sum()) for each in tracks)
            cycles = _cycles_by_activity(np.concatenate([each.table for each in tracks]), tracks[0].activities)
            ranked = (number for number in np.argsort(-cycles, kind="stable") if cycles[number])
            found[role] = {tracks[0].activities[number]: float(cycles[number] / total) for number in ranked}
        return found


def _cycles_by_activity(table: Any, activities: Sequence[Activity]) -> Any:
    """The untimed trips of a loop are taken to spend their time as its timed ones do, if it has any."""
    lengths, kinds = table[:, 1] - table[:, 0], np.array([each.kind for each in activities])
    is_untimed, is_region, loops = (kinds == UNTIMED)[table[:, 2]], (kinds == REGION)[table[:, 2]], table[:, 4]
    timed, untimed = (np.bincount(loops, lengths * each) for each in (~is_untimed & ~is_region, is_untimed))
    weights = np.where(is_untimed, timed[loops] == 0, (1 + untimed / np.maximum(timed, 1))[loops])
    return np.bincount(table[:, 2], lengths * weights)


def place_text(lines: Sequence[SourceLine], home: str | None) -> str:
    """Such as "lines 24-27, 40". A file other than `home` is named."""
    parts = []
    for file, group in itertools.groupby(lines, lambda line: line.file):
        numbers = np.array([each.line for each in group])
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > _NEAR) + 1)
        text = ", ".join(f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in runs)
        parts.append(f"line{'s' * (len(numbers) > 1)} {text}" + f" of {os.path.basename(file)}" * (file != home))
    return " and ".join(parts)


def _signed(difference: Any) -> Any:
    return (difference + _WRAP // 2) % _WRAP - _WRAP // 2


class _Decoder:
    def __init__(self, legend: Legend) -> None:
        self._sites, self._own_loads = legend.sites, legend.own_loads
        self.activities: list[Activity] = []
        self._numbers: dict[Activity, int] = {}
        # For each site and each of its two statements: the activity or -1, and whether it has a stage.
        self._kinds = np.array([[*map(self._number, each.activities), -1, -1][:2] for each in self._sites])
        self._staged = np.array([[*each.has_stage, False, False][:2] for each in self._sites])
        self._is_region, self._is_untimed = (
            np.array([any(each.kind == kind for each in site.activities) for site in self._sites])
            for kind in (REGION, UNTIMED)
        )
        self._multiplications = np.array([each.multiplications for each in self._sites])
        self._loops = np.array([each.loop for each in self._sites])
        self._between: dict[int, int] = {}

    def _number(self, activity: Activity) -> int:
        if activity not in self._numbers:
            self._numbers[activity] = len(self.activities)
            self.activities.append(activity)
        return self._numbers[activity]

    def _work_between(self, pair: int) -> int:
        if pair not in self._between:
            first, second = divmod(pair, len(self._sites))
            lines = tuple(sorted({*self._sites[first].after, *self._sites[second].before}))
            activity = Activity(WORK, "work", lines) if lines else _UPKEEP
            if lines and self._own_loads.keys() >= set(lines):
                names = " and ".join(dict.fromkeys(self._own_loads[line] for line in lines))
                activity = Activity(LOAD, f"their own load of {names}", lines)
            self._between[pair] = self._number(activity)
        return self._between[pair]

    def spans(self, records: Any, start: int) -> tuple[Any, Any, int]:
        """A track's table, its gemms and its end. Its first record is at `start`."""
        sites, clocks = records[:, 0] & (1 << FIELD_SHIFTS[0]) - 1, records[:, 1:]
        # A record's last word is its latest clock, and each is later than the one before.
        latest = start + np.cumsum(np.diff(clocks[:, 2], prepend=clocks[0, 2]) % _WRAP)
        times = latest[:, None] - np.where((sites > END)[:, None], (clocks[:, 2:] - clocks) % _WRAP, 0)
        is_untimed, loops, parts = self._is_untimed[sites], self._loops[sites], []
        times[is_untimed, 1] = latest[is_untimed]
        for place, shift in enumerate(FIELD_SHIFTS):
            field = records[:, 0] >> shift
            stages = np.where(self._staged[sites, place], field % PASSED, NO_STAGE)
            kinds = np.where(field & PASSED, self._number(_UPKEEP), self._kinds[sites, place])
            parts.append(np.column_stack([times[:, place], times[:, place + 1], kinds, stages, loops])[kinds >= 0])
        own, stamps, in_trips = (each[~self._is_region[sites]] for each in (sites, times, loops * ~is_untimed))
        pairs, which = np.unique(own[:-1] * len(self._sites) + own[1:], return_inverse=True)
        kinds = np.array([*map(self._work_between, pairs.tolist())], np.int64)[which]
        others = kinds, np.full(len(kinds), NO_STAGE), np.maximum(in_trips[:-1], in_trips[1:])
        gaps = np.column_stack([stamps[:-1, 2], stamps[1:, 0], *others])
        table, end = np.concatenate([*parts, gaps[gaps[:, 1] > gaps[:, 0]]]), int(stamps[-1, 2])
        table = table[table[:, 1] <= end].astype(np.int32 if end < _WRAP // 2 else np.int64)
        gemms = np.column_stack([latest, self._multiplications[sites] * np.where(is_untimed, records[:, 2], 1)])
        return table[np.lexsort((-table[:, 1], table[:, 0]))], gemms[gemms[:, 1] > 0], end


def _megahertz(tracks: Iterable[Any]) -> float | None:
    ended = [each for each in tracks if each[-1, 0] == END]
    nanoseconds = sum(int(each[-1, 2] - each[0, 2]) % _WRAP for each in ended)
    return 1e3 * sum(int((np.diff(each[:, 3]) % _WRAP).sum()) for each in ended) / nanoseconds if nanoseconds else None


def decode(
    legend: Legend, words: Any, capacity: int, matrix_rate: int | None, notes: Sequence[str], blocks: int, stride: int
) -> Launch:
    """`words` has the records of each track, of which there was room for `capacity`, with the unused first."""
    decoder, counts = _Decoder(legend), np.count_nonzero(words[:, :, 0], axis=1)
    written = {number: words[number, 1 : count + 1].astype(np.int64) for number, count in enumerate(counts) if count}
    assert all(records[0, 0] == START for records in written.values())
    megahertz, origin = _megahertz(written.values()), next((records[0, 2] for records in written.values()), 0)
    nanoseconds = {number: int(_signed(records[0, 2] - origin)) for number, records in written.items()}
    earliest = min(nanoseconds.values(), default=0)
    # The warps of a multiprocessor read one clock, and its blocks start nearly in order.
    starts: dict[int, int] = {}
    for _, group in itertools.groupby(sorted(written, key=lambda n: written[n][0, 1]), lambda n: written[n][0, 1]):
        numbers = list(group)
        clocks = np.array([written[number][0, 3] for number in numbers])
        since = np.cumsum(_signed(np.diff(clocks, prepend=clocks[0])))
        # Blocks that do not record may have run there first.
        late = (min(nanoseconds[n] for n in numbers) - earliest) * (megahertz or 0) / 1e3 if stride > 1 else 0
        starts |= zip(numbers, (since - since.min() + round(late)).tolist())
    tracks = []
    for number, records in written.items():
        (block, recorder), start = divmod(number, len(legend.recorders)), starts[number]
        table, gemms, end = decoder.spans(records, start)
        is_cut = bool(records[-1, 0] != END) and len(records) == capacity - 1
        when = int(records[0, 1]), start, end, nanoseconds[number], is_cut
        tracks.append(Track(block * stride, legend.recorders[recorder], *when, table, gemms, decoder.activities))
    if cut := sum(each.is_cut for each in tracks):
        notes = [*notes, f"{cut} tracks filled their {capacity - 1} records before the end; pass more as records=..."]
    # Of persistent blocks, `blocks` is only a bound.
    blocks = min(blocks, max((each.block + stride for each in tracks), default=0))
    return Launch(legend.entry, tracks, megahertz, matrix_rate, notes, blocks, stride)
