"""Makes real what the layouts imply. Afterwards every access to a fragment is one to the thread's own register,
or a read that shuffles can serve.

- A gemm or reduction whose operand has the wrong layout gets a copy with the right one.
- A loop that touches elements held by other warps goes through a scratch buffer in shared memory.
- A conversion whose source a serial loop leaves alone is done once, ahead of that loop.
- A fragment that cannot stay in registers moves to shared memory for good.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.carried import carried_in_tensor, carried_pairs, only_adds
from tilec.analysis.effects import (
    COLLECTIVE_OPS,
    ELEMENT_OPS,
    Access,
    accesses_in,
    by_root,
    by_storage,
    runs_once,
    storage_of,
)
from tilec.analysis.elements import touched_by
from tilec.analysis.gemms import Gemm, choose_implementation
from tilec.analysis.locality import is_local, own_slot, serves
from tilec.analysis.regions import Regions
from tilec.analysis.threads.exchanges import wants_a_copy_each
from tilec.analysis.uniformity import Uniformity
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError, remark
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.layouts import annotate_loop, layout_of
from tilec.ir.structure import (
    Op,
    after,
    ancestors,
    current_threads,
    enclosing,
    has_uses,
    kernel_of,
    parent_of,
    users,
    walk,
)
from tilec.ir.types import buffer_type
from tilec.ir.windows import Window, window_of
from tilec.layout import memory, ownership, spread
from tilec.layout.layout import TileLayout
from tilec.layout.ownership import lies_within
from tilec.layout.reduction import can_reduce, digits_fit, plan_reduction
from tilec.target import Target
from tilec.transforms.builders.redirect import redirect
from tilec.transforms.builders.shared_layouts import default_layout
from tilec.transforms.passes import is_enabled, kernel_pass

from .conversions import copy_under, earliest_place, relaid, rounds_for, scratch_for, through_shared
from .shuffle_reads import routes_of

# A copy of a fragment that takes no more registers than this is worth keeping through a loop.
_FEW_SLOTS = 16


@kernel_pass("tile-materialize-layouts")
def materialize_layouts(kernel: Op, target: Target) -> None:
    """Inserts the conversions and scratch buffers that the layouts imply."""
    for op in walk(kernel, "tile.gemm"):
        _fit_gemm(kernel, op, target)
    for op in walk(kernel, "tile.reduce"):
        _fit_reduction(kernel, op, target)
    _fit_per_thread_code(kernel)
    # Moving a fragment to shared memory may undo what was settled for an earlier loop.
    while not all(_fit_loop(kernel, loop, target) for loop in walk(kernel, "tile.parallel")):
        pass


def _stays_whole(window: Window) -> bool:
    """Whether a window is all of a fragment that no other use can drive out of registers."""
    if window.scope != "fragment" or not window.is_whole:
        return False
    return not _reinterpreted(window.root) and not any(a.writes for a in _per_thread_accesses(window.root))


def _in_layout(kernel: Op, op: Op, position: int, layout: TileLayout, reads: bool, writes: bool) -> None:
    """Gives `op` a whole fragment of `layout` as one operand, copying from and to the present one if need be."""
    value = op.operands[position]
    window = window_of(value)
    layout = layout.reshape(window.shape)
    if _stays_whole(window) and window.layout == layout and _all_users_hold(window.root, layout):
        return
    with ir.InsertionPoint(op), op.location:
        type_ = buffer_type(value)._replace(scope="fragment")
        twin = control.allocate(kernel, f"{window.label}.relaid", type_, layout=layout, purpose="relaid")
        op.operands[position] = twin
    if reads:
        with ir.InsertionPoint(op if writes else earliest_place(op, value)), op.location:
            copy_under(value, twin, layout)
    if writes:
        with after(op), op.location:
            own = window.layout if _stays_whole(window) else None
            copy_under(twin, value, own if own is not None and lies_within(own, current_threads(op)) else layout)


def _all_users_hold(root: Op, layout: TileLayout) -> bool:
    """Whether every thread range that touches a fragment holds all of it."""
    ops = [op for view in _views(root.result) for op in users(view) if accesses_in(op)]
    return all(lies_within(layout, threads) for threads in set(map(current_threads, ops)))


def _fit_gemm(kernel: Op, op: Op, target: Target) -> None:
    implementation = choose_implementation(op, target)
    if implementation is None:
        raise PassError(op, "'tile.gemm' has no instruction; run --tile-select-gemms first")
    for name, layout in implementation.fragment_layouts(Gemm.of(op)).items():
        _in_layout(kernel, op, "abc".index(name), layout, reads=True, writes=name == "c")


def _fit_reduction(kernel: Op, op: Op, target: Target) -> None:
    source, destination = window_of(op.source), window_of(op.destination)
    axis, threads = op.axis.value, current_threads(op)
    layout = source.layout if _stays_whole(source) else None
    if layout is None or not can_reduce(layout, axis) or not digits_fit(layout, threads):
        layout = spread.coalesced(source.shape, threads, target.warp_size, len(source.shape) - 1, 1)
    _in_layout(kernel, op, 0, layout, reads=True, writes=False)
    plan = plan_reduction(layout, axis, threads, target.warp_size)
    if plan.partial.shape == destination.shape:
        _in_layout(kernel, op, 1, plan.partial, reads=False, writes=True)
        return
    with after(op), op.location:
        type_ = destination.type._replace(shape=plan.partial.shape)
        op.operands[1] = partial = control.allocate(kernel, f"{destination.label}.partial", type_, layout=plan.partial)
        shared = scratch_for(kernel, partial.owner.opview)
        copy_under(partial, shared, plan.partial.without_replicas())
        with control.parallel(destination.shape) as indices:
            parts = [control.load(shared, [*indices[:axis], g, *indices[axis + 1 :]]) for g in range(type_.shape[axis])]
            total = parts[0]
            for part in parts[1:]:
                total = s.combine(get_attr(op, "combiner"), type_.element, total, part)
            store = control.store(total, destination.buffer, destination.at(indices))
        annotate_loop(parent_of(store), plan.total)


def _views(value: ir.Value) -> list[ir.Value]:
    """`value`, and every view and slice of it."""
    derived = [op.result for op in users(value) if op.name in ("tile.view", "tile.slice")]
    return [value, *(view for each in derived for view in _views(each))]


def _reinterpreted(root: Op) -> bool:
    return len({buffer_type(view).bits for view in _views(root.result)}) > 1


def _per_thread_accesses(root: Op) -> list[Access]:
    ops = [op for view in _views(root.result) for op in users(view) if op.name in ELEMENT_OPS]
    return [accesses_in(op)[0] for op in ops if enclosing(op, "tile.parallel") is None]


def _move_to_shared(root: Op, reason: str) -> None:
    remark(root, f"fragment '{root.label.value}' lives in shared memory, since {reason}")
    set_attr(root, control.SCRATCH, True)
    type_, linear = buffer_type(root.result), len(_views(root.result)) > 1
    for view in _views(root.result):
        view.set_type(buffer_type(view)._replace(scope="shared").to_ir())
    set_attr(root, "layout", memory.linear(type_.shape) if linear else default_layout(type_))


def _leave_replicas_stale(stores: list[Op], accesses: list[Access], uniformity: Uniformity) -> bool:
    """Whether stores to a fragment that every thread holds in full would reach only some of the copies."""
    if not all(uniformity.is_uniform(index) for store in stores for index in store.indices):
        return True
    if wants_a_copy_each(accesses, lambda value: not uniformity.is_uniform(value)):
        return False
    return any(uniformity.diverges(outer) for store in stores for outer in ancestors(store))


def _fit_per_thread_code(kernel: Op) -> None:
    uniformity = None
    for root, every_access in by_root(accesses_in(kernel, "fragment")).items():
        if _reinterpreted(root):
            _move_to_shared(root, "it is viewed at another width")
            continue
        accesses, layout = _per_thread_accesses(root), layout_of(root)
        if not accesses:
            continue
        uniformity = uniformity or Uniformity(kernel)
        apart = [a for a in accesses if layout != spread.replicated(layout.shape, current_threads(a.op))]
        stores = [access.op for access in accesses if access.writes]
        # A gemm's fragment may yet move to tensor memory.
        is_plain = all(access.op.name != "tile.gemm" for access in every_access)
        if apart and is_plain and all(own_slot(access.op) is not None for access in accesses):
            continue
        if any(a.writes for a in apart) or _leave_replicas_stale(stores, every_access, uniformity):
            _move_to_shared(root, "code outside a parallel loop writes elements that other threads hold")
        elif not all(lies_within(layout, current_threads(access.op)) for access in apart):
            _move_to_shared(root, "threads that do not hold it read it")
        else:
            for store in (op for op in stores if any(map(uniformity.diverges, ancestors(op)))):
                remark(store, f"each thread has its own copy of '{root.label.value}', and no other sees this store")
            for statement in dict.fromkeys(_outermost_per_thread(access.op) for access in apart):
                remark(statement, f"'{root.label.value}' goes through shared memory to be read outside a parallel loop")
                through_shared(kernel, statement, root, writes=False)


def _outermost_per_thread(op: Op) -> Op:
    """The largest statement round `op` that holds no collective op, so that all threads reach its start."""
    for ancestor in ancestors(op):
        if not ancestor.name.startswith("scf.") or walk(ancestor, *COLLECTIVE_OPS):
            break
        op = ancestor
    return op


def _stays_in_warps(loop: Op, layout: TileLayout, accesses: list[Access], target: Target) -> bool:
    """Whether a loop's accesses to one fragment need no more than shuffles."""
    if any(access.writes for access in accesses):
        return is_local(loop, layout, accesses)
    fragment = layout_of(accesses[0].root)
    return all(is_local(loop, layout, [a]) or routes_of(a, loop, layout, fragment, target) for a in accesses)


