"""The operators that memory bounds: elementwise ones, reductions, norms, pools, quantization, rotation and sampling."""

import math

import torch
import torch.nn.functional as F
from comparing import agree, same_but_for_ties
from tables import bf16, f16, f32, integers, listed, uniform

from . import Operators, operator

CASES = Operators()
X, ROWS = f16(3, 700), f16(5, 384)
POSITIVE = uniform(0.2, 4, 3, 700, dtype=torch.float16)
WHOLE, MASK = integers(-3, 4, 3, 700), integers(0, 2, 3, 700, dtype=torch.bool)


def special():
    return X().index_put_((torch.tensor([0, 1, 2]),) * 2, torch.tensor([math.nan, math.inf, -math.inf]).half())


add, twin = CASES.family("elementwise"), CASES.twins("elementwise")
for name in ["Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Trunc"]:
    add(name, getattr(torch, name.lower()), X)
for name in ["Exp", "Sin", "Cos", "Erf", "Expm1", "Sigmoid", "Tanh"]:
    add(name, getattr(torch, name.lower()), X)
for name in ["Log", "Sqrt", "Rsqrt", "Reciprocal", "Log1p"]:
    add(name, getattr(torch, name.lower()), POSITIVE)
for name in ["ReLU", "GELU", "SiLU", "Hardswish", "Hardsigmoid", "Mish", "SELU", "ELU", "Hardtanh", "Softplus"]:
    add(name, getattr(F, name.lower()), X)
for name in ["Isnan", "Isinf", "Isfinite"]:
    add(name, getattr(torch, name.lower()), special)
for name in ["Add", "Sub", "Mul", "Maximum", "Minimum"]:
    add(name, getattr(torch, name.lower()), X, X)
for name in ["Eq", "Ne", "Gt", "Lt", "Ge", "Le"]:
    add(name, getattr(torch, name.lower()), WHOLE, WHOLE)
for name in ["And", "Or"]:
    add(f"Logical{name}", getattr(torch, f"logical_{name.lower()}"), MASK, MASK)
for name in ["And", "Or", "Xor"]:
    add(f"Bitwise{name}", getattr(torch, f"bitwise_{name.lower()}"), WHOLE, WHOLE)
add("Add", torch.add, bf16(3, 5, 72), bf16(5, 1))
add("LogicalNot", torch.logical_not, WHOLE)
add("BitwiseNot", torch.bitwise_not, WHOLE)
add("Div", torch.div, X, POSITIVE)
add("Remainder", torch.remainder, X, POSITIVE)
add("FloorDivide", torch.floor_divide, X, POSITIVE)
add("Pow", torch.pow, POSITIVE, X)
add("PReLU", F.prelu, f16(2, 6, 80), f16(6))
add("MaskedFillTensor", torch.masked_fill, X, MASK, f16())
add("Where", torch.where, MASK, X, X)
add("LerpTensor", torch.lerp, X, X, X)
add("ClampTensor", torch.clamp, X, X, POSITIVE)
add("SiLUAndMul", lambda x: F.silu(x[:, :192]) * x[:, 192:], ROWS)
add("GELUAndMul", lambda x: F.gelu(x[:, :192]) * x[:, 192:], ROWS)
twin("MaskedFillScalar", torch.masked_fill, X, MASK, value=2.5)
twin("LerpScalar", torch.lerp, X, X, weight=0.3)
twin("LeakyReLU", F.leaky_relu, X, negative_slope=0.1)
twin("ClampScalar", torch.clamp, X, min=-0.5, max=1.0)
twin("NanToNum", torch.nan_to_num, special, nan=1.0, posinf=2.0, neginf=-3.0)


def angles(positions, width, frequencies=lambda plain: plain):
    return positions[:, None].float() * frequencies(10000 ** (-torch.arange(0, width, 2) / width))


def alibi():
    steps = torch.arange(24)
    return -(2 ** (-2.0 * torch.arange(1, 5)))[:, None, None] * (steps[:, None] - steps).abs()


