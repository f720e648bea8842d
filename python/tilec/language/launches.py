"""Launches, their indices, and the hints that apply to a launch or a whole program."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.cache_hints import PERSISTING
from tilec.ir.control import new_region
from tilec.ir.structure import current_threads, definer
from tilec.ir.types import parse_type

from .allocation import host_extents
from .analysis import bounds, on_host
from .arithmetic import as_constant, as_expr, cast, coerce, scalar_dtype, truth
from .buffers import Buffer, Pointer, format_shape
from .emission import constant_attribute, emit
from .expr import FLOAT32, INT32, Const, Expr, Index, Scalar, Value
from .flow import scoped
from .layouts import Fragment, Layout
from .options import one_of
from .parameters import as_shape
from .positions import error
from .trace import Launch, Trace, collective, in_kernel, tracing

_MOST_THREADS = 1024
_WARP_GROUP = 128
_LARGEST_WINDOW = 32 << 20


class _Index(Value):
    """Also acts as a sequence of itself, for `as (b,)` and for a `for` over `T.thread_binding`."""

    def __iter__(self) -> Iterator[Value]:
        yield self


def new_label(trace: Trace) -> str:
    stem = re.sub(r"\W", "_", trace.name, flags=re.ASCII) + "_kernel"
    trace.labels.append(f"{stem}_{len(trace.labels)}" if trace.labels else stem)
    return trace.labels[-1]


def _thread_extents(threads: Any) -> list[int]:
    counts = [128] if threads is None else list(threads) if isinstance(threads, Sequence) else [threads]
    extents = [as_constant(count, "`threads`", least=1) for count in counts]
    if not 1 <= len(extents) <= 3 or math.prod(extents) > _MOST_THREADS:
        raise error(f"`threads` takes one to three extents, and at most {_MOST_THREADS} in all, not {threads}")
    return extents + [1] * (3 - len(extents))


@contextmanager
def Kernel(*blocks: Index, threads: Any = None, prelude: None = None) -> Iterator[Any]:
    """One launch over a grid of one to three extents. It gives the block's index, or a tuple of them."""
    trace = tracing("T.Kernel")
    if trace.launch is not None:
        raise error("a launch cannot be inside another")
    if trace.finds_consts:
        raise error("every parameter's type must be declared before the first launch")
    if prelude is not None:
        raise error("`prelude` is not supported: tilec does not compile C++; write the function as a @T.macro")
    if not 1 <= len(blocks) <= 3:
        raise error(f"T.Kernel takes one to three grid extents, not {len(blocks)}")
    grid, extents = list(host_extents(as_shape(blocks, "a grid extent"), "the grid extents")), _thread_extents(threads)
    if any(isinstance(extent, int) and extent >= 2**31 for extent in grid):
        raise error(f"the grid {format_shape(grid)} is too large")
    with trace.building():
        op = tile.KernelOp(new_label(trace), [emit(coerce(extent, INT32)) for extent in grid], math.prod(extents))
    scope = trace.open("kernel", new_region(op))
    with trace.building():
        anchor = tile.ThreadIdOp(parse_type("i32"))
        # A grid of one block is bounded like one of two, so that `A[b - 1]` does not count from the end only there.
        indices: list[Value] = [
            _Index(tile.BlockIdOp(parse_type("i32"), axis).result, INT32, scope, (0, max(bounds(n)[1] - 1, 1)))
            for axis, n in enumerate(grid)
        ]
    thread = Value(anchor.result, INT32, scope, (0, math.prod(extents) - 1))
    launch = trace.launch = Launch(op, scope, anchor, grid, extents, indices, thread)
    yield indices[0] if len(indices) == 1 else tuple(indices)
    for finish in launch.finishers:
        finish()
    trace.close(scope)
    trace.launch = None


def _axis(dim: int) -> int:
    if as_constant(dim, "`dim`") not in range(3):
        raise error(f"`dim` must be 0, 1 or 2, not {dim}")
    return int(dim)


