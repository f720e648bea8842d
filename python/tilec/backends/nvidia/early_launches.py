"""Lets a launch begin while the previous one of its stream ends, which hides most of the gap between two kernels.

Each thread first waits for that launch and its writes, so the program sees no difference. ptxas moves a load by
`ld.global.nc` above such a wait, as it takes the memory for constant, but never above a loop that may not end.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence

from tilec.options import Options
from tilec.plan import LaunchPlan

from .peepholes import entry_of
from .target import NvidiaTarget

_READ_ONLY = re.compile(r"(\bld(?:\.[\w:]+)*?)\.nc\b")
# No assembler can know the clock, and a second wait ends at once.
_WAIT = """\
	.reg .b32 %now;
	.reg .pred %again;
$L__previous_launch:
	griddepcontrol.wait;
	mov.u32 %now, %clock;
	setp.eq.u32 %again, %now, 0xffffffff;
	@%again bra.uni $L__previous_launch;
"""


def begun_early(
    ptx: str, launches: Sequence[LaunchPlan], target: NvidiaTarget, options: Options
) -> tuple[str, tuple[LaunchPlan, ...]]:
    """The PTX and the launches, of which all that can are `dependent`."""
    is_wanted, plans = target.capability >= 90 and "early_launch" not in options.disabled, []
    for launch in launches:
        entry = entry_of(ptx, launch.entry)
        body = entry["body"]
        if launch.dependent:
            body = _READ_ONLY.sub(r"\1", body)
        elif is_wanted and not launch.cooperative:
            body, launch = _WAIT + body, dataclasses.replace(launch, dependent=True)
        ptx = ptx[: entry.start("body")] + body + ptx[entry.end("body") :]
        plans.append(launch)
    return ptx, tuple(plans)
