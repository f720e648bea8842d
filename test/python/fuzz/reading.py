"""The plain sequential reading of a tile program: its own source, run on NumPy arrays with no compiler involved.

Every value is an integer that its dtype holds exactly, so no order of additions can change a result. Tile operations
and parallel loops run once. A statement that names the thread's index `tx` runs on each thread before the next starts.
"""

import ast
import contextlib
import functools
import itertools
from types import SimpleNamespace

import numpy as np

# Integers up to this size are exact. The wide types leave room for the few operations of one expression.
LIMITS = {
    "int8": 127,
    "bfloat16": 256,
    "float16": 2048,
    "int16": 32767,
    **dict.fromkeys(("int32", "int64", "float32", "float64"), 1 << 20),
}
_DEPTH = {"global": 0, "shared": 1, "fragment": 2}


class Meaningless(Exception):
    """The program reads what nothing wrote, or computes what its dtypes would round."""


class _Break(Exception):
    pass


class Buffer:
    def __init__(self, values, dtype, scope):
        self.values, self.dtype, self.scope = values, dtype, scope

    def _holds(self, place):
        inside = all(0 <= index < extent for index, extent in zip(place, self.values.shape))
        if not inside and self.scope != "global":
            raise Meaningless(f"{place} is outside a tile")
        return inside

    def __getitem__(self, place):
        place = place if isinstance(place, tuple) else (place,)
        if any(isinstance(index, slice) for index in place):
            return Region(self, place)
        value = self.values[place] if self._holds(place) else 0
        if value != value:
            raise Meaningless("an element is read before it is written")
        return int(value)

    def __setitem__(self, place, value):
        place = place if isinstance(place, tuple) else (place,)
        self.check(abs(value))
        if self._holds(place):
            self.values[place] = value

    def check(self, magnitude):
        if not magnitude <= LIMITS[self.dtype]:
            raise Meaningless(f"{magnitude} is not exact in {self.dtype}")


class Region:
    """A box, which may hang over the edge of its buffer."""

    def __init__(self, buffer, place=None):
        self.buffer, shape = buffer, buffer.values.shape
        spans = [index if isinstance(index, slice) else slice(index, index + 1) for index in place or ()]
        spans = spans or [slice(0, extent) for extent in shape]
        self.origin = [span.start for span in spans]
        self.shape = [max(span.stop - span.start, 0) for span in spans]

    def _overlap(self):
        inner, outer = [], []
        for start, extent, size in zip(self.origin, self.shape, self.buffer.values.shape):
            first = max(start, 0)
            end = max(min(start + extent, size), first)
            outer.append(slice(first, end))
            inner.append(slice(first - start, end - start))
        return tuple(inner), tuple(outer)

    def read(self):
        values, (inner, outer) = np.zeros(self.shape), self._overlap()
        values[inner] = self.buffer.values[outer]
        if np.isnan(values).any():
            raise Meaningless("a tile is read before it is written")
        return values

    def write(self, values):
        inner, outer = self._overlap()
        self.buffer.check(np.abs(values).max(initial=0))
        self.buffer.values[outer] = np.reshape(values, self.shape)[inner]


def _region(operand):
    return operand if isinstance(operand, Region) else Region(operand)


def _copy(source, target, **hints):
    source, target = _region(source), _region(target)
    values = source.read()
    if values.size != np.prod(target.shape):
        # The source's slice ends first, and the rest is padding.
        if _DEPTH[source.buffer.scope] >= _DEPTH[target.buffer.scope]:
            raise Meaningless("the shapes of a copy differ")
        values = np.pad(values, [(0, want - have) for want, have in zip(target.shape, values.shape, strict=True)])
    target.write(values)


def _fill(target, value):
    _region(target).write(np.full(_region(target).shape, value))


def _reduce(combine, takes_abs, source, target, dim, clear=True):
    values, target = _region(source).read(), _region(target)
    values = np.abs(values) if takes_abs else values
    target.buffer.check(np.abs(values).sum(axis=dim).max() if combine is np.add else np.abs(values).max())
    total = combine.reduce(values.astype(np.int64), axis=dim).reshape(target.shape)
    target.write(total if clear else combine(total, target.read().astype(np.int64)))


def _scan(combine, source, target, dim, reverse):
    values, order = _region(source).read(), (lambda x: np.flip(x, dim)) if reverse else (lambda x: x)
    _region(target).buffer.check(combine.reduce(np.abs(values), axis=dim).max())
    _region(target).write(order(combine.accumulate(order(values), axis=dim)))


def _gemm(a, b, c, transpose_A=False, transpose_B=False, policy=None, clear_accum=False):
    left, right, c = _region(a).read(), _region(b).read(), _region(c)
    left, right = left.T if transpose_A else left, right.T if transpose_B else right
    start = 0 if clear_accum else c.read()
    if max(np.abs(left).max(), np.abs(right).max()) > LIMITS["float16"]:
        raise Meaningless("an operand is not exact in TF32")
    c.buffer.check((np.abs(left) @ np.abs(right) + np.abs(start)).max())
    c.write(left @ right + start)


