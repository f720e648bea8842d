"""What a step of the main loop holds, beside the peers' with the same tiles. These are counts, and nothing is run."""

import math
import re
import subprocess
import tempfile
from pathlib import Path

import torch

import cutlass_loops
import tilec
import tilec.language as T
from machine_loops import main_loop, mnemonic
from sources import example
from tilec.backends import resolve_target
from tilec.backends.amd.toolchain import find_toolchain
from tilec.backends.nvidia.toolkit import disassemble

NEEDS_GPU = False

SIZE, THREADS = 4096, 256
# For each target and kernel: the tile's M, N and K, and the stages. Attention's K is its head.
SHAPES = {
    "sm_100a": {"gemm": ((128, 256, 64), 4), "attention": ((128, 128, 128), 2)},
    "sm_120a": {"gemm": ((128, 128, 64), 3), "attention": ((128, 64, 128), 2)},
    **{
        chip: {"gemm": ((128, 128, 64), 2), "attention": ((128, 64, 128), 2)}
        for chip in ("gfx942", "gfx950", "gfx1201")
    },
}
MATRIX = r"UTC\w*MMA|HMMA|v_mfma|v_wmma"
EXPONENTIAL = r"MUFU\.EX2|v_exp_f32"
STORE_TO_TMEM = "STTM"
WAIT = r"BAR|DEPBAR|SYNCS\.PHASECHK|s_waitcnt|s_wait_\w+cnt|s_barrier(_wait)?$"
ITERATIONS = 20


def with_tilec(name, target, size, tile, stages, threads):
    (m, n, k), function = tile, getattr(example(name), "matmul" if name == "gemm" else name)
    options = {"dtype": T.bfloat16, "block_M": m, "block_N": n, "stages": stages, "threads": threads}
    if name == "gemm":
        program = function.get_tir(*torch.empty(2, size, size, dtype=torch.bfloat16), block_K=k, **options)
    else:
        program = function.get_tir(*torch.empty(3, 16, size, 1, k, dtype=torch.bfloat16), **options)
    return tilec.compile(program, target=target, pass_configs=function.settings.pass_configs).asm


def count(loop, pattern):
    return sum(bool(re.match(pattern, mnemonic(each))) for each in loop)


def steps_in(loop, name, tile, warps):
    """Assemblers unroll loops, so this goes by the products that a trip makes."""
    (m, n, k), names = tile, [mnemonic(each) for each in loop if re.match(MATRIX, mnemonic(each))]
    if names[0].startswith("UTC"):
        # One thread issues an instruction for each 16 along a gemm's K.
        return len(names) * 16 / (k if name == "gemm" else k + n)
    shapes = (re.search(r"(\d+)x(\d+)x(\d+)|HMMA\.(16)(8)(16)", each).groups() for each in names)
    products = sum(math.prod(int(extent) for extent in shape if extent) for shape in shapes)
    return products * warps / (m * n * k * (1 if name == "gemm" else 2))


def resources(asm):
    """A thread's registers, and its bytes in memory."""
    if "amdgcn" in asm:
        return [
            int(re.search(rf"\.{key}: +(\d+)", asm["amdgcn"])[1])
            for key in ("vgpr_count", "private_segment_fixed_size")
        ]
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(asm["cubin"])
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return list(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))


def cycles(loop, target):
    flags = "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={target.name}", f"-iterations={ITERATIONS}"
    # One wave alone waits for no other, yet each half of RDNA4's barrier would count for up to 2000 cycles.
    lines = [each for each in loop if not each.startswith(("s_barrier_signal", "s_barrier_wait"))]
    report = find_toolchain().run("llvm-mca", *flags, text="\n".join(lines))
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / ITERATIONS


def counts_of(asm, name, target, tile):
    assembly = asm["amdgcn"] if "amdgcn" in asm else disassemble(asm["cubin"])
    loop = main_loop(assembly, MATRIX)
    parts = [(loop, steps := steps_in(loop, name, tile, THREADS // target.warp_size))]
    if name == "attention" and not count(loop, EXPONENTIAL):
        # Another role has the softmax. A thread takes an exponential for each of its scores, and a few for its rows.
        softmax = main_loop(assembly, EXPONENTIAL)
        parts.append((softmax, count(softmax, EXPONENTIAL) * THREADS // (tile[0] * tile[1])))
        # And a third may rescale the sums. It has fewer threads, so it counts in that proportion.
        if correction := main_loop(assembly, STORE_TO_TMEM, without=EXPONENTIAL):
            products = count(correction, "FMUL") + count(correction, "FMUL2")
            parts.append((correction, products * THREADS / (tile[0] * tile[2])))
    matrix, waits, every = (sum(count(part, each) / n for part, n in parts) for each in (MATRIX, WAIT, ""))
    registers, spilled = resources(asm)
    row = {"matrix": matrix, "other": every - matrix, "other / matrix": every / matrix - 1, "waits": waits}
    row |= {"registers": registers, "spilled bytes": spilled}
    return row | ({"llvm-mca cycles": round(cycles(loop, target) / steps)} if "amdgcn" in asm else {})


def run(options):
    from triton_loops import compiled as with_triton

    if not (has_cutlass := cutlass_loops.is_available()):
        print(f"CUTLASS is skipped, since it needs {cutlass_loops.NEEDS}")
    for target in map(resolve_target, SHAPES):
        if target.backend == "amd" and find_toolchain() is None:
            print(f"{target.name} is skipped, since it needs LLVM")
            continue
        for name, (tile, stages) in SHAPES[target.name].items():
            builders = {"tilec": with_tilec, "Triton": with_triton}
            if has_cutlass and (name, target.backend) == ("gemm", "nvidia"):
                builders["CUTLASS"] = cutlass_loops.compiled
            for compiler, build in builders.items():
                counts = counts_of(build(name, target, SIZE, tile, stages, THREADS), name, target, tile)
                yield {"target": target.name, "kernel": name, "tile": "x".join(map(str, tile)), "by": compiler} | counts
