"""Each public operator of TileKernels 2 at a small size, against the library's own reference if it has one."""

import functools

import torch
from comparing import agree, same, same_but_for_ties
from machine import ON_GPU, also_in_memory
from tables import Table, bf16, f32, integers, size, uniform
from tile_kernels import config, engram, mhc, moe, quant, rand, transform
from tile_kernels import torch as reference
from timing import all_timed

engram, mhc, moe, quant, rand, transform = map(all_timed, (engram, mhc, moe, quant, rand, transform))
CASES = Table()
# Tokens and channels; and the same for quantization, which takes whole blocks.
N, H, ROWS, COLUMNS = size(5, 4096), size(512, 4096), size(128, 8192), size(256, 7168)
PACKED = {"use_tma_aligned_col_major_sf": True, "round_sf": True, "use_packed_ue8m0": True}


def add(function, expected, *inputs, share=None):
    CASES.compare(function.__name__, function, expected, *inputs, share=share)


def into(function, *outputs, after=()):
    """`function` with its outputs made here. Each is a shape and a dtype, and they stand after the inputs."""

    @functools.wraps(function)
    def call(*inputs):
        made = [torch.empty(shape, dtype=dtype) for shape, dtype in outputs]
        function(*inputs, *made, *after)
        return made if len(made) > 1 else made[0]

    return call


def floats(*shapes):
    return [(shape, torch.float32) for shape in shapes]


def gradients(function, inputs, weights):
    leaves = [each.detach().float().clone().requires_grad_() for each in inputs]
    results = function(*leaves)
    results = [results] if isinstance(results, torch.Tensor) else results
    return torch.autograd.grad(results, leaves, [w.to(r.dtype).view(r.shape) for r, w in zip(results, weights)])


def case(function):
    return CASES.case(function.__name__)


add(moe.normalize_weight, reference.normalize_weight, uniform(0, 1, size(150, 16384), 6))
add(moe.topk_gate, reference.stable_topk, f32(N, 72), 6)
GATE = (f32(N, 128), 6, False, 0, 1.5, 0, "sqrtsoftplus")
add(moe.moe_topk_gate_forward, reference.moe_topk_gate_forward, *GATE)
add(
    moe.moe_topk_gate_backward,
    reference.moe_topk_gate_backward,
    *(uniform(0.1, 2, N, 128), lambda: torch.rand(N, 128).topk(6).indices, uniform(0, 1, N, 6), f32(N, 6)),
    *(1.5, "sqrtsoftplus"),
)

HIDDEN = 4096
WEIGHT, STREAMS, KV = bf16(4, HIDDEN), bf16(size(3, 2048), 4, HIDDEN), bf16(size(3, 2048), 5, HIDDEN)
MATRIX = (f32(size(20, 65536), 256), uniform(1, 2, size(20, 65536)), uniform(1, 2, 256))
add(engram.fused_weight, torch.mul, WEIGHT, WEIGHT)
add(engram.engram_sinkhorn_momentum_update, reference.engram_sinkhorn_momentum_update_ref, MATRIX[0], MATRIX[0], 0.9)
add(engram.engram_sinkhorn_finalize, reference.engram_sinkhorn_finalize_ref, *MATRIX, 1e-6, 0.5)
add(into(engram.engram_sinkhorn_step_reduce, *floats(256)), lambda partial: partial.sum(0), f32(size(12, 396), 256))


@case(engram.engram_sinkhorn_step)
def _():
    matrix, rows, columns = (make() for make in MATRIX)
    expected = reference.engram_sinkhorn_step_ref(
        matrix, scale := rows.clone(), columns, sums := torch.empty(256), 1e-6
    )
    norms, partial = engram.engram_sinkhorn_step(matrix, rows, columns, 1e-6)
    agree((norms, rows, partial.sum(0)), (expected, scale, sums))


@case(engram.engram_hash)
def _():
    sizes = integers(1000, 100_000, 2, 2, 8)()
    inputs = (
        integers(0, 100_000, size(70, 16384), 3)(),
        torch.randint(1 << 40, (2, 3)),
        sizes,
        reference.make_offsets(sizes),
    )
    same(engram.engram_hash(*inputs), reference.engram_hash_ref(*inputs))


@case(engram.engram_gate_fwd)
def _():
    x, kv, a, b = STREAMS(), KV(), WEIGHT(), WEIGHT()
    actual = engram.engram_gate_fwd(x, kv, a.float() * b.float(), 1e-6, 1e-6)
    agree(actual, reference.engram_gate_ref(x, kv, a, b, 1e-6, 1e-6, True))