def sinusoidal():
    turns = angles(torch.arange(24), 64)
    return torch.stack([turns.sin(), turns.cos()], -1).flatten(1)


@CASES.case("Alibi")
def _():
    agree(operator("elementwise", "Alibi", seq_len=24, num_heads=4, device=X().device)(), alibi())


@CASES.case("Sinusoidal")
def _():
    agree(operator("elementwise", "Sinusoidal", seq_len=24, d_model=64, device=X().device)(), sinusoidal())


def check_dropout(y, x, p, **_):
    """Which elements go depends on the compiler's layout. TileLang also draws only once for four neighbours."""
    agree(y, x.float() / (1 - p) * (y != 0))
    assert abs((y == 0).float().mean() - p) < 0.05


@CASES.case("Dropout")
def _():
    check_dropout(operator("elementwise", "Dropout", p=0.25, seed=3)(x := POSITIVE()), x, 0.25)


twin = CASES.twins("reduction")
for name in ["Softmax", "LogSumExp", "Sum", "Mean", "Amax", "Amin", "Var", "Std", "Argmax", "Argmin", "Cumsum"]:
    twin(name, getattr(torch, name.lower()), X, dim=-1)
for name in ["Softmax", "Sum", "Var", "Argmax"]:
    twin(name, getattr(torch, name.lower()), f32(40, 72), dim=0)
for name in ["Prod", "Cumprod"]:
    twin(name, getattr(torch, name.lower()), uniform(0.9, 1.1, 3, 300), dim=-1)
twin("LogSoftmax", torch.log_softmax, X, dim=-1)
twin("VarMean", torch.var_mean, X, dim=-1)
twin("All", torch.all, integers(0, 40, 9, 40), dim=-1)
twin("Any", torch.any, lambda: torch.rand(9, 40) < 0.02, dim=-1)
twin("CountNonzero", torch.count_nonzero, WHOLE, dim=-1)
twin("VectorNorm", torch.linalg.vector_norm, X, dim=-1)


def rms(x, weight=1.0, eps=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def layer(x, *affine, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], *affine, eps=eps)


def batch_norm(x, mean, variance, weight, bias):
    return torch.native_batch_norm(x, weight, bias, mean, variance, True, 0.1, 1e-5)


def rotated(x, turns):
    first, second = x.chunk(2, -1)
    return torch.cat([first * turns.cos() - second * turns.sin(), second * turns.cos() + first * turns.sin()], -1)


add, W, IMAGES = CASES.family("norm"), f16(384), f16(3, 8, 6, 12)
add("RMSNorm", rms, ROWS, W, normalized_shape=(384,), eps=1e-6)
add("LayerNorm", layer, ROWS, W, W, normalized_shape=(384,))
add("AdaLayerNorm", lambda x, a, b: a * layer(x) + b, ROWS, ROWS, ROWS)
add("AdaLayerNormZero", lambda x, a, b, g: g * (a * layer(x) + b), ROWS, ROWS, ROWS, ROWS)
add("FusedAddLayerNorm", lambda x, r, w, b: (layer(x + r, w, b), x + r), ROWS, ROWS, W, W)
add("FusedAddRMSNorm", lambda x, r, w: (rms(x + r, w), x + r), ROWS, ROWS, W)
add("BatchNorm", batch_norm, IMAGES, f32(8), uniform(1, 2, 8), f32(8), f32(8), training=True)
add("GroupNorm", lambda x, w, b: F.group_norm(x, 2, w, b), IMAGES, f16(8), f16(8), num_groups=2)
add("InstanceNorm", F.instance_norm, IMAGES, None, None, f16(8), f16(8))


