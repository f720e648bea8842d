"""Turns a kernel, with every function that it calls inlined, into one list of steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from tilec.errors import SimulationError, SourceLine
from tilec.sim.machine.block import Step
from tilec.sim.machine.reports import Site, buffers_marked_by
from tilec.sim.machine.scheduler import guarded
from tilec.sim.ptx import instructions  # noqa: F401  (importing the families registers their decoders)
from tilec.sim.ptx.decoding import DECODERS, Instruction
from tilec.sim.ptx.instructions.control import call_operands
from tilec.sim.ptx.lent_registers import watch_lent_registers
from tilec.sim.ptx.parser import Function, Scope, Statement, parse
from tilec.sim.ptx.ptxas_faults import check_carried_registers, check_narrow_stores
from tilec.sim.ptx.symbols import Frame, Symbols

_LONGEST_NAME = 5


@dataclass(frozen=True)
class Program:
    symbols: Symbols
    steps: list[Step]
    sites: list[Site]


def _inline(symbols: Symbols, frame: Frame, active: tuple[Function, ...], listing: list[Instruction]) -> None:
    module = symbols.module
    for statement in frame.function.statements:
        frame.steps.append(len(listing))
        lines = [SourceLine(module.files[file], line) for file, line in statement.location if file in module.files]
        site = Site(
            (*lines, *frame.callers), f"PTX line {statement.line}", statement.text, buffers_marked_by(statement.column)
        )
        instruction = Instruction(statement, frame, symbols, len(listing), site)
        listing.append(instruction)
        if statement.opcode != "call":
            continue
        results, name, arguments = call_operands(instruction)
        callee = module.functions.get(name)
        if callee is None:
            continue
        if callee in active:
            raise SimulationError(f"recursive calls are not modelled\n{site.describe()}")
        formals = callee.results + callee.parameters
        actuals = [variable for actual in results + arguments if (variable := instruction.variable(actual))]
        if len(actuals) != len(formals):
            raise SimulationError(f"a call must pass a .param variable for each parameter\n{site.describe()}")
        _inline(symbols, Frame(callee, site.lines, dict(zip(formals, actuals))), (*active, callee), listing)
    frame.steps.append(len(listing))


def _decode(instruction: Instruction) -> Step:
    words = [instruction.name, *instruction.modifiers]
    for length in range(min(len(words), _LONGEST_NAME), 0, -1):
        name = ".".join(words[:length])
        for types, decoder in DECODERS.get(name, ()):
            if types is None or words[-1] in types:
                instruction.name, instruction.modifiers = name, words[length:]
                step = decoder(instruction)
                if instruction.modifiers:
                    raise ValueError(f"the modifier .{instruction.modifiers[0]} is not modelled")
                return step
    raise ValueError("the instruction is not modelled")


@lru_cache(maxsize=32)
def load_program(ptx: str, entry: str, checks: bool) -> Program:
    module = parse(ptx)
    function = module.functions.get(entry)
    if function is None or not function.is_entry:
        raise SimulationError(f"the PTX has no kernel named '{entry}'")
    symbols = Symbols(module, function)
    listing: list[Instruction] = []
    frame = Frame(function)
    _inline(symbols, frame, (function,), listing)
    ending = Statement(None, "exit", [], [], Scope(None), (), 0, "exit")
    listing.append(Instruction(ending, frame, symbols, len(listing), Site((), "the end of the kernel", "exit")))

    steps, conditions = [], []
    for instruction in listing:
        statement = instruction.statement
        try:
            steps.append(_decode(instruction))
            guard = None if instruction.handles_guard else statement.guard
            conditions.append(instruction.source(guard, "pred") if guard else None)
        except (ValueError, IndexError) as error:
            reason = "an operand is missing" if isinstance(error, IndexError) else error
            name = ".".join([statement.opcode, *statement.modifiers])
            raise SimulationError(f"cannot simulate {name}: {reason}\n{instruction.site.describe()}") from error
    if checks:
        check_carried_registers(listing)
        check_narrow_stores(listing)
        steps = watch_lent_registers(listing, steps)
    steps = [
        guarded(step, number, condition) if condition else step
        for number, (step, condition) in enumerate(zip(steps, conditions))
    ]
    return Program(symbols, steps, [instruction.site for instruction in listing])
