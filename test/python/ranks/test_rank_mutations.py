"""Drops or weakens each signal, wait and fence of the examples' final code in turn. The simulator must report each."""

import importlib
import linecache
import re
from pathlib import Path

import pytest

from ranks.spanning import SMALL, TARGETS, simulate
from tilec.errors import DeadlockError, RaceError

SIGNALS, WAITS = r"T\.(signal|sync_ranks)\(", r"T\.(wait|sync_ranks)\("
# The source lines to which each applies, what it finds there, and what it leaves.
MUTATIONS = {
    "ptx": {
        "no signal": (SIGNALS, r"atom\.relaxed\.sys\S* (%r\d+),.*;", r"mov.b32 \1, 0;"),
        "signal for the device": (SIGNALS, r"atom\.relaxed\.sys", "atom.relaxed.gpu"),
        "no release": (SIGNALS, r"fence\.acq_rel\.sys;", ""),
        "release for the device": (SIGNALS, r"fence\.acq_rel\.sys", "fence.acq_rel.gpu"),
        "stores in flight": (SIGNALS, r"bulk\.wait_group\s", "bulk.wait_group.read "),
        "no wait": (WAITS, r"ld\.acquire\.sys\S*\s+(%r\d+),.*;", r"mov.b32 \1, 1000000;"),
        "no acquire": (WAITS, r"ld\.acquire\.sys", "ld.relaxed.sys"),
        "acquire for the device": (WAITS, r"ld\.acquire\.sys", "ld.acquire.gpu"),
        "no proxy fence": (WAITS, r"fence\.proxy\.async\.global;", ""),
    },
    "llir": {
        "no signal": (SIGNALS, r"(atomicrmw add .*), i32 1 ", r"\1, i32 0 "),
        "signal for the device": (SIGNALS, r"(atomicrmw add .*) monotonic", r'\1 syncscope("agent") monotonic'),
        "no release": (SIGNALS, r"fence acq_rel", "fence acquire"),
        "release for the device": (SIGNALS, r"fence acq_rel", 'fence syncscope("agent") acq_rel'),
        "no wait": (WAITS, r"load atomic i32, .* acquire, align 4", "add i32 0, 1000000"),
        "no acquire": (WAITS, r"(load atomic .*) acquire", r"\1 monotonic"),
        "acquire for the device": (WAITS, r"(load atomic .*) acquire", r'\1 syncscope("agent") acquire'),
    },
}
# A proxy fence follows each wait after which TMA runs. These programs have TMA touch only what no running launch of
# another rank has, or only by TMA. Nor does the all-gather's sender signal after a bulk store of its own.
NEEDLESS = {
    ("all_gather_gemm", "no proxy fence", "T.wait(Calls"),
    ("all_gather_gemm", "stores in flight", "T.signal(Arrived"),
    ("gemm_reduce_scatter", "no proxy fence", "T.wait(Calls"),
    ("gemm_reduce_scatter", "no proxy fence", "T.wait(Arrived"),
}


def source_lines(code):
    """For each line of the code, the line of the program that it comes from, or 0."""
    locations = dict(re.findall(r"(?m)^(!\d+) = (?:distinct )?!DILocation\(line: (\d+)", code))
    current = 0
    for text in code.splitlines():
        if found := re.match(r"\s*\.loc\s+\d+ (\d+)", text):
            current = int(found[1])
        marked = re.search(r"!dbg (!\d+)", text)
        yield int(locations.get(marked[1], 0)) if marked else current


def mutated(code, line, pattern, replacement):
    pairs = zip(code.splitlines(), source_lines(code))
    return "\n".join(re.sub(pattern, replacement, text) if origin == line else text for text, origin in pairs)


def runs():
    for example in SMALL:
        for target in TARGETS:
            is_default = (example, target) == ("gemm_reduce_scatter", "sm_90a")
            yield pytest.param(example, target, marks=[pytest.mark.full] * (not is_default))


@pytest.mark.parametrize(("example", "target"), list(runs()))
def test_each_planted_fault_is_reported(example, target, monkeypatch):
    backend, runner, stage = ("amd", "run_amdgcn", "llir") if target.startswith("gfx") else ("nvidia", "run_ptx", "ptx")
    module = importlib.import_module(f"tilec.backends.{backend}.simulation")
    run, path = getattr(module, runner), str(Path(__file__).parents[3] / "examples" / f"{example}.py")

    def simulate_with(change):
        monkeypatch.setattr(module, runner, lambda code, *rest, **options: run(change(code), *rest, **options))
        simulate(example, target, 2, monkeypatch, **SMALL[example])

    codes = set()
    simulate_with(lambda code: codes.add(code) or code)
    planted, missed = set(), []
    for line, text in enumerate(linecache.getlines(path), 1):
        for name, (statement, *edit) in MUTATIONS[stage].items():
            if not re.search(statement, text) or any((example, name) == n[:2] and n[2] in text for n in NEEDLESS):
                continue
            changed = {code: mutated(code, line, *edit) for code in codes}
            if all(new.splitlines() == code.splitlines() for code, new in changed.items()):
                # Only TMA needs these two.
                assert name in ("stores in flight", "no proxy fence"), f"line {line} has nothing for '{name}'"
                continue
            planted.add(name)
            try:
                simulate_with(changed.get)
                missed.append((line, name))
            except (RaceError, DeadlockError) as error:
                assert len(re.findall(r"of rank \d+( at|:)|rank \d+ has ended", str(error))) >= 2
                assert f"{example}.py:" in str(error)
    assert not missed
    by_tma = {"all_gather_gemm": "no proxy fence", "gemm_reduce_scatter": "stores in flight"}.get(example)
    assert stage != "ptx" or by_tma in (None, *planted)
