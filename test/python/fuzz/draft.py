"""A random program while it is being written: its lines, its live tiles, and random expressions over them."""

import math
import random
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

from fuzz.reading import LIMITS

DTYPES = ("float32",) * 4 + ("float16",) * 3 + ("int32",) * 2 + ("bfloat16", "int8", "int16", "int64", "float64")
# Inputs are integers up to this size.
INPUT_BOUND = 9
_EXTENTS = (2, 3, 4, 4, 5, 7, 8, 8, 12, 16, 16, 24, 32, 32, 33, 40, 64, 64, 96)
_LENGTHS = (4, 8, 20, 32, 40, 64, 100, 128, 160, 200, 256, 512, 1000, 1024)
_NOTABLE_SHAPES = ((7, 33), (2, 1000), (8, 96), (32, 32), (4, 256), (2, 4, 16), (1, 64), (16, 1))


@dataclass(eq=False)
class Tile:
    name: str
    shape: tuple
    dtype: str
    scope: str
    # An estimate of its largest value, which keeps most programs exact. The reading rejects the others.
    bound: int
    # Whether its latest value has yet to reach an output.
    unseen: bool = True
    # The tile that it is a view of.
    base: "Tile | None" = None

    def aliases(self, other):
        return (self.base or self) is (other.base or other)


def box(origin, shape):
    return ", ".join(
        f"{start}:{start + n if isinstance(start, int) else f'{start} + {n}'}" for start, n in zip(origin, shape)
    )


