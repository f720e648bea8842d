"""Random grids of pipelined gemms, in the shapes and forms for which each chip has its own schedules."""

import contextlib
import re

from fuzz.script import Script

_TARGETS = ("sm_100a",) * 4 + ("sm_90a", "sm_120a", "gfx942", "gfx950", "gfx950", "sm_80", "gfx1201")
# Threads, rows and columns.
_HOPPER_TILES = ((128, 64, 64), (128, 64, 64), (256, 128, 64), (256, 128, 32), (256, 40, 128), (384, 192, 32))
_DECLARATIONS = {
    "a": ("shared", "rows, depth", "float16"),
    "acc": ("fragment", "rows, columns", "float32"),
    "staged": ("shared", "rows, columns", "float32"),
    "q": ("shared", "rows, 16", "float16"),
    "keys": ("shared", "depth, 16", "float16"),
    "scores": ("fragment", "rows, depth", "float32"),
    "weights": ("fragment", "rows, depth", "float16"),
    "shared_weights": ("shared", "rows, depth", "float16"),
    **dict.fromkeys(("top", "sign"), ("fragment", "rows,", "float32")),
    "bias": ("fragment", "columns,", "float32"),
}
_EACH, _EACH_ROW = "for i, j in T.Parallel(rows, columns):\n    ", "for i in T.Parallel(rows):\n    "
_A, _TILE = "A[row : row + rows, k * depth : (k + 1) * depth]", "[row : row + rows, column : column + columns]"


