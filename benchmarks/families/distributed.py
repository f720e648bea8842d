"""Fused GEMMs with their flags set, beside the plain one; under torchrun, collectives beside NCCL and cuBLAS."""

import os

import torch
import torch.distributed as dist

from measure import device_seconds, mismatch
from sources import example
from tilec import distributed
from tilec.distributed.peers import Peers, remember

gemm, all_reduce = example("gemm"), example("all_reduce")
all_gather_gemm, gemm_reduce_scatter = example("all_gather_gemm"), example("gemm_reduce_scatter")

NEEDS_GPU = True
# The rows of all ranks together, N and K, as one of 8 ranks has them.
SHAPES = [(8192, 4096, 4096), (8192, 3584, 8192), (16384, 8192, 3584)]
REDUCED_ELEMENTS = [1 << 14, 1 << 19, 1 << 24]
_RANKS_ON_ONE_GPU = 8
# Beyond what any number of timed calls waits for.
_SET = 1 << 30
_TOLERANCE = 4 * torch.finfo(torch.float16).eps


def _random(*shape):
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def _as_rank_0(instances):
    """The other ranks' instances lie on this GPU too, and those ranks never run."""
    remember(instances[0], Peers(0, tuple(each.data_ptr() for each in instances), 0, None))
    return instances[0]


def _flags(ranks, *shape):
    return _as_rank_0(torch.full((ranks, *shape), _SET, dtype=torch.int32, device="cuda"))


def _calls(ranks):
    Calls = _flags(ranks, ranks)
    Calls[0] = 0
    return Calls


def _scattered(A, B, C, *rest):
    gemm_reduce_scatter.matmul_reduce_scatter(A, B, C, *rest)
    return C


def _with_flags_set(M, N, K, ranks=_RANKS_ON_ONE_GPU):
    """The reduce-scatter still adds every tile to its owner's sum. The all-gather has nothing to send."""
    rows, B = M // ranks, _random(K, N)
    Gathered, C = (_as_rank_0(_random(ranks, *shape)) for shape in ((ranks, rows, K), (rows, N)))
    A, product = Gathered.clone(), Gathered.float() @ B.float()
    gathering = Gathered, _flags(ranks, ranks, rows // 256), _calls(ranks), ranks
    scattering = C, _flags(ranks, ranks - 1, rows // 128, N // 256), _calls(ranks), ranks
    fused = {
        "all-gather GEMM": (lambda: all_gather_gemm.all_gather_matmul(A[0], B, *gathering, senders=0), product),
        "GEMM reduce-scatter": (lambda: _scattered(A, B, *scattering), product[0] + C),
    }
    for name, (function, expected) in fused.items():
        row = {"kernel": name, "M": M, "N": N, "K": K}
        if error := mismatch(function(), expected, _TOLERANCE):
            yield {**row, "error": error}
            continue
        seconds = device_seconds({"fused": function, "plain": lambda: gemm.matmul(A.view(M, K), B)}, rounds=100)
        yield {
            **row,
            "TFLOPS": 2 * M * N * K / seconds["fused"] / 1e12,
            "of plain": seconds["plain"] / seconds["fused"],
        }


def _slowest(value):
    value = torch.tensor(float(value), device="cuda")
    dist.all_reduce(value, dist.ReduceOp.MAX)
    return value.item()


def _seconds(function, calls=20, rounds=7):
    """Calls in a row, in a graph so that no host holds a rank back. The slowest rank counts."""
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(calls):
            function()
    times = []
    for _ in range(rounds):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        distributed.barrier()
        start.record()
        graph.replay()
        end.record()
        distributed.synchronize()
        times.append(_slowest(start.elapsed_time(end) / 1e3 / calls))
    return sorted(times)[rounds // 2]


def _race(row, ours, theirs):
    expected = theirs().clone()
    error = mismatch(ours(), expected, _TOLERANCE)
    if _slowest(bool(error)):
        return {**row, "error": error or "wrong result on another rank"}
    taken = _seconds(ours)
    return {**row, "microseconds": taken * 1e6, "of NCCL + cuBLAS": _seconds(theirs) / taken}


def _gemms_across_gpus(M, N, K, ranks):
    rows, B = M // ranks, _random(K, N)
    A, gathered, scattered = _random(ranks, rows, K), _random(ranks, rows, K), _random(rows, N)
    gathering, scattering = all_gather_gemm.buffers(rows, K), gemm_reduce_scatter.buffers(rows, N)

    def gather_then_multiply():
        dist.all_gather_into_tensor(gathered.view(-1, K), A[0])
        return gathered @ B

    def multiply_then_scatter():
        dist.reduce_scatter_tensor(scattered, A.view(-1, K) @ B)
        return scattered

    sizes = {"ranks": ranks, "M": M, "N": N, "K": K}
    yield _race(
        {"kernel": "all-gather GEMM", **sizes},
        lambda: all_gather_gemm.all_gather_matmul(A[0], B, *gathering, ranks),
        gather_then_multiply,
    )
    yield _race(
        {"kernel": "GEMM reduce-scatter", **sizes},
        lambda: _scattered(A, B, *scattering, ranks),
        multiply_then_scatter,
    )


def _sums_across_gpus(size, ranks):
    """Each candidate first copies its input to where it sums it."""
    source, ordinary, X = _random(size), _random(size), distributed.empty(size, torch.float16)
    Flags = distributed.zeros((min(size // 2048, 64), ranks), torch.int32)

    def by_nccl():
        dist.all_reduce(ordinary.copy_(source))
        return ordinary

    def in_two_shots():
        all_reduce.two_shot(X.copy_(source), Flags, ranks)
        return X

    sizes = {"ranks": ranks, "N": size}
    yield _race({"kernel": "one shot", **sizes}, lambda: all_reduce.one_shot(X.copy_(source), Flags, ranks), by_nccl)
    yield _race({"kernel": "two shots", **sizes}, in_two_shots, by_nccl)


def run(options):
    if "LOCAL_RANK" not in os.environ:
        for shape in SHAPES:
            yield from _with_flags_set(*shape)
        return
    torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl", device_id=device)
    torch.manual_seed(dist.get_rank())
    rows = [row for shape in SHAPES for row in _gemms_across_gpus(*shape, dist.get_world_size())]
    rows += [row for size in REDUCED_ELEMENTS for row in _sums_across_gpus(size, dist.get_world_size())]
    yield from rows if dist.get_rank() == 0 else ()
    dist.destroy_process_group()
