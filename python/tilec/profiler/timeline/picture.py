"""Draws the tracks of one block with matplotlib, which is imported only then."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilec.transforms.timeline import activities as kinds

from .summary import caption_of, home_of
from .tracks import Launch, Track, place_text

# Work is green or blue, and waits are warm or grey.
_COLOURS = {
    kinds.WORK: ("#8cd17d", "#59a14f", "#c5e6b8", "#86bcb6"),
    kinds.MULTIPLY: ("#6f9fd0", "#a9c9ea", "#4e79a7"),
    kinds.GEMM: ("#f1ce63", "#d9a520", "#f7e3a1"),
    kinds.TURN: ("#f5b97f",),
    kinds.LOAD: ("#e8706f", "#ff9d9a", "#c9484a"),
    kinds.STORE: ("#f28e2b",),
    kinds.SLOT: ("#e2dfdc", "#c4bfbb"),
    kinds.BARRIER: ("#b98f78", "#d7b5a6"),
    kinds.SIGNAL: ("#999290", "#79706e"),
    kinds.UPKEEP: ("#6b7280",),
    kinds.UNTIMED: ("#e6eef5",),
    kinds.REGION: ("#d4a6c8", "#b07aa1", "#e9d0e3"),
}
_SPANS_IN_DETAIL, _MOST_WINDOWS = 24, 400
# Of a track's time in detail.
_LEAST_SHARE = 0.015
_INCHES, _LETTERS_ACROSS = 10, 140


def _lengths(table: Any, window: tuple[int, int]) -> Any:
    return np.diff(np.clip(table[:, :2], *window))[:, 0]


def _typical(tracks: Sequence[Track]) -> tuple[int, int]:
    """A few trips of the busiest track's loop, near the middle, of which the other tracks time as much as may be."""
    table = max((track.table for track in tracks), key=len)
    untimed = np.concatenate([track.table[track.has_kind(kinds.UNTIMED)] for track in tracks])
    unwanted = np.concatenate([untimed, table[table[:, 4] == 0]])
    middle = (count := max(len(table) - _SPANS_IN_DETAIL, 0)) // 2
    firsts = sorted(range(count + 1), key=lambda first: abs(first - middle))[:_MOST_WINDOWS]
    parts = (table[first : first + _SPANS_IN_DETAIL] for first in firsts)
    windows = [(int(part[0, 0]), int(part[:, 1].max())) for part in parts]
    return min(windows, key=lambda each: round(_lengths(unwanted, each).sum() / max(each[1] - each[0], 1), 2))


def _bars(axes: Any, row: int, table: Any, colour: str, is_region: bool = False) -> None:
    bars = np.column_stack([table[:, 0], table[:, 1] - table[:, 0]])
    axes.broken_barh(bars, (row + 0.32, 0.2) if is_region else (row - 0.4, 0.7), facecolors=colour, linewidth=0)


def _draw_spans(axes: Any, row: int, track: Track, table: Any, colours: dict[int, str]) -> None:
    for number in np.unique(table[:, 2]).tolist():
        _bars(axes, row, table[table[:, 2] == number], colours[number], track.activities[number].kind == kinds.REGION)


def _names(activity: kinds.Activity, home: str | None) -> list[str]:
    """To write on a bar, longest first."""
    if activity.kind == kinds.REGION:
        return [activity.text]
    short = {kinds.WORK: "work", kinds.MULTIPLY: "gemm", kinds.UNTIMED: "not timed"}.get(activity.kind, "wait")
    placed = f"{short}, {place_text(activity.lines, home)}" if activity.lines else short
    middle = f"wait for {activity.text.partition(',')[0]}" if activity.kind in kinds.WAITS else placed
    return [caption_of(activity, home), middle, short] * (activity.kind != kinds.UPKEEP)