@case(engram.engram_gate_bwd)
def _():
    x, kv, weight, dy, one = STREAMS(), KV(), WEIGHT().float(), STREAMS(), torch.ones(4, HIDDEN)
    saved = reference.engram_gate_ref(x, kv, weight, one, 1e-6, 1e-6, True)[1:]
    dx, dkv, partial = engram.engram_gate_bwd(dy, x, kv, weight, *saved, 1e-6)
    expected = gradients(lambda *leaves: reference.engram_gate_ref(*leaves, one, 1e-6, 1e-6), (x, kv, weight), [dy])
    agree((dx, dkv, partial.sum(0)), expected)


@case(engram.grad_w_reduce)
def _():
    partial, a, b, totals = torch.randn(size(4, 132), 4, HIDDEN), WEIGHT(), WEIGHT(), torch.zeros(2, 4, HIDDEN)
    engram.grad_w_reduce(partial, a, b, *totals)
    agree(totals, partial.sum(0) * torch.stack([b, a]))


TOKENS, RESIDUAL, MIX, MIXES = bf16(N, H), bf16(N, 4, H), f32(N, 4), f32(N, 4, 4)
BRAIN = torch.bfloat16
POST = (bf16(1, N, H), bf16(1, N, 4, H), f32(1, N, 4, 1), f32(1, N, 4, 4))


def head_mix(*inputs):
    return reference.mhc_head_compute_mix_ref(*inputs, 1e-6)


def split_mixes(mixes, scale, base):
    return [each[0].flatten(1) for each in reference.mhc_pre_split_mixes_ref(mixes[None], scale, base, 4, 2.0, 1e-6)]


def sinkhorn(x):
    return reference.sinkhorn_normalize_ref(x, 3, 1e-6)


def applied(x, mix):
    return (x * mix[..., None]).sum(1)


def normalized(products, squares):
    return (products * (squares[..., None] / (4 * H) + 1e-6).rsqrt()).sum(1)


def fused(products, squares, scale, base, residual):
    pre, post, mix = split_mixes(normalized(products.sum(0)[:, None], squares.sum(0)[:, None]), scale, base)
    return post, sinkhorn(mix.view(-1, 4, 4)).flatten(1), applied(residual, pre)


add(into(mhc.expand_to_mhc_fwd, ((N, 4, H), BRAIN)), lambda x: reference.expand_to_mhc_ref(x, 4), TOKENS)
add(into(mhc.expand_to_mhc_bwd, ((N, H), BRAIN)), lambda x: x.sum(1), RESIDUAL)
add(into(mhc.mhc_head_compute_mix_fwd, *floats((N, 4)), after=[1e-6]), head_mix, MIX, f32(1), f32(4))
add(into(mhc.mhc_fn_normw_merge_fwd, *floats((24, H))), torch.mul, f32(24, H), f32(H))
add(into(mhc.mhc_pre_apply_mix_fwd, ((N, H), BRAIN)), applied, RESIDUAL, MIX)
add(into(mhc.mhc_sinkhorn_fwd, *floats((N, 4, 4)), after=[3, 1e-6]), sinkhorn, MIXES)
add(
    into(mhc.mhc_sinkhorn_bwd, *floats((N, 4, 4)), after=[3, 1e-6]),
    *(lambda dy, x: gradients(sinkhorn, [x], [dy])[0], MIXES, MIXES),
)
add(mhc.mhc_post_fwd, reference.mhc_post_ref, *POST)
add(mhc.mhc_post_bwd, lambda *x: gradients(reference.mhc_post_ref, x[:4], x[4:]), *POST, POST[1])
add(
    into(mhc.mhc_pre_split_mixes_fwd, *floats((N, 4), (N, 4), (N, 16)), after=[2.0, 1e-6]),
    *(split_mixes, f32(N, 24), f32(3), f32(24)),
)
add(
    into(mhc.mhc_reduce_partials_and_rmsnorm_fwd, *floats((N, 1, 24), (N, 1), (N, 24)), after=[4 * H, 1e-6, 2]),
    lambda products, squares: (None, None, normalized(products.sum(0), squares.sum(0))),
    *(f32(2, N, 1, 24), uniform(500, 2000, 2, N, 1)),
)
add(
    into(mhc.mhc_reduce_partials_and_rmsnorm_bwd, *floats((N, 1, 24), (N, 1)), after=[4 * H, 1e-6]),
    *(lambda dy, *x: gradients(normalized, x, [dy]), f32(N, 24), f32(N, 1, 24), uniform(500, 2000, N, 1)),
)
add(
    into(mhc.mhc_pre_big_fuse_fwd, *floats((N, 4), (N, 16)), ((N, H), BRAIN), after=[1e-6, 1e-6, 1e-6, 2.0, 3, 2]),
    *(fused, f32(2, N, 24), uniform(500, 2000, 2, N), f32(3), f32(24), RESIDUAL),
)


