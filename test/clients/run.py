"""Runs libraries that were written on TileLang, unedited, and counts the kernels that compile and that are right.

    pip install --no-deps --target build/clients tile-kernels==1.0.0 flash-qla==0.1.3
    PYTHONPATH=build/clients python test/clients/run.py [names of cases]

It needs a Hopper GPU, or else simulates one. A kernel counts as right if every case that launches it passes.
"""

import os
import sys
import time
import traceback
from collections import defaultdict

import torch

import tilec.compat
from tilec.runtime.jit import JITFunction
from tilec.runtime.kernel import JITKernel

LIBRARIES = ("tile_kernels", "flash_qla")


def name_of(function):
    return f"{function.func.__module__.partition('.')[0]}.{function.func.__name__}"


class Record:
    """Watches which jit functions give kernels, and which of those a case launches."""

    def __init__(self):
        self.compiled, self.refused, self.launched = set(), set(), set()
        make, launch, origins = JITFunction.__call__, JITKernel.launch, {}

        def watched_make(function, *args, **kwargs):
            try:
                kernel = make(function, *args, **kwargs)
            except Exception:
                self.refused.add(name_of(function))
                raise
            self.compiled.add(origins.setdefault(kernel, name_of(function)))
            return kernel

        def watched_launch(kernel, arguments):
            self.launched.add(origins[kernel])
            return launch(kernel, arguments)

        JITFunction.__call__, JITKernel.launch = watched_make, watched_launch


def main(wanted):
    # The libraries' references use torch.compile, which would only add time.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    import machine

    machine.set_up()
    tilec.compat.install()
    import flash_qla_cases
    import tile_kernels_cases

    record, verdicts = Record(), defaultdict(list)
    for name, case in {**vars(tile_kernels_cases), **vars(flash_qla_cases)}.items():
        if not name.startswith("check_") or (wanted and not any(word in name for word in wanted)):
            continue
        torch.manual_seed(0)
        record.launched.clear()
        start, failure = time.time(), None
        try:
            case()
        except Exception:
            failure = traceback.format_exc(limit=-3)
        print(f"{'FAILED' if failure else 'passed'} {name} in {time.time() - start:.1f} s", failure or "", flush=True)
        for kernel in record.launched:
            verdicts[kernel].append(not failure)

    modules = [module for name, module in sys.modules.items() if name.startswith(LIBRARIES)]
    kernels = {name_of(each) for module in modules for each in vars(module).values() if isinstance(each, JITFunction)}
    compiled = record.compiled - record.refused
    right = {kernel for kernel in compiled if verdicts[kernel] and all(verdicts[kernel])}
    for library in LIBRARIES:
        counts = [sum(name.startswith(library) for name in group) for group in (kernels, compiled, right)]
        print("{}: of {} kernels, {} compile and {} match PyTorch".format(library, *counts))
    if not wanted:
        print(*(f"missing: {name}" for name in sorted(kernels - right)), sep="\n")
    return int(not all(map(all, verdicts.values())) or bool(record.refused) or (not wanted and right != kernels))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
