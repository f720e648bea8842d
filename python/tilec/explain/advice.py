"""The edits that are most likely to make a kernel faster."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tilec.dtypes import dtype
from tilec.errors import SourceLine
from tilec.plan import Signature, arguments_of, evaluate
from tilec.target import Card, Target

from .decisions import Outcome
from .estimates.tilings import Tiling, tilings
from .estimates.timing import fit_of, seconds_of
from .estimates.workload import Workload

# The estimates cannot tell smaller gains from none.
_LEAST_GAIN, _AS_GOOD = 1.15, 1.03
_LEAST_CONFLICT, _USUAL_STAGES = 4, 4
_BEARABLE_SPILLS = 128
# Shorter rows are mostly pairs or triples, which nobody would pad.
_SHORTEST_ROW = 64


@dataclass(frozen=True)
class Edit:
    """`changes` says it as data. `gain` is the estimated ratio of speeds, where there is an estimate."""

    topic: str
    line: SourceLine
    text: str
    changes: Mapping[str, int | str]
    gain: float | None = None


def _groups(work: Workload) -> list[list[int]]:
    """Loops that pass over one tensor in equal steps take those from one size."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for number, axis in enumerate(work.axes):
        groups.setdefault((axis.tensor, axis.dim, axis.extent), []).append(number)
    return list(groups.values())


def _strangeness(tiling: Tiling, work: Workload) -> float:
    """How far its sizes are from the program's, and from powers of two."""
    pairs = zip((*tiling.extents, tiling.threads), (*(axis.extent for axis in work.axes), work.threads))
    stages = 0.1 * (tiling.stages != work.stages) * (3 + abs(tiling.stages - _USUAL_STAGES))
    return stages + sum(abs(math.log2(new / old)) + 2 * (new != old and new.bit_count() > 1) for new, old in pairs)


def _edit_of(work: Workload, tiling: Tiling, asked_stages: int, gain: float) -> Edit:
    changes: dict[str, int | str] = {}
    steps: list[tuple[str, SourceLine, str]] = []
    resized = {n: extent for n, extent in enumerate(tiling.extents) if extent != work.axes[n].extent}
    if work.products and not resized.keys().isdisjoint(work.products[0].axes):
        old, new = work.products[0], work.resized(resized).products[0]
        changes |= {letter: size for letter, size, was in zip("MNK", new.shape, old.shape) if size != was}
        shapes = [" x ".join(map(str, each.shape)) for each in (new, old)]
        steps.append(("tile", old.line, f"tiles that make this gemm {shapes[0]} in place of {shapes[1]}"))
        resized = {number: extent for number, extent in resized.items() if number not in old.axes}
    for number, extent in resized.items():
        if (name := f"{work.axes[number].tensor}.shape[{work.axes[number].dim}]") not in changes:
            changes[name] = extent
            steps.append(("tile", work.line, f"tiles of {extent} along {name} in place of {work.axes[number].extent}"))
    if tiling.threads != work.threads:
        changes["threads"] = tiling.threads
        steps.append(("threads", work.line, f"threads={tiling.threads}"))
    if work.loop and tiling.stages != asked_stages and (steps or tiling.stages > asked_stages):
        changes["stages"] = tiling.stages
        loop = "" if asked_stages else "a T.Pipelined loop with "
        steps.append(("stages", work.loop.line, f"{loop}num_stages={tiling.stages}"))
    topic, line, _ = steps[0] if steps else ("", work.line, "")
    return Edit(topic, line, ", ".join(text for *_, text in steps), changes, gain)


def _estimated_edits(work: Workload, outcome: Outcome, spills: int, target: Target, card: Card) -> Iterator[Edit]:
    """The smaller edit comes first, and a larger one only if it gains more again."""
    asked, work = work.stages, work.with_stages(outcome.depth or min(work.stages, 2))
    if (fit := fit_of(work, target, card)) is None:
        return
    is_short = spills > _BEARABLE_SPILLS
    now = best = seconds_of(work, target, card, spills=is_short)
    has_rings = any(each.is_ring for each in work.buffers)
    # Other sizes would have to change how such a program shares its work among threads.
    choices: list[tuple[list[list[int]], bool]] = [([], False), ([], True), (_groups(work), True)]
    for groups, threads in choices[: 1 if work.addresses_threads else None]:
        found = tilings(work, target, card, groups, threads, has_rings, round_only=True)
        found = [each for each in found if not is_short or each.pressure < min(fit.pressure * 0.9, 1)]
        equals = (each for each in found if each.seconds <= found[0].seconds * _AS_GOOD)
        tiling = min(equals, key=lambda each: _strangeness(each, work), default=None)
        if tiling is None or best / tiling.seconds < _LEAST_GAIN:
            continue
        if (edit := _edit_of(work, tiling, asked, now / tiling.seconds)).changes:
            best = tiling.seconds
            yield edit
    if (gain := now / seconds_of(replace(work, fast_math=True), target, card, spills=is_short)) >= _LEAST_GAIN:
        text = "fast math, if its rounding will do: pass_configs={tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True}"
        yield Edit("fast math", work.line, text, {"fast_math": True}, gain)


def _paddings(work: Workload, signature: Signature, arguments: Mapping[int, int], target: Target) -> Iterator[Edit]:
    values = [arguments.get(index) for index in range(len(signature.parameters) + len(signature.symbols))]
    moved = {axis.tensor for axis in work.axes}
    for each in signature.parameters:
        if each.name in moved and len(each.strides) > 1 and arguments_of(each.strides[-2]) <= arguments.keys():
            pitch, unit = evaluate(each.strides[-2], values), max(target.vector_bytes * 8 // dtype(each.dtype).bits, 1)
            if each.strides[-1] == 1 and pitch >= _SHORTEST_ROW and pitch % unit:
                padded = pitch + -pitch % unit
                text = f"rows of {each.name} padded from {pitch} to {padded} elements, so that they move in vectors"
                yield Edit("alignment", work.line, text, {"tensor": each.name, "pitch": padded})


def edits_for(
    work: Workload,
    outcome: Outcome,
    spills: int,
    signature: Signature,
    arguments: Mapping[int, int],
    target: Target,
    card: Card,
) -> Sequence[Edit]:
    """Faults that are certain come first, and then the largest estimated gains."""
    edits = list(_paddings(work, signature, arguments, target))
    for name, (degree, line) in outcome.conflicts.items():
        if degree >= _LEAST_CONFLICT:
            text = f"rows of {name} padded by one access, or a swizzled layout, against a {degree}-way bank conflict"
            edits.append(Edit("banks", line, text, {"buffer": name}))
    if work.tiles and not work.guessed_arguments:
        edits += sorted(_estimated_edits(work, outcome, spills, target, card), key=lambda each: -(each.gain or 0))
    return edits
