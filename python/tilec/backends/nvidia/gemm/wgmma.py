"""Hopper's warpgroup gemm: four warps multiply asynchronously, reading B, and perhaps A, from shared memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm
from tilec.analysis.footprint import can_issue, version_bytes
from tilec.analysis.gemms import Gemm, GemmImplementation, Operand
from tilec.analysis.integers import Integers
from tilec.analysis.rows import ROW_OPS
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.structure import kernel_of, walk
from tilec.ir.types import BufferType, buffer_type, parse_type
from tilec.ir.windows import root_of, scope_of
from tilec.layout import memory
from tilec.layout.layout import TileLayout
from tilec.transforms.builders.redirect import without_version
from tilec.transforms.passes import is_enabled

from .. import ptx
from ..target import registers_at_entry
from .metadata import metadata_register
from .registers import load_register, register_address, register_type, store_register
from .tiling import TILE_COLUMNS, WARP_ROWS, Tiling, tilings

_PTX_TYPES = {
    "f16": "f16",
    "bf16": "bf16",
    "f32": "tf32",
    "f8E4M3FN": "e4m3",
    "f8E5M2": "e5m2",
    "i8": "s8",
    "ui8": "u8",
}
# Each family of operand types that may be mixed, with its accumulators.
_FAMILIES = (
    ({"f16"}, {"f32", "f16"}),
    ({"bf16"}, {"f32"}),
    ({"f32"}, {"f32"}),
    ({"f8E4M3FN", "f8E5M2"}, {"f32", "f16"}),
    ({"i8", "ui8"}, {"i32"}),
)
_SWIZZLE_MODES = {16: 0, 128: 1, 64: 2, 32: 3}
_K_BYTES = 32
FENCE, WAIT_GROUP = "nvvm.wgmma.fence.aligned", "nvvm.wgmma.wait.group.sync.aligned"


def _depth(gemm: Gemm) -> int:
    """How much of K one instruction covers. A sparse A stores half of it."""
    return _K_BYTES * 8 // gemm.a.bits * (1 + gemm.is_sparse)


def _tiling(gemm: Gemm) -> Tiling | None:
    exact = [t for t in tilings(gemm, 4) if (t.rows * t.m_teams, t.columns * t.n_teams) == (gemm.m, gemm.n)]
    # Every warpgroup reads all of its B, so long rows cost least.
    return exact[0 if gemm.policy == "full_col" else -1] if exact else None


def _suits_transposing(gemm: Gemm) -> bool:
    """That puts a row of the result on several warps, which is bad for a reduction or a further gemm."""
    kernel = kernel_of(gemm.op)
    if any(scope_of(each) == "fragment" for op in walk(kernel, "tile.gemm") for each in (op.a, op.b)):
        return False
    # A program that gives a layout, or reaches a thread's own sums, expects those of mma.sync.
    is_by_hand = gemm.c.layout is not None or walk(kernel, "tile.thread_id", *FOREIGN_OPS)
    return not is_by_hand and not walk(kernel, "tile.reduce", *ROW_OPS) and is_enabled(kernel, "swapped_operands")


def _oriented(gemm: Gemm) -> Gemm:
    """The gemm that the instructions do. They need rows in 64s but columns only in 8s, so it may be the transpose."""
    if get_attr(gemm.op, "instruction") == LeadWgmma.name:
        return dataclasses.replace(gemm, threads=gemm.threads[: ptx.WARPGROUP])
    if _tiling(gemm) is not None or gemm.a.in_registers or gemm.b.in_registers or gemm.is_sparse:
        return gemm
    if get_attr(gemm.op, "instruction") != Wgmma.name and not _suits_transposing(gemm):
        return gemm
    return dataclasses.replace(gemm, a=gemm.b, b=gemm.a, m=gemm.n, n=gemm.m)


def _instruction_columns(gemm: Gemm, tiling: Tiling) -> int:
    integer = gemm.c.type.element == "i32"
    # Beside a lead and a producer, a thread starts with too few registers for the widest.
    gemms = walk(kernel_of(gemm.op), "tile.gemm")
    most = 128 if any(get_attr(op, "instruction") == LeadWgmma.name for op in gemms) else 256
    return max(n for n in range(8, most + 1, 8) if tiling.columns % n == 0 and not (integer and n > 24 and n % 16))


class Wgmma(GemmImplementation):
    name = "wgmma"
    asynchronous = True

    def refusal(self, gemm: Gemm) -> str | None:
        gemm = _oriented(gemm)
        operands, result = {gemm.a.element, gemm.b.element}, gemm.c.type.element
        if not is_enabled(gemm.op, "wgmma"):
            return "it is switched off"
        if not any(operands <= family and result in results for family, results in _FAMILIES):
            return "it has no instruction for these types"
        if gemm.a.element == "f32" and get_attr(gemm.op, "exact"):
            return "it rounds float32 to TF32"
        if gemm.threads.start % ptx.WARPGROUP or len(gemm.threads) % ptx.WARPGROUP:
            return "the threads are not whole warpgroups"
        if gemm.b.in_registers:
            return "B is not in shared memory"
        if _tiling(gemm) is None or gemm.k % _depth(gemm):
            return f"the shape does not divide into tiles of 64x8x{_depth(gemm)} for each warpgroup"
        threads = kernel_of(gemm.op).threads.value
        if not can_issue(self.registers_at_once(gemm), limit := registers_at_entry(threads, 1)):
            return f"one instruction would not fit in the {limit} registers that each of {threads} threads has"
        for operand in (gemm.a, gemm.b):
            if operand.in_registers:
                continue
            if operand.bits != 16 and not operand.k_major:
                return f"K must be the last dimension of '{operand.window.label}' for this type"
            widths, layout = self.panel_widths(gemm, operand), operand.window.layout
            reinterpreted = buffer_type(operand.window.root.result) != operand.window.type
            if not widths or (
                reinterpreted if layout is None else memory.panel_width_of(layout, operand.bits) not in widths
            ):
                return f"it cannot read this part of '{operand.window.label}' in its layout"
        return None

    def registers_at_once(self, gemm: Gemm) -> float:
        tiling = _tiling(gemm := _oriented(gemm))
        assert tiling is not None
        return _instruction_columns(gemm, tiling) / 2 * gemm.c.type.bits / 32 + 4 * gemm.a.in_registers

    def fragment_layouts(self, gemm: Gemm) -> dict[str, TileLayout]:
        tiling = _tiling(done := _oriented(gemm))
        assert tiling is not None
        layouts = {"c": tiling.accumulator(done) if done.a is gemm.a else tiling.accumulator(done).transposed()}
        if gemm.a.in_registers:
            layouts["a"] = tiling.a_operand(gemm, _K_BYTES * 8 // gemm.a.bits, gemm.a.bits)
        return layouts

    def panel_widths(self, gemm: Gemm, operand: Operand) -> list[int]:
        tiling, window, integers = _tiling(gemm := _oriented(gemm)), operand.window, Integers()
        assert tiling is not None
        row, column = window.origin[-2:]
        if not integers.divides(8, row):
            return []
        widths = []
        for width in memory.panel_widths(window.type.shape, operand.bits):
            panel = width * 8 // operand.bits
            if operand.k_major:
                depth = _depth(gemm) * operand.k // gemm.k
                fits = integers.divides(depth if isinstance(column, int) else max(panel, depth), column)
                # One instruction cannot read across swizzled panels.
                fits &= width == 16 or depth <= panel
            else:
                step = tiling.tile_rows if operand is gemm.a else _instruction_columns(gemm, tiling)
                fits = integers.divides(panel, column) and step % panel == 0
            widths += [width] * fits
        return widths

    def lower(self, gemm: Gemm) -> None:
        tiling = _tiling(gemm := _oriented(gemm))
        assert tiling is not None
        columns, steps = _instruction_columns(gemm, tiling), gemm.k // _depth(gemm)
        team = s.sub(s.div(ptx.warp_index(gemm.op), 4), gemm.threads.start // ptx.WARPGROUP)
        row = 0 if tiling.m_teams == 1 else s.mul(s.rem(team, tiling.m_teams), tiling.rows)
        column = 0 if tiling.n_teams == 1 else s.mul(s.div(team, tiling.m_teams), tiling.columns)
        a = None if gemm.a.in_registers else _Descriptors(gemm.a, row)
        b = _Descriptors(gemm.b, column)
        clear = 0 if gemm.op.clear is None else s.known(gemm.op.clear)
        metadata = _hold_metadata(gemm, tiling, row) if gemm.is_sparse else None
        pin([gemm.c.buffer, *([gemm.a.window.buffer] if a is None else [])])
        nvvm.wgmma_fence_aligned()

        def multiply(step: s.Int, accumulate: s.Int, before: Sequence[ir.Value]) -> list[ir.Value]:
            after: list[ir.Value] = []
            for m in range(tiling.m_tiles):
                if a is None:
                    first = s.mul(s.add(step, m * steps), 4)
                    left = [load_register(gemm.a.window.buffer, s.add(first, n), parse_type("i32")) for n in range(4)]
                else:
                    left = [a.at(m * tiling.tile_rows, step)]
                positions = [] if metadata is None else [control.load(metadata, [m, step])]
                for n in range(0, tiling.columns, columns):
                    right = b.at(n, s.mul(step, 1 + gemm.is_sparse))
                    after.append(_issue(gemm, columns, before[len(after)], left, right, positions, accumulate))
            return after

        # The sums go from step to step as values, since LLVM would unroll a load and a store of each at every step.
        addresses = [
            register_address(gemm.c.buffer, (m * tiling.n_tiles + n // TILE_COLUMNS) * 4 * gemm.c.type.bits // 32)
            for m in range(tiling.m_tiles)
            for n in range(0, tiling.columns, columns)
        ]
        sums = [llvm.load(_accumulator_type(gemm, columns), address, alignment=4) for address in addresses]
        accumulates = isinstance(clear, int) and not clear
        if not accumulates:
            sums = multiply(0, 0 if isinstance(clear, int) else s.xor(clear, 1), sums)
        first = int(not accumulates)
        sums = control.folded(steps - first, sums, lambda step, held: multiply(s.add(step, first), 1, held))
        for values, address in zip(sums, addresses):
            llvm.store(values, address, alignment=4)
        nvvm.wgmma_commit_group_sync_aligned()
        if "asynchronous" not in gemm.op.attributes or gemm.is_sparse:
            lower_wait(0, [gemm.c.buffer])
        if gemm.is_sparse:
            # ptxas 12.9 writes the registers of the metadata again while the instructions still read them, and would
            # move such a write above the wait. It moves nothing across a `pmevent`.
            nvvm.pmevent(event_id=0)


class LeadWgmma(Wgmma):
    """Done by the first warpgroup alone, which `tile-nvvm-assign-lead` then makes a role."""

    name = "wgmma.lead"
    is_variant = True


def _hold_metadata(gemm: Gemm, tiling: Tiling, first_row: s.Int) -> ir.Value:
    """Loads the metadata registers, by tile along M and step along K. None may be written after the fence."""
    steps, thread = gemm.k // _depth(gemm), s.thread_id()
    held = control.allocate(kernel_of(gemm.op), "metadata", BufferType((tiling.m_tiles, steps), "i32", "local"))
    first_row = s.add(first_row, s.mul(s.rem(s.div(thread, ptx.WARP), 4), WARP_ROWS))
    with control.unrolled(tiling.m_tiles) as m, control.unrolled(steps) as step:
        row = s.add(first_row, s.mul(m, tiling.tile_rows))
        control.store(metadata_register(gemm, s.rem(thread, ptx.WARP), row, step), held, [m, step])
    with control.unrolled(tiling.m_tiles) as m, control.unrolled(steps) as step:
        control.store(
            ptx.inline("mov.b32 $0, $1;", "=r,r", [control.load(held, [m, step])], parse_type("i32")), held, [m, step]
        )
    return held


class _Descriptors:
    """The matrix descriptors of one warpgroup's part of a shared operand, which starts at `first` along M or N."""

    def __init__(self, operand: Operand, first: s.Int) -> None:
        window, self.k_major, self.size = operand.window, operand.k_major, operand.bits // 8
        assert window.layout is not None
        self.width = width = memory.panel_width_of(window.layout, operand.bits) or 16
        self.panel_bytes = window.type.shape[-2] * width
        origin = window.at([first, 0] if self.k_major else [0, first])
        # A K that starts inside a panel is counted from the panel's edge.
        self.k_start = origin[-1] * self.size if self.k_major and isinstance(origin[-1], int) else 0
        origin[-1] = s.sub(origin[-1], self.k_start // self.size)
        if width == 16:
            leading, stride = (self.panel_bytes, 128) if self.k_major else (128, self.panel_bytes)
        else:
            leading, stride = 16 if self.k_major else self.panel_bytes, 8 * width
        # What does not depend on the ring's slot stays ahead of the loop, so a trip's first gemm starts sooner.
        unversioned = window.buffer if window.version is None else without_version(window.buffer)
        start = llvm.ptrtoint(parse_type("i32"), ptx.address(unversioned, origin, unswizzled=True))
        low = s.add(s.shift_right(s.bit_and(start, 0x3FFFF), 4), leading >> 4 << 16)
        # LLVM would fold the additions into masks, which take more instructions.
        self.low = llvm.InlineAsmOp(parse_type("i32"), [low], "mov.b32 $0, $1;", "=r,r").result
        if window.version is not None:
            self.low = s.add(self.low, s.mul(s.known(window.version), version_bytes(window.root) >> 4))
        self.high = _SWIZZLE_MODES[width] << 62 | stride >> 4 << 32

    def at(self, offset: int, step: s.Int) -> ir.Value:
        """The descriptor `offset` further along M or N, for one step along K."""
        if self.k_major:
            row, column = offset, s.add(s.mul(step, _K_BYTES), self.k_start)
        else:
            row, column = s.mul(step, _K_BYTES // self.size), offset * self.size
        moved = s.add(
            s.mul(s.div(column, self.width), self.panel_bytes), s.rem(column, self.width), s.mul(row, self.width)
        )
        return s.bit_or(
            s.resize(s.add(self.low, s.shift_right(moved, 4)), 64, signed=False), s.constant(self.high, "i64")
        )


def _accumulator_type(gemm: Gemm, columns: int) -> ir.Type:
    packed = 32 // gemm.c.type.bits
    # As an integer, LLVM would cut a pair of halves apart and join it again while the instruction is in flight.
    count, word = columns // 2 // packed, register_type(gemm.c.buffer)
    # LLVM spells out a struct with no name at each use, which would be most of its text and of a cache entry.
    accumulator = llvm.StructType.get_identified(f"accumulator.{count}x{word}")
    accumulator.set_body([word] * count)
    return accumulator


def _issue(
    gemm: Gemm,
    columns: int,
    values: ir.Value,
    a: list[ir.Value],
    b: ir.Value,
    metadata: list[ir.Value],
    accumulate: s.Int,
) -> ir.Value:
    result, accumulator = gemm.c.type.element, values.type
    count, word = len(accumulator.body), register_type(gemm.c.buffer)
    types = ["s32" if result == "i32" else result, _PTX_TYPES[gemm.a.element], _PTX_TYPES[gemm.b.element]]
    if len(a) == 1 and isinstance(accumulate, int) and result == "f32" and not metadata:
        one = ir.Attribute.parse("#nvvm.wgmma_scale_in<one>")
        d_type, a_type, b_type = (ir.Attribute.parse(f"#nvvm.wgmma_type<{name}>") for name in types)
        values = nvvm.wgmma_mma_async(
            accumulator,
            values,
            a[0],
            b,
            ir.Attribute.parse(f"#nvvm.shape<m = 64, n = {columns}, k = {_depth(gemm)}>"),
            a_type,
            b_type,
            d_type,
            ir.Attribute.parse(f"#nvvm.wgmma_scale_out<{'one' if accumulate else 'zero'}>"),
            one,
            one,
            nvvm.MMALayout.row if gemm.a.k_major else nvvm.MMALayout.col,
            nvvm.MMALayout.col if gemm.b.k_major else nvvm.MMALayout.row,
        )
    else:
        # MLIR's op takes no A that is sparse or in registers, no scale known only at run time, and no packed results.
        names = [f"${number}" for number in range(2 * count + len(a) + len(metadata) + 2)]
        left = names[2 * count] if len(a) == 1 else f"{{{', '.join(names[2 * count : 2 * count + 4])}}}"
        right = [names[-3], names[-2], 0] if metadata else [names[-2]]
        options = [] if result == "i32" else [1, 1]
        if gemm.a.bits == 16:
            options += [int(not operand.k_major) for operand in (gemm.a, gemm.b) if not operand.in_registers]
        text = (
            f"{{ .reg .pred p; setp.ne.b32 p, {names[-1]}, 0; "
            f"wgmma.mma_async{'.sp' * len(metadata)}.sync.aligned.m64n{columns}k{_depth(gemm)}.{'.'.join(types)} "
            f"{{{', '.join(names[:count])}}}, {', '.join(map(str, [left, *right, 'p', *options]))}; }}"
        )
        constraints = ["=f" if result == "f32" else "=r"] * count + list(map(str, range(count)))
        constraints += ["l" if len(a) == 1 else "r"] * len(a) + ["l"] + ["r"] * (len(metadata) + 1)
        scale = s.value_of(s.resize(accumulate, 32, signed=False))
        sums = [llvm.extractvalue(word, values, [n]) for n in range(count)]
        values = ptx.inline(text, ",".join(constraints), [*sums, *a, b, *metadata, scale], accumulator)
    return values


def pin(fragments: list[ir.Value]) -> None:
    """LLVM sees no link between a fence or a wait and the registers. Passing them through inline PTX makes one."""
    for fragment in fragments:
        type_ = buffer_type(fragment)
        word = parse_type("f32" if type_.element == "f32" else "i32")
        with control.unrolled(get_attr(root_of(fragment), "layout").extent * type_.bits // 32) as register:
            value = load_register(fragment, register, word)
            store_register(
                ptx.inline("", "=f,0" if type_.element == "f32" else "=r,0", [value], word), fragment, register
            )


def lower_wait(pending: int, accumulators: list[ir.Value]) -> None:
    nvvm.wgmma_wait_group_sync_aligned(pending)
    pin(accumulators)