def _must_run_once(loop: Op, accesses: list[Access]) -> bool:
    """Whether replicas of an iteration would disagree, or would all be idle but one."""
    if any(map(runs_once, walk(loop, *FOREIGN_OPS))):
        return True
    memory_accesses = [access for access in accesses if access.scope in ("global", "shared")]
    written = {storage_of(access.root) for access in memory_accesses if access.writes}
    for access in memory_accesses:
        atomic = access.op.name == "tile.atomic"
        if has_uses(access.op.result) if atomic else access.reads and storage_of(access.root) in written:
            return True
    # A variable that is read before it is written counts iterations, and must not count their replicas.
    for uses in by_root([access for access in accesses if access.scope == "local"]).values():
        is_variable = all(isinstance(s.known(index), int) for index in uses[0].op.indices)
        if is_variable and uses[0].reads and any(use.writes for use in uses):
            return True
    # Without automatic barriers, a thread may read back at once what it holds a replica of, so it must store that too.
    own = ("fragment", "local") if is_enabled(loop, "barriers") else ("fragment", "local", "shared")
    return not any(access.writes and access.scope in own for access in accesses)


def _keeping_order(loop: Op, layout: TileLayout, accesses: list[Access]) -> TileLayout:
    """`layout`, or another under which iterations that depend on each other run one after another."""
    regions = Regions(kernel_of(loop))
    for uses in by_storage([access for access in accesses if access.scope != "local"]).values():
        pairs = carried_in_tensor(loop, uses, regions) if uses[0].scope == "global" else carried_pairs(loop, uses)
        if pairs is not None:
            set_attr(loop, "coalesced_width", 1)
            if not ownership.runs_in_order(layout, pairs, only_adds(uses)):
                remark(loop, "iterations update the same element, so one thread runs them all; use a reduction instead")
                return spread.replicated(tuple(loop.extents), current_threads(loop)[:1])
    return layout


