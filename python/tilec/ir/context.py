"""MLIR contexts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tilec._mlir import ir
from tilec._mlir._mlir_libs import _tilec, _tilec_ir
from tilec._mlir.dialects import _tile_ops_gen, arith, func, scf, tile  # noqa: F401  (they register their op classes)

# Upstream makes `name` a function's symbol. Passes rely on it being the op's name, as it is for every other op.
del func.FuncOp.name
# Upstream compares ops by identity but hashes their contents, which loses an op in a set as soon as it is changed.
ir.OpView.__base__.__hash__ = _tilec_ir.address_of
# Upstream raises where an op or a value is compared with None, which is how a look-up says that it found nothing.
for _class in (ir.OpView.__base__, ir.Value):
    _class.__eq__ = lambda self, other, equals=_class.__eq__: other is not None and equals(self, other)
# A generated accessor adds up the sizes of the operand segments. The commonest need not: no operand ahead is optional.
_tile_ops_gen._ods_segmented_accessor = _tilec_ir.segment
tile.LoadOp.buffer = tile.SliceOp.source = tile.TensorOp.address = property(lambda op: op.operands[0])
tile.StoreOp.value, tile.StoreOp.buffer = property(lambda op: op.operands[0]), property(lambda op: op.operands[1])
tile.GemmOp.c = property(lambda op: op.operands[2])

Function = TypeVar("Function", bound=Callable[..., Any])
_caches: list[Any] = []


def cached_in_context(function: Function) -> Function:
    """Caches a function whose arguments include a context, a type or an attribute. Parsing and printing are slow."""
    _caches.append(functools.lru_cache(maxsize=4096)(function))
    return _caches[-1]


def forget_contexts() -> None:
    """An entry keeps its context alive. Where Python cannot, a later type may get the address of a freed one."""
    for cache in _caches:
        cache.cache_clear()


def new_context() -> ir.Context:
    """A context with tilec's dialects. Python's passes cannot run on MLIR's threads, so those are off."""
    forget_contexts()
    context = ir.Context()
    context.enable_multithreading(False)
    _tilec.load_dialects(context)
    return context
