"""Respells the accesses that `tile-lower-memory` leaves, in the address spaces and scopes of AMDGPU."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.structure import Op, after, enclosing, users, walk
from tilec.target import Target
from tilec.transforms.builders.pointers import pointer_type
from tilec.transforms.passes import kernel_pass

from .counters import DIRECT_LOADS, drain_global_memory, wait_for_lds
from .target import AmdTarget, Rdna

_PRIVATE = 5
_DIRECT_SCOPE = '[#llvm.alias_scope<id = "direct loads", domain = <id = "LDS">>]'
_TRANSPOSING_READS = ("rocdl.ds.read.tr16.b64", "rocdl.ds.read.tr8.b64")
_SCOPES = {"device": "agent", "block": "workgroup"}
# Tensors lie in the ordinary memory of their own device. Unless LLVM is told, many atomics become loops of swaps.
_ORDINARY_MEMORY = ("rocdl.no_fine_grained_memory", "rocdl.no_remote_memory", "rocdl.ignore_denormal_mode")


def _make_private(pointer: ir.Value) -> None:
    pointer.set_type(llvm.PointerType.get(_PRIVATE))
    for user in users(pointer):
        if user.name == "llvm.getelementptr":
            _make_private(user.result)


def _set_apart_direct_loads(kernel: Op) -> None:
    """Waits and barriers order them. LLVM cannot tell stages apart, and would wait for all before each read of LDS."""
    loads = walk(kernel, *DIRECT_LOADS)
    for op in loads:
        op.attributes["alias_scopes"] = ir.Attribute.parse(_DIRECT_SCOPE)
    for op in walk(kernel, "llvm.load", "llvm.store", "llvm.atomicrmw", *_TRANSPOSING_READS) if loads else ():
        if any(operand.type == pointer_type("shared") for operand in op.operands):
            op.attributes["noalias_scopes"] = ir.Attribute.parse(_DIRECT_SCOPE)


def _spell_out_waits(fence: Op, target: AmdTarget) -> None:
    """LLVM 22 drops a release's waits for the accesses that only come round a loop's back edge."""
    scope, only_acquires = get_attr(fence, "syncscope"), get_attr(fence, "ordering") == llvm.AtomicOrdering.acquire
    if only_acquires or scope == "wavefront" or enclosing(fence, "scf.for", "scf.while") is None:
        return
    with after(fence), fence.location:
        wait_for_lds(target)
        # On CDNA a block's waves share one cache, which keeps their accesses in order.
        if "llvm.mmra" not in fence.attributes and (scope != "workgroup" or isinstance(target, Rdna)):
            drain_global_memory(target)


@kernel_pass("tile-rocdl-memory")
def adapt_memory(kernel: Op, target: Target) -> None:
    """Moves allocas to private memory, and gives atomics and fences their scopes and waits."""
    assert isinstance(target, AmdTarget)
    _set_apart_direct_loads(kernel)
    for op in walk(kernel, "llvm.alloca"):
        _make_private(op.result)
    for op in walk(kernel, "llvm.load", "llvm.store", "llvm.atomicrmw", "llvm.cmpxchg", "llvm.fence"):
        if (scope := get_attr(op, "syncscope")) in _SCOPES:
            set_attr(op, "syncscope", _SCOPES[scope])
        if op.name == "llvm.fence":
            _spell_out_waits(op, target)
        if op.name == "llvm.atomicrmw" and op.ptr.type == pointer_type("global") and scope is not None:
            for promise in _ORDINARY_MEMORY:
                set_attr(op, promise, True)
