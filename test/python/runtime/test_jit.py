"""Both styles of `jit`, from Python source to results."""

import pytest
import torch

import gemm
import quickstart
import tilec
import tilec.language as T
from harness import poisoned, random, run
from tilec.runtime.keys import content_key


def scaling(n, factor=2.0):
    @T.prim_func
    def scale(src: T.Tensor((n,), T.float32), offset: T.float32, dst: T.Tensor((n,), T.float32)):
        with T.Kernel(T.ceildiv(n, 128), threads=128) as block:
            for i in T.Parallel(128):
                dst[block * 128 + i] = src[block * 128 + i] * factor + offset

    return scale


@tilec.jit
def spread(src, tile: int = 128, *, step: T.float32 = 1.0):
    n = T.const("n")
    src: T.Tensor((n,), T.float32)
    below = T.empty((n,), T.float32)
    above = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, tile), threads=64) as block:
        for i in T.Parallel(tile):
            below[block * tile + i] = src[block * tile + i] - step
            above[block * tile + i] = src[block * tile + i] + step
    return above, below


def test_a_lazy_function_remembers_its_kernels():
    make = tilec.jit(out_idx=[-1])(scaling)
    assert make(200) is make(n=200) is make(200, 2.0) is make.compile(200)
    assert make(200) is not make(200, 4.0)
    x = random(200)
    assert torch.equal(run(make(200, 4.0), x, 1.0), 4 * x + 1)


def test_a_function_that_returns_a_program_is_lazy():
    make = tilec.jit(lambda n: scaling(n))
    x, y = random(10), poisoned(10)
    assert run(make(10), x, 0.0, y) == []
    assert torch.equal(y, 2 * x)


def test_a_dynamic_size_compiles_once(caplog):
    caplog.set_level("INFO", "tilec")
    kernel = tilec.compile(scaling(T.dynamic("n")), out_idx=2)
    for n in (0, 1, 64, 129, 301):
        x = random(n)
        assert torch.equal(run(kernel, x, 0.0), 2 * x)
    assert 1 <= caplog.text.count("compiling scale") <= 2


@pytest.mark.parametrize(("out_idx", "message"), [(3, "has 3 parameters"), ([2, -1], "dst .* twice"), (1, "offset")])
def test_a_bad_out_idx_is_refused(out_idx, message):
    with pytest.raises(ValueError, match=message):
        tilec.compile(scaling(8), out_idx)


def test_an_eager_function_returns_outputs_in_return_order():
    x = random(200)
    for step, (above, below) in [(1, run(spread, x)), (3, run(spread, step=3, tile=64, src=x))]:
        assert torch.equal(above, x + step) and torch.equal(below, x - step)


def test_an_eager_call_finds_the_kernel_for_its_sizes(monkeypatch):
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    for x in (random(5), random(200), random(5), random(5).numpy(), random(200).numpy()):
        assert (spread(x)[0] == x + 1).all()


def test_consts_come_from_tensors_stand_ins_or_keywords():
    kernel = spread.compile(random(200))
    assert kernel is spread.compile(n=200) is spread.compile(T.Tensor((200,), T.float32), 128)
    assert kernel is not spread.compile(n=200, tile=64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: spread.compile(), TypeError, "n has no value; pass src"),
        (lambda: spread(), TypeError, "src is missing"),
        (lambda: spread(random(8), m=8), TypeError, "no parameter or T.const called m"),
        (lambda: spread(torch.ones(())), ValueError, "src must have at least 1 dimensions"),
        (lambda: spread(random(200, "float16")), TypeError, "src must be float32"),
        (lambda: spread.compile(n=8, tile=bytearray()), TypeError, "tile selects the kernel, so it must be hashable"),
        (lambda: tilec.jit(out_idx=0)(spread.func).compile(n=8), ValueError, "takes no out_idx"),
        (lambda: tilec.compile(scaling), TypeError, "T.prim_func"),
    ],
)
def test_bad_calls_say_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_keys_keep_apart_what_a_program_can_tell_apart():
    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), [1], {1}, {1: 1}, {1: True}, "1", None]
    assert len({content_key(value) for value in values}) == len(values)
    assert content_key([{"a": {1, 2}}]) == content_key([{"a": {2, 1}}])


def test_par_compile_keeps_the_order_and_may_ignore_errors():
    make = tilec.jit(scaling)
    kernels = make.par_compile([(8,), {"size": 1}, {"n": 24}], num_workers=2, ignore_error=True)
    assert kernels == [make(8), None, make(24)]
    with pytest.raises(TypeError, match=r"T\.prim_func"):
        tilec.par_compile([scaling(8), None])


def test_a_kernel_shows_its_stages_and_resources():
    kernel = tilec.compile(scaling(8), target="sm_80")
    assert kernel.get_kernel_source() == kernel.kernel_source == kernel.asm["ptx"]
    assert ".target sm_80" in kernel.asm["ptx"] and "tile.kernel" in kernel.asm["tile"]
    assert [used.registers > 0 for used in kernel.resources.values()] == [True]


@pytest.mark.parametrize("example", [quickstart, gemm])
def test_the_examples_check_out(example, capsys):
    example.main()
    assert "matches" in capsys.readouterr().out