def get_thread_binding(dim: int = 0) -> Expr:
    """This thread's index along one axis of its block."""
    _, launch = in_kernel("T.get_thread_binding")
    index = launch.thread_index // math.prod(launch.threads[: _axis(dim)])
    return (
        index if math.prod(launch.threads[dim + 1 :]) == 1 and launch.threads[dim] > 1 else index % launch.threads[dim]
    )


def get_block_binding(dim: int = 0) -> Index:
    """This block's index along one axis of the grid."""
    indices = in_kernel("T.get_block_binding")[1].block_indices
    return indices[dim] if _axis(dim) < len(indices) else 0


def get_thread_extent(dim: int = 0) -> int:
    """The threads along one axis of a block."""
    return in_kernel("T.get_thread_extent")[1].threads[_axis(dim)]


def get_block_extent(dim: int = 0) -> Index:
    """The blocks along one axis of the grid."""
    grid = in_kernel("T.get_block_extent")[1].grid
    return grid[dim] if _axis(dim) < len(grid) else 1


def get_thread_bindings() -> list[Expr]:
    """This thread's three indices."""
    return [get_thread_binding(dim) for dim in range(3)]


def get_block_bindings() -> list[Index]:
    """This block's index along each axis of the grid."""
    return list(in_kernel("T.get_block_bindings")[1].block_indices)


def get_thread_extents() -> list[int]:
    """The three extents of a block."""
    return [get_thread_extent(dim) for dim in range(3)]


def get_block_extents() -> list[Index]:
    """The three extents of the grid."""
    return [get_block_extent(dim) for dim in range(3)]


def thread_binding(start: int, stop: int | None = None, thread: str | None = None) -> Expr:
    """The index along `thread`, such as "threadIdx.x". It may also be the iterable of a `for`."""
    axes = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
    dim = axes.index(one_of(thread, axes, "`thread`"))
    span = (0, start) if stop is None else (start, stop)
    if tuple(as_constant(bound, "a bound of T.thread_binding") for bound in span) != (0, get_thread_extent(dim)):
        raise error(f"T.thread_binding must run from 0 to {get_thread_extent(dim)}, the block's extent along {thread}")
    trace, index = tracing("T.thread_binding"), get_thread_binding(dim)
    with trace.building():
        return _Index(emit(index), INT32, trace.scope, definition=index)


@contextmanager
def ws(*groups: int) -> Iterator[None]:
    """Restricts its body to some neighbouring groups of 128 threads."""
    trace = collective("T.ws")
    numbers = sorted({as_constant(group, "a warp group", least=0) for group in groups})
    if not numbers or numbers[-1] - numbers[0] != len(numbers) - 1:
        raise error(f"T.ws needs one or more neighbouring warp groups, not {list(groups)}")
    with trace.building():
        op = tile.ThreadsOp(numbers[0] * _WARP_GROUP, (numbers[-1] + 1) * _WARP_GROUP)
    outer = current_threads(op)
    if op.first.value not in outer or numbers[-1] * _WARP_GROUP not in outer:
        raise error(f"warp groups {numbers} are not among the current threads, {outer.start} to {outer.stop - 1}")
    set_attr(op, "end", min(op.end.value, outer.stop))
    with scoped(trace, "threads", new_region(op)):
        yield


def assume(cond: Scalar) -> None:
    """Lets the compiler rely on `cond`. One about parameters and sizes alone is checked at each launch."""
    trace, condition = tracing("T.assume"), truth(cond)
    is_conditional = trace.inside("branch", "loop", "parallel", "threads", "guard") is not None
    if isinstance(condition, Const) and (condition.value or not is_conditional):
        if not condition.value:
            raise error("this assumption is false")
        return
    known = on_host(condition)
    if known is not None and not is_conditional:
        trace.assumptions.append((known, repr(known)))
    if known is None or trace.launch is not None:
        with in_kernel("an assumption that the host cannot check")[0].building():
            tile.AssumeOp(emit(condition))


