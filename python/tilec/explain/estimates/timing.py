"""Estimates how long a workload takes. It ranks the sizes of one program, and is no promise of a time.

Each unit of a multiprocessor needs so many cycles for a tile. Units work side by side, but one that is nearly as busy
as the busiest still costs something, and what a single team of threads does in turn adds up. The constants for kernels
with gemms are fitted to timings on an H200. `test/python/tooling/timings.json` has the widest grids of those.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from tilec.analysis.footprint import SPARE_REGISTERS, can_issue
from tilec.target import Card, Target
from tilec.transforms.schedule.occupancy import shared_bytes_for_each

from .workload import ALU, LOAD, PRECISE_ALU, SPECIAL_FUNCTION, STORE, Buffer, Product, Workload

# Bytes in a cycle, for one multiprocessor.
_SHARED_RATE, _LOAD_RATE, _STORE_RATE = 128, 64, 32
# Cycles: for a load to arrive, for a trip's waits and branches, between the starts of blocks, and for a launch.
_LATENCY, _TRIP, _BLOCK, _LAUNCH = 1000, 100, 150, 8250
# Beside gemms, in bytes a cycle: from the L2 cache, and by each team that waits for its loads.
_CACHE_RATE, _WAITING_RATE = 60, 10
# Beside gemms, in cycles: for a ring's slot to fill, and for a load that threads wait for or a tile's end.
_RING_LATENCY, _PAUSE = 1320, 750
# The cycles that one team alone loses in each trip with one gemm, and with several.
_TRIP_OF_ONE, _TRIP_OF_SEVERAL = 12, 185
# The share of the matrix units' peak that a chip's power sustains.
_SUSTAINED = 0.8
# The cycles in which the parts of a split loop meet.
_HANDSHAKE = 4000
# What a load costs if two blocks share it, and if its rows straddle lines of the cache.
_MULTICAST, _STRADDLING = 0.73, 1.6
# Between gemms, the ALUs and the special function units take this many times as long as at their peaks.
_ALU_SLACK, _SPECIAL_SLACK = 2.5, 1.4
# What a copy reaches of the memory's peak.
_MEMORY_SHARE = 0.9
# The rows that a team multiplies at once on a matrix engine.
_ENGINE_ROWS, _FEWEST_COLUMNS = 64, 64
# Without an engine, the operands of a gemm pass through registers.
_OPERAND_REGISTERS = 32
_TEAM = 128
# The compiler deepens rings up to this many stages and bytes.
_DEEPEST, _MOST_BYTES_AHEAD = 8, 160 << 10
# It splits no loop of a launch with this many waves.
_MOST_WAVES = 7


class Fit(NamedTuple):
    """`blocks` share a multiprocessor. A thread needs `registers`, and can have `budget`."""

    blocks: int
    registers: float
    budget: int

    @property
    def pressure(self) -> float:
        return self.registers / self.budget


@functools.cache
def has_matrix_engine(target: Target) -> bool:
    return any(each.asynchronous for each in target.gemm_implementations())


def _together(*cycles: float, power: float = 6) -> float:
    return float(sum(each**power for each in cycles) ** (1 / power))


def _has_producer(work: Workload, target: Target) -> bool:
    return target.has_bulk_copies and work.stages > 0 and any(each.is_ring for each in work.buffers)


def _shared_bytes(work: Workload, target: Target, hot_only: bool) -> float:
    buffers = (each for each in work.buffers if each.scope == "shared" and (each.is_hot or not hot_only))
    # A load that cannot go there asynchronously waits in registers.
    depth = max(work.stages, 1) if target.async_move_sizes else 1
    return sum(each.bytes * (depth if each.is_ring else 1) for each in buffers)


def _registers(work: Workload, target: Target, hot_only: bool) -> float:
    fragments = (each for each in work.buffers if each.scope == "fragment" and (each.is_hot or not hot_only))
    operands = _OPERAND_REGISTERS * (bool(work.products) and not has_matrix_engine(target))
    return sum(each.bytes for each in fragments) / 4 / work.threads + SPARE_REGISTERS + operands


def fit_of(work: Workload, target: Target, card: Card) -> Fit | None:
    """None if no block fits."""
    added = target.role_size * _has_producer(work, target)
    threads, shared = work.threads + added, _shared_bytes(work, target, hot_only=True)
    if shared > target.shared_capacity - 256 * bool(added) or threads > target.max_threads:
        return None
    needed = _registers(work, target, hot_only=True)

    def budget(blocks: int) -> int:
        budgets = target.role_registers(work.threads, added, blocks) if added else None
        return budgets[0] if budgets else target.entry_registers(threads, blocks)

    def issues(blocks: int) -> bool:
        """The assembler holds each single instruction to the registers with which a thread starts."""
        widths = (min(m * n / work.threads, 128) for m, n, _ in (each.shape for each in work.products))
        return not added or all(can_issue(width, target.entry_registers(threads, blocks)) for width in widths)

    def holds(blocks: int) -> bool:
        # No block gives up the registers with which its gemms could overlap.
        wanted = _registers(work, target, hot_only=len(work.products) < 2)
        return wanted <= budget(blocks) and shared <= shared_bytes_for_each(blocks, target) and issues(blocks)

    blocks = 1
    while blocks < (2 if added else min(card.resident_threads // threads, card.resident_blocks)) and holds(blocks + 1):
        blocks += 1
    return Fit(blocks, needed, budget(blocks) if issues(blocks) else target.entry_registers(threads, blocks))


def _product_cycles(product: Product, work: Workload, target: Target, card: Card) -> tuple[float, float]:
    """Those of the matrix unit, and of shared memory."""
    (m, n, k), teams = product.shape, work.threads // _TEAM
    cycles = product.multiplications / card.engines.matrix
    depth = product.runs * k * product.bits / 8 / _SHARED_RATE
    if has_matrix_engine(target) and work.threads % _TEAM == 0 and k * product.bits % 256 == 0:
        for along_m in range(teams, 0, -1):
            if teams % along_m == 0 and m % (_ENGINE_ROWS * along_m) == 0 and n % (8 * teams // along_m) == 0:
                # Teams that share rows must exchange whatever a later gemm or a reduction takes from them.
                slowdown = 1 if along_m == teams else 2 if len(work.products) > 1 else 1.05
                rows_of_a = 0 if product.a_in_registers else m * teams / along_m
                # An instruction takes no less time for having fewer columns than these.
                slowdown *= max(1, _FEWEST_COLUMNS * teams / along_m / n)
                return cycles * slowdown, depth * (m / _ENGINE_ROWS * n + rows_of_a)
    warps = max(work.threads // target.warp_size, 1)
    padding = max(1, 16 * 8 * warps / (m * n), 16 / m) * (1.5 if has_matrix_engine(target) else 1)
    if len(work.products) > 1:
        return cycles * max(padding, 16 * warps / m), depth * warps * n
    return cycles * padding, depth * 2 * math.sqrt(m * n * warps)


def arithmetic_cycles(work: Workload, card: Card, in_loop: bool | None = None) -> tuple[float, float]:
    """Those of the ALUs and of the special function units, for one tile."""
    plain = work.amount(ALU, in_loop) + (0 if work.fast_math else work.amount(PRECISE_ALU, in_loop))
    return plain / card.engines.alu, work.amount(SPECIAL_FUNCTION, in_loop) / card.engines.special_function


def _straddles(ring: Buffer, work: Workload) -> bool:
    """Whether the rows of its tensor start in the middle of the cache's lines."""
    return (axis := ring.axes[-1]) is not None and work.axes[axis].span * ring.bits % 1024 > 0