class _Grid(Script):
    """Block `(bx, by)` makes a tile of C. A chain gets its left operand from a first gemm, as attention does."""

    is_static = False

    def __init__(self, seed, target):
        super().__init__(seed, _TARGETS, target)
        sizes = self.shapes()
        self.preamble.append(f"rows, columns, depth = {self.rows}, {self.columns}, {self.step}")
        self.is_b_transposed = self.chance(0.5)
        self.setup.append(f"M, N, K = {', '.join(map(str, sizes.values()))}")
        self.preamble += [
            f"{x} = {f'T.dynamic({x!r})' if not self.is_static and self.chance(0.7) else n}" for x, n in sizes.items()
        ]
        self.parameter("n", "T.int32", str(self.pick((0, 1, 2, 5))))
        self.tensor("Table", (8,), "int32", "rng.integers(0, 5, 8).astype('int32')")
        shapes = {"A": "(M, K)", "B": "(N, K)" if self.is_b_transposed else "(K, N)", "Keys": "(K, 16)"}
        for name, shape in (shapes | {"C": "(M, N)", "D": "(M, N)", "Rows": "(2, 8, M)"}).items():
            self.tensor(name, shape, "float16" if name in shapes else "float32")
        axes = [("bx", "T.ceildiv(C.shape[1], columns)"), ("by", "T.ceildiv(C.shape[0], rows)")][:: self.pick((1, -1))]
        self.indices, self.blocks = f"({axes[0][0]}, {axes[1][0]})", f"{axes[0][1]}, {axes[1][1]}"

    def shapes(self):
        has_wide_waves = self.target.startswith("gfx9")
        self.is_chain = self.choose("form", ("product", "product", "chain")) == "chain"
        self.threads = self.pick((512, 512, 512, 256) if has_wide_waves else (128, 256))
        self.rows = 128 if has_wide_waves else self.pick((*[128] * 7, 64))
        self.columns = self.pick((64, 128) if has_wide_waves else (32, 32, 64))
        self.step = self.pick((32, 64) if has_wide_waves else (16, 32))
        few = self.is_chain or has_wide_waves
        return {
            "M": self.rows * self.pick((1, 2, 3) if few else (1, 2, 3, 3, 5, 7)) - self.pick((0, 0, 8, 51)),
            "N": self.columns * self.pick((1, 1, 2)) - self.pick((0, 0, 8)),
            "K": self.step * self.pick((1, 3, 4, 5)) - self.pick((0, 0, 8)),
        }

    def put(self, *texts):
        for text in texts:
            self.emit(*text.splitlines())

    def load_b(self):
        along, across = "k * depth", "column"
        (first, height), (second, width) = [(along, "depth"), (across, "columns")][:: -1 if self.is_b_transposed else 1]
        ways = {
            "a loop": f"for i, j in T.Parallel({height}, {width}):\n    b[i, j] = B[{first} + i, {second} + j] * 2",
            "a copy": f"T.copy(B[{first} : {first} + {height}, {second} : {second} + {width}], b)",
        }
        return ways[self.choose("B by", ("a loop", *["a copy"] * 11))]

    def product(self):
        clear = self.pick(("False", "False", "False", "k == 0", "k == 2"))
        texts = [f"T.copy({_A}, a)", self.load_b()][:: self.pick((1, -1))]
        texts.append(f"T.gemm(a, b, acc, transpose_B={self.is_b_transposed}, clear_accum={clear})")
        others = {
            "a sum of A": "T.copy(a, scores)\nT.reduce_sum(scores, top, dim=1, clear=False)",
            "a store": f"{_EACH_ROW}Rows[bx, k, row + i] = a[i, 3]",
            "an update of A": "for i, j in T.Parallel(rows, depth):\n    a[i, j] += k",
            "a sum of scalars": f"{_EACH_ROW}top[i] += Table[k]",
        }
        if self.chance(0.25):
            texts.insert(self.pick((2, 3)), self.choose("beside the gemm", others))
        return texts

    def update(self):
        ways = {
            "a vector": f"{_EACH}acc[i, j] *= sign[i]",
            "two vectors": f"{_EACH}acc[i, j] = acc[i, j] * sign[i] + top[i] + j",
            "a vector that then changes": f"{_EACH}acc[i, j] += sign[i]\n{_EACH_ROW}sign[i] = -sign[i]",
            "a vector of columns": f"for j in T.Parallel(columns):\n    bias[j] = j - k\n{_EACH}acc[i, j] += bias[j]",
            "a variable": f"count = count + Table[k]\n{_EACH}acc[i, j] = count - acc[i, j]",
            "some elements": f"{_EACH}acc[i, j] = T.if_then_else(j < i, acc[i, j], top[i])",
            "a tensor": f"{_EACH}acc[i, j] += D[row + i, column + j]",
            "a fill": "if k == 1:\n    T.fill(acc, 3)",
            "some trips": "if Table[k] > 1:\n    " + f"{_EACH}acc[i, j] -= top[i]".replace("\n", "\n    "),
        }
        return self.choose("update", ways)

    def chain(self):
        weights = self.pick(("weights", "weights", "weights", "shared_weights"))
        weights = "shared_weights" if (self.threads, self.rows, self.columns) == (256, 64, 128) else weights
        texts = [
            "T.copy(Keys[k * depth : (k + 1) * depth, :], keys)",
            "T.gemm(q, keys, scores, transpose_B=True, clear_accum=True)",
            f"T.reduce_max(scores, top, dim=1, clear={self.chance(0.5)})",
            f"{_EACH_ROW}sign[i] = T.int32(top[i]) % 3 - 1",
            f"for i, j in T.Parallel(rows, depth):\n    {weights}[i, j] = T.int32(scores[i, j] - top[i]) % 5 - 2",
            f"T.gemm({weights}, b, acc, transpose_B={self.is_b_transposed})",
        ]
        texts.insert(self.pick((0, 5)), self.load_b())
        for _ in range(self.pick((1, 1, 2))):
            texts.insert(self.pick((0, 3, 4, 5, 5, 6, 6, 7)), self.update())
        return texts

    def loop(self):
        whole = "T.ceildiv(A.shape[1], depth)"
        bounds = ("n", "1, n", "by // 2 * 3", "3 - by", "bx + 1", "Table[by // 2]", "Table[by]", *[whole] * 7)
        with self.block(f"for k in T.Pipelined({self.choose('trips', bounds)}, num_stages={self.pick((2, 2, 3, 4))})"):
            self.put(*(self.chain() if self.is_chain else self.product()))

    def tile(self):
        starts = {"zeros": "T.clear(acc)", "twos": "T.fill(acc, 2)", **{x: f"T.copy({x}{_TILE}, acc)" for x in "CD"}}
        self.put(starts[self.choose("start", (*starts, *["zeros"] * 4))], "T.fill(top, -7)", "T.fill(sign, 1)")
        self.put("T.copy(A[row : row + rows, 0:16], q)" * self.is_chain)
        for _ in range(self.pick((1, 1, 1, 1, 2))):
            self.loop()
        self.put(self.choose("ending", self.endings()))

    def endings(self):
        return {
            "a copy": f"T.copy(acc, C{_TILE})",
            "a staged copy": f"T.copy(acc, staged)\nT.copy(staged, C{_TILE})",
            "atomics": f"T.atomic_add(C{_TILE}, acc)",
            "a residual": f"{_EACH}C[row + i, column + j] += acc[i, j] + top[i]",
            "a reduction": f"T.reduce_sum(acc, sign, dim=1)\n{_EACH_ROW}Rows[bx, 7, row + i] += sign[i] + top[i]",
        }


