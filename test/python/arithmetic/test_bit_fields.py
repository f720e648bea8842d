"""Packed weights unpack to the exact floats, however the program cuts them out of their elements."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, run

full = pytest.mark.full
ROWS, DEPTH = 64, 128
J = torch.arange(DEPTH)
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
MASKING, WIDE_LOAD = "lop3.b32", "ld.shared.v4.b32"


def nibble(w, j):
    return (w >> (j % 2 * 4)) & 15


def signed(code):
    return (code ^ 8) - 8


def shuffled(j):
    return j % 8 // 2 + j % 2 * 4


# The type of an element, the weights in one, and the weight from an element, its column, its row's zero point and a
# cast. That is for the kernel, and for the reference too unless a second one follows.
PHRASINGS = {
    "nibbles": ("uint8", 2, lambda w, j, z, to: to(nibble(w, j)) - 8),
    "high first": ("uint8", 2, lambda w, j, z, to: to(nibble(w, j + 1))),
    "signed by xor": ("uint8", 2, lambda w, j, z, to: to(signed(nibble(w, j)))),
    "signed by shifts": (
        "int8",
        2,
        lambda w, j, z, to: to(T.cast(w << (4 - j % 2 * 4), "int8") >> 4),
        lambda w, j, z, to: signed(nibble(w, j)),
    ),
    "selected": (
        "uint8",
        2,
        lambda w, j, z, to: to(T.if_then_else(j % 2 == 0, w % 16, w // 16)) + 3,
        lambda w, j, z, to: nibble(w, j) + 3,
    ),
    "integer zero point": ("uint8", 2, lambda w, j, z, to: to(nibble(w, j) - (z & 15) - 1)),
    "converted zero point": ("uint8", 2, lambda w, j, z, to: to(nibble(w, j)) - to(z & 15)),
    "byte zero point": ("uint8", 2, lambda w, j, z, to: to(nibble(w, j)) - to(z)),
    "words": ("int32", 8, lambda w, j, z, to: to((w >> (j % 8 * 4)) & 15) - 8),
    "shuffled words": ("int32", 8, lambda w, j, z, to: to((w >> (shuffled(j) * 4)) & 15)),
    "halfwords": ("int16", 4, lambda w, j, z, to: to((w >> (j % 4 * 4)) & 15)),
    "two bits": ("uint8", 4, lambda w, j, z, to: to((w >> (j % 4 * 2)) & 3) - 1),
    "three bits": ("int32", 8, lambda w, j, z, to: to((w >> (j % 8 * 3)) & 7) - 4),
    "bytes": ("int8", 1, lambda w, j, z, to: to(w)),
    "unsigned bytes": ("uint8", 1, lambda w, j, z, to: to(w) - 100),
    "int4": ("int4", 1, lambda w, j, z, to: to(w), lambda w, j, z, to: signed(w)),
    "uint4": ("uint4", 1, lambda w, j, z, to: to(w) - 8),
    "fp4": ("float4_e2m1fn", 1, lambda w, j, z, to: to(w), lambda w, j, z, to: E2M1[w]),
}
# None of these is a field, or its sum is not exact.
OTHERS = {
    "wraps": (
        "uint8",
        2,
        lambda w, j, z, to: to(T.cast(nibble(w, j) - 8, "uint8")),
        lambda w, j, *_: nibble(w, j) - 8 & 255,
    ),
    "gap": ("uint8", 2, lambda w, j, z, to: to(nibble(w, j) & 13)),
    "rounds": ("uint8", 2, lambda w, j, z, to: to(nibble(w, j) + 2041)),
    "shift from data": ("uint8", 2, lambda w, j, z, to: to(nibble(w, j + z))),
}


def check(name, dtype="float16", route="operand", target="sm_90a", disabled=(), fast_math=False):
    element, count, weight, *reference = (PHRASINGS | OTHERS)[name]
    shape, is_nibble = (ROWS, DEPTH // count), T.dtype(element).bits == 4

    @T.prim_func
    def program(
        W: T.Tensor(shape, element),
        Zeros: T.Tensor((ROWS,), "uint8"),
        Identity: T.Tensor((DEPTH, DEPTH), dtype),
        Out: T.Tensor((ROWS, DEPTH), "float32"),
    ):
        with T.Kernel(1):
            packed, weights = T.alloc_shared(shape, element), T.alloc_fragment((ROWS, DEPTH), dtype)
            T.copy(W, packed)
            source = T.alloc_fragment(shape, element) if route == "fragment" else packed
            if route == "fragment":
                T.copy(packed, source)
            for i, j in T.Parallel(ROWS, DEPTH):
                weights[i, j] = weight(source[i, j // count], j, Zeros[i], lambda x: T.cast(x, dtype))
            if route == "plain":
                T.copy(weights, Out)
            else:
                identity, total = T.alloc_shared((DEPTH, DEPTH), dtype), T.alloc_fragment((ROWS, DEPTH), "float32")
                T.copy(Identity, identity)
                T.gemm(weights, identity, total, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(total, Out)

    configs = {"tilec.disable": disabled, "tl.enable_fast_math": fast_math}
    kernel, floats = tilec.compile(program, target=target, pass_configs=configs), getattr(torch, dtype)
    bytes_ = torch.randint(256, (ROWS, shape[1] * T.dtype(element).bits // 8), dtype=torch.uint8)
    W = bytes_ if is_nibble else bytes_.view(getattr(torch, element))
    elements = nibble(bytes_[:, J // 2].long(), J) if is_nibble else W[:, J // count].long()
    Zeros, Out = torch.randint(256, (ROWS,), dtype=torch.uint8), poisoned((ROWS, DEPTH))
    run(kernel, W, Zeros, torch.eye(DEPTH, dtype=floats), Out)
    expected = (reference or [weight])[0](elements, J, Zeros[:, None].long(), lambda x: x.to(floats)).to(floats)
    assert_equal(Out, expected)
    assert route != "plain" or torch.equal(Out.signbit(), expected.signbit())
    assert not any(each.local_bytes for each in kernel.resources.values())
    return kernel.asm["ptx"]


QUICK = {("nibbles", "float16"), ("integer zero point", "bfloat16"), ("bytes", "bfloat16"), ("fp4", "float16")}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=() if (name, dtype) in QUICK else full)
        for name in PHRASINGS
        for dtype in ("float16", "bfloat16")
    ],
)
def test_an_operand_is_unpacked_in_pairs(name, dtype):
    assert MASKING in check(name, dtype)


@full
@pytest.mark.parametrize("name", OTHERS)
def test_other_integers_are_converted_as_ever(name):
    assert MASKING not in check(name)


@full
@pytest.mark.parametrize(
    ("name", "dtype", "route", "target"),
    [
        ("nibbles", "float16", "fragment", "sm_90a"),
        ("words", "bfloat16", "fragment", "sm_80"),
        ("int4", "bfloat16", "fragment", "sm_90a"),
        ("nibbles", "float16", "operand", "sm_75"),
        ("signed by xor", "float32", "plain", "sm_80"),
        ("words", "float16", "plain", "sm_90a"),
        ("fp4", "bfloat16", "plain", "sm_80"),
        ("fp4", "float16", "plain", "sm_90a"),
        ("fp4", "float32", "plain", "sm_90a"),
    ],
)
def test_other_routes_and_chips(name, dtype, route, target):
    assert MASKING in check(name, dtype, route, target, fast_math=True)


@full
def test_the_switches():
    assert WIDE_LOAD in check("nibbles")
    narrow = check("nibbles", disabled=["wide_unpacking"])
    assert MASKING in narrow and WIDE_LOAD not in narrow
    assert MASKING not in check("nibbles", disabled=["field_unpacking"])
