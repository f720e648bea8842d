"""What the host needs in order to call a program: its signature, and how to launch its compiled kernels.

All of it is plain data that imports no MLIR, so it can be stored and used without the compiler.

The *arguments* of a program are those of its `func.func`: first one for each parameter, then one for each symbol.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilec import dtypes

__all__: list[str] = []

# A number, `("argument", index)`, `("resident_blocks",)`, or `(operator, *operands)` with a name from `OPERATORS`.
HostExpr = int | tuple[Any, ...]


def _truncdiv(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATORS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "lshift", "rshift", "xor")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - _truncdiv(a, b) * b,
    "select": lambda condition, a, b: a if condition else b,
    # The largest number of the same bit length.
    "magnitude": lambda a: (1 << a.bit_length()) - 1,
}


def _exact(value: Any) -> int:
    return int(value) if isinstance(value, numbers.Integral) else value


def evaluate(expr: HostExpr, arguments: Sequence[Any], resident_blocks: int = 0) -> int:
    """The value of `expr`, in integers that never wrap. PyTorch's symbolic integers stay symbolic."""
    if isinstance(expr, int):
        return expr
    if expr[0] == "argument":
        return _exact(arguments[expr[1]])
    if expr[0] == "resident_blocks":
        return resident_blocks
    return _exact(OPERATORS[expr[0]](*(evaluate(operand, arguments, resident_blocks) for operand in expr[1:])))


def arguments_of(expr: HostExpr) -> set[int]:
    """The arguments that `expr` reads."""
    if isinstance(expr, int):
        return set()
    return {expr[1]} if expr[0] == "argument" else set().union(*map(arguments_of, expr[1:]))


# The kinds of parameter that the runtime supplies, after all others. A symmetric tensor has a "peer" of its own name
# for each rank, in order, and perhaps a "multicast" address. At "report", a wait that runs out of time leaves a record.
SUPPLIED = ("peer", "multicast", "rank", "report")
# That record has this many words: a claim, the bytes of a format, the count of its values, those, and the format.
REPORT_WORDS = 64


@dataclass(frozen=True)
class Parameter:
    """A parameter of a program. `kind` is "tensor", "scalar", "pointer", "workspace" (a tensor made for each call),
    "none" (an optional one, without which the program was traced) or one of `SUPPLIED`.

    Shapes and strides count logical elements. `used` is false for a tensor that the body never touches, and `written`
    for one that it never changes.
    """

    name: str
    kind: str
    dtype: str
    shape: tuple[HostExpr, ...] = ()
    strides: tuple[HostExpr, ...] = ()
    used: bool = True
    written: bool = True

    @property
    def is_declared(self) -> bool:
        """Whether a call passes it, or gets it back."""
        return self.kind != "workspace" and self.kind not in SUPPLIED

    def torch_dtype(self) -> Any:
        return dtypes.dtype(self.dtype).as_torch()


@dataclass(frozen=True)
class Symbol:
    """A size that takes its value from the tensors of a call."""

    name: str
    dtype: str
    used: bool = True


@dataclass(frozen=True)
class Signature:
    """`assumptions` pairs each condition that a call must meet with its source text.

    `divisors` maps an argument to a number that the traced code takes it to be a multiple of (bytes, for an address).
    A call that breaks one of these needs a variant that was compiled with a smaller divisor.
    """

    name: str
    parameters: tuple[Parameter, ...]
    symbols: tuple[Symbol, ...] = ()
    assumptions: tuple[tuple[HostExpr, str], ...] = ()
    divisors: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Variant:
    """How a kind of call departs from what the traced code assumes. `Variant()` departs in nothing.

    `divisors` pairs arguments with the divisors that replace the signature's. `same` pairs a tensor with an earlier
    one that it is, and `same_sizes` does so for their symbols. The tensors in `overlapping` share memory in some other
    way, and those in `exposed` may be reached through a raw address.

    `wide` is for offsets that pass 32 bits, and `long_symbols` are the 32-bit symbols that do so themselves.
    """

    divisors: tuple[tuple[int, int], ...] = ()
    same: tuple[tuple[int, int], ...] = ()
    same_sizes: tuple[tuple[int, int], ...] = ()
    overlapping: tuple[int, ...] = ()
    exposed: tuple[int, ...] = ()
    wide: bool = False
    long_symbols: tuple[int, ...] = ()


