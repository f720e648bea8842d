"""Writes tracks as Chrome's trace events, which Perfetto opens. A multiprocessor is a process, and a track a thread."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tilec.transforms.timeline.activities import REGION

from .summary import caption_of, home_of
from .tracks import Launch

# The format knows only microseconds.
_NOMINAL_MEGAHERTZ = 1000


def events_of(launches: Sequence[Launch], multiprocessors: int | None) -> Iterator[dict[str, Any]]:
    """Each launch starts at zero. Regions get a thread of their own, since spans of one thread must nest."""
    processes, threads = itertools.count(1), itertools.count(1)
    for launch in launches:
        home, rate = home_of(launch), launch.megahertz or _NOMINAL_MEGAHERTZ
        earliest = min((track.nanosecond for track in launch.tracks), default=0)
        for (number, tracks), pid in zip(list(launch.by_multiprocessor.items())[:multiprocessors], processes):
            name = f"{launch.entry} on multiprocessor {number}" + ", a nanosecond for each cycle" * (
                not launch.megahertz
            )
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
            leader = min(tracks, key=lambda track: track.start)
            offset = (leader.nanosecond - earliest) / 1e3 - leader.start / rate if launch.megahertz else 0
            for track in tracks:
                tids: dict[bool, int] = {}
                labels = [caption_of(each, home) for each in track.activities]
                names = dict(zip(track.activities, labels))
                for start, end, activity, stage in track.spans():
                    if (is_region := activity.kind == REGION) not in tids:
                        tids[is_region] = next(threads)
                        label = {"name": f"block {track.block}, {track.name}" + ", regions" * is_region}
                        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tids[is_region], "args": label}
                    details = {"cycles": end - start} | ({} if stage is None else {"stage": stage})
                    # Whole nanoseconds, so that no rounding makes neighbours overlap.
                    first, last = (round(1e3 * (offset + each / rate)) for each in (start, end))
                    when = {"ts": first / 1e3, "dur": (last - first) / 1e3, "pid": pid, "tid": tids[is_region]}
                    yield {"ph": "X", "name": names[activity], "cat": activity.kind, **when, "args": details}
