"""Runs libraries that were written on TileLang, unedited, and counts the kernels that compile and that are right.

    pip install --no-deps --target build/clients tile-kernels==1.0.0 flash-qla==0.1.3
    PYTHONPATH=build/clients python test/clients/run.py

It needs a Hopper GPU, or else simulates one. A kernel counts as right if every case that launches it passes.
"""

import argparse
import functools
import importlib
import multiprocessing
import os
import re
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

LIBRARIES = ("flash_qla", "tile_kernels")


class Verdict(NamedTuple):
    """What one case did with the kernels of its library, by name."""

    failure: str
    seconds: float
    compiled: set
    refused: set
    launched: set


def name_of(function):
    return f"{function.func.__module__}.{function.func.__name__}"


class Record:
    """Watches which jit functions give kernels, and which of those are launched."""

    def __init__(self):
        from tilec.runtime.jit import JITFunction
        from tilec.runtime.kernel import JITKernel

        self.compiled, self.refused, self.launched = set(), set(), set()
        make, launch, origins = JITFunction.__call__, JITKernel.__call__, {}

        def watched_make(function, *args, **kwargs):
            try:
                kernel = make(function, *args, **kwargs)
            except Exception:
                self.refused.add(name_of(function))
                raise
            self.compiled.add(origins.setdefault(kernel, name_of(function)))
            return kernel

        def watched_launch(kernel, *arguments):
            self.launched.add(origins[kernel])
            return launch(kernel, *arguments)

        JITFunction.__call__, JITKernel.__call__ = watched_make, watched_launch


@functools.cache
def set_up():
    # The libraries' references use torch.compile, which would only add time.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    import machine

    import tilec.compat

    machine.set_up()
    tilec.compat.install()
    return Record()


def run_case(library, name):
    import torch

    record = set_up()
    record.launched.clear()
    start, failure = time.time(), ""
    try:
        case = getattr(importlib.import_module(f"{library}_cases"), name)
        torch.manual_seed(0)
        case()
    except Exception:
        failure = traceback.format_exc(limit=-3)
    return Verdict(failure, time.time() - start, *map(set, (record.compiled, record.refused, record.launched)))


def kernels_of(library):
    """The jit functions of the modules that the library imports on Hopper."""
    from tilec.runtime.jit import JITFunction

    set_up()
    importlib.import_module(f"{library}_cases")
    modules = [module for name, module in sys.modules.items() if name.startswith(library)]
    return {name_of(each) for module in modules for each in vars(module).values() if isinstance(each, JITFunction)}


def cases_of(library):
    """Read from the text, since importing a library would tie this process to the GPU."""
    return re.findall(r"(?m)^def (check_\w+)", Path(__file__).with_name(f"{library}_cases.py").read_text())


def report(library, kernels, verdicts):
    """Prints the counts, and gives the kernels that are not known to be right."""
    compiled = {kernel for each in verdicts for kernel in each.compiled if kernel in kernels}
    compiled -= {kernel for each in verdicts for kernel in each.refused}
    right = compiled & {kernel for each in verdicts for kernel in each.launched}
    right -= {kernel for each in verdicts if each.failure for kernel in each.launched}
    print(f"{library}: of {len(kernels)} kernels, {len(compiled)} compile and {len(right)} match PyTorch")
    return kernels - right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run cases")
    options = parser.parse_args()
    cases = [(library, name) for library in LIBRARIES for name in cases_of(library)]
    cases = [case for case in cases if not options.words or any(word in case[1] for word in options.words)]

    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        names = {pool.submit(run_case, *case): case[1] for case in cases}
        kernels = {library: pool.submit(kernels_of, library) for library in LIBRARIES}
        verdicts = []
        for future in as_completed(names):
            verdicts.append(verdict := future.result())
            word = "FAILED" if verdict.failure else "passed"
            print(f"{word} {names[future]} in {verdict.seconds:.1f} s", verdict.failure, flush=True)
    missing = set().union(*(report(library, future.result(), verdicts) for library, future in kernels.items()))
    if not options.words:
        print(*(f"missing: {name}" for name in sorted(missing)), sep="\n")
    return int(any(each.failure for each in verdicts) or bool(missing and not options.words))


if __name__ == "__main__":
    sys.exit(main())
