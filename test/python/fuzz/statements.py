"""Writes random tile programs, one kind of statement to each function."""

import math
from contextlib import contextmanager

from fuzz.draft import Draft, Tile, box
from fuzz.reading import LIMITS

_WARP = 32


def _names(indices):
    return ", ".join(name for name, _ in indices)


def _changed(tile, bound):
    tile.unseen, tile.bound = True, max(tile.bound, bound)


def load(d, tile=None):
    """Copies a window of an input, which may hang over its edge or be cut short."""
    tile = tile or d.new_tile()
    origin, sizes = [], []
    moving = d.random.randrange(len(tile.shape))
    for axis, extent in enumerate(tile.shape):
        counter, trips = d.counters[-1] if axis == moving else (None, 1)
        shift = d.pick((0, 0, 0, 0, 1, 8))
        origin.append(f"{counter} * {extent} + {shift}" if counter else shift)
        sizes.append(max(max(trips, 1) * extent + shift + d.pick((0, 0, 0, 0, 8, 1, -1, -extent // 4)), 2))
        if sizes[-1] < trips * extent + shift:
            d.note("ragged load")
    lengths = list(tile.shape)
    if d.chance(0.1) and lengths[-1] > 5 and 1 not in lengths:
        d.note("slice cut at run time")
        lengths[-1] = d.pick(("n", f"n + {lengths[-1] - 5}"))
        origin = [str(start) for start in origin]
    dtype = tile.dtype if d.chance(0.8) else d.pick(("int8", "float16", "float32"))
    d.emit(f"T.copy({d.tensor('in', sizes, dtype)}[{box(origin, lengths)}], {tile.name})")
    d.note(f"copy global to {tile.scope}")
    d.tiles.append(tile)
    return tile


def store(d, tile):
    sizes = [max(extent + d.pick((0, 0, 0, 0, 0, 8, 1, -1)), 1) for extent in tile.shape]
    name, part = d.output(sizes, tile.dtype if d.chance(0.8) else "float32")
    if any(size < extent for size, extent in zip(sizes, tile.shape)):
        d.note("ragged store")
    d.note(f"copy {tile.scope} to global")
    d.emit(f"T.copy({tile.name}, {name}[{part}, {box([0] * len(sizes), tile.shape)}])")
    tile.unseen = False


def compute(d, tile=None):
    """Defines a new tile in a parallel loop."""
    tile = tile or d.new_tile()
    order = d.pick((1, 1, 1, 1, -1))
    with d.parallel(tile.shape[::order]) as indices:
        text, tile.bound = d.value(indices, tile.dtype)
        if d.chance(0.1):
            d.note("variable in a parallel loop")
            d.declarations.append(f"{(variable := f'v{len(d.declarations)}')} = T.alloc_local((1,), 'float32')")
            d.emit(f"{variable}[0] = {text}")
            text = f"{variable}[0]"
        d.emit(f"{tile.name}[{_names(indices[::order])}] = {text}")
        if d.chance(0.2):
            _effect(d, indices, [tile], f"{tile.name}[{_names(indices[::order])}]")
    d.tiles.append(tile)
    return tile


def _effect(d, indices, avoid, text=None):
    """An effect on global memory, which would show if an iteration ran twice."""
    text = text or d.value(indices, "int32", avoid)[0]
    shape = [extent for _, extent in indices]
    kind = d.pick(("store", "update", "atomic"))
    d.note(f"{kind} of global memory in a parallel loop")
    if kind == "atomic":
        dtype = d.pick(("float32", "int32"))
        place = ", ".join(d.pick((name, name, f"{name} // 2", f"{name} + 1", "0")) for name, _ in indices)
        d.emit(f"T.atomic_{d.pick(('add', 'add', 'max'))}({d.tensor('sum', shape, dtype)}[{place}], T.{dtype}({text}))")
    else:
        name = d.tensor("out" if kind == "store" else "sum", [*(max(n, 1) for _, n in d.counters), *shape], "float32")
        d.emit(f"{name}[{_names(d.counters + indices)}] {'=' if kind == 'store' else '+='} {text}")


def observe(d):
    with d.parallel(d.shape(), may_end_early=True) as indices, _sometimes_under_condition(d, indices, []):
        _effect(d, indices, [])


@contextmanager
def _sometimes_under_condition(d, indices, avoid):
    if d.chance(0.3):
        d.note("condition on the element")
        with d.block(f"if {d.condition(indices, avoid)}"):
            yield
    else:
        yield


def update(d, tile=None):
    """Changes all or part of one tile, or of two in the same loop."""
    tile = tile or d.pick(d.tiles)
    origin, shape = d.part(tile) if d.chance(0.35) else ([0] * len(tile.shape), tile.shape)
    twins = [other for other in d.tiles if other.shape == tile.shape and not other.aliases(tile)]
    written = [tile, *([d.pick(twins)] if twins and d.chance(0.3) else [])]
    d.note("update of a whole tile" if tuple(shape) == tile.shape else "update of part of a tile")
    with d.parallel(shape, may_end_early=True) as indices, _sometimes_under_condition(d, indices, written):
        for each in written:
            place = [f"{name} + {start}" if start else name for (name, _), start in zip(indices, origin)]
            if d.chance(0.15):
                d.note("permuted write")
                step = d.pick(("1", "3", "n"))
                place[-1] = f"({place[-1]} + {step}) % {tile.shape[-1]}"
            target = f"{each.name}[{', '.join(place)}]"
            text, bound = d.value(indices, each.dtype, written, (target, each.bound) if d.chance(0.7) else None)
            d.emit(f"{target} = {text}")
            _changed(each, bound)
        if d.chance(0.15):
            _effect(d, indices, written, target)


def copy(d):
    source = d.pick(d.tiles)
    if d.chance(0.4):
        flipped = len(source.shape) > 1 and 1 not in source.shape and d.chance(0.3)
        shape = (*source.shape[:-2], *source.shape[:-3:-1]) if flipped else source.shape
        target = d.new_tile(shape, bound=source.bound)
        d.emit(f"T.{'transpose' if flipped else 'copy'}({source.name}, {target.name})")
        d.tiles.append(target)
    else:
        fitting = [t for t in d.tiles if len(t.shape) == len(source.shape) and LIMITS[t.dtype] >= source.bound]
        target = d.pick(fitting or [source])
        origin, shape = d.part(source)
        shape = [min(pair) for pair in zip(shape, target.shape)]
        # A box may hang over the far edge of the target.
        into = [d.pick((0, size - n, d.random.randrange(size))) for n, size in zip(shape, target.shape)]
        if d.chance(0.2):
            into[0] = f"{d.pick([*d.counters, ('n', 6)])[0]} % {target.shape[0]}"
        d.note("copy within a tile" if target.aliases(source) else "copy of a slice")
        d.emit(f"T.copy({source.name}[{box(origin, shape)}], {target.name}[{box(into, shape)}])")
        _changed(target, source.bound)
    d.note(f"copy {source.scope} to {target.scope}")


def fill(d):
    tile = d.pick(d.tiles)
    d.note("fill")
    d.emit(f"T.fill({tile.name}[{box(*d.part(tile))}], {d.pick((-3, 0, 7, 'n'))})")
    _changed(tile, 7)


def view(d):
    tile = d.pick(d.tiles)
    size = math.prod(tile.shape)
    rows = d.pick([count for count in range(1, 65) if size % count == 0])
    shape = (rows, size // rows) if 1 < rows < size else (size,)
    alias = Tile(f"r{len(d.declarations)}", shape, tile.dtype, tile.scope, tile.bound, base=tile.base or tile)
    d.declarations.append(f"{alias.name} = T.reshape({tile.name}, {shape})")
    d.note("reshape")
    d.tiles.append(alias)


def _whole_or_part(d, tile):
    if d.chance(0.8):
        return tile.name, tile.shape
    origin, shape = d.part(tile)
    return f"{tile.name}[{box(origin, shape)}]", tuple(shape)


def reduce(d):
    source = d.pick(d.tiles)
    operand, shape = _whole_or_part(d, source)
    axis, kind = (
        d.random.randrange(len(shape)),
        d.pick(("sum", "sum", "sum", "max", "min", "abssum", "absmax", "bitxor")),
    )
    kept, bound = shape[:axis] + shape[axis + 1 :] or (1,), source.bound * (shape[axis] if "sum" in kind else 2)
    old = [t for t in d.tiles if t.shape == kept and LIMITS[t.dtype] > bound + t.bound and kind != "bitxor"]
    if old and d.chance(0.6):
        target, clear = d.pick(old), d.chance(0.3)
        _changed(target, bound + target.bound)
    else:
        target, clear = d.new_tile(kept, "int32" if kind == "bitxor" else None, bound=bound), True
        d.tiles.append(target)
    d.features.update(
        [f"reduce {kind}", f"reduce axis {axis} of {len(shape)}", *["reduce without clear"] * (not clear)]
    )
    d.emit(f"T.reduce_{kind}({operand}, {target.name}, dim={axis}, clear={clear})")


def scan(d):
    source = d.pick(d.tiles)
    operand, shape = _whole_or_part(d, source)
    axis, kind = d.random.randrange(len(shape)), d.pick(("sum", "sum", "max"))
    target = d.new_tile(shape, bound=source.bound * (shape[axis] if kind == "sum" else 1))
    d.note(f"scan {kind}")
    d.emit(f"T.cum{kind}({operand}, {target.name}, dim={axis}, reverse={d.chance(0.3)})")
    d.tiles.append(target)


def serial_walk(d):
    """Parallel over some axes of a tile, and serial over another."""
    source = d.pick(d.tiles)
    axis = d.random.randrange(len(source.shape))
    kept, length = source.shape[:axis] + source.shape[axis + 1 :] or (3,), min(source.shape[axis], 40)
    target = d.new_tile(kept, d.pick(("float32", "int32")), bound=source.bound * length)
    d.note("serial loop in a parallel loop")
    with d.parallel(kept) as indices:
        place = [name for name, _ in indices[: len(source.shape) - 1]]
        d.emit(f"{target.name}[{_names(indices)}] = 1")
        trips = d.pick((length, length, length, f"T.min(n, {length})", f"T.min(i + 1, {length})"))
        with d.block(f"for m in T.serial({trips})"):
            element = f"{source.name}[{', '.join([*place[:axis], 'm', *place[axis:]])}]"
            d.emit(f"{target.name}[{_names(indices)}] += T.{target.dtype}({element})")
    d.tiles.append(target)


def normalize(d):
    """Reduces a tile and combines the result with it again, as a softmax does."""
    source = d.pick(d.tiles)
    axis = d.random.randrange(len(source.shape))
    kept = d.new_tile(source.shape[:axis] + source.shape[axis + 1 :] or (1,), scope="fragment", bound=source.bound)
    d.emit(f"T.reduce_{d.pick(('max', 'min'))}({source.name}, {kept.name}, dim={axis})")
    d.tiles.append(kept)
    if d.chance(0.6):
        update(d, kept)
    d.note("reduction broadcast back")
    with d.parallel(source.shape) as indices:
        own, other = (
            f"{source.name}[{_names(indices)}]",
            f"{kept.name}[{_names(indices[:axis] + indices[axis + 1 :]) or 0}]",
        )
        d.emit(f"{own} = (T.int32({own}) - T.int32({other})) % 19 - 9")
    _changed(source, 9)


def by_vectors(d):
    """Parallel over runs of neighbouring elements, with an inner loop along each."""
    tile = d.pick(d.tiles)
    run = math.gcd(tile.shape[-1], d.pick((2, 4, 8)))
    d.note("vectorized inner loop")
    with d.parallel([*tile.shape[:-1], tile.shape[-1] // run]) as indices:
        last = f"({indices[-1][0]} * {run} + m)"
        indices = [*indices[:-1], (last, tile.shape[-1])]
        with d.block(f"for m in T.{d.pick(('vectorized', 'vectorized', 'unroll'))}({run})"):
            text, bound = d.value(indices, tile.dtype, [tile])
            d.emit(f"{tile.name}[{_names(indices)}] = {text}")
    _changed(tile, bound)


def in_place(d):
    """Loads part of a tensor, changes it, and stores it where it was."""
    tile = d.new_tile(scope="fragment")
    name = d.tensor("sum", [*(max(n, 1) for _, n in d.counters), *tile.shape], tile.dtype)
    window = f"{name}[{_names(d.counters)}, {box([0] * len(tile.shape), tile.shape)}]"
    d.note("tensor changed in place")
    d.emit(f"T.copy({window}, {tile.name})")
    d.tiles.append(tile)
    update(d, tile)
    d.emit(f"T.copy({tile.name}, {window})")


def running_total(d):
    """A parallel loop whose iterations depend on each other, and so must run in order."""
    tile = d.pick([each for each in d.tiles if math.prod(each.shape) <= 256] or d.tiles)
    d.note("iterations that depend on each other")
    with d.parallel(tile.shape) as indices:
        *rest, last = (name for name, _ in indices)
        own, earlier = (f"{tile.name}[{', '.join([*rest, index])}]" for index in (last, f"{last} - 1"))
        with d.block(f"if {last} > 0"):
            d.emit(f"{own} = (T.int32({own}) + T.int32({earlier})) % 19 - 9")
    _changed(tile, 9)


def walk_outside(d):
    """Serial over one axis of a tile, and parallel over the others inside."""
    tile = d.pick(d.tiles)
    axis = d.random.randrange(len(tile.shape))
    kept = tile.shape[:axis] + tile.shape[axis + 1 :] or (1,)
    d.note("parallel loop over a serial index")
    with _counting(d, f"T.serial({min(tile.shape[axis], 4)})", min(tile.shape[axis], 4)), d.parallel(kept) as indices:
        place = [name for name, _ in indices[: len(tile.shape) - 1]]
        own = f"{tile.name}[{', '.join([*place[:axis], d.counters[-1][0], *place[axis:]])}]"
        text, bound = d.value(indices, tile.dtype, [tile], (own, tile.bound))
        d.emit(f"{own} = {text}")
    _changed(tile, bound)


def _gemm_operand(d, shape, dtype, fragment_chance):
    """A tile of `shape`: one that exists, one cast from one that exists, or a new one, perhaps as a slice."""
    alike = [tile for tile in d.tiles if tile.shape == shape]
    scope = "fragment" if d.chance(fragment_chance) else "shared"
    if alike and d.chance(0.8):
        source = alike[-1]
        if source.dtype == dtype and source.bound <= 100:
            return source.name
        tile = d.new_tile(shape, dtype, d.pick((scope, "fragment")))
        with d.parallel(shape):
            d.emit(f"{tile.name}[i, j] = T.int32({source.name}[i, j]) % 19 - 9")
        d.note("gemm operand computed from a tile")
        d.tiles.append(tile)
        return tile.name
    if d.chance(0.12):
        axis = d.pick((0, 1))
        tile = load(d, d.new_tile([n * (1 + (a == axis)) for a, n in enumerate(shape)], dtype, scope))
        d.note("gemm operand sliced")
        operand = f"{tile.name}[{box([n * (a == axis) for a, n in enumerate(shape)], shape)}]"
    else:
        tile = d.pick((load, load, load, compute))(d, d.new_tile(shape, dtype, scope))
        operand = tile.name
    tile.unseen = d.chance(0.1)
    d.note(f"gemm operand in {scope}")
    return operand


def gemm(d):
    dtype = d.pick(("float16",) * 5 + ("bfloat16", "int8", "float32"))
    result = "int32" if dtype == "int8" else "float32"
    m, n, k = d.pick((16, 32, 64, 64, 64, 128, 4, 24)), d.pick((8, 16, 32, 32, 64, 24, 40)), d.pick((16, 16, 32, 32, 8))
    matrices = [tile for tile in d.tiles if len(tile.shape) == 2 and tile.shape[1] <= 64 and tile.shape[0] <= 128]
    accumulators = [tile for tile in matrices if (tile.scope, tile.dtype) == ("fragment", result)]
    accumulator, rows = None, ""
    if accumulators and d.chance(0.4):
        accumulator = d.pick(accumulators)
        m, n = accumulator.shape
        if m > 3 and d.chance(0.15):
            d.note("gemm into part of an accumulator")
            rows, m = f"[{m - m // 2}:{m}, 0:{n}]", m // 2
    elif accumulators and d.chance(0.8):
        d.note("accumulator fed to the next gemm")
        m, k = accumulators[-1].shape
    flip_a, flip_b = d.chance(0.2), d.chance(0.4)
    a = _gemm_operand(d, (k, m) if flip_a else (m, k), dtype, 0.25)
    b = _gemm_operand(d, (n, k) if flip_b else (k, n), dtype, 0.08)
    clear = d.pick((False, False, f"{d.counters[-1][0]} == 1")) if accumulator else d.chance(0.5)
    if accumulator is None:
        accumulator = d.new_tile((m, n), result, "fragment")
        d.tiles.append(accumulator)
        if not clear:
            d.emit(f"T.fill({accumulator.name}, 2)")
    policy = d.pick(("Square", "FullRow", "FullCol"))
    d.features.update([f"gemm {dtype}", f"gemm policy {policy}"])
    options = f"transpose_A={flip_a}, transpose_B={flip_b}, policy=T.GemmWarpPolicy.{policy}, clear_accum={clear}"
    d.emit(f"T.gemm({a}, {b}, {accumulator.name}{rows}, {options})")
    _changed(accumulator, accumulator.bound + 5000)


def atomic(d):
    tile = d.pick(d.tiles)
    counters = [t for t in d.tiles if t.scope == "shared" and t.dtype in ("int32", "float32")]
    if counters and d.chance(0.6):
        target = d.pick(counters)
        d.note("atomic on shared memory")
        with d.parallel(tile.shape) as indices:
            text, bound = d.value(indices, "int8", [target])
            d.emit(f"T.atomic_add({d.element(target, indices)}, T.{target.dtype}({text}))")
        _changed(target, target.bound + bound * 50)
    else:
        sizes = [max(extent + d.pick((0, 0, 0, 4, -1)), 1) for extent in tile.shape]
        target = d.tensor("sum", sizes, d.pick(("float32", "int32")))
        origin = [d.pick((0, 0, 0, 1)) for _ in sizes]
        d.note("atomic on a tile")
        d.emit(f"T.atomic_{d.pick(('add', 'add', 'max', 'min'))}({target}[{box(origin, tile.shape)}], {tile.name})")


def _thread_write(d, tile):
    """Each thread writes an element of its own."""
    size, indices = math.prod(tile.shape), [("tx", d.threads)]
    flat = d.pick(("tx", "(tx ^ 1)", f"({d.threads - 1} - tx)", f"((tx + {d.counters[-1][0]} + 1) % {d.threads})"))
    place = [f"{flat} // {math.prod(tile.shape[axis + 1 :])} % {n}" for axis, n in enumerate(tile.shape)]
    text, bound = d.value(indices, tile.dtype, [tile] if d.chance(0.5) else [])
    line = f"{tile.name}[{', '.join(place)}] = {text}"
    if size < d.threads:
        with d.block(f"if {flat} < {size}"):
            d.emit(line)
    else:
        d.emit(line)
    d.note(f"thread writes {tile.scope}")
    _changed(tile, bound)


def _thread_read(d, tile):
    name, part = d.output([d.threads], "float32")
    d.note(f"thread reads {tile.scope}")
    d.emit(f"{name}[{part}, tx] = {d.element(tile, [('tx', d.threads)])}")


def exchange(d):
    """Code of single threads, which pass values through a tile."""
    tile = d.pick([each for each in d.tiles if each.scope == "shared" or d.chance(0.4)] or d.tiles)

    def steps():
        for _ in range(d.pick((1, 2, 2, 3))):
            d.pick((_thread_write, _thread_read))(d, tile if d.chance(0.8) else d.pick(d.tiles))

    kind = d.pick(("plain", "plain", "divergent", "divergent", "repeated"))
    d.note(f"exchange {kind}")
    if kind == "divergent":
        with d.block(f"if {d.condition([('tx', d.threads)])}"):
            steps()
        if d.chance(0.3):
            with d.block("else"):
                steps()
    elif kind == "repeated":
        with _counting(d, "T.serial(3)", 3):
            steps()
    else:
        steps()


@contextmanager
def _scope(d, header):
    """Tiles that are defined inside are stored, and forgotten, at the end."""
    outer = len(d.tiles)
    with d.block(header):
        yield
        _store_unseen(d, d.tiles[outer:])
    del d.tiles[outer:]


@contextmanager
def _counting(d, iterable, most):
    d.counters.append((f"k{len(d.counters)}", most))
    with _scope(d, f"for {d.counters[-1][0]} in {iterable}"):
        yield
    d.counters.pop()


def loop(d):
    trips, stages = d.pick((0, 1, 2, 2, 3, 3, 5, "n", "n")), d.pick((0, 0, 1, 2, 2, 3, 4))
    count = d.n if trips == "n" else trips
    d.note(f"pipeline of {stages} stages" if stages else "serial loop")
    d.note("trips " + ("none" if not count else "fewer than stages" if count < stages else "many"))
    with _counting(d, f"T.Pipelined({trips}, num_stages={stages})" if stages else f"T.serial({trips})", count):
        if stages and d.chance(0.4):
            gemm(d)
        elif stages:
            load(d, d.new_tile(scope="shared")).unseen = d.chance(0.5)
            d.pick((update, update, copy, reduce))(d)
        if d.chance(0.08):
            d.note("break")
            with d.block(f"if {d.counters[-1][0]} == n // 2"):
                d.emit("break")
        _statements(d, d.pick((0, 1) if stages else (1, 2, 3)))


def branch(d):
    counter, tile = d.counters[-1][0], d.pick(d.tiles)
    corner = f"{tile.name}[{', '.join(str(d.random.randrange(extent)) for extent in tile.shape)}]"
    kind = d.pick(("index", "scalar", "input", "tile"))
    d.note(f"uniform condition on {kind}")
    tests = {"index": f"{counter} % 2 == 0", "scalar": "n > 1", "tile": f"{corner} > -2"}
    with _scope(d, f"if {tests.get(kind) or d.tensor('in', [8], 'int32') + f'[{counter}] > -3'}"):
        _statements(d, d.pick((1, 2)))
    if d.chance(0.3):
        with _scope(d, "else"):
            _statements(d, 1)


def thread_range(d):
    outer = d.active
    if len(outer) % _WARP:
        return branch(d)
    # A barrier joins whole warps, or lanes of one.
    cut = d.pick(outer[_WARP::_WARP] or outer[4::4])
    halves = [(f"tx < {cut}", range(outer.start, cut)), (f"tx >= {cut}", range(cut, outer.stop))]
    d.random.shuffle(halves)
    d.note("thread range")
    headers = [f"if {halves[0][0]}", "else"][: d.pick((1, 1, 2))]
    if len(headers) == 1 and d.chance(0.3):
        headers[0] += " and " + d.pick(("n > 0", f"{d.tensor('in', [2], 'int32')}[bx] > -5"))
    for header, (_, threads) in zip(headers, halves):
        d.active = threads
        with _scope(d, header):
            _statements(d, d.pick((1, 2)))
    d.active = outer


_SIMPLE = {load: 2, compute: 5, update: 5, observe: 2, copy: 4, fill: 1, view: 1, reduce: 4, scan: 0.7}
_SIMPLE |= {
    serial_walk: 1.5,
    gemm: 2.5,
    atomic: 1.5,
    exchange: 3,
    normalize: 2,
    walk_outside: 1,
    by_vectors: 1,
    in_place: 1,
    running_total: 0.4,
}
_NESTING = {loop: 4, branch: 1.5, thread_range: 2}


def _statements(d, count):
    kinds = _SIMPLE | _NESTING if d.depth < 2 else _SIMPLE
    for kind in d.random.choices(list(kinds), list(kinds.values()), k=count):
        before = len(d.lines)
        kind(d)
        if len(d.lines) == before:
            store(d, d.tiles[-1])


def _store_unseen(d, tiles):
    for tile in tiles:
        if tile.unseen:
            store(d, tile)


def write_program(seed):
    d = Draft(seed)
    d.pick((load, load, load, compute, gemm))(d)
    _statements(d, d.pick((1, 2, 2, 3, 3, 4)))
    _store_unseen(d, d.tiles)
    return d
