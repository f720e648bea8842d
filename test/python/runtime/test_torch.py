"""Kernels under torch.compile, in autograd, and from several threads."""

import copy
import dataclasses
import enum
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor import config as inductor_config
from torch._subclasses import FakeTensorMode

import harness
import tilec
import tilec.language as T
from runtime.programs import DEVICE, accumulate, gpu_or_simulator, make_shift_and_repeat, random, scale  # noqa: F401

# Inductor's CPU code takes a C++ compiler many seconds.
BACKEND = "inductor" if harness.ON_GPU else "aot_eager"
BACKENDS = [BACKEND] if harness.ON_GPU else [BACKEND, pytest.param("inductor", marks=pytest.mark.full)]


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()
    # Inductor would start a pool of compiling processes for each test process.
    with inductor_config.patch(compile_threads=1):
        yield


def compiled(function, **options):
    return torch.compile(function, **{"backend": BACKEND, "fullgraph": True, **options})


def test_a_signature_says_what_a_program_writes():
    @T.prim_func
    def mixed(
        read: T.Tensor((64,), T.float32),
        stored: T.Tensor((64,), T.float32),
        copied: T.Tensor((128,), T.float32),
        added: T.Tensor((64,), T.float32),
        pointed: T.ptr,
        unused: T.Tensor((64,), T.float32),
    ):
        with T.Kernel(1, threads=64):
            T.copy(read, copied[64:128])
            for i in T.Parallel(64):
                stored[i] = read[i]
                T.atomic_add(added[i], 1)
            T.make_tensor(pointed, (1,))[0] = 1

    assert [each.name for each in mixed.signature.parameters if each.written] == [
        "stored",
        "copied",
        "added",
        "pointed",
    ]


@pytest.mark.parametrize("backend", ["eager", *BACKENDS])
def test_an_eager_function_is_part_of_the_graph(backend):
    function, x = compiled(lambda x: scale(x + 1, 2.0, tile=32).relu(), backend=backend), random(100)
    assert torch.equal(function(x), (2 * (x + 1)).relu())


def test_each_const_and_dtype_gets_its_own_kernel():
    function = compiled(lambda x, dtype: scale(x, 2.0, dtype))
    for size, dtype in [(64, T.float32), (100, T.float32), (30, T.float32), (30, T.float16), (30, T.bfloat16)]:
        x = random(size, dtype=dtype.as_torch())
        assert torch.equal(function(x, dtype), 2 * x)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_change_in_place_is_kept_and_ordered(backend):
    def function(total, x):
        before, temporary = total * 2, x + 1
        accumulate(total, x)
        accumulate(temporary[4:20], total[:16])
        return before, total * 2, temporary

    total, x = random(40), random(40)
    expected_total = total.clone()
    expected = function(expected_total, x)
    torch.testing.assert_close(compiled(function, backend=backend)(total, x), expected, rtol=0, atol=0)
    assert torch.equal(total, expected_total)


def test_dynamic_sizes_and_scalars_share_one_graph():
    kernel, counter = make_shift_and_repeat(0.5), CompileCounterWithBackend(BACKEND)

    def function(x, step):
        shifted, repeated = kernel(x, None, step)
        return shifted + repeated.view(-1, 2).sum(1)

    function = compiled(function, backend=counter, dynamic=True)
    for size, step in [(10, 2), (70, 4), (33, 6)]:
        x = random(size)
        torch.testing.assert_close(function(x, step), 3 * x + step / 2)
    assert counter.frame_count == 1


def test_a_lazy_function_is_called_inside_the_graph():
    function = compiled(lambda x, shift: make_shift_and_repeat(shift, has_bias=True)(x, x, 2)[0])
    x = random(50)
    for shift in (1, 3, 5):
        torch.testing.assert_close(function(x, shift), 2 * x + 2 * shift)


def test_a_kernel_chosen_before_a_graph_break_still_serves():
    def function(x):
        kernel = make_shift_and_repeat(1)
        torch._dynamo.graph_break()
        return kernel(x, None, 1)[0], kernel.out_idx

    x = random(8)
    shifted, out_idx = compiled(function, fullgraph=False)(x)
    assert torch.equal(shifted, x + 1)
    assert out_idx == [3, 4]


class Sign(enum.Enum):
    PLUS = 1
    MINUS = -1


@dataclasses.dataclass(frozen=True)
class Shift:
    amount: int


@tilec.jit
def shift_by(x, shift, signs):
    x: T.Tensor((8,), T.float32)
    y = T.empty((8,), T.float32)
    with T.Kernel(1, threads=32):
        for i in T.Parallel(8):
            y[i] = x[i] + shift.amount * signs[0].value
    return y


