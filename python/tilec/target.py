"""What shared code may ask of a chip. Each backend answers with a subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from tilec._mlir import ir
    from tilec.analysis.gemms import GemmImplementation
    from tilec.options import Options
    from tilec.plan import Binary
    from tilec.transforms.passes import Pass

__all__ = ["Target"]


class Engines(NamedTuple):
    """What each unit of a multiprocessor does in one cycle. The scheduler needs no more than their rough ratios."""

    # Multiplications of 16-bit numbers, each with its addition.
    matrix: int
    alu: int
    # Exponentials, logarithms, roots and reciprocals.
    special_function: int


class Card(NamedTuple):
    """A product that runs a target's code, with its published figures. Only estimates use them, never the compiler."""

    name: str
    multiprocessors: int
    # The clock at which it reaches the stated peak of dense matrix work, with sums in float32.
    megahertz: int
    gigabytes_per_second: int
    engines: Engines
    # The most that one multiprocessor holds.
    resident_threads: int
    resident_blocks: int


class Probes(NamedTuple):
    """The inline assembly by which a kernel records a timeline. Its operands have 32 bits, but for the address."""

    # Gives the multiprocessor's count of cycles.
    clock: str
    # Gives the number of the multiprocessor, and the device's count of nanoseconds.
    whereabouts: str
    # Gives 0 in the lane that a `tile.elected` picks.
    not_elected: str
    # Takes an mbarrier and a parity, and gives one bit: whether a wait for that phase would pass at once.
    has_passed: str
    # Takes a place, a mask, an address and four words. Unless the mask leaves nothing of the place, it stores the words
    # as that record from the address, and gives the next place. It has no branch, which would hold up gemms in flight.
    write: str


@dataclass(frozen=True)
class Target(ABC):
    name: str
    capability: int
    # Bytes of shared memory that one block may have.
    shared_capacity: int
    # The chip that has no target of its own, if this one serves it. The capacity is then what its driver reports.
    stands_in_for: str = field(default="", kw_only=True)

    backend: ClassVar[str]
    # The dialect in which `lowering_passes` ends. It names a stage of `kernel.asm`, and a pipeline of `tilec-opt`.
    dialect: ClassVar[str]
    warp_size: ClassVar[int]
    # Producer roles are added, and registers budgeted, in groups of this many threads.
    role_size: ClassVar[int]
    max_threads: ClassVar[int] = 1024
    vector_bytes: ClassVar[int] = 16
    # Whether it loads and stores global memory in pieces of `plan.WIDE_ACCESS_BYTES` too.
    has_wide_accesses: ClassVar[bool] = False
    # None where no matrix instruction runs on while its threads do other work.
    engines: ClassVar[Engines | None] = None
    # About how many its larger chips have. Code is compiled before the device is known.
    multiprocessors: ClassVar[int] = 132
    # The rate of the clock that times waits.
    clock_hertz: ClassVar[int] = 10**9
    # Pairs of blocks that share loads run in step, which pays only over this many tiles. None if they cannot.
    fewest_tiles_to_pair: ClassVar[int | None] = None
    # Whether a block can cancel one that has not started, and take over its work.
    cancels_blocks: ClassVar[bool] = False
    # Whether a pipelined load may wait in registers, where it cannot go to shared memory asynchronously.
    prefetches_into_registers: ClassVar[bool] = False
    # The `options.SWITCHES` that cost registers. While a program is short of them, it is compiled again without one
    # more.
    costly_switches: ClassVar[tuple[str, ...]] = ()

    @property
    def prefetch_bytes(self) -> int:
        """How far all blocks together fetch ahead into the cache, to cover the latency of memory. 0 for not at all."""
        return 0

    @property
    def card(self) -> Card | None:
        """The one for which `explain` and the tuner estimate times, if any is known."""
        return None

    @property
    def probes(self) -> Probes | None:
        """None where no timeline can be recorded."""
        return None

    @property
    def reserved_shared_bytes(self) -> int:
        """What the driver keeps of a multiprocessor's shared memory for each block."""
        return 0

    @property
    def barrier_unit(self) -> int:
        """A range of threads can have a barrier of its own if it starts and ends at multiples of this."""
        return self.warp_size

    @property
    def has_fnuz_floats(self) -> bool:
        """Whether its own 8-bit floats are those with one zero and no infinity."""
        return False

    @property
    def async_move_sizes(self) -> tuple[int, ...]:
        """The byte counts that a thread can move from global to shared memory without waiting."""
        return ()

    @property
    def has_bulk_copies(self) -> bool:
        """Whether an engine moves whole tiles and signals mbarriers."""
        return False

    @property
    def adds_float_pairs(self) -> bool:
        """Whether one instruction adds two pairs of float32."""
        return False

    @property
    def moves_registers(self) -> bool:
        """Whether warps can give up registers to others."""
        return False

    def bulk_copy_refusal(self, source: ir.Value, destination: ir.Value, combiner: str | None = None) -> str | None:
        """Why the copy engine cannot do a copy, or None if it can."""
        return f"{self.name} has no copy engine"

    @abstractmethod
    def entry_registers(self, threads: int, blocks: int) -> int:
        """The most registers that each thread can start with, if `blocks` share a multiprocessor."""

    def role_registers(
        self,
        consumers: int,
        producers: int,
        blocks: int,
        consumer_wish: int | None = None,
        producer_wish: int | None = None,
    ) -> tuple[int, int] | None:
        """The register budgets of consumer and producer threads, with that many blocks on a multiprocessor.

        The wishes are met as far as the registers allow. None means that an even share will do.
        """
        return None

    def further_tools(self) -> list[str]:
        """The versions of the tools that it needs beyond its backend's usual ones, for the key of the disk cache."""
        return []

    def may_gain_without(self, switch: str, binary: Binary) -> bool:
        """Whether `binary` is worth compiling again without one of `costly_switches`."""
        return any(each.spilled_bytes for each in binary.resources.values())

    def atomic_vector_bytes(self, combiner: str, element: str, scope: str) -> int:
        """The most bytes that one atomic instruction can combine, element by element."""
        return 0

    @abstractmethod
    def gemm_implementations(self) -> Sequence[GemmImplementation]:
        """The ways to do a gemm on matrix units, best first."""

    @abstractmethod
    def lowering_passes(self) -> Sequence[Pass]:
        """The passes from traced Tile IR to `dialect`."""

    @abstractmethod
    def assemble(self, module: ir.Module, options: Options) -> Binary:
        """Turns what `lowering_passes` left into machine code, and changes no more of it than its locations.

        The stage named `dialect` is printed afterwards, unless this has done it while it waited for a tool.
        """
