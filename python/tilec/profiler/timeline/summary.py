"""Says in a few lines where each role's time went."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tilec.transforms.timeline.activities import REGION, WAITS, WORK, Activity

from .tracks import Launch, place_text

_LEAST_SHARE, _MOST_LINES = 0.03, 5
_SINGULAR = ("producer", "issuer")


def home_of(launch: Launch) -> str | None:
    """The file whose lines need no name."""
    files = Counter(line.file for shares in launch.shares.values() for each in shares for line in each.lines)
    return next((file for file, _ in files.most_common(1)), None)


def label_of(activity: Activity, home: str | None) -> str:
    return f"{activity.text} at {place_text(activity.lines, home)}" if activity.lines else activity.text


def caption_of(activity: Activity, home: str | None) -> str:
    return "wait for " * (activity.kind in WAITS) + label_of(activity, home)


def _sentence(role: str, activity: Activity, share: float, home: str | None) -> str:
    is_one = role.startswith(_SINGULAR)
    subject, ending, part = f"the {role}" if is_one else role, "s" * is_one, f"{share:.0%} of the time"
    if activity.kind in WAITS:
        return f"{subject} wait{ending} {part} for {label_of(activity, home)}"
    if activity.kind == WORK:
        return f"{subject} work{ending} {part} at {place_text(activity.lines, home)}"
    if activity.kind != REGION:
        return f"{subject} spend{ending} {part} on {label_of(activity, home)}"
    return f"{subject} spend{ending} {part} in the region {activity.text!r}"


def summary_of(launch: Launch) -> Iterator[str]:
    if not launch.tracks:
        yield f"{launch.entry}: no block ran"
        return
    blocks, places = launch.blocks, len(launch.by_multiprocessor)
    time = f" ({launch.cycles / launch.megahertz:.1f} us at {launch.megahertz:.0f} MHz)" if launch.megahertz else ""
    where = f"{blocks} block{'s' * (blocks > 1)} on {places} multiprocessor{'s' * (places > 1)}"
    yield f"{launch.entry}: {launch.cycles} cycles{time}, {where}"
    if launch.matrix_busy is not None:
        yield f"    the matrix unit is busy {launch.matrix_busy:.0%} of the time"
    home = home_of(launch)
    for role, shares in launch.shares.items():
        notable = [each for each, share in shares.items() if each.kind != REGION and share >= _LEAST_SHARE]
        for activity in (*notable[:_MOST_LINES], *(each for each in shares if each.kind == REGION)):
            yield f"    {_sentence(role, activity, shares[activity], home)}"
    if launch.stride > 1:
        yield f"    note: one block in {launch.stride} is recorded, and stands for the others"
    yield from (f"    note: {note}" for note in launch.notes)
