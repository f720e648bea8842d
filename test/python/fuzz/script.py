"""A random program together with the arguments of its call, while it is being written."""

import random
from collections import Counter
from contextlib import contextmanager

TARGETS = ("sm_90a",) * 4 + ("sm_80", "sm_80", "sm_100a", "sm_120a", "gfx942", "gfx1100", "cpu", "cpu")


class Script:
    """Its source defines the kernel `main`, and `arguments()`, which makes the same arrays each time.

    A program whose roles or blocks wait for each other also has `meaning`: the same work in an order without waits.
    """

    def __init__(self, seed, targets, target=None):
        self.random = random.Random(seed)
        self.target = self.pick(targets)
        self.target = target or self.target
        self.features = Counter([f"target {self.target}"])
        self.blocks, self.indices, self.threads, self.depth = 1, "bx", 128, 0
        self.preamble, self.setup, self.parameters, self.passed = [], [], [], []
        self.declarations, self.lines, self.meaning = [], [], None

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, what, choices):
        """Picks a key, notes it as a feature, and gives its value."""
        key = self.pick(list(choices))
        self.note(f"{what}: {key}")
        return choices[key] if isinstance(choices, dict) else key

    def note(self, feature):
        self.features[feature] += 1

    def emit(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    @contextmanager
    def block(self, header):
        self.emit(f"{header}:")
        self.depth += 1
        yield
        self.depth -= 1

    def parameter(self, name, annotation, value):
        self.parameters.append(f"{name}: {annotation}")
        self.passed.append(value)
        return name

    def tensor(self, name, shape, dtype, value=None):
        """By default it holds small random integers."""
        value = value or f"rng.integers(-9, 10, {shape}).astype({dtype!r})"
        return self.parameter(name, f"T.Tensor({shape}, {dtype!r})", value)

    def declare(self, prefix, value):
        self.declarations.append(f"{(name := f'{prefix}{len(self.declarations)}')} = {value}")
        return name

    def _function(self, name, lines):
        launch = f"    with T.Kernel({self.blocks}, threads={self.threads}) as {self.indices}:"
        body = [f"        {line}" for line in (*self.declarations, *lines)]
        return [f"def {name}(", *(f"    {text}," for text in self.parameters), "):", launch, *body]

    def source(self):
        setup = ["rng = np.random.default_rng(0)", *self.setup, "return [", *(f"    {v}," for v in self.passed), "]"]
        lines = [*self.preamble, "@T.prim_func", *self._function("main", self.lines)]
        lines += self._function("meaning", self.meaning) if self.meaning else []
        return "\n".join([*lines, "def arguments():", *(f"    {line}" for line in setup), ""])
