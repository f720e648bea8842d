"""The operators that are made of matrix products: GEMMs, convolutions and mixtures of experts."""

import torch
import torch.nn.functional as F
from comparing import agree, same
from tables import bf16, f8, f16, f32, integers, listed, uniform
from tileops.moe import ContiguousLayoutSpec, MaskedLayoutSpec

from . import Operators, operator

CASES = Operators()


def spread(scales, rows, columns):
    """A scale for each element, from one for each block."""
    return scales.repeat_interleave(rows // scales.shape[-2], -2).repeat_interleave(columns // scales.shape[-1], -1)


def scaled(a, b, a_scale, b_scale, *_):
    return (a * spread(a_scale, *a.shape[-2:])) @ (b * spread(b_scale, *b.shape[-2:])).mT


def grouped(a, b, sizes):
    return torch.cat([rows @ weights.T for rows, weights in zip(a.split(sizes), b)])


add, CODES = CASES.family("gemm"), integers(-127, 128, 128, 256, dtype=torch.int8)
add("GEMM", lambda a, b: a @ b.T, f16(128, 128), f16(128, 128))
add("GEMM", torch.matmul, bf16(72, 128), bf16(128, 136), trans_b=False)
add("GEMM", lambda a, b: a @ b.T, f16(1, 256), f16(64, 256))
add("BMM", torch.bmm, f16(2, 64, 64), f16(2, 64, 128))
add("BMMFP8", lambda a, b, s, t: a @ b.mT * s * t, f8(2, 128, 128), f8(2, 128, 128), f32(), f32(), trans_b=True)
add("GEMMFP8", scaled, f8(128, 256), f8(128, 256), f32(1, 1), f32(1, 1))
add("GEMMFP8", scaled, f8(128, 256), f8(128, 256), f32(128, 2), f32(1, 2))
add("GEMMINT8W8A8", lambda a, b, s, t: a.float() @ b.float().T * s * t, CODES, CODES, f32(128, 1), f32(1, 128))
add(
    "GroupedGEMM",
    *(lambda a, b, *_: grouped(a, b, [40, 88]), f16(128, 128), f16(2, 128, 128), listed([40, 88]), listed([0, 40])),
)


@CASES.case("GEMMW4A16")
def _():
    a, codes, scale = f16(16, 256)(), torch.randint(16, (128, 256), dtype=torch.uint8), f16(128, 2)()
    zero, gemm = torch.randint(16, (128, 2), dtype=torch.uint8), operator("gemm", "GEMMW4A16")
    weights = (codes.float() - spread(zero, 128, 256)) * spread(scale, 128, 256)
    agree(gemm(a, gemm.repack(codes[:, ::2] | codes[:, 1::2] << 4), scale, zero), a.float() @ weights.T)


@CASES.case("GEMMW4A8")
def _():
    a, codes, scale = f8(16, 256)(), torch.randint(-8, 8, (128, 256)), f8(128, 2)()
    channels, tokens, gemm = torch.rand(128), torch.rand(16), operator("gemm", "GEMMW4A8")
    weights = (codes * spread(scale.float(), 128, 256)).to(scale.dtype).float()
    packed = gemm.repack((codes[:, ::2] & 15 | (codes[:, 1::2] & 15) << 4).to(torch.uint8))
    agree(gemm(a, packed, scale, channels, tokens), a.float() @ weights.T * tokens[:, None] * channels)


twin = CASES.twins("convolution")
twin("Conv1d", F.conv1d, f16(1, 32, 70), f16(32, 32, 3), f16(32), padding=1)
twin("Conv2d", F.conv2d, f16(1, 32, 8, 9), f16(32, 32, 3, 3), f16(32), padding=1)
twin("Conv3d", F.conv3d, f16(1, 8, 4, 5, 6), f16(16, 8, 3, 3, 3), f16(16), padding=1)


def mlp(x, gate_up, down):
    gate, up = (x @ gate_up.T).chunk(2, -1)
    return (F.silu(gate) * up) @ down.T


def experts(x, gate_up, down, weights, chosen):
    results = torch.stack([mlp(x, *each) for each in zip(gate_up, down)], 1)
    return (results[torch.arange(len(x))[:, None], chosen.long()] * weights[..., None]).sum(1)


def moe(x, logits, gate_up, down):
    return experts(x, gate_up, down, *logits.softmax(1).topk(2))


def routes():
    return torch.rand(6, 4).argsort(1)[:, :2].int().contiguous()


add, TIGHT = CASES.family("moe"), ContiguousLayoutSpec.tight_physical_psum()
TOKENS, WEIGHTS = bf16(6, 128), (bf16(4, 256, 128, scale=0.1), bf16(4, 128, 128, scale=0.1))
SHARED, ENDS, SIZES = (bf16(256, 128, scale=0.1), bf16(128, 128)), listed([3, 3, 8, 12]), [3, 0, 5, 4]
add("FusedTopK", lambda logits: logits.softmax(1).topk(2), f32(6, 16), top_k=2)
add("FusedMoEExperts", experts, TOKENS, *WEIGHTS, uniform(0, 1, 6, 2), routes)
add("IndexedExpertMLP", experts, TOKENS, *WEIGHTS, uniform(0, 1, 6, 2), routes)
add("FusedMoE", moe, TOKENS, f32(6, 4), *WEIGHTS, top_k=2)
add("SharedExpertMLP", mlp, TOKENS, *SHARED)
add(
    "FusedMoESharedExpert",
    lambda x, logits, gate_up, down, _, *shared: (mlp(x, *shared), moe(x, logits, gate_up, down)),
    *(TOKENS, f32(6, 4), *WEIGHTS, None, *SHARED),
    top_k=2,
)
add("MoEGroupedGEMM", lambda a, b, _: grouped(a, b, SIZES), bf16(12, 128), WEIGHTS[1], ENDS, layout=TIGHT)
add(
    "MoEExpertMLP",
    lambda x, gate_up, down, _: torch.cat([mlp(*each) for each in zip(x.split(SIZES), gate_up, down)]),
    *(bf16(12, 128), *WEIGHTS, ENDS),
    layout=TIGHT,
)
add(
    "MoEPostPermute",
    lambda rows, weights, places: (rows[places.long()].view(6, 2, -1) * weights[..., None]).sum(1),
    *(bf16(12, 128), uniform(0, 1, 6, 2), lambda: torch.randperm(12).int()),
    layout=TIGHT,
)
add(
    "MoEGroupedGEMMFP8",
    lambda a, a_scale, b, b_scale, _: scaled(a, b, a_scale, b_scale),
    *(f8(2, 128, 256), f32(2, 128, 2), f8(2, 128, 256), f32(2, 1, 2), listed([128, 128])),
    layout=MaskedLayoutSpec(128),
)


@CASES.case("MoEPrePermute")
def _():
    rows, ends, places = operator("moe", "MoEPrePermute", layout=TIGHT, num_local_experts=4)(
        x := TOKENS(), to := routes()
    )
    same((rows[places.long()], ends), (x.repeat_interleave(2, 0), to.flatten().bincount(minlength=4).cumsum(0)))
    same(torch.bucketize(places, ends, right=True), to.flatten())


def check_aligned_routes(results, to, block_size, **_):
    """Atomics decide the order of one expert's routes."""
    (order, owners, total), to = results, to.flatten()
    same(total[0], ((to.bincount() + block_size - 1) // block_size * block_size).sum())
    places = (order[: int(total)] < len(to)).nonzero().flatten()
    same((order[places].sort().values, owners[places // block_size]), (torch.arange(len(to)), to[order[places].long()]))


@CASES.case("MoEPermuteAlign")
def _():
    check_aligned_routes(operator("moe", "MoEPermuteAlign", num_experts=4, block_size=4)(to := routes()), to, 4)
