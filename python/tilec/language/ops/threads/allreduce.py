"""TVM's older spellings of a shuffle, and of a reduction over one axis of the block's threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tilec.language.introspection.positions import error
from tilec.language.ops.allocation import allocate, new_variable
from tilec.language.ops.control.flow import when
from tilec.language.ops.control.launches import get_thread_binding
from tilec.language.ops.control.loops import serial_nest
from tilec.language.values.arithmetic import as_expr, as_integer, cast, if_then_else
from tilec.language.values.emission import evaluated
from tilec.language.values.expr import Element, Expr, Index, Scalar
from tilec.language.values.integers import difference
from tilec.language.values.trace import collective, in_kernel

from .synchronization import sync_threads
from .warps import LANES, shfl_down, shfl_sync, shfl_up, shfl_xor


class comm_reducer(NamedTuple):
    """A commutative function of two values, and its identity."""

    combiner: Callable[[Expr, Expr], Scalar]
    identities: Sequence[Scalar]


@contextmanager
def attr(node: Any, attr_key: str, value: Any) -> Iterator[None]:
    """With "reduce_scope", gives a `T.comm_reducer` to the `T.tvm_thread_allreduce` inside it.

    With "async_scope", lets the moves inside it finish as late as the next wait. Finishing at once meets that.
    """
    _, launch = in_kernel("T.attr")
    if attr_key == "async_scope":
        yield
        return
    if attr_key != "reduce_scope" or not isinstance(node, comm_reducer) or len(node.identities) != 1:
        raise error('T.attr takes the key "async_scope", or a T.comm_reducer(function, [identity]) and "reduce_scope"')
    outer, launch.allreduce = launch.allreduce, node
    yield
    launch.allreduce = outer


def _axis_of(index: Index) -> int:
    for dim in range(3):
        if isinstance(gap := difference(as_integer(index, "a thread index"), get_thread_binding(dim)), int) and not gap:
            return dim
    raise error(f"T.tvm_thread_allreduce runs along a thread index, which `{index}` is not")


def tvm_thread_allreduce(
    count: Any, value: Scalar, cond: Scalar, out: Any, thread_index: Index, dtype: Any = None
) -> None:
    """Combines `value` over the threads that differ only in `thread_index`, into the element `out` of each."""
    collective("T.tvm_thread_allreduce")
    _, launch = in_kernel("T.tvm_thread_allreduce")
    if launch.allreduce is None or as_integer(count, "the count of values") != 1 or not isinstance(out, Element):
        raise error("T.tvm_thread_allreduce combines one value into one element, inside a T.attr with a T.comm_reducer")
    (combine, (identity,)), dim, type_ = launch.allreduce, _axis_of(thread_index), as_expr(value).dtype
    stride, extent = math.prod(launch.threads[:dim]), launch.threads[dim]
    total = evaluated(if_then_else(cond, value, cast(identity, type_)))
    # Shuffles combine runs of `near` threads along the axis, and shared memory those runs.
    has_whole_warps = math.prod(launch.threads) % LANES == 0 or LANES % (stride * extent) == 0
    near = math.gcd(extent, LANES // stride) if has_whole_warps and LANES % stride == 0 else 1
    for step in range(near.bit_length() - 1):
        total = evaluated(cast(combine(total, shfl_xor(total, stride << step)), type_))
    if near == extent:
        out.buffer.store(out.operands, total)
        return
    runs, place = extent // near, get_thread_binding(dim)
    values, result = allocate((math.prod(launch.threads) // near,), type_, "shared", "allreduce"), new_variable(type_)
    first = evaluated((launch.thread_index // (stride * extent) * stride + launch.thread_index % stride) * runs)
    with when(place % near == 0):
        values.store((first + place // near,), total)
    sync_threads()
    result.store((0,), identity)
    with serial_nest([runs]) as (other,):
        result.store((0,), combine(result.load((0,)), values.load((first + other,))))
    sync_threads()
    out.buffer.store(out.operands, result.load((0,)))


def _mask_first(name: str, shuffle: Callable[..., Expr]) -> Callable[..., Expr]:
    def older(mask: Index, value: Scalar, warp_id: Index, width: int, warp_size: int) -> Expr:
        if as_integer(warp_size, "`warp_size`") != LANES:
            raise error(f"`warp_size` must be {LANES}, not {warp_size}")
        return shuffle(value, warp_id, width, mask)

    older.__name__ = older.__qualname__ = name
    older.__doc__ = f"`T.{shuffle.__name__}` with the mask first."
    return older


tvm_warp_shuffle = _mask_first("tvm_warp_shuffle", shfl_sync)
tvm_warp_shuffle_up = _mask_first("tvm_warp_shuffle_up", shfl_up)
tvm_warp_shuffle_down = _mask_first("tvm_warp_shuffle_down", shfl_down)
