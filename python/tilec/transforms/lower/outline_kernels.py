"""Turns each `tile.kernel` into an `llvm.func`, and the plan of its launch into its `tile.launch` attribute."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Callable
from typing import Any

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, tile
from tilec.analysis.effects import is_pure
from tilec.analysis.footprint import placed_buffers, run_time_buffers, shared_range, version_bytes
from tilec.analysis.host_code import host_expression
from tilec.analysis.integers import argument_attr
from tilec.ir import control
from tilec.ir.annotations import RUN_TIME_BYTES, WATCHED
from tilec.ir.attributes import get_attr, int_attr, set_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import (
    Op,
    at_start,
    body_of,
    clone,
    definer,
    enclosing,
    is_inside,
    is_unused,
    launched_threads,
    parent_of,
    replace,
    statements,
    substitute,
    users,
    walk,
)
from tilec.ir.types import buffer_type
from tilec.plan import (
    MOST_ZEROED_BYTES,
    WIDE_ACCESS_BYTES,
    WORKSPACE_ALIGNMENT,
    LaunchPlan,
    TensorMapPlan,
    WorkspacePlan,
)
from tilec.target import Target
from tilec.transforms.builders.pointers import pointer_type

LAUNCH = "tile.launch"
_TILE_OPS = [each.OPERATION_NAME for each in vars(tile).values() if hasattr(each, "OPERATION_NAME")]


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        fields = {key: _tuples(each) for key, each in value.items()}
        record = LaunchPlan if "entry" in fields else WorkspacePlan if "zeroed" in fields else TensorMapPlan
        return record(**fields)
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def launches_of(module: Op) -> tuple[LaunchPlan, ...]:
    texts = [get_attr(function, LAUNCH) for function in statements(body_of(module))]
    return tuple(_tuples(json.loads(text)) for text in texts if text is not None)


def outline(
    kernel: Op,
    describe: Callable[[Op], TensorMapPlan],
    descriptor_attrs: dict[str, ir.Attribute],
    has_workspaces: bool = False,
) -> Op:
    """Builds the function ahead of the program, and empties the kernel into it.

    `describe` turns a `tile.descriptor` into a parameter, which gets `descriptor_attrs`. A `tile.workspace` becomes
    one if the backend's launcher `has_workspaces`, and is otherwise left over.
    """
    ranges = tuple((op.label.value, shared_range(op).start, _bytes_in_use(op)) for op in placed_buffers(kernel))
    sized = tuple((op.label.value, *json.loads(get_attr(op, RUN_TIME_BYTES))) for op in run_time_buffers(kernel))
    descriptors = {op: describe(op) for op in walk(kernel, "tile.descriptor")}
    maps = list(dict.fromkeys(descriptors.values()))
    _drop_dead_buffers(kernel, keep=set(descriptors))
    captured = _sink_host_code(kernel, set(descriptors))
    types = [pointer_type("global") if str(value.type) == "!tile.ptr" else value.type for value in captured]
    requests = _workspaces(kernel) if has_workspaces else {}
    workspaces = list(dict.fromkeys(requests.values()))
    types += [pointer_type("local")] * len(maps) + [pointer_type("global")] * len(workspaces)
    grid = [extent for extent in map(host_expression, kernel.grid) if extent is not None] + [1, 1]
    cluster = (*get_attr(kernel, "cluster", ()), 1, 1, 1)
    if len(grid) != len(kernel.grid) + 2:
        raise PassError(kernel, "the grid must be integer arithmetic on the program's sizes and scalar parameters")
    plan = LaunchPlan(
        kernel.label.value,
        (grid[0], grid[1], grid[2]),
        launched_threads(kernel),
        get_attr(kernel, "shared_bytes", 0),
        (*(value.arg_number for value in captured), *maps, *workspaces),
        (cluster[0], cluster[1], cluster[2]),
        ranges,
        cooperative="cooperative" in kernel.attributes,
        # The launches of a stream share their workspaces, so one that has any must not begin early.
        dependent="dependent" in kernel.attributes and not workspaces,
        run_time_ranges=sized,
        widely_accessed=tuple(value.arg_number for value in captured if _is_widely_accessed(value)),
    )
    with ir.InsertionPoint(enclosing(kernel, "func.func")):
        signature = ir.Type.parse(f"!llvm.func<void ({', '.join(map(str, types))})>")
        function = llvm.LLVMFuncOp(kernel.label, ir.TypeAttr.get(signature))
    set_attr(function, LAUNCH, json.dumps(dataclasses.asdict(plan)))
    attributes = [_pointer_attrs(value, kernel, plan) for value in captured] + [descriptor_attrs] * len(maps)
    # Other blocks write a workspace, so it is never `noalias`.
    attributes += [{"llvm.align": int_attr(WORKSPACE_ALIGNMENT)}] * len(workspaces)
    set_attr(function, "arg_attrs", ir.ArrayAttr.get([ir.DictAttr.get(each) for each in attributes]))
    entry = function.regions[0].blocks.append(*types)
    described_values = [value for op in descriptors for value in op.operands]
    for op, described in descriptors.items():
        place = entry.arguments[len(captured) + maps.index(described)]
        # Foreign code takes the address as a number.
        with ir.InsertionPoint(op), op.location:
            replace(op, [place if place.type == op.result.type else llvm.ptrtoint(op.result.type, place)])
    for op, workspace in requests.items():
        replace(op, [entry.arguments[plan.parameters.index(workspace)]])
    for op in statements(body_of(kernel)):
        entry.append(op)
    llvm.ReturnOp(ip=ir.InsertionPoint(entry))
    for value, argument in zip(captured, entry.arguments):
        _replace_inside(function, value, argument)
    _drop_unused(described_values, function)
    for loop in walk(function, "scf.for"):
        _annotate_unrolling(loop)
    return function


def _workspaces(kernel: Op) -> dict[Op, WorkspacePlan]:
    """All requests of one kind share an address, so the largest counts."""
    kinds = {op: "zeroed" in op.attributes for op in walk(kernel, "tile.workspace")}
    sizes = {kind: max(op.bytes.value for op in kinds if kinds[op] == kind) for kind in kinds.values()}
    plans = {op: WorkspacePlan(sizes[kind], kind) for op, kind in kinds.items()}
    for op, plan in plans.items():
        if plan.zeroed and plan.bytes > MOST_ZEROED_BYTES:
            raise PassError(op, f"a zeroed workspace has at most {MOST_ZEROED_BYTES} bytes, not {plan.bytes}")
    return plans


def _bytes_in_use(alloc: Op) -> int:
    """A shared buffer's size, less the padding that aligns whatever follows it."""
    type_, layout = buffer_type(alloc.result), get_attr(alloc, "layout")
    last_version = -(-(type_.size if layout is None else layout.extent) * type_.bits // 8)
    return len(shared_range(alloc)) - version_bytes(alloc) + last_version


def refuse_leftovers(function: Op, target: Target) -> None:
    for op in walk(function, *_TILE_OPS):
        raise PassError(op, f"'{op.name}' is not supported on {target.name}")


def _is_dead(op: Op) -> bool:
    return is_unused(op) and (is_pure(op) or op.name == "tile.alloc")


def _drop_dead_buffers(root: Op, keep: set[Op]) -> None:
    for op in reversed(walk(root)[1:]):
        if op.name == "tile.assume" or (_is_dead(op) and op not in keep):
            op.erase()


def _drop_unused(values: list[ir.Value], function: Op) -> None:
    """Erases the ops of `function` that served only to compute those of `values` that have lost their uses."""
    waiting = set(map(definer, values))
    while waiting:
        op = waiting.pop()
        if op is not None and _is_dead(op) and is_inside(op, function):
            waiting.update(map(definer, op.operands))
            op.erase()


def _values_before(op: Op) -> list[ir.Value]:
    """The values from outside that `op` can see."""
    block, parent = op.operation.block, parent_of(op)
    earlier = itertools.takewhile(lambda other: other != op, statements(block))
    outer = [] if parent is None or parent.name == "func.func" else _values_before(parent)
    return [*outer, *block.arguments, *(result for other in earlier for result in other.results)]


def _replace_inside(function: Op, value: ir.Value, by: ir.Value) -> None:
    for op in users(value):
        if is_inside(op, function):
            substitute(op, {value: by})


def _sink_host_code(kernel: Op, descriptors: set[Op]) -> list[ir.Value]:
    """Clones the arithmetic that the kernel takes from outside, and returns the arguments that it still uses."""
    mapping: dict[ir.Value, ir.Value] = {}
    arguments: dict[int, ir.Value] = {}

    def sink(value: ir.Value) -> None:
        if value in mapping:
            return
        if (op := definer(value)) is None:
            arguments[value.arg_number] = value
            return
        for operand in op.operands:
            sink(operand)
        clone(op, mapping)

    with at_start(body_of(kernel)):
        for value in _values_before(kernel):
            uses = [(use.owner.opview, use.operand_number) for use in value.uses]
            for op, position in uses:
                if op != kernel and op not in descriptors and is_inside(op, kernel):
                    sink(value)
                    op.operands[position] = mapping.get(value, value)
    return [arguments[number] for number in sorted(arguments)]


def _is_widely_accessed(argument: ir.Value) -> bool:
    return str(argument.type) == "!tile.ptr" and argument_attr(argument, "tile.divisor", 1) >= WIDE_ACCESS_BYTES


def _pointer_attrs(argument: ir.Value, kernel: Op, plan: LaunchPlan) -> dict[str, ir.Attribute]:
    if str(argument.type) != "!tile.ptr":
        return {}
    attributes = {"llvm.align": int_attr(argument_attr(argument, "tile.divisor", 1))}
    # The previous launch may still be writing a dependent one's inputs, so their loads must stay behind its wait.
    is_unshared = argument_attr(argument, "tile.restrict") and not plan.dependent
    changing = (*get_attr(kernel, control.EXCHANGED, ()), *get_attr(kernel, WATCHED, ()))
    is_unshared = is_unshared and argument.arg_number not in changing
    return attributes | ({"llvm.noalias": ir.UnitAttr.get()} if is_unshared else {})


def _annotate_unrolling(loop: Op) -> None:
    unroll = get_attr(loop, control.UNROLL)
    # Unrolling a loop of whole tiles gains nothing, and costs compile time.
    tiled = any(name.startswith("tile.") and name != control.UNROLL for name in loop.attributes)
    request = "full = true" if unroll is True else f"count = {unroll} : i32" if unroll else "disable = true"
    if unroll or tiled:
        set_attr(loop, "loop_annotation", ir.Attribute.parse(f"#llvm.loop_annotation<unroll = <{request}>>"))
    for name in [name for name in loop.attributes if name.startswith("tile.")]:
        set_attr(loop, name, None)
