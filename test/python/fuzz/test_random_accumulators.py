"""Random programs whose accumulators move to tensor memory, in any control flow, against their sequential reading."""

import random

import pytest

from fuzz.checking import Program, TooLarge, check, without_ptxas
from fuzz.reading import Meaningless

BLOCKS, STEPS = 8, 6


class Writer:
    """Tiles are square, so that any result can be the next operand. Blocks `2n` and `2n + 1` may share their B."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows, self.width = self.pick(128, 128, 64), 32
        self.threads, self.sums = self.pick(128, 256), ["c0", "c1", "c2"][: self.pick(1, 2, 3)]
        self.plain = self.pick(True, False)
        self.lines, self.parameters, self.shared, self.indices = [], [], [], []

    def pick(self, *choices):
        return self.random.choice(choices)

    def emit(self, line):
        self.lines.append("    " * (2 + len(self.indices)) + line)

    def operand(self, role):
        rows, step = self.rows if role == "a" else self.width, next(filter(None, reversed(self.indices)), "0")
        name, own = f"{role}{len(self.shared)}", "bx" if role == "a" else self.pick("0", "0", "0", "bx // 2", "bx % 2")
        source = f"in{role}[{own}, {step}, 0:{rows}, 0:{self.width}]"
        way = "copy" if self.plain else self.pick("copy", "copy", "loop", "result" if role == "a" else "copy")
        if way == "result":
            name, scope = f"r{name}", self.pick("fragment", "fragment", "shared")
            self.emit(f"for i, j in T.Parallel({rows}, {self.width}):")
            self.emit(f"    {name}[i, j] = T.int32({self.pick(*self.sums)}[i, j]) % 19 - 9")
        elif way == "loop":
            self.emit(f"for i, j in T.Parallel({rows}, {self.width}):")
            self.emit(f"    {name}[i, j] = {self.pick('', '-')}in{role}[{own}, {step}, i, j]")
        else:
            self.emit(f"T.copy({source}, {name})")
        self.shared.append(
            f"{name} = T.alloc_{scope if way == 'result' else 'shared'}(({rows}, {self.width}), 'float16')"
        )
        return name

    def gemm(self):
        a, b, step = self.operand("a"), self.operand("b"), next(filter(None, reversed(self.indices)), "n")
        for total in self.random.sample(self.sums, min(self.pick(1, 1, 2), len(self.sums))):
            clear = self.pick(False, False, False, True, f"{step} == 1")
            self.emit(f"T.gemm({a}, {b}, {total}, transpose_B={self.pick(False, True)}, clear_accum={clear})")

    def touch(self):
        total, kind = self.pick(*self.sums), self.pick("clear", "fill", "add", "store")
        if kind == "add":
            self.emit(f"for i, j in T.Parallel({self.rows}, {self.width}):")
            self.emit(f"    {total}[i, j] = {self.pick(*self.sums)}[i, j] + i")
        elif kind == "store":
            self.store(total)
        else:
            self.emit(f"T.fill({total}, {int(kind == 'fill')})")

    def store(self, total):
        loops = [index for index in self.indices if index]
        name, shape = f"out{len(self.parameters)}", (BLOCKS, *[STEPS] * len(loops), self.rows, self.width)
        self.parameters.append(f"{name}: T.Tensor({shape}, 'float32')")
        if self.pick(True, False):
            staging, total = total, f"s{len(self.shared)}"
            self.shared.append(f"{total} = T.alloc_shared(({self.rows}, {self.width}), 'float32')")
            self.emit(f"T.copy({staging}, {total})")
        self.emit(f"T.copy({total}, {name}[{', '.join(['bx', *loops])}, 0:{self.rows}, 0:{self.width}])")

    def nest(self, is_loop):
        index, outer = f"k{len(self.lines)}", next(filter(None, reversed(self.indices)), "n")
        if is_loop:
            trips = self.pick(1, 3, 5, "n", "n", "bx % 3") if not any(self.indices) else self.pick(2, outer)
            loops = [*(f"T.Pipelined({trips}, num_stages={n})" for n in (1, 2, 2, 3)), f"T.serial({trips})"]
            self.emit(f"for {index} in {self.pick(*loops)}:")
        else:
            self.emit(f"if {self.pick(f'{outer} % 2 == 0', 'n > 2', 'bx < 4', 'ina[bx, 0, 0, 0] > 0')}:")
        self.indices.append(index if is_loop else "")
        self.statements(self.pick(1, 1, 2, 3))
        self.indices.pop()

    def statements(self, count):
        for _ in range(count):
            nests = (True, True, True, False) if len(self.indices) < 2 else ()
            choice = self.pick(
                "gemm",
                "gemm",
                "touch",
                *nests[: 4 if not self.indices else 0],
                *nests[2:],
                *["gemm"] * len(self.indices),
            )
            self.nest(choice) if isinstance(choice, bool) else getattr(self, choice)()

    def source(self):
        for total in self.sums:
            self.emit(f"T.fill({total}, {self.pick(0, 0, 0, 2)})")
        self.statements(self.pick(1, 1, 2, 3))
        for total in self.sums:
            self.store(total)
        inputs = [
            f"in{role}: T.Tensor({(BLOCKS, STEPS, rows, self.width)}, 'float16')"
            for role, rows in (("a", self.rows), ("b", self.width))
        ]
        sums = [f"{total} = T.alloc_fragment(({self.rows}, {self.width}), 'float32')" for total in self.sums]
        head = ["@T.prim_func", f"def main(n: T.int32, {', '.join(inputs + self.parameters)}):"]
        launch = f"    with T.Kernel({BLOCKS}, threads={self.threads}) as bx:"
        return "\n".join([*head, launch, *(f"        {line}" for line in sums + self.shared), *self.lines, ""])


class UpdatingWriter(Writer):
    """Its loops update `c0` from vectors between the gemms, as attention does, so that they may get a correction."""

    def __init__(self, seed):
        super().__init__(seed)
        self.sums = ["c0", "c1"]
        self.shared += [f"v{n} = T.alloc_fragment(({self.rows},), 'float32')" for n in range(2)]
        self.emit("T.annotate_min_blocks_per_sm(1)")
        for n in range(2):
            self.emit(f"T.fill(v{n}, {n + 1})")

    def step(self, kind):
        vector = self.pick("v0", "v1")
        if kind == "scores":
            self.emit(f"T.gemm({self.operand('a')}, {self.operand('b')}, c1, clear_accum=True)")
            self.emit(f"T.reduce_max(c1, {vector}, dim=1, clear={self.pick(True, False)})")
        elif kind == "update":
            self.emit(f"for i, j in T.Parallel({self.rows}, {self.width}):")
            self.emit(f"    c0[i, j] = {self.pick('', '-')}c0[i, j] + {vector}[i] + {self.pick('j', 'n', 'v0[i]')}")
        elif kind == "sums":
            self.emit(f"T.gemm({self.operand('a')}, {self.operand('b')}, c0)")
        else:
            self.nest(kind == "loop")

    def statements(self, count):
        if not self.indices:
            kinds = ["loop"] * min(count, 2)
        else:
            nests = ("loop", "branch") if len(self.indices) == 1 else ()
            kinds = ["scores", "update", "sums", self.pick("scores", "update", "sums", *nests)]
            self.random.shuffle(kinds)
        for kind in kinds[: count if len(self.indices) > 1 else None]:
            self.step(kind)


def failure_of(seed, kind=Writer):
    """The program of a seed, and how it fails if it does."""
    for attempt in range(100):
        writer = kind(f"{seed}.{attempt}")
        program = Program(writer.source(), "sm_100a", writer.pick(0, 1, 3, 5))
        try:
            if "T.gemm" in program.source:
                return program, check(program)
        except (Meaningless, TooLarge):
            continue
    raise AssertionError("no program of this seed is meaningful")


@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n < 2 else pytest.mark.full) for n in range(12)])
@pytest.mark.parametrize("kind", [Writer, pytest.param(UpdatingWriter, marks=pytest.mark.full)])
def test_random_accumulators(kind, seed):
    with without_ptxas():
        program, failure = failure_of(seed, kind)
    assert failure is None, f"{failure.details}\n\nn = {program.n}\n{program.source}"
