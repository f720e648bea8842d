"""The families of instructions. Importing one registers its decoders."""

from tilec.sim.amdgcn.instructions import (
    control,
    conversions,
    floating,
    integer,
    lanes,
    matrices,
    memory,
    resources,
    synchronization,
    vectors,
)

__all__ = [
    "control",
    "conversions",
    "floating",
    "integer",
    "lanes",
    "matrices",
    "memory",
    "resources",
    "synchronization",
    "vectors",
]