def test_objects_select_kernels_inside_the_graph():
    function, x = compiled(lambda x, shift, sign: shift_by(x, shift, [sign])), random(8)
    for shift, sign in [(Shift(1), Sign.PLUS), (Shift(2), Sign.PLUS), (Shift(2), Sign.MINUS)]:
        assert torch.equal(function(x, shift, sign), x + shift.amount * sign.value)


class Scaled(torch.nn.Module):
    def __init__(self, tile):
        super().__init__()
        self.kernel = make_shift_and_repeat(tile)

    def forward(self, x):
        return self.kernel(x, None, 1)[0]


def test_modules_keep_their_own_kernels():
    x = random(16)
    for shift in (1, 2):
        assert torch.equal(compiled(copy.deepcopy(Scaled(shift)))(x), x + shift)


def test_a_module_can_be_exported():
    x = random(16)
    assert torch.equal(torch.export.export(Scaled(3), (x,)).module()(x), x + 3)


def test_a_call_on_another_thread_is_not_caught_by_a_compilation():
    results = []

    def backend(graph, inputs):
        with ThreadPoolExecutor(1) as thread:
            results.append(thread.submit(scale.simulate if harness.ON_GPU else scale, np.ones(4, "f4"), 2.0).result())
        return graph

    compiled(torch.sin, backend=backend)(random(4))
    assert results[0].tolist() == [2] * 4


def test_a_fake_tensor_is_never_launched():
    with FakeTensorMode(), pytest.raises(ValueError, match="scale: x has no memory"):
        scale(torch.empty(8, device=DEVICE), 2.0)


def test_a_bad_call_in_a_graph_names_its_argument():
    with pytest.raises(Exception, match="scale: x must be float32, not float16"):
        compiled(lambda x: scale(x, 2.0))(random(8, dtype=torch.float16))


def test_an_operator_is_true_to_its_declaration():
    from tilec.runtime import torch_ops

    x = random(20)
    for kernel, arguments in [(make_shift_and_repeat(1, True), (x, x * 2, 3)), (accumulate.compile(), (x, x * 2))]:
        torch_ops.call(kernel, arguments)
        (operator,) = [
            op for (key, types), op in torch_ops._operators.items() if key == kernel._fingerprint and all(types)
        ]
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return scale(x, 3.0)

    @staticmethod
    def backward(context, gradient):
        return scale(gradient.contiguous(), 3.0)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eagerly", "compiled"])
def test_kernels_serve_both_directions_of_an_autograd_function(wrap):
    x = random(40).requires_grad_()
    wrap(lambda x: Triple.apply(x.sin()).square().sum())(x).backward()
    torch.testing.assert_close(x.grad, 18 * x.detach().sin() * x.detach().cos())


def test_threads_compile_kernels_of_one_name_with_their_own_options():
    def work(number):
        @tilec.jit(pass_configs={tilec.PassConfigKey.TL_ENABLE_FAST_MATH: number % 2 == 1})
        def same_name(x):
            x: T.Tensor((32,), T.float32)
            y = T.empty((32,), T.float32)
            with T.Kernel(1, threads=32):
                for i in T.Parallel(32):
                    y[i] = number / x[i]
            return y

        return same_name(torch.full((32,), 4.0, device=DEVICE)), same_name.get_kernel_source()

    with ThreadPoolExecutor(4) as threads:
        for number, (y, source) in enumerate(threads.map(work, range(2, 6)), 2):
            torch.testing.assert_close(y, torch.full_like(y, number / 4))
            assert ("div.rn" in source) == (number % 2 == 0)


@pytest.mark.gpu
def test_a_compiled_function_replays_as_a_cuda_graph():
    from gemm import matmul

    function = compiled(lambda A, B: matmul(A, B + 1, block_N=128, stages=2) * 2, mode="reduce-overhead")
    for _ in range(4):
        A, B = random(256, 128, dtype=torch.float16), random(128, 256, dtype=torch.float16)
        torch.testing.assert_close(function(A, B).float(), 2 * A.float() @ (B + 1).float(), rtol=2e-3, atol=5e-2)


@pytest.mark.gpu
def test_an_eager_function_compiles_and_runs_during_capture_on_a_side_stream():
    x, graph = random(777), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        y = scale(x, 2.0, tile=96)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert torch.equal(y, 2 * x)


@pytest.mark.gpu
def test_each_thread_launches_on_its_own_stream():
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(1000, device="cuda")
            torch.cuda._sleep(20_000_000)
            x.fill_(number)
            return scale(x, 2.0).cpu()

    scale(random(1000), 1.0)
    with ThreadPoolExecutor(4) as threads:
        assert [y.unique().tolist() for y in threads.map(work, range(1, 5))] == [[2], [4], [6], [8]]