@CASES.case("BatchNormBwd")
def _():
    x, dy, weight = IMAGES(), IMAGES(), torch.randn(8)
    leaves = [each.float().clone().requires_grad_() for each in (x, weight, weight)]
    y, mean, inverse = batch_norm(leaves[0], None, None, *leaves[1:])
    actual = operator("norm", "BatchNormBwd")(dy, x, mean.detach(), inverse.detach(), weight=weight)
    agree(actual, torch.autograd.grad(y, leaves, dy.float()))


@CASES.case("FusedAddRMSNormPerTokenQuant")
def _():
    x, r, w = ROWS(), ROWS(), W()
    q, scale, total = operator("norm", "FusedAddRMSNormPerTokenQuant")(x, r, w)
    y = rms(x.float() + r.float(), w.float())
    agree((scale, total), (y.abs().amax(-1, keepdim=True) / 448, x.float() + r.float()), 2e-3)
    agree(q.float() * scale, y, 0.04)


@CASES.case("FusedQKNormRoPE")
def _():
    qkv, weights, positions = f16(5, 8 * 64)(), f16(2, 64)(), torch.tensor([3, 0, 7, 1, 9])
    table, heads = angles(torch.arange(10), 64), qkv.float().view(5, 8, 64)
    turned = [rotated(rms(x, w.float()), table[positions, None]) for x, w in zip(heads.split([4, 2, 2], 1), weights)]
    expected = torch.cat([*turned, heads[:, 6:]], 1).flatten(1)
    apply = operator("norm", "FusedQKNormRoPE", num_heads=4, num_kv_heads=2)
    apply(qkv, *weights, torch.cat([table.cos(), table.sin()], 1), positions)
    agree(qkv, expected)


add, twin = CASES.family("pool"), CASES.twins("pool")
for rank, image in enumerate([f16(2, 3, 90), f16(1, 3, 11, 14), f16(1, 2, 5, 7, 9)], 1):
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    twin(f"AvgPool{rank}d", getattr(F, f"avg_pool{rank}d"), image, **window)
    twin(f"MaxPool{rank}d", getattr(F, f"max_pool{rank}d"), image, **window)
    twin(f"MaxPool{rank}dIndices", getattr(F, f"max_pool{rank}d_with_indices"), image, **window)
twin("AdaptiveAvgPool2d", F.adaptive_avg_pool2d, IMAGES, output_size=(4, 5))
twin("AdaptiveMaxPool2d", F.adaptive_max_pool2d, IMAGES, output_size=(4, 5))
twin("AdaptiveMaxPool2dIndices", F.adaptive_max_pool2d_with_indices, IMAGES, output_size=(4, 5))
add(
    "MeanPooling",
    lambda x: x.unflatten(1, (2, 32)).mean(2),
    f16(1, 64, 2, 64),
    chunk_size=32,
    accum_dtype=torch.float32,
)


