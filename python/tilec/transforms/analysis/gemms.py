"""A gemm as plain data, and what a backend supplies in order to implement one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.scalars import Int
from tilec.ir.structure import Op, current_threads
from tilec.ir.windows import Window, window_of
from tilec.layout.layout import TileLayout
from tilec.target import Target


@dataclass(frozen=True)
class Operand:
    """A matrix in the last two dimensions of a window."""

    window: Window
    # Whether K is its last dimension.
    k_major: bool

    @property
    def element(self) -> str:
        return self.window.type.element

    @property
    def bits(self) -> int:
        return self.window.type.bits

    @property
    def in_registers(self) -> bool:
        return self.window.scope == "fragment"

    @property
    def k(self) -> int:
        """Its extent along K, as it is stored."""
        return self.window.shape[-1 if self.k_major else -2]

    def at(self, x: Int, k: Int) -> list[Int]:
        """Indices into the buffer. `x` stands for M in A, and for N in B."""
        return self.window.at((x, k) if self.k_major else (k, x))


@dataclass(frozen=True)
class Gemm:
    op: Op
    a: Operand
    b: Operand
    c: Window
    m: int
    n: int
    k: int
    policy: str
    threads: range
    # With metadata A is sparse, and stores half of `k`.
    metadata: Operand | None

    @classmethod
    def of(cls, op: Op) -> Gemm:
        a = Operand(window_of(op.a), not get_attr(op, "transpose_a"))
        b = Operand(window_of(op.b), bool(get_attr(op, "transpose_b")))
        c = window_of(op.c)
        metadata = (
            None if op.metadata is None else Operand(window_of(op.metadata), not get_attr(op, "transpose_metadata"))
        )
        policy = get_attr(op, "policy", "square")
        return cls(op, a, b, c, c.shape[-2], c.shape[-1], b.k, policy, current_threads(op), metadata)

    @property
    def is_sparse(self) -> bool:
        return self.metadata is not None

    def __str__(self) -> str:
        types = f"{self.a.element} x {self.b.element} -> {self.c.type.element}"
        return f"{self.m}x{self.n}x{self.k} {'sparse ' * self.is_sparse}gemm ({types}) on {len(self.threads)} threads"


class GemmImplementation(ABC):
    name: str
    # An engine reads the shared operands and runs on while the threads do something else.
    asynchronous = False

    @abstractmethod
    def refusal(self, gemm: Gemm) -> str | None:
        """Why this implementation cannot do `gemm`, or None if it can."""

    def padded_shape(self, gemm: Gemm) -> tuple[int, int, int]:
        """The M, N and K that the instructions cover."""
        return gemm.m, gemm.n, gemm.k

    def multiplied_type(self, gemm: Gemm) -> str:
        """The element type of A as the instructions take it. It holds each value exactly."""
        return gemm.a.element

    @abstractmethod
    def fragment_layouts(self, gemm: Gemm) -> dict[str, TileLayout]:
        """The matrix layout that each operand in registers must have, by "a", "b" and "c"."""

    @abstractmethod
    def panel_widths(self, gemm: Gemm, operand: Operand) -> list[int]:
        """The swizzled layouts that suit a shared operand, as widths for `layout.memory.panels`."""

    @abstractmethod
    def lower(self, gemm: Gemm) -> None:
        """Builds the per-thread code at the insertion point."""


def choose_implementation(op: Op, target: Target) -> GemmImplementation | None:
    """The implementation that `op` names, or else the best one that can do it."""
    name, gemm = get_attr(op, "instruction"), Gemm.of(op)
    if name is None:
        return next((each for each in target.gemm_implementations() if each.refusal(gemm) is None), None)
    chosen = next((each for each in target.gemm_implementations() if each.name == name), None)
    if chosen is None:
        raise PassError(op, f"{target.name} has no '{name}' matrix instruction")
    return chosen
