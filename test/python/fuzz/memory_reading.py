"""The sequential reading of a script, on the memory of its arguments, so that views and overlaps mean what they do.

A parallel loop runs all its iterations at once, on arrays of indices. Indices and sums are exact, and a store wraps.
"""

import ast
import contextlib
import functools
import itertools
from types import SimpleNamespace

import numpy as np

from fuzz.reading import LIMITS, Meaningless


class Buffer:
    def __init__(self, array, run):
        self.array, self._run = array, run
        self.data, self.shape = self, array.shape

    def _indices(self, place):
        """Arrays that name each element of a point or a box, and which of those are inside."""
        place = place if isinstance(place, tuple) else (place,)
        if any(isinstance(index, slice) for index in place):
            spans = [index if isinstance(index, slice) else slice(index, index + 1) for index in place]
            ends = [
                (span.start or 0, n if span.stop is None else span.stop) for span, n in zip(spans, self.array.shape)
            ]
            place = np.ix_(*itertools.starmap(np.arange, ends))
        indices = np.broadcast_arrays(*place, self._run.iterations)[:-1]
        return indices, np.all([(index >= 0) & (index < n) for index, n in zip(indices, self.array.shape)], axis=0)

    def _touch(self, kind, indices, inside):
        inner = tuple(index[inside] for index in indices)
        addresses = self.array.ctypes.data + sum(index * stride for index, stride in zip(inner, self.array.strides))
        self._run.touch(kind, addresses, self.array.itemsize, inside)
        return inner

    def __getitem__(self, place):
        indices, inside = self._indices(place)
        values = np.zeros(inside.shape, np.int64)
        values[inside] = self.array[self._touch("read", indices, inside)]
        return values[()]

    def __setitem__(self, place, values):
        self.update(place, values)

    def update(self, place, values, combine=None):
        indices, inside = self._indices(place)
        values = np.asarray(values)
        values = values.reshape(inside.shape) if values.size == inside.size else np.broadcast_to(values, inside.shape)
        inner, values = self._touch("atomic" if combine else "write", indices, inside), values[inside]
        if combine:
            combine.at(self.array, inner, values.astype(self.array.dtype))
        else:
            self.array[inner] = values.astype(self.array.dtype)
        sizes = np.abs([*values.ravel(), 0] if not combine else self.array[inner].astype(np.float64))
        if "float" in self.array.dtype.name and sizes.max(initial=0) > LIMITS[self.array.dtype.name]:
            raise Meaningless(f"a value is not exact in {self.array.dtype}")


def _region(operand):
    return operand if isinstance(operand, tuple) else (operand, (slice(None),) * operand.array.ndim)


def _read(operand):
    if not isinstance(operand, tuple | Buffer):
        return operand
    buffer, place = _region(operand)
    return buffer[place]


def _write(operand, values, combine=None, **options):
    buffer, place = _region(operand)
    buffer.update(place, _read(values), combine)


def _gemm(a, b, c, transpose_B=False, clear_accum=False):
    left, right = (_read(operand).squeeze() for operand in (a, b))
    if max(np.abs(left).max(), np.abs(right).max()) > LIMITS["float16"]:
        raise Meaningless("an operand is not exact in TF32")
    _write(c, (0 if clear_accum else _read(c)) + left @ (right.T if transpose_B else right))


def _reduce(combine, source, target, dim, clear=True):
    total = combine.reduce(_read(source), axis=dim)
    _write(target, total if clear else combine(total, _read(target)))


def _blocks(*extents, threads):
    return range(*extents) if len(extents) == 1 else itertools.product(*map(range, extents))


