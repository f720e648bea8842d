"""Compiles on all cores, while the one process that has the GPU measures."""

import contextlib
import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor

import tilec.compiler  # noqa: F401
from tilec.runtime.devices import backend_module, choose_target


def _leave_gpu():
    """A fork cannot use the driver that its parent has started, so it compiles as a machine without a GPU does."""
    backend_module("nvidia", "launcher").current_device = lambda: None
    os.nice(10)


@contextlib.contextmanager
def compilers(most):
    """A pool of forks, which have nothing left to import. They must name their target."""
    count = min(most, len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _leave_gpu) as pool:
        yield pool


def reported(name, rows):
    """Prints each of a generator's rows as it comes. A failure is a row, and does not cost the other kernels theirs."""
    try:
        for row in rows:
            cells = (
                f"{key}: {value:.4g}" if isinstance(value, float) else f"{key}: {value}" for key, value in row.items()
            )
            print(*cells, sep="; ", flush=True)
            yield row
    except Exception as error:
        traceback.print_exc()
        yield {"kernel": name, "error": type(error).__name__}


def rows_of(build, measure, names):
    """Calls `build(name, target)` in the pool, and then here `measure(name, built)`, which yields rows."""

    def rows(name):
        yield from measure(name, jobs[name].result())

    target = choose_target(None).name
    with compilers(max(len(names), 1)) as pool:
        jobs = {name: pool.submit(build, name, target) for name in names}
        return [row for name in names for row in reported(name, rows(name))]