def to_int8(x, tile):
    """The codes, and the scale of each tile."""
    tiles = x.view(x.shape[0] // tile[0], tile[0], -1, tile[1])
    scales = tiles.abs().amax((1, 3), keepdim=True) / torch.tensor(127.0)
    return (tiles / scales).round().view(x.shape), scales[:, 0, :, 0]


def by_rows(x, tile=(1, 384)):
    codes, scales = to_int8(x, tile)
    return codes, scales.flatten()


add, CODES = CASES.family("quantization"), integers(-127, 128, 5, 384, dtype=torch.int8)
add("INT8QuantPerTensor", lambda x: by_rows(x, x.shape), ROWS)
add("INT8QuantPerChannel", by_rows, ROWS)
add("INT8QuantPerTokenGroup", lambda x: to_int8(x, (1, 128)), ROWS)
add("SmoothQuant", lambda x, smooth: by_rows(x / smooth), ROWS, uniform(0.5, 2, 384))
add("INT8DequantPerTensor", torch.mul, CODES, f32(1), out_dtype=torch.float16)
add("INT8DequantPerChannel", lambda q, s: q * s[:, None], CODES, f32(5), out_dtype=torch.float16)
add("INT8DequantPerBlock", lambda q, s: q * s.repeat_interleave(128, 1), CODES, f32(5, 3), out_dtype=torch.float16)


@CASES.case("FP8QuantPerTokenGroup")
def _():
    x = f32(1, 32, 1, 128)()
    scale = x.abs().amax(-1) / 448
    expected = (x / scale[..., None]).to(torch.float8_e4m3fn), scale
    same_but_for_ties(operator("quantization", "FP8QuantPerTokenGroup")(x), expected)


@CASES.case("FP8QuantPerBlock")
def _():
    x = f32(128, 256)()
    scale = x.view(1, 128, 2, 128).abs().amax((1, 3)) / 448
    expected = (x / scale.repeat_interleave(128, 1)).to(torch.float8_e4m3fn), scale
    same_but_for_ties(operator("quantization", "FP8QuantPerBlock")(x), expected)


@CASES.case("INT4QuantPerGroup")
def _():
    packed, parameters = operator("quantization", "INT4QuantPerGroup")(x := ROWS())
    low, high = (groups := x.float().view(-1, 128)).aminmax(dim=1, keepdim=True)
    agree(parameters, torch.cat([(high - low) / 16, (high + low) / 2], 1))
    codes = torch.stack([packed >> 4, packed << 4 >> 4], -1).view(-1, 128)
    assert (codes - ((groups - parameters[:, 1:]) / parameters[:, :1]).clamp(-8, 7)).abs().max() < 0.501


def rope(frequencies=lambda plain: plain):
    return lambda x: rotated(x, angles(torch.arange(len(x)), x.shape[-1], frequencies))


def llama(plain):
    share = ((8192 * plain / (2 * math.pi) - 1) / 3).clamp(0, 1)
    return plain * share + plain / 8 * (1 - share)


def yarn(plain):
    low, high = (16 * math.log(4096 / (turns * 2 * math.pi)) / math.log(10000) for turns in (32, 1))
    share = ((torch.arange(32) - math.floor(low)) / (math.ceil(high) - math.floor(low))).clamp(0, 1)
    # Unlike the paper, the library scales the base, and places the ramp by half the width.
    return plain * 16 ** (-torch.arange(32) / 32) * share + plain * (1 - share)


add = CASES.family("rope")
add("RoPE", rope(), f16(24, 64))
add("RoPELlama31", rope(llama), f16(24, 64))
add("YaRN", rope(yarn), f16(24, 64))
add("LongRoPE", rope(), f16(24, 64))
add(
    "RoPENeoxPositionIds",
    *(lambda x, at: rotated(x, angles(at, 64)[:, None]), f16(9, 2, 64), integers(0, 32, 9)),
    max_position=32,
)


def top_k(x, k):
    return x.masked_fill(x < x.sort(descending=True).values.gather(1, k.long()[:, None] - 1), -math.inf)


def top_p(x, p):
    above = (x.softmax(1)[:, None] * (x[:, None] > x[..., None])).sum(-1)
    return x.masked_fill(above >= p[:, None], -math.inf)


add, LOGITS = CASES.family("sampling"), f32(2, 512, scale=2)
K, P = listed([5, 40]), listed([0.5, 0.8], torch.float32)
add("TopKMask", top_k, LOGITS, K)
add("TopPMask", top_p, LOGITS, P)
add("TopKTopPMask", lambda x, k, p: top_p(top_k(x, k), p), LOGITS, K, P)
add("MinPMask", lambda x, p: x.masked_fill(x < (x.amax(1) + p.log())[:, None], -math.inf), LOGITS, P)


# A block stores the maximum of the cluster over its own, which the others may still be reading.
CASES.allow_races("TopKTopPMask")


def certain(tokens):
    """Probabilities that leave no choice, whatever the random numbers."""
    return F.one_hot(torch.tensor(tokens), 512).float()


SEED = listed([5], torch.int64)
add("SamplingFromProbs", lambda p, *_: p.argmax(1), lambda: certain([7, 300, 511]), SEED, SEED)
add(
    "ChainSpeculativeSampling",
    lambda *_: (torch.tensor([[3, 9, 400], [4, 77, -1]]), torch.tensor([2, 1])),
    *(lambda: certain([[3, 9], [4, 8]]), listed([[3, 9], [4, 8]]), lambda: certain([[3, 9, 400], [4, 77, 1]])),
    *(SEED, SEED),
)


def hadamard(x):
    matrix = torch.ones(1, 1)
    while len(matrix) < x.shape[-1]:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), matrix)
    return x @ matrix / math.sqrt(len(matrix))


