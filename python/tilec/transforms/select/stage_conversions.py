"""Lets a tile that a pipelined loop widens as it loads it, such as one of an 8-bit cache, arrive by the copy engine.

    for k { copy X[k] to x;  gemm }  ->  for k { copy X[k] to narrow;  copy narrow to x;  gemm }

Only a load that leaves its elements unchanged can run ahead. The narrow stages take no more room than wide ones would.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.gemms import is_warpgroup_gemm
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.ir import control
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, home_of, walk
from tilec.ir.windows import window_of
from tilec.target import Target
from tilec.transforms.builders.shared_layouts import default_layout
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.run_ahead import specialization_refusal


def _widens(copy: Op) -> bool:
    source, destination = window_of(copy.source), window_of(copy.destination)
    is_load = (source.scope, destination.scope) == ("global", "shared") and destination.is_whole
    return is_load and 8 <= source.type.bits < destination.type.bits and not len(copy.attributes)


@kernel_pass("tile-stage-conversions")
def stage_conversions(kernel: Op, target: Target) -> None:
    """Splits a pipelined copy that widens its elements into a load, which can run ahead, and a conversion."""
    for copy in filter(_widens, walk(kernel, "tile.copy") if is_enabled(kernel, "staged_loads") else ()):
        loop = pipelined_loop_round(copy)
        if loop is None or get_attr(loop, control.NUM_STAGES) < 2 or walk(kernel, "tile.placed"):
            continue
        if not any(is_warpgroup_gemm(op, target) for op in walk(loop, "tile.gemm")):
            continue
        source, destination = window_of(copy.source), window_of(copy.destination)
        type_ = destination.type._replace(element=source.type.element)
        with ir.InsertionPoint(copy), copy.location:
            narrow = control.allocate(kernel, f"{destination.label}.narrow", type_, layout=default_layout(type_))
            if specialization_refusal(kernel, target) or target.bulk_copy_refusal(copy.source, narrow):
                home_of(narrow).erase()
                continue
            tile.CopyOp(copy.source, narrow)
        copy.operands[0] = narrow
