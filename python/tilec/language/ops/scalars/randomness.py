"""A Philox4x32-10 generator for each thread, laid out in streams as cuRAND's is."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilec.ir.control import UNROLL
from tilec.language.introspection.positions import error
from tilec.language.ops.allocation import allocate, new_variable
from tilec.language.ops.control.flow import counting, when
from tilec.language.ops.control.launches import get_block_binding, get_thread_binding, get_thread_extent
from tilec.language.ops.options import one_of
from tilec.language.values.arithmetic import as_constant, as_integer, cast, if_then_else
from tilec.language.values.buffers import Buffer
from tilec.language.values.emission import evaluated
from tilec.language.values.expr import BOOL, UINT32, Expr, Index, Scalar
from tilec.language.values.trace import in_kernel

from .functions import cos, log, sin, sqrt

_PHILOX = "curandStatePhilox4_32_10_t"
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def _halves(word: Expr) -> list[Expr]:
    return [evaluated(cast(word, UINT32)), evaluated(cast(word >> 32, UINT32))]


def _value(variable: Buffer) -> Expr:
    return evaluated(variable.load((0,)))


def _words(block: Buffer) -> list[Expr]:
    return [evaluated(block.load((place,))) for place in range(4)]


def _store(block: Buffer, words: Sequence[Scalar]) -> None:
    for place, word in enumerate(words):
        block.store((place,), word)


def _pick(words: list[Expr], place: Expr) -> Expr:
    """An index that is no constant would send the words to local memory."""
    word = words[0]
    for number, other in enumerate(words[1:], 1):
        word = evaluated(if_then_else(place == number, other, word))
    return word


class Generator:
    """Draw number `n` of a stream is word `n % 4` of the block of counter (`n // 4`, `stream`).

    Draws are made four at a time, counted from the thread's first. In unrolled code LLVM thus knows which draw refills,
    whatever the offset. An offset that is no multiple of 4 leaves a `phase`: so many words come from the next block.
    """

    def __init__(self) -> None:
        self.key, self.stream, self.counter = (new_variable("uint64", f"rng_{n}") for n in ("key", "stream", "counter"))
        self.phase, self.drawn = (new_variable(UINT32, f"rng_{n}") for n in ("phase", "drawn"))
        self.block, self.earlier = (allocate((4,), UINT32, "local", f"rng_{n}") for n in ("block", "earlier"))
        # Normal numbers come in pairs, and the second waits here, by width.
        self.spares = {
            n: (new_variable(BOOL, "rng_has_spare"), new_variable(f"float{n}", "rng_spare")) for n in (32, 64)
        }

    @property
    def buffers(self) -> list[Buffer]:
        spares = [each for pair in self.spares.values() for each in pair]
        return [self.key, self.stream, self.counter, self.phase, self.drawn, self.block, self.earlier, *spares]

    def start(self, seed: Index, stream: Index, offset: Index) -> None:
        for variable, value in ((self.key, seed), (self.stream, stream), (self.counter, offset), (self.drawn, 0)):
            variable.store((0,), value)
        self.phase.store((0,), cast(_value(self.counter) & 3, UINT32))
        self.counter.store((0,), _value(self.counter) >> 2)
        for has_spare, spare in self.spares.values():
            has_spare.store((0,), False)
            spare.store((0,), 0)
        _store(self.block, [0] * 4)
        with when(_value(self.phase) != 0):
            self._next_block()
        _store(self.earlier, _words(self.block))

    def _next_block(self) -> None:
        _store(self.block, _halves(_value(self.counter)) + _halves(_value(self.stream)))
        self.counter.store((0,), _value(self.counter) + 1)
        first_key = _halves(_value(self.key))
        with counting(0, _ROUNDS, 1, {UNROLL: True}) as number:
            words = _words(self.block)
            key = [half + cast(number, UINT32) * cast(step, UINT32) for half, step in zip(first_key, _KEY_STEPS)]
            first, second = (
                _halves(evaluated(cast(word, "uint64") * cast(multiplier, "uint64")))
                for word, multiplier in zip(words[::2], _MULTIPLIERS)
            )
            _store(self.block, [second[1] ^ words[1] ^ key[0], second[0], first[1] ^ words[3] ^ key[1], first[0]])

    def draw(self) -> Expr:
        place = evaluated(_value(self.drawn) & 3)
        with when(place == 0):
            self._next_block()
            with when((phase := _value(self.phase)) != 0):
                both = _words(self.earlier) + _words(self.block)
                _store(self.earlier, both[4:])
                _store(self.block, [_pick(both[n + 1 : n + 4], phase - 1) for n in range(4)])
        self.drawn.store((0,), place + 1)
        return _pick(_words(self.block), place)

    def uniform(self, bit: int) -> Expr:
        dtype = f"float{bit}"
        return evaluated(cast(self.draw(), dtype) * 2.0**-32 + (2.0**-33 if bit == 32 else 2.0**-32))

    def _fine_uniform(self) -> Expr:
        low, high = cast(self.draw(), "uint64"), cast(self.draw(), "uint64")
        return evaluated(cast(low ^ (high << 21), "float64") * 2.0**-53 + 2.0**-54)

    def normal(self, bit: int) -> Expr:
        """By Box and Muller's transform."""
        has_spare, spare = self.spares[bit]
        result, was_spare = new_variable(spare.dtype, "rng_normal"), _value(has_spare)
        result.store((0,), spare.load((0,)))
        with when(~was_spare):
            u, v = (self.uniform(32) if bit == 32 else self._fine_uniform() for _ in range(2))
            radius, angle = evaluated(sqrt(log(u) * -2)), evaluated(v * (2 * math.pi))
            result.store((0,), radius * sin(angle))
            spare.store((0,), radius * cos(angle))
        has_spare.store((0,), ~was_spare)
        return _value(result)


def rng_init(seed: Index, seq: Index | None = None, off: Index = 0, generator: str = _PHILOX) -> None:
    """Starts this thread at draw `off` of stream `seq`, which defaults to its number along x in the whole grid."""
    _, launch = in_kernel("T.rng_init")
    one_of(generator, (_PHILOX,), "`generator`")
    state = launch.generator = launch.generator or Generator()
    if seq is None:
        seq = cast(get_block_binding(0), "int64") * get_thread_extent(0) + get_thread_binding(0)
    state.start(as_integer(seed, "`seed`"), as_integer(seq, "`seq`"), as_integer(off, "`off`"))


def _generator(what: str) -> Generator:
    generator = in_kernel(what)[1].generator
    if generator is None:
        raise error(f"{what} needs an earlier T.rng_init in its launch")
    return generator


def rng_rand() -> Expr:
    """This thread's next uint32."""
    return _generator("T.rng_rand").draw()


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Scalar:
    """This thread's next float of 32 or 64 bits: "uniform" in (0, 1], or standard "normal"."""
    generator = _generator("T.rng_rand_float")
    if as_constant(bit, "`bit`") not in (32, 64):
        raise error(f"`bit` must be 32 or 64, not {bit}")
    is_uniform = one_of(dist, ("uniform", "normal"), "`dist`") == "uniform"
    return generator.uniform(bit) if is_uniform else generator.normal(bit)