def _fit_loop(kernel: Op, loop: Op, target: Target) -> bool:
    """Converts what `loop` cannot reach. Returns False if a fragment moved to shared memory for good."""
    accesses = accesses_in(loop)
    layout = _keeping_order(loop, layout_of(loop), accesses)
    fragments = by_root([access for access in accesses if access.scope == "fragment"])

    def remote() -> dict[Op, list[Access]]:
        return {root: uses for root, uses in fragments.items() if not _stays_in_warps(loop, layout, uses, target)}

    far = remote()
    writes_far = any(access.writes for uses in far.values() for access in uses)
    if layout.is_replicated and (writes_far or _must_run_once(loop, accesses)):
        layout = layout.without_replicas()
        far = remote()
    annotate_loop(loop, layout)
    for root, uses in far.items():
        if not lies_within(layout_of(root), current_threads(loop)):
            _move_to_shared(root, "threads that do not hold it use it")
            return False
        remark(loop, f"'{root.label.value}' goes through shared memory, since other threads hold elements used here")
        writes = any(use.writes for use in uses)
        if writes or not _read_from_copies(kernel, loop, uses, target):
            through_shared(kernel, loop, root, writes)
    return True


def _read_from_copies(kernel: Op, loop: Op, reads: list[Access], target: Target) -> bool:
    """Gives a loop copies of a fragment in registers, if they can be made early or the fragment is large."""
    root, layout = reads[0].root, layout_of(loop)
    place, own = earliest_place(loop, root.result), layout_of(root)
    is_large = rounds_for(kernel, buffer_type(root.result), target) > 1
    if place == loop and not is_large:
        return False
    wishes: dict[TileLayout, list[Access]] = {}
    for read in (read for read in reads if not _stays_in_warps(loop, layout, [read], target)):
        touched = touched_by(read.op, loop)
        needed = touched and ownership.fragment_for(layout, touched.elements, own.shape)
        if needed is None or not serves(needed, loop, layout, [read]):
            return False
        wishes.setdefault(needed, []).append(read)
    if sum(needed.extent for needed in wishes) > max(2 * own.extent, _FEW_SLOTS):
        return False
    for needed, served in wishes.items():
        with ir.InsertionPoint(place), loop.location:
            twin = relaid(kernel, root, needed, target)
        for read in served:
            redirect(read.op, root, twin)
    return True
