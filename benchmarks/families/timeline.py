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

from measure import device_seconds
from processes import rows_of
from sources import example
from tilec.profiler.timeline.recording import Recording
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


def _kernel(name):
    path, shapes, options = KERNELS[name]
    module, function = path.split(".")
    tensors = [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]
    return getattr(example(module), function).compile(*tensors, **options), tensors


def _counted_shares():
    """From the ordinary binaries, in a process of their own. Counters may need privileges."""
    if not shutil.which("ncu"):
        return dict.fromkeys(KERNELS, "no ncu")
    command = ["ncu", "--clock-control=none", "--profile-from-start=off", f"--metrics={_METRIC}"]
    command += [sys.executable, "-m", "families.timeline"]
    output = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    found = re.findall(rf"{re.escape(_METRIC)}\s+%\s+([\d.]+)", output)
    return dict(zip(KERNELS, map(float, found))) if len(found) == len(KERNELS) else dict.fromkeys(KERNELS, "ncu failed")


def _prepare(pictures, name):
    if name == _NCU:
        counted = _counted_shares()
        return lambda: [counted]
    kernel, tensors = _kernel(name)
    calls = {"ordinary": kernel, "sampled": Recording(kernel), "every trip": Recording(kernel, every=1)}
    results = [call(*tensors) for call in calls.values()]
    if pictures:
        import matplotlib.figure  # noqa: F401

    def measure():
        if not all(torch.equal(results[0], each) for each in results):
            yield {"kernel": name, "error": "recording changes the result"}
            return
        seconds = device_seconds({key: functools.partial(call, *tensors) for key, call in calls.items()}, rounds=30)
        start = time.perf_counter()
        timeline = kernel.timeline(*tensors)
        print(f"{name}\n{timeline}\n", flush=True)
        taken = time.perf_counter() - start
        if pictures and name == _PICTURED:
            timeline.plot(pictures / "timeline.png")
            # To draw it again without a GPU.
            (pictures / "timeline.pickle").write_bytes(pickle.dumps(Timeline(timeline.launches)))
        yield {
            "kernel": name,
            "us": seconds["ordinary"] * 1e6,
            "overhead, %": 100 * (seconds["sampled"] / seconds["ordinary"] - 1),
            "with every trip, %": 100 * (seconds["every trip"] / seconds["ordinary"] - 1),
            "host, s": taken,
            "notes": "; ".join(timeline.launches[0].notes),
            "matrix unit, %": 100 * timeline.launches[0].matrix_busy,
        }

    return measure


def run(options):
    *rows, counted = rows_of(functools.partial(_prepare, options.pictures), [*KERNELS, _NCU])
    return [row | {"by ncu, %": counted.get(row["kernel"], "ncu failed")} for row in rows]


if __name__ == "__main__":
    for profiled, inputs in map(_kernel, KERNELS):
        # The first call also clears a workspace, which would count as a launch.
        profiled(*inputs)
        with torch.cuda.profiler.profile():
            profiled(*inputs)
            torch.cuda.synchronize()