def evaluate(value: Any) -> None:
    """Makes a statement of an expression. Calls take effect where they are made, so nothing more is built."""
    tracing("T.evaluate")


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Starts blocks in bands of `panel_size` rows or columns of the grid, for the cache's sake."""
    _, launch = in_kernel("T.use_swizzle")
    by_column = one_of(order, ("row", "column", "col"), "`order`") != "row"
    if enable:
        set_attr(launch.op, "panel", as_constant(panel_size, "`panel_size`", least=1))
        set_attr(launch.op, "panel_by_column", by_column)


def annotate_min_blocks_per_sm(n: int) -> None:
    """Limits registers so that `n` blocks fit on a multiprocessor."""
    set_attr(in_kernel("T.annotate_min_blocks_per_sm")[1].op, "min_blocks_per_sm", as_constant(n, "`n`", least=1))


def register_count(count: int) -> int:
    if as_constant(count, "`reg_count`") not in range(24, 257, 8):
        raise error(f"`reg_count` must be a multiple of 8 from 24 to 256, not {count}")
    return int(count)


def annotate_producer_reg_dealloc(reg_count: int = 24) -> None:
    """The registers of each producer thread, if the compiler adds any."""
    set_attr(in_kernel("T.annotate_producer_reg_dealloc")[1].op, "producer_registers", register_count(reg_count))


def annotate_consumer_reg_alloc(reg_count: int = 240) -> None:
    """The registers of each of the program's own threads, if the compiler adds producers."""
    set_attr(in_kernel("T.annotate_consumer_reg_alloc")[1].op, "consumer_registers", register_count(reg_count))


def switch_off(launch: Launch, switch: str) -> None:
    names = dict.fromkeys([*get_attr(launch.op, "disabled", ()), switch])
    set_attr(launch.op, "disabled", ir.ArrayAttr.get([ir.StringAttr.get(name) for name in names]))


def disable_warp_group_reg_alloc() -> None:
    """Keeps the compiler from moving registers between its own producers and the program's threads."""
    switch_off(in_kernel("T.disable_warp_group_reg_alloc")[1], "register_budgets")


def _tensor(value: Any, what: str) -> Buffer:
    if not isinstance(value, Buffer) or value.space != "global":
        raise error(f"{what} is for global tensors, not {value!r}")
    return value


def annotate_safe_value(safe_value_map: Mapping[Buffer, Scalar]) -> None:
    """Sets what this launch reads outside each tensor, in place of zero."""
    _, launch = in_kernel("T.annotate_safe_value")
    for key, value in safe_value_map.items():
        tensor, padding = _tensor(key, "T.annotate_safe_value"), as_expr(value)
        if not isinstance(padding, Const):
            raise error(f"the safe value of `{tensor.name}` must be a constant, not `{value}`")
        launch.paddings[tensor] = stored = cast(padding, scalar_dtype(tensor.dtype))
        # A float of 8 bits or fewer has no constants, so its padding is a float32 to be converted.
        constant = stored if isinstance(stored, Const) else Const(float(padding), FLOAT32)
        launch.finishers.append(functools.partial(_mark_tensor, launch, tensor, "padding", constant))


def _mark_tensor(launch: Launch, tensor: Buffer, name: str, value: Const) -> None:
    handle = tensor.definition[0] if tensor.definition else launch.tensors.get(tensor)
    if handle is not None and (op := definer(handle)) is not None:
        with op.location:
            set_attr(op, name, constant_attribute(value))


def annotate_restrict_buffers(*buffers: Buffer) -> None:
    """Lets these tensors overlap others, which parameters are otherwise taken not to do."""
    tracing("T.annotate_restrict_buffers")
    for buffer in buffers:
        if isinstance(address := _tensor(buffer, "T.annotate_restrict_buffers").address, Pointer):
            address.may_alias = True


