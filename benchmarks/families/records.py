"""The fastest hand-written Hopper kernels. FlashAttention-3 and DeepGEMM take part where they are installed."""

import functools
import importlib.util
import itertools

import torch

import tunings
from contest import Contest
from families.attention import cudnn
from sources import example

NEEDS_GPU = True
BRAIN, BYTE, SINGLE, INDEX = torch.bfloat16, torch.float8_e4m3fn, torch.float32, torch.int32
_ROUNDING = 2 * torch.finfo(BRAIN).eps
_GROUP = 128


def _optional(name):
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def _row(kernel, *sizes):
    return {"kernel": kernel, "sizes": " x ".join(map(str, sizes))}


def _attention(dim, length, causal):
    def peers(Q, K, V):
        found = {"cuDNN": functools.partial(cudnn, Q, K, V, causal)}
        if flash := _optional("fa3_fwd_interface"):
            found["FlashAttention-3"] = functools.partial(flash.flash_attn_func, Q, K, V, causal=causal)
        return found

    return Contest(
        _row("causal attention" if causal else "attention", length, dim),
        "attention.attention",
        [((16384 // length, length, 16, dim), BRAIN)] * 3,
        {"causal": causal},
        tunings.ATTENTION[dim],
        peers,
        functools.partial(cudnn, causal=causal),
        _ROUNDING,
        4 * 16384 * length * 16 * dim / (1 + causal),
    )


def _attention_fp8(length, causal):
    def peers(Q, K, V):
        flash = _optional("fa3_fwd_interface")
        return {"FlashAttention-3": functools.partial(flash.flash_attn_func, Q, K, V, causal=causal)} if flash else {}

    return Contest(
        _row("causal fp8 attention" if causal else "fp8 attention", length, 128),
        "attention_fp8.attention_fp8",
        [((16384 // length, length, 16, 128), BYTE)] * 3,
        {"causal": causal},
        tunings.FP8_ATTENTION,
        peers,
        lambda *tensors: cudnn(*(each.to(BRAIN) for each in tensors), causal),
        torch.finfo(BYTE).eps,
        4 * 16384 * length * 16 * 128 / (1 + causal),
    )


def _scaled_shapes(M, N, K):
    return [((M, K), BYTE), ((N, K), BYTE), ((M, K // _GROUP), SINGLE), ((N // _GROUP, K // _GROUP), SINGLE)]


def _blockwise(M, N, K):
    def peers(A, B, A_scale, B_scale):
        # Both want the scales of A with M contiguous. Turning them is not timed.
        turned, C = A_scale.T.contiguous().T, torch.empty(M, N, dtype=BRAIN, device="cuda")
        found = {"cuBLAS": lambda: torch._scaled_mm(A, B.T, turned, B_scale.T, out_dtype=BRAIN)}
        if deep := _optional("deep_gemm"):
            found["DeepGEMM"] = lambda: deep.fp8_gemm_nt((A, turned), (B, B_scale), C, compiled_dims="nk")
        return found

    kernel, expected = "gemm_fp8_blockwise.matmul_blockwise", example("gemm_fp8_blockwise").reference
    shapes, row = _scaled_shapes(M, N, K), _row("blockwise fp8", M, N, K)
    return Contest(row, kernel, shapes, {}, tunings.BLOCKWISE_GEMM, peers, expected, _ROUNDING, 2 * M * N * K)


def _grouped_blockwise(groups, M, N, K):
    def peers(A, B, A_scale, B_scale, Groups):
        if not (deep := _optional("deep_gemm")):
            return {}
        left, right = (A, A_scale.T.contiguous().T), (B.view(groups, N, K), B_scale.unflatten(0, (groups, -1)))
        C = torch.empty(M, N, dtype=BRAIN, device="cuda")
        return {"DeepGEMM": lambda: deep.m_grouped_fp8_fp4_gemm_nt_contiguous(left, right, C, Groups)}

    def expected(*tensors):
        parts = zip(*(each.chunk(groups) for each in tensors[:4]))
        return torch.cat([example("gemm_fp8_blockwise").reference(*part) for part in parts])

    return Contest(
        _row("grouped fp8", groups, M, N, K),
        "gemm_fp8_blockwise.grouped_blockwise",
        [*_scaled_shapes(M, groups * N, K), ((M,), INDEX)],
        {"N": N},
        tunings.BLOCKWISE_GEMM,
        peers,
        expected,
        _ROUNDING,
        2 * M * N * K,
        fill=lambda *tensors: tensors[-1].copy_(torch.arange(M) // (M // groups)),
    )


def _masked_blockwise(groups, rows, N, K):
    counts = torch.randint(rows // 8, rows // 3, (groups,), generator=torch.Generator().manual_seed(0))

    def peers(A, B, A_scale, B_scale, used):
        if not (deep := _optional("deep_gemm")):
            return {}
        left = A.view(groups, rows, K), A_scale.unflatten(0, (groups, -1)).mT.contiguous().mT
        right = B.view(groups, N, K), B_scale.unflatten(0, (groups, -1))
        C, usual = torch.empty(groups, rows, N, dtype=BRAIN, device="cuda"), int(counts.sum()) // groups
        return {"DeepGEMM": lambda: deep.m_grouped_fp8_fp4_gemm_nt_masked(left, right, C, used, usual)}

    def expected(*tensors):
        parts = zip(*(each.chunk(groups) for each in tensors[:4]))
        whole = torch.cat([example("gemm_fp8_blockwise").reference(*part) for part in parts])
        return whole.masked_fill((torch.arange(rows) >= counts[:, None]).view(-1, 1).cuda(), torch.nan)

    return Contest(
        _row("masked fp8", groups, rows, N, K),
        "gemm_fp8_blockwise.masked_blockwise",
        [*_scaled_shapes(groups * rows, groups * N, K), ((groups,), INDEX)],
        {},
        tunings.BLOCKWISE_GEMM,
        peers,
        expected,
        _ROUNDING,
        2 * int(counts.sum()) * N * K,
        fill=lambda *tensors: tensors[-1].copy_(counts),
    )


def _grouped(groups, M, N, K, gathers=False):
    """The peer gets its rows gathered beforehand."""
    cuts = torch.randint(M, (groups - 1,), generator=torch.Generator().manual_seed(0)).sort().values
    offsets = [0, *cuts.tolist(), M]

    def fill(A, B, starts, *order):
        starts.copy_(torch.tensor(offsets))
        for each in order:
            each.random_(len(A))

    def peers(A, B, starts, order=slice(None)):
        return {"_grouped_mm": functools.partial(torch._grouped_mm, A[order], B, starts[1:].clone())}

    def expected(A, B, _, order=slice(None)):
        rows = A[order].tensor_split(offsets[1:-1])
        return torch.cat([part.float() @ matrix.float() for part, matrix in zip(rows, B)])

    return Contest(
        _row("gathered bf16" if gathers else "grouped bf16", groups, M, N, K),
        "gemm_grouped.gathered_matmul" if gathers else "gemm_grouped.grouped_matmul",
        [((M // 2 if gathers else M, K), BRAIN), ((groups, K, N), BRAIN), ((groups + 1,), INDEX)]
        + [((M,), INDEX)] * gathers,
        {"dtype": "bfloat16"},
        tunings.GROUPED_GEMM,
        peers,
        expected,
        _ROUNDING,
        2 * M * N * K,
        fill=fill,
    )


def _fused(name, kernel, reference, M, N, K, more):
    """Beside the bare product, with no epilogue."""

    def fill(X, W, *others):
        W.mul_(K**-0.5)
        if not others[0].is_floating_point():
            others[0].random_(N)

    def expected(*tensors):
        wide = (each.float() if each.is_floating_point() else each for each in tensors)
        return getattr(example("gemm_epilogues"), reference)(*wide)

    return Contest(
        _row(name, M, N, K),
        f"gemm_epilogues.{kernel}",
        [((M, K), BRAIN), ((N, K), BRAIN), *more],
        {},
        tunings.FUSED_GEMM,
        lambda X, W, *others: {"cuBLAS": functools.partial(torch.matmul, X, W.T)},
        expected,
        _ROUNDING,
        2 * M * N * K,
        fill=fill,
    )


def gemm(M, N, K):
    return Contest(
        _row("fp16 GEMM", M, N, K),
        "gemm.matmul",
        [((M, K), torch.float16), ((K, N), torch.float16)],
        {},
        tunings.any_gemm(M, N),
        lambda A, B: {"cuBLAS": functools.partial(torch.matmul, A, B)},
        lambda A, B: A.float() @ B.float(),
        torch.finfo(torch.float16).eps,
        2 * M * N * K,
    )


def contests():
    heads = itertools.product((64, 96, 128, 256), (1024, 4096, 16384))
    scaled = [(4096, 7168, 16384), (4096, 4096, 7168), (4096, 7168, 2048), (128, 7168, 16384)]
    groups = [(8, 8192, 4096, 4096), (128, 65536, 1536, 2048), (128, 65536, 2048, 768)]
    odd = [(1536, 1536, 4096), (4100, 4104, 4096), (512, 512, 32768), (1024, 1024, 16384), (16, 4096, 4096)]
    return [
        *(_attention(dim, length, causal) for dim, length in heads for causal in (False, True)),
        *(_attention_fp8(8192, causal) for causal in (False, True)),
        *itertools.starmap(_blockwise, scaled),
        _grouped_blockwise(8, 32768, 4096, 7168),
        _masked_blockwise(8, 1024, 4096, 7168),
        *(_grouped(*sizes, gathers) for gathers in (False, True) for sizes in groups),
        _fused("GELU", "linear_gelu", "gelu_reference", 8192, 8192, 4096, [((8192,), BRAIN), ((8192, 8192), BRAIN)]),
        _fused("cross-entropy", "linear_cross_entropy", "loss_reference", 8192, 32768, 4096, [((8192,), INDEX)]),
        *itertools.starmap(gemm, odd),
    ]
