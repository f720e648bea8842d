"""Prepares several measurements on as many cores, and then makes them one at a time."""

import multiprocessing
import traceback
from concurrent.futures import ProcessPoolExecutor

_shared = {}


def gpu_lock():
    """For a preparation that times something itself."""
    return _shared["lock"]


def _keep(lock, barrier):
    _shared.update(lock=lock, barrier=barrier)


def _rows_of(prepare, name):
    try:
        try:
            measure = prepare(name)
        finally:
            _shared["barrier"].wait()
        with gpu_lock():
            return list(measure())
    except Exception as error:
        traceback.print_exc()
        return [{"kernel": name, "error": type(error).__name__}]


def rows_of(prepare, names):
    """Calls `prepare(name)` in a process for each. That gives a function, which gets the GPU alone and yields rows."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "tilec.compiler"])
    shared = context.Lock(), context.Barrier(len(names))
    with ProcessPoolExecutor(len(names), context, _keep, shared) as pool:
        jobs = [pool.submit(_rows_of, prepare, name) for name in names]
    return [row for job in jobs for row in job.result()]