def annotate_l2_hit_ratio(l2_hit_ratio_map: Mapping[Buffer, float]) -> None:
    """Asks for a fraction of each tensor to stay in the L2 cache. At most 32 MiB of one of known size does."""
    _, launch = in_kernel("T.annotate_l2_hit_ratio")
    for key, given in l2_hit_ratio_map.items():
        tensor, ratio = _tensor(key, "T.annotate_l2_hit_ratio"), as_expr(given)
        if not isinstance(ratio, Const) or not 0 <= ratio.value <= 1:
            raise error(f"the hit ratio of `{tensor.name}` must be a constant from 0 to 1, not `{given}`")
        size = math.prod(tensor.shape) * tensor.dtype.bits // 8
        # A window that is larger than the cache would only evict itself.
        fraction = min(ratio.value, _LARGEST_WINDOW / size) if isinstance(size, int) and size else ratio.value
        launch.finishers.append(
            functools.partial(_mark_tensor, launch, tensor, PERSISTING, Const(float(fraction), FLOAT32))
        )


def annotate_pass_configs(configs: Mapping[Any, Any]) -> None:
    """Sets compiler options from inside a function."""
    tracing("T.annotate_pass_configs").pass_configs.update(configs)


def annotate_compile_flags(flags: str | Sequence[str]) -> None:
    """Adds compile flags from inside a function."""
    tracing("T.annotate_compile_flags").compile_flags.extend([flags] if isinstance(flags, str) else flags)


def _lay_out_tensor(launch: Launch, tensor: Buffer, layout: Layout) -> None:
    if tensor in launch.tensors or tensor.definition or not tensor.is_contiguous:
        raise error(f"a layout for `{tensor.name}` must precede its uses, and needs a contiguous parameter")
    stored, size = math.prod(layout.get_output_shape()), math.prod(tensor.shape)
    if isinstance(stored, int) and isinstance(size, int):
        if stored > size:
            raise error(f"the layout spans {stored} elements, but {tensor} has only {size}")
        layout.check_if_small()
    launch.layouts[tensor] = layout


def annotate_layout(layout_map: Mapping[Buffer, Any]) -> None:
    """Fixes the layouts of buffers for this launch. On a global tensor it changes where the elements lie."""
    trace, launch = in_kernel("T.annotate_layout")
    for buffer, given in layout_map.items():
        if isinstance(buffer, Buffer) and buffer.space == "tmem":
            # The instructions fix where its elements lie, and no program can observe that.
            continue
        if not isinstance(buffer, Buffer) or buffer.space not in ("global", "shared", "fragment"):
            raise error(f"only a whole global, shared or fragment buffer can have a layout, not {buffer!r}")
        layout = Layout(buffer.shape, given) if callable(given) and not isinstance(given, Layout) else given
        if not isinstance(layout, Layout) or isinstance(layout, Fragment) != (buffer.space == "fragment"):
            kind = "T.Fragment" if buffer.space == "fragment" else "T.Layout"
            raise error(f"the {buffer.space} buffer `{buffer.name}` needs a {kind}, not {given!r}")
        if (extra := len(buffer.shape) - len(layout.shape)) > 0 and buffer.space == "shared":
            layout = layout.expand(buffer.shape[:extra])
        if format_shape(layout.shape) != format_shape(buffer.shape):
            raise error(f"the layout has the shape {format_shape(layout.shape)}, but its buffer is {buffer}")
        if buffer.space == "global":
            _lay_out_tensor(launch, buffer, layout)
            continue
        if buffer.ir_type().bits != buffer.root.ir_type().bits:
            raise error(f"`{buffer.name}` views `{buffer.root.name}` with another width; annotate that instead")
        table = layout.placed(threads_here(trace)) if isinstance(layout, Fragment) else layout.table
        set_attr(definer(buffer.root.handle()), "layout", table.reshape(buffer.root.shape))


def threads_here(trace: Trace) -> range:
    scope = trace.inside("threads", "kernel")
    assert scope is not None
    op = scope.block.owner.opview
    return range(op.threads.value) if scope.kind == "kernel" else range(op.first.value, op.end.value)
