"""One module for each family of instructions. A family registers its decoders when it is imported."""

from tilec.sim.ptx.instructions import (
    async_copies,
    atomics,
    control,
    conversions,
    floating,
    integer,
    mbarriers,
    memory,
    mma,
    moves,
    synchronization,
    tcgen05,
    tcgen05_mma,
    tma,
    warp,
    wgmma,
)

__all__ = [
    "async_copies",
    "atomics",
    "control",
    "conversions",
    "floating",
    "integer",
    "mbarriers",
    "memory",
    "mma",
    "moves",
    "synchronization",
    "tcgen05",
    "tcgen05_mma",
    "tma",
    "warp",
    "wgmma",
]
