"""Loads and stores through buffer resources, which check their own bounds."""

from __future__ import annotations

import math

import numpy as np

from tilec.sim.amdgcn.decoding import Instruction, decodes
from tilec.sim.amdgcn.instructions.memory import addresses_of, load_bytes, store_bytes
from tilec.sim.amdgcn.state import GLOBAL_SPACES, read, write
from tilec.sim.amdgcn.types import from_bytes, to_bytes
from tilec.sim.machine.block import Group, Step

_GLOBAL = 1


@decodes("llvm.amdgcn.make.buffer.rsrc")
def make_resource(instruction: Instruction) -> Step:
    """A resource is held as one integer, with the size above the address."""
    base, stride, size, _ = instruction.arguments
    if instruction.constant(stride) or base.type.space not in GLOBAL_SPACES:
        raise ValueError("only raw buffers in global memory are modelled")
    return instruction.compute(lambda start, length: length.astype(object) << 64 | start.astype(object), base, size)


@decodes("llvm.amdgcn.raw.ptr.buffer.load", "llvm.amdgcn.raw.ptr.buffer.store")
def buffer_access(instruction: Instruction) -> Step:
    """Each word is checked against the size on its own. Beyond it, loads give zero and stores are dropped."""
    *values, resource, offset, scalar_offset, _ = instruction.arguments
    if ".lds" in instruction.name or instruction.constant(scalar_offset):
        raise ValueError("loads to LDS and scalar offsets are not modelled")
    type_, site = values[0].type if values else instruction.returns, instruction.site
    size = type_.stored_bytes
    piece = math.gcd(size, 4)

    def run(group: Group) -> None:
        resources, offsets = read(group, resource.register)[:, 0], addresses_of(group, offset)
        bases, limits = (resources & 2**64 - 1).astype(np.int64), (resources >> 64 & 2**32 - 1).astype(np.int64)
        data = to_bytes(read(group, values[0].register), type_) if values else np.zeros((group.count, size), np.uint8)
        for start in range(0, size, piece):
            inside, columns = offsets + start + piece <= limits, slice(start, start + piece)
            if not inside.any():
                continue
            part, addresses = group.where(inside), (bases + offsets + start)[inside]
            # Buffer accesses need no alignment beyond that of their elements.
            alignment = int(np.gcd.reduce(addresses))
            if values:
                store_bytes(part, site, _GLOBAL, addresses, data[inside, columns], alignment)
            else:
                data[inside, columns] = load_bytes(part, site, _GLOBAL, addresses, piece, alignment)
        if not values:
            write(group, instruction.result, from_bytes(data, type_))

    return run