@case(mhc.mhc_head_compute_mix_bwd)
def _():
    dy, inputs, blocks = MIX(), (MIX(), torch.randn(1), torch.randn(4)), config.get_num_sms()
    call = into(mhc.mhc_head_compute_mix_bwd, *floats((N, 4), (blocks, 1), (blocks, 4)), after=[blocks])
    dx, scale, base = call(dy, *inputs)
    agree((dx, scale.sum(0), base.sum(0)), gradients(head_mix, inputs, [dy]))


@case(mhc.mhc_fn_normw_merge_bwd)
def _():
    inputs, dy = (torch.randn(24, H), torch.randn(H)), torch.randn(24, H)
    mhc.mhc_fn_normw_merge_bwd(*inputs, dy, *(totals := [torch.zeros(each.shape) for each in inputs]))
    agree(totals, gradients(torch.mul, inputs, [dy]))


@case(mhc.mhc_pre_apply_mix_bwd)
def _():
    dy, x, mix, dx = TOKENS(), RESIDUAL(), MIX(), torch.zeros(N, 4, H, dtype=BRAIN)
    agree((dx, mhc.mhc_pre_apply_mix_bwd(dy, x, mix, dx)), gradients(applied, (x, mix), [dy]))


@case(mhc.mhc_pre_split_mixes_bwd)
def _():
    weights, inputs = (MIX(), MIX(), torch.randn(N, 16)), (torch.randn(N, 24), torch.randn(3), torch.randn(24))
    actual = [torch.zeros(each.shape) for each in inputs]
    mhc.mhc_pre_split_mixes_bwd(*weights, inputs[0], split_mixes(*inputs)[1].contiguous(), *inputs[1:], *actual, 2.0)
    agree(actual, gradients(split_mixes, inputs, weights))


@case(mhc.mhc_multilayer_recompute)
def _():
    output, first, post, mix = (make() for make in POST)
    pre, inputs, second = [POST[2](), POST[2]()], [torch.empty_like(output) for _ in range(2)], torch.empty_like(first)
    also_in_memory[:] = [output, post, mix, second, *pre, *inputs]
    try:
        mhc.mhc_multilayer_recompute(first, pre, [output], [post], [mix], inputs, [second])
    finally:
        also_in_memory.clear()
    agree(second, reference.mhc_post_ref(output, first, post, mix))
    agree(inputs, list(map(reference.mhc_pre_apply_mix_ref, (first, second), pre)))


def add_exact(function, expected, make):
    """For quantization, whose references look at the dtype."""
    CASES.add(function.__name__, lambda: same(function(*(inputs := make())), expected(*inputs)))


def with_options(function, **options):
    return functools.wraps(function)(functools.partial(function, **options))


def by_token(x, form, width, **options):
    return reference.cast(x, form, (1, width), **options)


