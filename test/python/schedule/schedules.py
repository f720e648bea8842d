"""What the tests of the scheduler share."""

import pytest

from tilec._mlir import ir
from tilec.backends import resolve_target
from tilec.backends.nvidia.target import NvidiaTarget
from tilec.explain.schedules import schedule_notes
from tilec.ir.context import new_context
from tilec.ir.diagnostics import remark_sink
from tilec.ir.structure import walk
from tilec.transforms.schedule.policies import plan_work


@pytest.fixture
def small_grids(monkeypatch):
    """Lets a grid that the simulator can run get what only a large one would."""
    monkeypatch.setattr(NvidiaTarget, "fewest_tiles_to_pair", 2)
    monkeypatch.setattr(NvidiaTarget, "multiprocessors", 1)
    monkeypatch.setattr(plan_work, "_LEAST_LOADING", 0)


def proposed_schedule(program, target="sm_90a"):
    """What `explain` says of the schedule, and the remarks, with no code generated."""
    target, remarks = resolve_target(target), []
    token = remark_sink.set(lambda _, message: remarks.append(message))
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(str(program))
        for step in target.lowering_passes():
            step.run(module.operation, target)
            if step.name == "tile-follow-program":
                break
        notes = [text for kernel in walk(module.operation, "tile.kernel") for _, _, text in schedule_notes(kernel)]
    remark_sink.reset(token)
    return "\n".join(notes), remarks