class Draft:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.target = self.pick(("sm_90a", "sm_90a", "sm_80", "sm_80", "sm_75"))
        self.threads = self.pick((32, 32, 64, 64, 96, 96, 128, 128, 128, 128, 192, 256, 384, 48, 160))
        self.blocks = self.pick((1, 1, 1, 2))
        self.n = self.random.randint(0, 5)
        self.features = Counter([f"target {self.target}", f"threads {self.threads}"])
        self.parameters, self.declarations, self.lines, self.tiles = [], [], [], []
        # The uniform indices in scope with their extents, and the threads that run here.
        self.counters = [("bx", self.blocks)]
        self.active = range(self.threads)
        self.depth = 0
        # Most statements are easy on large tiles, and meet replication and idle threads on small ones.
        self.largest = self.pick((64, 256, 256, 1024, 2048))

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def note(self, feature):
        self.features[feature] += 1

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    @contextmanager
    def block(self, header):
        self.emit(f"{header}:")
        self.depth += 1
        yield
        self.depth -= 1

    @contextmanager
    def parallel(self, shape, may_end_early=False):
        """Yields each index with its extent."""
        indices, arguments = list(zip("ijl", shape)), list(map(str, shape))
        axis = self.random.randrange(len(shape))
        if may_end_early and self.chance(0.15):
            self.note("extent known at run time")
            arguments[axis] = f"T.min(n * {-(-shape[axis] // 4)}, {shape[axis]})"
        elif self.chance(0.05):
            self.note("loop layout given")
            arguments.append(f"loop_layout={self._fragment_layout(tuple(shape), len(self.active))}")
        with self.block(f"for {', '.join(name for name, _ in indices)} in T.Parallel({', '.join(arguments)})"):
            yield indices

    def source(self):
        body = ["tx = T.get_thread_binding()", *self.declarations, *self.lines]
        head = ["@T.prim_func", "def main(", "    n: T.int32,", *(f"    {text}," for text in self.parameters), "):"]
        launch = f"    with T.Kernel({self.blocks}, threads={self.threads}) as bx:"
        return "\n".join([*head, launch, *(f"        {line}" for line in body), ""])

    def tensor(self, role, shape, dtype):
        """A new parameter. An "out" starts poisoned, and any other random."""
        name = f"{role}{len(self.parameters)}"
        self.parameters.append(f"{name}: T.Tensor({tuple(shape)}, {dtype!r})")
        return name

    def output(self, shape, dtype):
        """A new output with a part for each block and trip, and the indices of the present part."""
        name = self.tensor("out", [*(max(extent, 1) for _, extent in self.counters), *shape], dtype)
        return name, ", ".join(counter for counter, _ in self.counters)

    def shape(self):
        if self.tiles and self.chance(0.55):
            shape = self.pick(self.tiles).shape
            axis = self.random.randrange(len(shape))
            return self.pick((shape, shape, shape, shape[::-1], shape[:axis] + shape[axis + 1 :] or shape))
        if self.chance(0.15):
            return self.pick(_NOTABLE_SHAPES)
        rank = self.pick((1, 2, 2, 2, 3))
        while (
            math.prod(shape := tuple(self.pick(_EXTENTS if rank > 1 else _LENGTHS) for _ in range(rank))) > self.largest
        ):
            pass
        return shape

    def new_tile(self, shape=None, dtype=None, scope=None, bound=INPUT_BOUND):
        """The caller writes all of it, and then adds it to `tiles`."""
        shape, scope = shape or self.shape(), scope or self.pick(("fragment", "fragment", "shared"))
        dtype = dtype or self.pick([each for each in DTYPES if LIMITS[each] >= bound] or ["float32"])
        tile = Tile(f"{scope[0]}{len(self.declarations)}", tuple(shape), dtype, scope, bound)
        self.declarations.append(f"{tile.name} = T.alloc_{scope}({tile.shape}, {dtype!r})")
        self.features.update([f"dtype {dtype}", f"rank {len(shape)}"])
        if any(extent & (extent - 1) for extent in shape):
            self.note("extent not a power of two")
        if self.chance(0.1) and len(self.active) == self.threads:
            self._annotate(tile)
        return tile

    def _flat_index(self, shape, padded):
        order, flat = self.pick((1, -1)), "0"
        for name, extent in list(zip("ijl", shape))[::order]:
            flat = f"({flat}) * {extent + (padded and self.chance(0.5))} + {name}"
        return flat

    def _fragment_layout(self, shape, available):
        names, copies = ", ".join("ijl"[: len(shape)]), self.pick((1, 1, 2))
        threads = available // copies // self.pick((1, 1, 2) if math.prod(shape) <= 512 else (1,))
        thread = f"({self._flat_index(shape, False)}) {self.pick(('// 1', '// 2', '// 3', '* 7'))} % {threads}"
        place = self.pick((f"{thread} + r * {threads}", f"{thread} * 2 + r"))
        function = f"{names}: {thread}" if copies == 1 else f"{names}, r: {place}"
        return f"T.Fragment({shape}, forward_thread_fn=lambda {function}, replicate={copies})"

    def _annotate(self, tile):
        if tile.scope == "shared":
            layout = f"lambda {', '.join('ijl'[: len(tile.shape)])}: {self._flat_index(tile.shape, True)}"
        else:
            layout = self._fragment_layout(tile.shape, self.threads)
        self.note(f"annotated {tile.scope} layout")
        self.declarations.append(f"T.annotate_layout({{{tile.name}: {layout}}})")

    def part(self, tile):
        """A random box in a tile, as its origin and shape. Boxes tend to be aligned, as real ones are."""
        origin, shape = [], []
        for extent in tile.shape:
            length = self.pick((extent, max(extent // 2, 1), self.random.randint(1, extent)))
            shape.append(length)
            origin.append(self.pick((0, extent - length, self.random.randint(0, extent - length))))
        return origin, shape

    def index(self, extent, indices, natural):
        """An index below `extent`. `natural` is the loop index that an elementwise access would use."""
        name, reach = natural if natural and self.chance(0.7) else self.pick(indices)
        if reach <= extent and self.chance(0.7 if reach == extent else 0.4):
            self.note("index plain" if (name, reach) == natural else "index transposed")
            return name
        shift, counter = self.random.randint(1, max(extent - 1, 1)), self.pick([*self.counters, ("n", 6)])[0]
        group = max(-(-reach // extent), 2)
        patterns = {
            "shifted": f"({name} + {self.pick((1, shift))}) % {extent}",
            "grouped": f"{name} // {self.pick((group, 1 << (group - 1).bit_length()))}",
            "reversed": f"{extent - 1} - {name}" + f" % {extent}" * (reach > extent),
            "swapped": f"({name} ^ {self.pick((1, 2, 4, 9))}) % {extent}",
            "strided": f"{name} * 2 % {extent}",
            "constant": str(shift % extent),
            "uniform": f"({counter} + {self.pick((0, name))}) % {extent}",
            "sliced": f"{name} + {extent - reach}" if reach <= extent else f"T.min({name}, {extent - 1})",
            "gathered": None,
        }
        pattern = self.pick(list(patterns))
        self.note(f"index {pattern}")
        return patterns[pattern] or f"T.int32({self.tensor('in', [reach], 'int32')}[{name}]) % {extent}"

    def element(self, tile, indices):
        by_extent = [next((each for each in indices if each[1] == extent), None) for extent in tile.shape]
        naturals = indices if len(indices) == len(tile.shape) and self.chance(0.8) else by_extent
        if len(tile.shape) < len(indices):
            self.note("index broadcast")
        if all(each and each[1] == extent for each, extent in zip(naturals, tile.shape)) and self.chance(0.6):
            self.note("index plain")
            return f"{tile.name}[{', '.join(name for name, _ in naturals)}]"
        return (
            f"{tile.name}[{', '.join(self.index(extent, indices, each) for extent, each in zip(tile.shape, naturals))}]"
        )

    def _global_element(self, indices):
        shape = [max(extent + self.pick((0, 0, 0, -3, 1, 8)), 2) for _, extent in indices]
        # In a loop, an element that moves with the trip may be loaded early.
        moving = f" + {self.counters[-1][0]}" if len(self.counters) > 1 else ""
        place = [
            self.pick(
                (name,) * 3 + tuple(name + change for change in (moving, moving, " + 1", " // 2", " * 2", " + n"))
            )
            for name, _ in indices
        ]
        order = self.pick((1, 1, 1, -1))
        self.note("global element")
        return f"{self.tensor('in', shape[::order], self.pick(DTYPES))}[{', '.join(place[::order])}]"

    def operand(self, indices, avoid=()):
        """An element of a tile or of a new input, and its bound."""
        tiles = [tile for tile in self.tiles if not any(tile.aliases(other) for other in avoid)]
        alike = [tile for tile in tiles if set(tile.shape) <= {extent for _, extent in indices}]
        if not tiles or self.chance(0.15):
            return self._global_element(indices), INPUT_BOUND
        tile = self.pick(alike if alike and self.chance(0.7) else tiles)
        return self.element(tile, indices), tile.bound

    def condition(self, indices, avoid=()):
        """A test that differs between the iterations."""
        name, extent = self.pick(indices)
        if self.chance(0.3):
            return f"{self.operand(indices, avoid)[0]} > 0"
        cut = self.random.randint(0, extent)
        other = self.pick(indices)[0]
        return self.pick(
            (f"{name} < {cut}", f"{name} >= {cut}", f"{name} < n * 3", f"{name} % 3 != 1", f"{name} <= {other}")
        )

    def value(self, indices, dtype, avoid=(), own=None):
        """An expression that `dtype` holds exactly, and its bound. `own` is an element and bound that takes part."""
        wide = self.pick(("T.int32", "T.float32"))
        text, bound = own or self.operand(indices, avoid)
        text = f"{wide}({text})"
        for _ in range(self.pick((1, 1, 2) if own else (0, 1, 1, 2))):
            other, other_bound = self.operand(indices, avoid)
            other, (name, extent) = f"{wide}({other})", self.pick(indices)
            kind = self.pick(("add", "add", "subtract", "max", "choose", "index"))
            if kind == "choose":
                self.note("conditional value")
                text = f"T.if_then_else({self.condition(indices, avoid)}, {text}, {other})"
            else:
                texts = {
                    "add": f"{text} + {other}",
                    "subtract": f"{text} - 2 * {other}",
                    "max": f"T.max({text}, {other})",
                }
                text = texts.get(kind, f"{text} + {name}")
            bound += extent if kind == "index" else other_bound * (1 + (kind == "subtract"))
        if bound * 4 > LIMITS[dtype] or bound > 1000:
            return f"T.int32({text}) % 19 - 9", INPUT_BOUND
        return text, bound