def _atomic(combine, target, value):
    target = _region(target)
    operand = value if isinstance(value, int) else _region(value).read().reshape(target.shape)
    target.write(combine(target.read(), operand))


def _allocator(scope):
    return lambda shape, dtype: Buffer(np.full(shape, np.nan), dtype, scope)


def _iterations(*extents, **hints):
    return range(*extents) if len(extents) == 1 else itertools.product(*map(range, extents))


_REDUCTIONS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "bitxor": np.bitwise_xor, "bitor": np.bitwise_or}
_LANGUAGE = SimpleNamespace(
    **dict.fromkeys(LIMITS, int),
    **{f"alloc_{scope}": _allocator(scope) for scope in ("shared", "fragment", "local")},
    **{f"reduce_{name}": functools.partial(_reduce, combine, False) for name, combine in _REDUCTIONS.items()},
    **{f"reduce_abs{name}": functools.partial(_reduce, _REDUCTIONS[name], True) for name in ("sum", "max")},
    **{f"cum{name}": functools.partial(_scan, _REDUCTIONS[name]) for name in ("sum", "max")},
    **dict.fromkeys(("Parallel", "Pipelined", "serial", "unroll", "vectorized"), _iterations),
    atomic_add=functools.partial(_atomic, np.add),
    atomic_max=functools.partial(_atomic, np.maximum),
    atomic_min=functools.partial(_atomic, np.minimum),
    GemmWarpPolicy=SimpleNamespace(Square=0, FullRow=1, FullCol=2),
    Fragment=lambda *arguments, **options: None,
    annotate_layout=lambda layouts: None,
    annotate_min_blocks_per_sm=lambda blocks: None,
    get_thread_binding=lambda: None,
    reshape=lambda buffer, shape: Buffer(buffer.values.reshape(shape), buffer.dtype, buffer.scope),
    if_then_else=lambda condition, a, b: a if condition else b,
    transpose=lambda source, target: _region(target).write(_region(source).read().swapaxes(-1, -2)),
    max=max,
    min=min,
    copy=_copy,
    fill=_fill,
    gemm=_gemm,
)


class _PointsAsRegions(ast.NodeTransformer):
    """The target of an atomic is a place, where the same text elsewhere is a value."""

    def visit_Call(self, call):
        if ast.unparse(call.func).startswith("T.atomic") and isinstance(target := call.args[0], ast.Subscript):
            indices = target.slice.elts if isinstance(target.slice, ast.Tuple) else [target.slice]
            if not any(isinstance(index, ast.Slice) for index in indices):
                place = ", ".join(map(ast.unparse, indices))
                call.args[0] = ast.parse(f"Region({target.value.id}, ({place},))", mode="eval").body
        return call


@functools.lru_cache(maxsize=1024)
def _code(node):
    return compile(ast.unparse(node), "<reading>", "eval" if isinstance(node, ast.expr) else "exec")


def _names_thread(node):
    return any(isinstance(part, ast.Name) and part.id == "tx" for part in ast.walk(node))


def _run(statements, names, threads):
    def on_each_thread(expression):
        return [eval(_code(expression), names, {"tx": thread}) for thread in threads]

    for statement in statements if threads else ():
        if isinstance(statement, ast.If):
            taken = on_each_thread(statement.test)
            _run(statement.body, names, [thread for thread, yes in zip(threads, taken) if yes])
            _run(statement.orelse, names, [thread for thread, yes in zip(threads, taken) if not yes])
        elif isinstance(statement, ast.For) and statement.iter.func.attr != "Parallel":
            with contextlib.suppress(_Break):
                for trip in eval(_code(statement.iter), names):
                    names[statement.target.id] = trip
                    _run(statement.body, names, threads)
        elif isinstance(statement, ast.Break):
            raise _Break
        elif not _names_thread(statement):
            exec(_code(statement), names)
        elif isinstance(statement, ast.Expr):
            on_each_thread(statement.value)
        elif isinstance(target := statement.targets[0], ast.Subscript):
            for place, value in zip(on_each_thread(target.slice), on_each_thread(statement.value)):
                names[target.value.id][place] = value


def parameters_of(source):
    """The shape and dtype of each tensor parameter."""
    function = ast.parse(source).body[-1]
    tensors = [argument for argument in function.args.args if isinstance(argument.annotation, ast.Call)]
    return {argument.arg: tuple(map(ast.literal_eval, argument.annotation.args)) for argument in tensors}


def read_sequentially(source, tensors, n):
    """What the program leaves in its tensors, which are given as arrays of float64."""
    launch = _PointsAsRegions().visit(ast.parse(source)).body[-1].body[0]
    kernel = launch.items[0].context_expr
    buffers = {
        name: Buffer(tensors[name].copy(), dtype, "global") for name, (_, dtype) in parameters_of(source).items()
    }
    for block in range(kernel.args[0].value):
        names = {"T": _LANGUAGE, "Region": Region, "n": n, "bx": block, **buffers}
        _run(launch.body, names, list(range(kernel.keywords[0].value.value)))
    return {name: buffer.values for name, buffer in buffers.items()}