def _narrowness(work: Workload) -> float:
    """What it costs that the rows of the loaded tiles are no whole lines of the cache."""
    rings = [each for each in work.buffers if each.is_ring]
    pieces = [math.gcd(each.shape[-1] * each.bits // 8, 128) for each in rings]
    factors = [{128: 1.0, 64: 1.12, 32: 1.3}.get(piece, 1.5) for piece in pieces]
    return max(factors, default=1)


def _rounds(work: Workload, card: Card) -> float:
    """How many tiles' time the busiest multiprocessor takes."""
    even = work.tiles / card.multiprocessors
    return max(even + 0.25, work.unevenness) if work.unevenness > 1.1 else math.ceil(even - 1e-9)


def _streaming_cycles(work: Workload, target: Target, card: Card, blocks: int) -> float:
    """Of a launch without gemms."""
    trips, teams = work.loop.trips if work.loop else 0, max(work.threads / _TEAM, 1) * blocks
    loaded = work.amount(LOAD)
    # A thread that moves fewer bytes than a vector at a time spends its time on addresses.
    starved = max(1, target.vector_bytes * work.threads * max(trips, 1) / max(loaded, 1)) ** 0.5
    feeding, arithmetic = loaded / _LOAD_RATE * starved, _together(*arithmetic_cycles(work, card))
    busy = max(feeding, arithmetic) + min(feeding, arithmetic) / teams + trips * _TRIP / min(teams, 2)
    if work.stages > 1 and any(each.is_ring for each in work.buffers):
        ahead = (work.stages if target.async_move_sizes else 2) - 1
        busy = _together(busy, (trips * _LATENCY / blocks + loaded / _LOAD_RATE) / ahead)
    else:
        busy = _together(busy, (busy + max(trips, 1) * _LATENCY) / blocks)
    tile = busy * _narrowness(work) + (work.amount(STORE) / _STORE_RATE + _LATENCY) / blocks
    return _rounds(work, card) * _together(tile, _BLOCK)


def _depth(work: Workload, target: Target, blocks: int) -> int:
    """The stages that the rings get."""
    if not _has_producer(work, target) or len(work.products) > 1:
        return work.stages if target.async_move_sizes else min(work.stages, 2)
    stage = sum(each.bytes for each in work.buffers if each.is_ring)
    return max(work.stages, min(int(_MOST_BYTES_AHEAD / blocks / stage), _DEEPEST))


def _cache_bytes(work: Workload, target: Target) -> float:
    """What a tile loads, less what a neighbour loads for it, and more where rows straddle lines."""
    rings = [each for each in work.buffers if each.is_ring]
    costs = [each.bytes * (_STRADDLING if _straddles(each, work) else 1) for each in rings]
    fewest, spared = target.fewest_tiles_to_pair, 0.0
    if fewest and _has_producer(work, target) and work.unevenness <= 1.1:
        fewest //= 4 if any(_straddles(each, work) for each in rings) else 1
        even = [n for n, axis in enumerate(work.axes) if axis.loop is None and axis.steps(axis.extent) % 2 == 0]
        common = (sum(cost for each, cost in zip(rings, costs) if number not in each.axes) for number in even)
        spared = max(common, default=0) * (1 - _MULTICAST) * (work.tiles >= fewest)
    return work.amount(LOAD) * ((sum(costs) - spared) / sum(each.bytes for each in rings) if rings else 1)


def _loop_cycles(work: Workload, target: Target, card: Card, fit: Fit, blocks: int) -> float:
    """A multiprocessor's cycles for the loop of each tile."""
    trips, teams = work.loop.trips if work.loop else 0, min(max(work.threads / _TEAM, 1) * blocks, 3)
    pairs = [_product_cycles(each, work, target, card) for each in work.products]
    matrix, operands = (sum(pair[n] for pair in pairs) for n in range(2))
    loaded, rings = work.amount(LOAD), sum(each.is_ring for each in work.buffers)
    feeding = _together(matrix, operands + loaded / 2 / _SHARED_RATE, _cache_bytes(work, target) / _CACHE_RATE)
    plain, special = arithmetic_cycles(work, card, True)
    arithmetic, is_chain = _together(plain * _ALU_SLACK, special * _SPECIAL_SLACK), len(work.products) > 1
    # With registers for two trips at once, a team's gemms also run under its own arithmetic.
    hiding = teams**0.85 + 0.5 * (is_chain and _registers(work, target, hot_only=False) <= fit.budget + 4)
    busy = max(feeding, arithmetic) + min(feeding, arithmetic) / hiding
    busy += trips * (_TRIP_OF_SEVERAL if is_chain else _TRIP_OF_ONE) / teams**1.75
    if (depth := _depth(work, target, fit.blocks)) > 1 and rings:
        # With several gemms in a trip, each frees its operand's slot before the trip ends.
        waiting = (trips * _RING_LATENCY + loaded / _LOAD_RATE) / (depth - 0.9 / len(work.products))
    else:
        waiting = (
            busy
            + max(trips * rings, 1) * _PAUSE
            + loaded / (_WAITING_RATE * work.threads / _TEAM if rings else _LOAD_RATE)
        )
    return _together(busy, waiting / blocks) * _narrowness(work)


def _parts(work: Workload, target: Target, card: Card, loop: float, sums: float) -> int:
    """Among how many idle multiprocessors the compiler shares out each `loop` of a last wave."""
    waves, left = divmod(round(work.tiles), card.multiprocessors)
    takes_engine = has_matrix_engine(target) and work.threads % _TEAM == work.products[0].shape[0] % _ENGINE_ROWS == 0
    if not (takes_engine and left and waves < _MOST_WAVES and work.loop and work.unevenness <= 1.1):
        return 1
    parts = max(min(card.multiprocessors // left, int(work.loop.trips), round(math.sqrt(loop / sums))), 1)
    return parts if loop * (1 - 1 / parts) > _HANDSHAKE + sums * (parts + 1) else 1


def _multiplying_cycles(work: Workload, target: Target, card: Card, fit: Fit, blocks: int, memory: float) -> float:
    """Of a launch with gemms, which needs `memory` cycles of the memory."""
    is_plain, rounds = _has_producer(work, target) and len(work.products) == 1, _rounds(work, card)
    # Rings that fill shared memory leave no room to stage the stores, nor for a second team's.
    staging = work.amount(STORE) if is_plain else 0
    is_cramped = _shared_bytes(work, target, hot_only=False) + staging > target.shared_capacity
    overlapping = blocks
    if is_plain and work.tiles >= 2 * card.multiprocessors and not is_cramped:
        # A second team of consumers takes alternate tiles, if the registers hold it.
        teams = target.role_registers(2 * work.threads, target.role_size, 1)
        overlapping = max(blocks, 1 + (teams is not None and fit.registers <= teams[0]))
    loop = _loop_cycles(work, target, card, fit, blocks) * (1.02 if is_cramped and _has_producer(work, target) else 1)
    if _has_producer(work, target):
        # Of equal rings, the one that the program asks for is the surer. A trip with several gemms outlasts a load.
        loop *= (
            1.002 ** (_depth(work, target, fit.blocks) - work.stages) if is_plain else 1.03 ** max(work.stages - 2, 0)
        )
    end = _PAUSE + work.amount(STORE) / _STORE_RATE + sum(arithmetic_cycles(work, card, False))
    sums = 4 * math.prod(work.products[0].shape[:2]) / _CACHE_RATE
    parts = _parts(work, target, card, loop, sums) if is_plain else 1
    running = (rounds - 1) * (loop + end * 0.1 ** (overlapping - 1)) + loop / parts
    matrix = sum(each.multiplications for each in work.products) / card.engines.matrix
    limited = _together(running, matrix * work.tiles / card.multiprocessors / _SUSTAINED, power=14)
    # The last tile's end has nothing to hide under.
    return _together(limited, memory, power=4) + end + (_HANDSHAKE + sums * (parts + 1)) * (parts > 1)


def seconds_of(work: Workload, target: Target, card: Card, spills: bool | None = None) -> float:
    """Infinite if the kernel cannot be compiled. `spills` is what the assembler says, where it has run."""
    if (fit := fit_of(work, target, card)) is None:
        return math.inf
    blocks = max(min(fit.blocks, math.ceil(_rounds(work, card))), 1)
    is_short, excess = fit.pressure > 1 if spills is None else spills, max(fit.pressure - 1, 0)
    memory = work.memory_bytes / _MEMORY_SHARE / card.gigabytes_per_second * card.megahertz / 1e3
    if work.products:
        # Gemms whose registers spill no longer run side by side.
        cycles = _multiplying_cycles(work, target, card, fit, blocks, memory) * min(2 + 10 * excess, 4) ** is_short
    else:
        cycles = _together(_streaming_cycles(work, target, card, blocks), memory) * min(1.3 + 4 * excess, 4) ** is_short
    return float(_LAUNCH + cycles) / (card.megahertz * 1e6)