CASES.family("transform")("HadamardTransform", hadamard, f16(4, 256))
CASES.family("fft")("FFTC2C", torch.fft.fft, lambda: torch.randn(2, 256, dtype=torch.complex64))


def engram(h, k, v, weight_h, weight_v, taps):
    gate = torch.sigmoid((rms(h, weight_h) * rms(k, weight_h)).sum(-1, keepdim=True) / math.sqrt(h.shape[-1]))
    history = F.pad(rms(gate * v, weight_v), (0, 0, 3, 0))
    return F.silu(sum(history[:, tap : tap + h.shape[1]] * taps[tap] for tap in range(4))) + gate * v


def engram_step(e, h, state, to_k, to_v, weight_h, weight_v, taps):
    gate = torch.sigmoid((rms(h, weight_h) * rms(e @ to_k, weight_h)).sum(-1, keepdim=True) / math.sqrt(h.shape[-1]))
    history = torch.cat([state, rms(value := gate * (e @ to_v), weight_v)[:, None]], 1)
    return F.silu((history[:, -4:] * taps).sum(1)) + value, history[:, 1:]


def mhc_pre(phi, x, bias):
    mixes = (x @ phi) / (x.square().mean(1, keepdim=True).sqrt() + 1e-4) * 0.5 + bias
    streams, mix = x.view(len(x), 4, -1), mixes[:, 8:].view(-1, 4, 4)
    mix = (mix - mix.amax(2, keepdim=True)).exp()
    for axis in (2, 1) * 3:
        mix = mix / (mix.sum(axis, keepdim=True) + 0.02)
    return (mix @ streams).flatten(1), (mixes[:, None, :4].sigmoid() @ streams)[:, 0], 2 * mixes[:, 4:8].sigmoid()


add = CASES.family("sequence_modeling")
ENGRAM = (*[f16(1, 8, 256)] * 3, f16(256), f16(256), f16(4, 256))
add("EngramGateConv", lambda *inputs: (engram(*inputs), *[None] * 5), *ENGRAM, share=5e-3)
add(
    "EngramDecode",
    *(engram_step, f16(2, 64), f16(2, 256), f16(2, 6, 256), *[f16(64, 256, scale=0.1)] * 2, *ENGRAM[3:]),
    **{"max_conv_len": 6, "conv_kernel_size": 4, "dilation": 1, "share": 5e-3},
)
add(
    "MHCPre",
    *(mhc_pre, f32(512, 24, scale=0.05), bf16(2, 512), f32(24)),
    **{"alpha_pre": 0.5, "alpha_post": 0.5, "alpha_res": 0.5, "sinkhorn_repeat": 3},
)
add("MHCPost", lambda x, h, r: (h[..., None] * x[:, None]).flatten(1) + r, bf16(2, 128), f32(2, 4), bf16(2, 512))


@CASES.case("EngramGateConvBwd")
def _():
    inputs, dy = [make() for make in ENGRAM], ENGRAM[0]()
    leaves = [each.float().requires_grad_() for each in inputs]
    saved = operator("sequence_modeling", "EngramGateConv")(*inputs)[1:]
    actual = operator("sequence_modeling", "EngramGateConvBwd")(dy, *inputs, *saved)
    agree(actual, torch.autograd.grad(engram(*leaves), leaves, dy.float()), 1e-2)
