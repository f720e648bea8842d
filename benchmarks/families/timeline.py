"""What recording a timeline costs, and its share of busy matrix unit beside Nsight Compute's."""

import functools
import pickle
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torch

import tilec
from measure import device_seconds
from processes import rows_of
from sources import example
from tilec.profiler.timeline.recording import Recording, _built, instrumented
from tilec.profiler.timeline.timeline import Timeline

NEEDS_GPU = True
_METRIC = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active"
_WIDE = {"block_M": 192, "threads": 384}
_NCU, _PICTURED = "ncu", "attention 128"
# Each has an example, the shapes of its tensors, and its options.
KERNELS = {
    "GEMM 4096": ("gemm.matmul", [(4096, 4096)] * 2, {"dtype": "bfloat16"}),
    "GEMM 8192": ("gemm.matmul", [(8192, 8192)] * 2, {"dtype": "bfloat16"}),
    "GEMM, ping-pong": ("gemm.matmul", [(4096, 4096)] * 2, {"dtype": "bfloat16", "block_N": 128}),
    "attention 128": ("attention.attention", [(4, 4096, 16, 128)] * 3, {}),
    "causal attention 128": ("attention.attention", [(4, 4096, 16, 128)] * 3, {"causal": True}),
    "attention 64": ("attention.attention", [(4, 4096, 32, 64)] * 3, _WIDE),
}


def _kernel(name, target=None):
    """With a target, its tensors are empty and on the host."""
    path, shapes, options = KERNELS[name]
    module, function = path.split(".")
    function, make = (
        getattr(example(module), function),
        torch.empty if target else functools.partial(torch.randn, device="cuda"),
    )
    tensors = [make(shape, dtype=torch.bfloat16) for shape in shapes]
    program = function.get_tir(*tensors, **options)
    return tilec.compile(program, target=target, pass_configs=function.settings.pass_configs), tensors


def _counted_shares():
    """From the ordinary binaries, in a process of their own. Counters may need privileges."""
    if not shutil.which("ncu"):
        return dict.fromkeys(KERNELS, "no ncu")
    command = ["ncu", "--clock-control=none", "--profile-from-start=off", f"--metrics={_METRIC}"]
    command += [sys.executable, "-m", "families.timeline"]
    output = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    found = re.findall(rf"{re.escape(_METRIC)}\s+%\s+([\d.]+)", output)
    return dict(zip(KERNELS, map(float, found))) if len(found) == len(KERNELS) else dict.fromkeys(KERNELS, "ncu failed")


def adopt(kernel, recording):
    """Spares `kernel` the compiling of its binary that records, which another process has made."""
    _built[kernel] = {id(kernel.binary): recording}


def save(timelines, folder):
    for name, timeline in timelines.items() if folder else ():
        # To draw it again without a GPU.
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(Timeline(timeline.launches)))
        timeline.plot(folder / f"{name}.png")


def _build(name, target):
    kernel, _ = _kernel(name, target)
    return instrumented(kernel.binary, kernel.target)


def _measure(timelines, name, recording):
    kernel, tensors = _kernel(name)
    adopt(kernel, recording)
    calls = {"ordinary": kernel, "sampled": Recording(kernel), "every trip": Recording(kernel, every=1)}
    results = [call(*tensors) for call in calls.values()]
    if not all(torch.equal(results[0], each) for each in results):
        yield {"kernel": name, "error": "recording changes the result"}
        return
    seconds = device_seconds({key: functools.partial(call, *tensors) for key, call in calls.items()}, rounds=30)
    start = time.perf_counter()
    timeline = kernel.timeline(*tensors)
    print(f"\n{name}\n{timeline}", flush=True)
    if name == _PICTURED:
        timelines["timeline"] = timeline
    yield {
        "kernel": name,
        "us": seconds["ordinary"] * 1e6,
        "overhead, %": 100 * (seconds["sampled"] / seconds["ordinary"] - 1),
        "with every trip, %": 100 * (seconds["every trip"] / seconds["ordinary"] - 1),
        "host, s": time.perf_counter() - start,
        "notes": "; ".join(timeline.launches[0].notes),
        "matrix unit, %": 100 * timeline.launches[0].matrix_busy,
    }


def run(options):
    """Nsight Compute is slow to start, and `--only '^(?!ncu)'` leaves it out."""
    timelines, names = {}, [name for name in KERNELS if re.search(options.only, name)]
    rows = rows_of(_build, functools.partial(_measure, timelines), names)
    save(timelines, options.pictures)
    if not re.search(options.only, _NCU):
        return rows
    counted = _counted_shares()
    return [row | {"by ncu, %": counted[row["kernel"]]} for row in rows]


if __name__ == "__main__":
    for profiled, inputs in map(_kernel, KERNELS):
        # The first call also clears a workspace, which would count as a launch.
        profiled(*inputs)
        with torch.cuda.profiler.profile():
            profiled(*inputs)
            torch.cuda.synchronize()
