"""Traces small kernels, and looks at their IR and their errors."""

import re

import pytest

import tilec.language as T
from tilec.errors import CompileError


def traced(body, threads=128, blocks=4):
    """A program whose one launch runs `body` as a macro on a float32 (64, 64) tensor and an int32 (64,) one."""

    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float32), N: T.Tensor((64,), T.int32)):
        with T.Kernel(blocks, threads=threads):
            T.macro(body)(A, N)

    return main


def lines_with(program, *words):
    """The lines of the IR that hold all the words, with each constant in place of its name."""
    constants, found = {}, []
    for line in program.script().splitlines():
        if match := re.match(r"\s*(%\S+) = arith.constant (\S+)", line):
            constants[match[1]] = match[2]
            continue
        line = re.sub(r"%[\w-]+", lambda name: constants.get(name[0], name[0]), line.strip())
        if all(word in line for word in words):
            found.append(line)
    return found


def line_with(program, *words):
    (line,) = lines_with(program, *words)
    return line


def ops(program, *names):
    """Which of the ops `names` the program holds, in order."""
    return re.findall(rf"\b({'|'.join(map(re.escape, names))})\b", program.script())


def refused(message):
    """Decorates a body for `traced`, which must fail with `message` at the line that ends in `# here`."""

    def check(body):
        with pytest.raises(CompileError, match=re.escape(message)) as caught:
            traced(body)
        assert caught.value.lines[0].text.endswith("# here"), caught.value

    return check