def _write_names(axes: Any, row: int, track: Track, window: tuple[int, int], home: str | None) -> None:
    room = _lengths(track.table, window) * _LETTERS_ACROSS / max(window[1] - window[0], 1)
    for (start, end, number, *_), letters in zip(track.table[room > 4].tolist(), room[room > 4]):
        activity = track.activities[number]
        if name := next((each for each in _names(activity, home) if len(each) + 1 < letters), None):
            place = (
                (max(start, window[0]) + min(end, window[1])) / 2,
                row - 0.05 + 0.47 * (activity.kind == kinds.REGION),
            )
            axes.text(*place, name, ha="center", va="center", fontsize=7)


def _frame(axes: Any, tracks: Sequence[Track], window: tuple[int, int]) -> None:
    axes.set(xlim=(window[0], max(window[1], window[0] + 1)), ylim=(len(tracks) - 0.45, -0.5))
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8, left=False)
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _colours(tracks: Sequence[Track], window: tuple[int, int]) -> dict[int, str]:
    """By the number of an activity. Of each kind, those that take the most of the window come first."""
    table, activities = np.concatenate([track.table for track in tracks]), tracks[0].activities
    ranked = np.argsort(-np.bincount(table[:, 2], _lengths(table, window), len(activities)), kind="stable").tolist()
    return {
        number: shades[rank % len(shades)]
        for kind, shades in _COLOURS.items()
        for rank, number in enumerate(each for each in ranked if activities[each].kind == kind)
    }


def draw(launch: Launch, block: int, cycles: tuple[int, int] | None) -> Any:
    try:
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch
    except ImportError:
        raise ImportError("drawing a timeline needs matplotlib: pip install matplotlib") from None

    if not (tracks := [each.by_statement() for each in launch.tracks if each.block == block and len(each.table)]):
        hint = f"; the multiples of {launch.stride} are" * (launch.stride > 1)
        raise ValueError(f"block {block} of {launch.entry} is not recorded{hint}")
    activities, home = tracks[0].activities, home_of(launch)
    whole, detail = (min(each.start for each in tracks), max(each.end for each in tracks)), cycles or _typical(tracks)
    colours, least = _colours(tracks, detail), _LEAST_SHARE * (detail[1] - detail[0])
    taken = [np.bincount(each.table[:, 2], _lengths(each.table, detail), len(activities)) for each in tracks]
    shown = [number for number in colours if max(each[number] for each in taken) >= least]
    handles = [Patch(color=colours[number], label=caption_of(activities[number], home)) for number in shown]

    figure = Figure((_INCHES, 1.3 + 0.6 * len(tracks) + 0.06 * len(handles)), layout="constrained")
    overview, closer = figure.subplots(2, height_ratios=(1, 4))
    for row, track in enumerate(tracks):
        in_loops, is_region = track.table[:, 4] > 0, track.has_kind(kinds.REGION)
        # Trips are too many to tell apart there.
        _bars(overview, row, track.table[in_loops & ~is_region], _COLOURS[kinds.UNTIMED][0])
        _draw_spans(overview, row, track, track.table[~in_loops], colours)
        _draw_spans(closer, row, track, track.table[_lengths(track.table, detail) > 0], colours)
        _write_names(closer, row, track, detail, home)
    _frame(overview, tracks, whole)
    _frame(closer, tracks, detail)
    overview.axvspan(*detail, fill=False, edgecolor="black", linewidth=0.8)
    overview.set_yticks([(len(tracks) - 1) / 2], [f"all of block {block},\nwith loops pale"])
    closer.set_yticks(range(len(tracks)), [track.name.replace(": ", "\n") for track in tracks])
    closer.set_xlabel("cycles of the framed part", fontsize=8)
    busy = "" if launch.matrix_busy is None else f": the matrix unit is busy {launch.matrix_busy:.0%} of the time"
    overview.set_title(launch.entry + busy, fontsize=10)
    figure.legend(handles=handles, loc="outside lower center", ncols=3, fontsize=8, frameon=False)
    return figure
