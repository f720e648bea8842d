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

from .target import NvidiaTarget

_ENTRY = re.compile(r"(?ms)(^\.visible \.entry (\w+)\(.*?^\{\n)(.*?^\}$)")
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
    own_waits = {launch.entry for launch in launches if launch.dependent}
    is_wanted = target.capability >= 90 and "early_launch" not in options.disabled
    early = {launch.entry for launch in launches if is_wanted and not launch.cooperative} - own_waits

    def with_wait(entry: re.Match[str]) -> str:
        head, name, body = entry.groups()
        if name in own_waits:
            return head + body.replace("ld.global.nc", "ld.global")
        return head + _WAIT * (name in early) + body

    plans = (dataclasses.replace(each, dependent=True) if each.entry in early else each for each in launches)
    return _ENTRY.sub(with_wait, ptx), tuple(plans)