class _Run:
    """`iterations` numbers those of the present parallel loop."""

    def __init__(self):
        self.iterations, self._touches = np.int64(0), None

    def touch(self, kind, addresses, size, inside):
        if self._touches is not None:
            owners = np.broadcast_to(self.iterations, inside.shape)[inside]
            self._touches.append((kind, np.add.outer(addresses, np.arange(size)).ravel(), owners.repeat(size)))

    def parallel(self, *extents):
        self.iterations, self._touches = np.arange(np.prod(extents)).reshape(extents), []
        yield tuple(np.indices(extents)) if len(extents) > 1 else np.arange(extents[0])
        touches, self.iterations, self._touches = self._touches, np.int64(0), None
        kinds = np.concatenate([np.full(len(owners), "rwa".index(kind[0])) for kind, _, owners in touches])
        addresses, owners = (np.concatenate([touch[part] for touch in touches]) for part in (1, 2))
        _, byte = np.unique(addresses, return_inverse=True)
        some_owner = np.zeros(len(byte), np.int64)
        some_owner[byte] = owners
        shared, read, written, atomic = (
            np.bincount(byte, which) > 0 for which in (owners != some_owner[byte], kinds == 0, kinds == 1, kinds == 2)
        )
        if (shared & (written | (read & atomic))).any():
            raise Meaningless("the iterations of a parallel loop depend on each other")

    def language(self):
        def view(buffer, shape, dtype=None):
            return Buffer(buffer.array.view(dtype or buffer.array.dtype).reshape(shape), self)

        def tensor(shape, dtype, data=None):
            return data and Buffer(data.array.reshape(-1).view(dtype)[: np.prod(shape)].reshape(shape), self)

        def ignored(*arguments, **options):
            return 0

        return SimpleNamespace(
            **dict.fromkeys(("alloc_shared", "alloc_fragment"), lambda *like: Buffer(np.zeros(*like), self)),
            **dict.fromkeys(("serial", "unroll", "Pipelined"), lambda *bounds, **hints: range(*bounds)),
            **dict.fromkeys(("StridedTensor", "dynamic", "alloc_barrier", "get_thread_binding"), ignored),
            **dict.fromkeys(("use_swizzle", "annotate_min_blocks_per_sm"), ignored),
            **dict.fromkeys(("int32", "int64"), np.int64),
            alloc_var=lambda dtype, value: value,
            prim_func=lambda function: function,
            Kernel=_blocks,
            Parallel=self.parallel,
            Tensor=tensor,
            ws=lambda *groups: contextlib.nullcontext(),
            view=view,
            reshape=view,
            copy=lambda source, target, **hints: _write(target, source),
            fill=_write,
            clear=lambda target: _write(target, 0),
            atomic_add=functools.partial(_write, combine=np.add),
            atomic_max=functools.partial(_write, combine=np.maximum),
            gemm=_gemm,
            reduce_max=functools.partial(_reduce, np.maximum),
            reduce_sum=functools.partial(_reduce, np.add),
            ceildiv=lambda a, b: -(-a // b),
            if_then_else=np.where,
            min=np.minimum,
        )


class _AsPython(ast.NodeTransformer):
    """A launch is a loop over its blocks, and the operand of a tile operation is a place, not a value."""

    def visit_With(self, node):
        self.generic_visit(node)
        item = node.items[0]
        return ast.For(item.optional_vars, item.context_expr, node.body, []) if item.optional_vars else node

    def visit_Call(self, call):
        self.generic_visit(call)
        name = ast.unparse(call.func).removeprefix("T.")
        count = {"copy": 2, "gemm": 3, "fill": 1, "clear": 1, "atomic_add": 1, "atomic_max": 1}.get(name, 0)
        for number, operand in enumerate(call.args[:count]):
            if isinstance(operand, ast.Subscript):
                place = ast.Subscript(ast.parse("np.s_", mode="eval").body, operand.slice)
                call.args[number] = ast.Tuple([operand.value, place])
        return call

    def visit_FunctionDef(self, node):
        for argument in node.args.args:
            argument.annotation = None
        return self.generic_visit(node)


def read_script(source):
    """The arguments as the sequential reading leaves them."""
    run, names = _Run(), {"np": np}
    names["T"] = run.language()
    exec(ast.unparse(ast.fix_missing_locations(_AsPython().visit(ast.parse(source)))), names)
    arguments = names["arguments"]()
    if "expect" in names:
        with np.errstate(all="ignore"):
            names["expect"](*arguments)
    else:
        function = names.get("meaning", names["main"])
        function(*(Buffer(each, run) if isinstance(each, np.ndarray) else each for each in arguments))
    return arguments