X = bf16(ROWS, COLUMNS)
add_exact(quant.per_token_cast, by_token, lambda: (X(), "e4m3", 128))
add_exact(with_options(quant.per_token_cast, **PACKED), with_options(by_token, **PACKED), lambda: (X(), "e2m1", 32))
add_exact(quant.per_token_cast_with_sf_only, lambda *x: by_token(*x)[1], lambda: (X(), "e4m3", 128))
add_exact(
    quant.per_token_cast_with_precomputed_sf,
    lambda x, form, width, scales: by_token(x, form, width, sf=scales),
    lambda: (X(), "e4m3", 128, torch.full((ROWS, COLUMNS // 128), 1 / 64)),
)
add_exact(quant.per_block_cast, reference.cast, lambda: (X(), "e4m3", (128, 128)))
add_exact(quant.per_block_cast_with_sf_only, lambda *x: reference.cast(*x)[1], lambda: (X(), "e4m3", (128, 128)))
add_exact(
    quant.per_block_cast_with_precomputed_sf,
    reference.cast,
    lambda: (X(), "e4m3", (128, 128), torch.full((ROWS // 128, COLUMNS // 128), 1 / 64)),
)
add_exact(quant.per_channel_cast, lambda x, form, n: reference.cast(x, form, (n, 1)), lambda: (X(), "e4m3", 128))
add_exact(quant.cast_back, reference.cast_back, lambda: (reference.cast(X(), "e4m3", (128, 128)), "bf16", (128, 128)))
add_exact(
    quant.per_token_cast_back,
    lambda x, form, width: reference.cast_back(x, form, (1, width)),
    lambda: (by_token(X(), "e2m1", 32), "bf16", 32),
)
add_exact(quant.cast, torch.Tensor.to, lambda: (torch.randn(size(3000, 1 << 26)), BRAIN))


@case(quant.cast)
def _():
    """Rounding by chance picks a neighbour, and is right on average."""
    rounded = quant.cast(torch.full((size(4096, 1 << 26),), 1 + 2**-9), BRAIN, stochastic_rounding=True).float()
    assert set(rounded.unique().tolist()) == {1, 1 + 2**-7} and 0.2 < (rounded > 1).float().mean() < 0.3


@case(quant.per_token_cast_and_cast_back)
def _():
    expected = reference.cast_back(by_token(x := X(), "e4m3", 128), "bf16", (1, 128))
    quant.per_token_cast_and_cast_back(x, "e4m3", 128)
    same(x, expected)


@case(quant.per_block_cast_lossless)
def _():
    x = by_token(X(), "e2m1", 32, round_sf=True)
    wider = quant.per_block_cast_lossless(x, "e4m3", (1, 32), (128, 128), round_sf=True)
    same(reference.cast_back(wider, "fp32", (128, 128)), reference.cast_back(x, "fp32", (1, 32)))


if ON_GPU:
    # On the CPU it refuses.
    @case(quant.batched_transpose_weight_sf)
    def _():
        inputs = ([2.0 ** torch.randint(-8, 8, (8, 16))], 32, [True])
        expected = reference.batched_transpose_weight_sf(*inputs)
        same(quant.batched_transpose_weight_sf(*inputs, [None]), expected)


add(quant.swiglu_forward, lambda x, _: reference.swiglu_forward(x), X, "bf16")
add(quant.norm_forward, lambda *x: (reference.norm_forward_ref(*x)[0], None, None), bf16(N, H), bf16(H), 1e-6)
add(quant.norm_backward, reference.norm_backward_ref, bf16(N, H), bf16(N, H), bf16(H), uniform(0.5, 2, N))


@case(quant.swiglu_forward_and_per_token_cast)
def _():
    actual = quant.swiglu_forward_and_per_token_cast(x := X(), "e4m3", 128)
    same_but_for_ties(actual, by_token(reference.swiglu_forward(x), "e4m3", 128))


@case(quant.swiglu_backward)
def _():
    x, dy = X(), bf16(ROWS, COLUMNS // 2)()
    agree(quant.swiglu_backward(x, dy, "bf16")[0], gradients(reference.swiglu_forward, [x], [dy])[0])


@case(quant.swiglu_backward_and_per_token_cast)
def _():
    x, dy = by_token(X(), "e4m3", 128), bf16(ROWS, COLUMNS // 2)()
    expected = gradients(reference.swiglu_forward, [reference.cast_back(x, "fp32", (1, 128))], [dy])[0]
    quantized = next(
        each for each in quant.swiglu_backward_and_per_token_cast(x, dy, "e4m3", 128) if type(each) is tuple
    )
    agree(reference.cast_back(quantized, "fp32", (1, 128)), expected, 0.04)


@case(quant.norm_forward_and_per_token_cast)
def _():
    x, weight = bf16(N, H)(), bf16(H)()
    quantized = quant.norm_forward_and_per_token_cast(x, weight, 1e-6, "e4m3", 32)[0]
    agree(reference.cast_back(quantized, "fp32", (1, 32)), reference.norm_forward_ref(x, weight, 1e-6)[0], 0.04)


@case(transform.apply_rotary)
def _():
    x, table = bf16(N, size(2, 64), 64)(), torch.randn(N, 64)
    expected = reference.rotary_embedding_ref(x.float(), *table.chunk(2, -1))
    transform.apply_rotary(x, table)
    agree(x, expected)


# One lane stores a scale that the others have just read.
CASES.allow_races("engram_sinkhorn_step")