class _Waves(_Grid):
    """For a Hopper with so few multiprocessors that these grids have waves, pairs, teams and split loops."""

    def __init__(self, seed, target):
        super().__init__(seed, target or "sm_90a")
        self.preamble.append(f"MULTIPROCESSORS = {self.pick((1, 2, 4, 6))}")
        self.tensor("H", "(M, N)", "float16")
        self.tensor("Own", "(8, M, K)", "float16")

    def shapes(self):
        self.is_chain = self.choose("form", ("product", "product", "product", "chain")) == "chain"
        self.threads, self.rows, self.columns = self.pick(_HOPPER_TILES + ((256, 64, 128),) * 6 * self.is_chain)
        self.step, self.is_static = self.pick((16, 32)), self.chance(0.7)
        return {
            "M": self.rows * self.pick((1, 2, 3, 5)) - self.pick((0, 0, 8, 21)),
            "N": self.columns * self.pick((1, 2, 2, 3 if self.rows < 128 else 1)) - self.pick((0, 0, 8)),
            "K": self.step * self.pick((1, 3, 5, 6, 7)) - self.pick((0, 0, 8)),
        }

    def product(self):
        return [text.replace(_A, self.left) for text in super().product()]

    def tile(self):
        if self.is_chain or self.chance(0.55):
            return super().tile()
        # The only form that may be split.
        self.left = _A
        self.put("T.clear(acc)", "T.fill(top, -7)")
        with self.block(f"for k in T.Pipelined(T.ceildiv(A.shape[1], depth), num_stages={self.pick((2, 4))})"):
            self.put(*self.product())
        return self.put(self.choose("ending", self.endings()))

    def loop(self):
        ways = {"A": _A, "a copy that it has made": _A.replace("A[", "Own[bx, ")}
        self.left = self.choose("left operand", {**ways, **dict.fromkeys(("A, as given", "A, unchanged"), _A)})
        if self.left != _A:
            self.put("for i, j in T.Parallel(rows, 16):\n    Own[bx, row + i, j] = A[row + i, j] + 1")
        super().loop()

    def endings(self):
        place = "H[row + i, column + j]"
        return super().endings() | {
            "halves": f"T.copy(acc, H{_TILE})",
            "halves by threads": f"T.copy(acc, H{_TILE}, disable_tma=True)",
            "halves added": f"{_EACH}acc[i, j] += {place}\n{_EACH}H[row + i, column + j] = acc[i, j]",
        }


def write_waves(seed, target=None):
    return _write(_Waves(seed, target))


def write_gemms(seed, target=None):
    return _write(_Grid(seed, target))


def _write(d):
    d.put("row = by * rows", "column = bx * columns", "count = T.alloc_var('int32', 1)")
    if d.chance(0.3):
        d.put(f"T.use_swizzle({d.pick((1, 2, 3, 4))}, order={d.pick(('row', 'column'))!r})")
    d.put("T.annotate_min_blocks_per_sm(1)" * d.is_chain)
    guard = d.choose("guard", ("Table[by // 2] > 1", "Table[by] > 1", "bx <= by", "n > 1", *[None] * 7))
    with d.block(f"if {guard}") if guard else contextlib.nullcontext():
        d.tile()
    if guard and d.chance(0.4):
        with d.block("else"):
            d.put(f"{_EACH}C[row + i, column + j] += 1")
    words = re.findall(r"\w+", " ".join(d.lines))
    tiles = _DECLARATIONS | {"b": ("shared", "columns, depth" if d.is_b_transposed else "depth, columns", "float16")}
    d.declarations += [
        f"{name} = T.alloc_{scope}(({shape}), {dtype!r})"
        for name, (scope, shape, dtype) in tiles.items()
        if name in words
    ]
    return d
