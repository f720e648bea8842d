"""Finds the parallel loops whose iterations are not independent after all."""

from __future__ import annotations

import math

import numpy as np

from tilec._mlir import ir
from tilec.ir.structure import Op, ancestors, body_of, home_of, is_inside, statement_in, users
from tilec.layout.digits import HOLE, Table, distinct

from .effects import Access
from .elements import serial_sources, touched_by
from .evaluation import leaves, static_range


def carried_pairs(loop: Op, accesses: list[Access]) -> Table | None:
    """Pairs of iterations, earlier and later, that must run in order for the sake of one buffer's `accesses`.

    It is None if there are none. Where data decides what a loop touches in shared memory, it is taken at its word, as a
    program that minds its own races expects.
    """
    plain = [access for access in accesses if access.op.name in ("tile.load", "tile.store")]
    own = list(body_of(loop).arguments)
    if len({a.writes for a in plain}) < 2 or len({a.buffer for a in plain}) > 1:
        return None
    if all(list(access.op.indices) == own for access in plain):
        return None
    if plain[0].scope == "fragment" and any(access.writes and _scatters(access.op, loop) for access in plain):
        every = np.arange(math.prod(loop.extents))
        return np.stack([every[:-1], every[1:]])
    tests = [_tests_round(access.op, loop) for access in plain]
    static = [[(c, side) for c, side in each if serial_sources([c], loop) is not None] for each in tests]
    if plain[0].scope != "fragment" and list(map(len, static)) != list(map(len, tests)):
        return None
    values = [value for access, each in zip(plain, static) for value in (*access.op.indices, *(c for c, _ in each))]
    outer = [each for each in serial_sources(values, loop) or () if not is_inside(each, loop)]
    trips, iterations = math.prod(len(static_range(each) or ()) for each in outer), math.prod(loop.extents)
    keys, written = [], []
    for access, conditions in zip(plain, static):
        if (touched := touched_by(access.op, loop, conditions, outer)) is None:
            return None
        # Each trip of a loop round this one has elements of its own.
        elements = touched.elements.reshape(iterations, trips, -1).astype(np.int64)
        iteration, trip, _ = np.nonzero(elements != HOLE)
        places = elements[elements != HOLE] * trips + trip
        keys.append(places * iterations + iteration)
        written += [places] * access.writes
    place, iteration = np.divmod(distinct(np.concatenate(keys)), iterations)
    carried = place[1:] == place[:-1]
    if not carried.any():
        return None
    read = np.concatenate([key // iterations for key, access in zip(keys, plain) if access.reads])
    carried &= np.isin(place[1:], np.concatenate(written)) & np.isin(place[1:], read)
    return np.stack([iteration[:-1][carried], iteration[1:][carried]]) if carried.any() else None


def only_adds(accesses: list[Access]) -> bool:
    """Whether the accesses are one `x[i] += value`, so that the order of the iterations changes only rounding."""
    if [access.op.name for access in accesses] != ["tile.load", "tile.store"]:
        return False
    load, store = (access.op for access in accesses)
    total = home_of(store.value)
    is_sum = total.name in ("arith.addf", "arith.addi") and list(total.operands).count(load.result) == 1
    is_private = is_sum and users(load.result) == [total] and users(store.value) == [store]
    return is_private and load.buffer == store.buffer and list(load.indices) == list(store.indices)


def _scatters(store: Op, loop: Op) -> bool:
    """Whether only data keeps the iterations from storing to one element."""
    sources = [home_of(leaf) for index in store.indices for leaf in leaves(index)]
    moving = {index for index, extent in zip(body_of(loop).arguments, loop.extents) if extent > 1}
    by_data = any(is_inside(home, loop) and home.name not in ("tile.parallel", "scf.for") for home in sources)
    return by_data and not moving <= set(store.indices)


def _tests_round(op: Op, loop: Op) -> list[tuple[ir.Value, bool]]:
    branches = [each for each in ancestors(op) if each.name == "scf.if" and is_inside(each, loop)]
    return [(branch.condition, statement_in(body_of(branch), op) is not None) for branch in branches]
