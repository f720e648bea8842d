"""Compiles a tile GEMM, runs it, and checks the result against NumPy. It needs no GPU."""

import importlib.util

import numpy as np

import tilec
import tilec.language as T


@tilec.jit
def matmul(A, B, block_M=128, block_N=128, block_K=64):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((K, N), T.float16)
    C = T.empty((M, N), T.float16)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=256) as (bx, by):
        A_tile = T.alloc_shared((block_M, block_K), T.float16)
        B_tile = T.alloc_shared((block_K, block_N), T.float16)
        acc = T.alloc_fragment((block_M, block_N), T.float32)

        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
            T.copy(A[by * block_M, k * block_K], A_tile)
            T.copy(B[k * block_K, bx * block_N], B_tile)
            T.gemm(A_tile, B_tile, acc)
        T.copy(acc, C[by * block_M, bx * block_N])
    return C


def torch_with_gpu():
    """PyTorch, if it is installed and has a GPU to put tensors on."""
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    return torch if torch.cuda.is_available() else None


def main():
    A, B = np.random.default_rng(0).standard_normal((2, 256, 256)).astype(np.float16)
    # With no target named, NumPy arrays would get native code for the CPU.
    kernel = tilec.compile(matmul.get_tir(A, B), target="cuda")
    for name, used in kernel.resources.items():
        print(
            f"Compiled {name} for {kernel.target.name}: {used.registers} registers, {used.spilled_bytes} bytes spilled."
        )

    if torch := torch_with_gpu():
        print(f"Running it on {torch.cuda.get_device_name()}.")
        C = kernel(torch.from_numpy(A).cuda(), torch.from_numpy(B).cuda()).cpu().numpy()
    else:
        print("There is no GPU to use, so the simulator runs its PTX, checking for races, deadlocks and bad accesses.")
        C = kernel.simulate(A, B)

    expected = A.astype(np.float32) @ B.astype(np.float32)
    np.testing.assert_allclose(C, expected, rtol=2e-3, atol=2e-2)
    print(f"The result matches NumPy; the largest difference is {np.abs(C - expected).max():.3f}.")


if __name__ == "__main__":
    main()
