"""Finds valid PTX that ptxas 12.9 gets wrong, which would simulate well and fail on a GPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tilec.errors import SimulationError
from tilec.sim.ptx.decoding import Instruction
from tilec.sim.ptx.parser import TYPE_SIZES
from tilec.sim.ptx.symbols import Register

_FLOATS = ("f16", "bf16", "f32", "f64")


def _successors(instruction: Instruction) -> list[int]:
    statement, following = instruction.statement, [instruction.number + 1]
    if statement.opcode == "bra":
        return [instruction.label(instruction.names(0)[0]), *(following if statement.guard else ())]
    if statement.opcode == "brx":
        tables = (scope.branch_tables.get(instruction.names(1)[0], ()) for scope in statement.scope.outward())
        return [instruction.label(label) for table in tables for label in table]
    return following if statement.guard or statement.opcode not in ("exit", "trap") else []


def _reached(successors: list[list[int]], start: int, avoided: int | None = None) -> dict[int, int]:
    """Each step that can be reached without passing `avoided`, with its place in the order of the search."""
    places, waiting = dict[int, int](), [start]
    while waiting:
        if (number := waiting.pop()) not in places and number != avoided:
            places[number] = len(places)
            waiting += successors[number]
    return places


def check_carried_registers(listing: Sequence[Instruction]) -> None:
    """In `loop: mov old, slot; add slot, ...; use old`, if `slot` starts undefined, `use` may read the new one."""
    writers: dict[Register, list[int]] = defaultdict(list)
    for instruction in listing:
        for register in instruction.writes:
            writers[register].append(instruction.number)
    # An accumulator is only passed on, to be updated in place.
    used = {register for each in listing if each.name != "mov" and not each.lent for register in each.reads}
    successors = list(map(_successors, listing))
    places = _reached(successors, 0)
    for copy in (each for each in listing if each.name == "mov" and len(each.reads) == len(each.writes) == 1):
        (source,), (kept,) = copy.reads, copy.writes
        if len(writers[source]) != 1 or len(writers[kept]) != 1 or kept not in used:
            continue
        (writer,) = writers[source]
        if not 0 <= places.get(copy.number, -1) < places.get(writer, -1):
            continue
        if writer not in _reached(successors, 0, copy.number) and copy.number in _reached(successors, writer):
            raise SimulationError(
                f"the register {copy.symbols.register_names[source]} starts a loop undefined, so ptxas may give "
                f"this trip's value in place of the one before\n{copy.site.describe()}"
            )


def _gives_a_float(instruction: Instruction) -> bool:
    types = [modifier for modifier in instruction.statement.modifiers if modifier in TYPE_SIZES]
    return bool(types) and types[0] in _FLOATS


def check_narrow_stores(listing: Sequence[Instruction]) -> None:
    floats = {register for each in filter(_gives_a_float, listing) for register in each.writes}
    for store in (each for each in listing if each.statement.opcode == "st"):
        size = TYPE_SIZES.get(store.statement.modifiers[-1], 16)
        for register in (each for each in store.reads if each in floats and each.width > size):
            raise SimulationError(
                f"the register {store.symbols.register_names[register]} holds a float, so ptxas would convert its "
                f"value and not store its low bits\n{store.site.describe()}"
            )
