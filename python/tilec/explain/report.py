"""The text of `kernel.explain()`."""

from __future__ import annotations

import math
import os
from collections import defaultdict

from tilec.errors import SourceLine
from tilec.plan import Binary, LaunchPlan
from tilec.target import Target

from .decisions import Decisions
from .instructions import instructions_by_line
from .replay import replay


def report(name: str, binary: Binary, target: Target, assembly: str) -> str:
    """Under each line of the program that the compiler decided something about, a topic and a sentence for each."""
    decisions = Decisions(target)
    replay(binary, target, decisions.watchers)
    nowhere = SourceLine("", 0)
    notes = [
        (decisions.kernel_lines.get(each.entry, nowhere), "launch", _launch(each, binary)) for each in binary.launches
    ]
    notes += decisions.notes
    for line, counts in instructions_by_line(assembly).items():
        notes += [(line, "code", f"{count} x {mnemonic}") for mnemonic, count in counts.items()]
    notes += [(SourceLine(file, line), "missed", message) for file, line, message in binary.remarks]

    by_line: dict[SourceLine, list[str]] = defaultdict(list)
    for line, topic, text in dict.fromkeys(notes):
        by_line[line].append(f"    {topic:<11}{text}")
    parts = [f"{name} for {target.name}"]
    for line, texts in sorted(by_line.items()):
        parts += [f"{os.path.basename(line.file)}:{line.line}  {line.text}"] * bool(line.line) + texts
    return "\n".join(parts)


def _launch(launch: LaunchPlan, binary: Binary) -> str:
    facts = [f"{launch.threads} threads", f"{launch.shared_bytes} bytes of shared memory"]
    if launch.cluster != (1, 1, 1):
        facts.append(f"clusters of {math.prod(launch.cluster)} blocks")
    if (resources := binary.resources.get(launch.entry)) and resources.registers:
        spills = f"{resources.spilled_bytes} bytes of spills" if resources.spilled_bytes else "no spills"
        facts += [f"{resources.registers} registers", spills]
    return ", ".join(facts)
