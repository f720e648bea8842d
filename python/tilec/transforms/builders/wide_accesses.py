"""Accesses to global memory that are wider than the alignment which every first call has.

The vectorizer makes them wherever a tensor's offsets allow. Each that is lowered whole raises the divisor of its
argument, which the launch then checks. LLVM splits the others.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.integers import Integers, argument_attr
from tilec.ir.attributes import int_attr
from tilec.ir.structure import Op, definer, home_of
from tilec.ir.windows import is_multimem, is_symmetric, root_of, window_of
from tilec.plan import ALIGNMENT, WIDE_ACCESS_BYTES
from tilec.target import Target
from tilec.transforms.passes import is_enabled


def widest_bytes(access: Op, target: Target) -> int:
    """The most that one instruction may serve of an element access."""
    is_plain = access.name in ("tile.load", "tile.store") and "order" not in access.attributes
    if not target.has_wide_accesses or not is_plain or (root := root_of(access.buffer)).name != "tile.tensor":
        return target.vector_bytes
    is_argument = definer(root.address) is None and not isinstance(root.address.type, ir.IntegerType)
    if not is_argument or is_symmetric(root) or is_multimem(root) or not is_enabled(access, "wide_accesses"):
        return target.vector_bytes
    return WIDE_ACCESS_BYTES if argument_attr(root.address, "tile.divisor", 1) >= ALIGNMENT else target.vector_bytes


def claim_alignment(access: Op, integers: Integers, target: Target) -> bool:
    """Whether an access is aligned to `WIDE_ACCESS_BYTES`. If so, its argument must be too from now on."""
    if widest_bytes(access, target) < WIDE_ACCESS_BYTES:
        return False
    window = window_of(access.buffer)
    for index, stride in zip(access.indices, window.root.strides):
        step = integers.bounds(index).divisor * integers.bounds(stride).divisor
        if step * window.type.bits % (8 * WIDE_ACCESS_BYTES):
            return False
    address = window.root.address
    function = home_of(address)
    attributes = [{named.name: named.attr for named in each} for each in function.arg_attrs]
    divisor = max(argument_attr(address, "tile.divisor"), WIDE_ACCESS_BYTES)
    attributes[address.arg_number]["tile.divisor"] = int_attr(divisor)
    function.arg_attrs = ir.ArrayAttr.get([ir.DictAttr.get(each) for each in attributes])
    return True