@dataclass(frozen=True)
class TensorMapPlan:
    """A tensor map over the address in `argument`, in the order and numbering of `cuTensorMapEncodeTiled`."""

    argument: int
    data_type: int
    sizes: tuple[HostExpr, ...]
    byte_strides: tuple[HostExpr, ...]
    box: tuple[int, ...]
    swizzle: int
    l2_promotion: int


WORKSPACE_ALIGNMENT = 256
MOST_ZEROED_BYTES = 32 * 1024


@dataclass(frozen=True)
class WorkspacePlan:
    """The address of `bytes` of device memory that nothing else uses while the launch runs.

    If it is `zeroed` it must hold zeros when the launch starts, and the kernel leaves it so.
    """

    bytes: int
    zeroed: bool


RUN_TIME_ALIGNMENT = 128
# What a signature takes an address to be a multiple of, and what the widest accesses of some chips need.
ALIGNMENT, WIDE_ACCESS_BYTES = 16, 32


def run_time_start(shared_bytes: int) -> int:
    """Where the shared buffers of run-time size begin, after the others."""
    return shared_bytes + -shared_bytes % RUN_TIME_ALIGNMENT


@dataclass(frozen=True)
class LaunchPlan:
    """One launch. A kernel parameter is the index of an argument, a tensor map or a workspace.

    `shared_ranges` holds the name, offset and size of each shared buffer. All blocks of a `cooperative` launch must
    run at once, and a `dependent` one may begin before the previous launch of its stream ends. Each of
    `run_time_ranges` has a name, and where it starts and ends after `shared_bytes`. The addresses in the
    arguments `widely_accessed` must be multiples of `WIDE_ACCESS_BYTES`.
    """

    entry: str
    grid: tuple[HostExpr, HostExpr, HostExpr]
    threads: int
    shared_bytes: int
    parameters: tuple[int | TensorMapPlan | WorkspacePlan, ...]
    cluster: tuple[int, int, int] = (1, 1, 1)
    shared_ranges: tuple[tuple[str, int, int], ...] = ()
    cooperative: bool = False
    dependent: bool = False
    run_time_ranges: tuple[tuple[str, HostExpr, HostExpr], ...] = ()
    widely_accessed: tuple[int, ...] = ()

    def for_call(self, arguments: Sequence[Any]) -> LaunchPlan:
        """The plan, with the shared buffers that these arguments size among the others."""
        if not self.run_time_ranges:
            return self
        first = run_time_start(self.shared_bytes)
        spans = [
            (name, evaluate(start, arguments), evaluate(end, arguments)) for name, start, end in self.run_time_ranges
        ]
        ranges = (*self.shared_ranges, *((name, first + start, end - start) for name, start, end in spans))
        total = first + max(end for _, _, end in spans)
        return replace(self, shared_bytes=total, shared_ranges=ranges, run_time_ranges=())


@dataclass(frozen=True)
class KernelResources:
    """What the assembler says of one kernel."""

    registers: int
    spilled_bytes: int
    local_bytes: int
    # Whether it has made matrix instructions that were to overlap run one by one.
    serializes_gemms: bool = False


@dataclass(frozen=True)
class Binary:
    """A program compiled for one target. Its launches run in order. A remark is a file, a line and a message.

    It serves only calls in which each of `narrow_values` fits int32. It takes each of `long_symbols` in 64 bits.
    """

    target: str
    asm: Mapping[str, str | bytes]
    launches: tuple[LaunchPlan, ...]
    resources: Mapping[str, KernelResources]
    remarks: tuple[tuple[str, int, str], ...] = ()
    narrow_values: tuple[HostExpr, ...] = ()
    long_symbols: tuple[int, ...] = ()

    @property
    def widely_accessed(self) -> frozenset[int]:
        return frozenset(index for launch in self.launches for index in launch.widely_accessed)


@dataclass(frozen=True)
class Library:
    """An exported program. It pairs variants with their binaries, the fastest first.

    The oldest files have only a mapping of divisors in the place of a variant.
    """

    signature: Signature
    outputs: tuple[int, ...]
    variants: tuple[tuple[Variant | Mapping[int, int], Binary], ...]


@dataclass(frozen=True)
class BucketedLibrary(Library):
    """An exported program with a choice of tile sizes for each range of some run-time sizes.

    `edges` has the largest value of each size's buckets but the last, or None for the powers of two. Each of `choices`
    has the numbers of its buckets, the number of its library among this one and `others`, and its configuration.
    """

    others: tuple[Library, ...]
    edges: Mapping[str, Sequence[int] | None]
    choices: tuple[tuple[tuple[int, ...], int, Mapping[str, Any]], ...]
