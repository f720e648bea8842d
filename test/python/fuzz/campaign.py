"""Compiles and simulates random programs, and compares each with its sequential reading.

    python test/python/fuzz/campaign.py --programs 20000 --jobs 16 --results results.jsonl

Program `k` of a run has the seed `seed + k`, so `--programs 1 --seed S --kinds K` repeats one. A failing program is
printed at once.
"""

import argparse
import contextlib
import functools
import gc
import itertools
import json
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)
    # The workers use the cores. NumPy reads this when it is imported.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

import tilec
from fuzz.checking import Failure, Program, describe, shrink, try_seed, without_ptxas
from fuzz.workers import Lost, run_all

# How often each kind is drawn.
MIX = {
    "tiles": 2,
    "hazards": 4,
    "views": 2,
    "overlaps": 3,
    "rings": 2,
    "flags": 1,
    "offsets": 3,
    "literals": 3,
    "gemms": 2,
    "waves": 2,
}
# Rings need mbarriers.
_HOPPER_AND_LATER = ("sm_9", "sm_1", "compute_")


class Result(NamedTuple):
    program: Program
    features: Counter
    failure: Failure | None
    seconds: float


def _try(options, task, announce):
    (seed, kind), start = task, time.process_time()
    with contextlib.nullcontext() if options.ptxas else without_ptxas():
        program, features, failure = try_seed(seed, options.target, kind, announce)
        if failure and options.shrink:
            program, failure = shrink(program, failure)
    return Result(program, features, failure, time.process_time() - start)


def _tasks(options):
    """Yields a seed and a kind, until there are enough or time is up."""
    deadline, weights = time.monotonic() + options.seconds, [MIX[kind] for kind in options.kinds]
    seeds = range(options.seed, options.seed + options.programs)
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds):
        yield seed, random.Random(seed).choices(options.kinds, weights)[0]


def _parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=MIX, help="by default, all that the target can run")
    parser.add_argument("--target", help="compile every program for this target, and not for one of its own")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no program after this long")
    parser.add_argument("--timeout", type=float, default=60, help="the seconds after which a program counts as hung")
    parser.add_argument("--results", type=Path, help="add a line of JSON to this file as each program ends")
    parser.add_argument("--shown", type=int, default=3, help="how many failures of one sort are printed")
    parser.add_argument("--features", action="store_true", help="count the programs with each feature")
    parser.add_argument("--shrink", action="store_true", help="cut each failing program down before printing it")
    parser.add_argument("--ptxas", action="store_true", help="also assemble each program")
    options = parser.parse_args(arguments)
    has_rings = options.target is None or options.target.startswith(_HOPPER_AND_LATER)
    options.kinds = options.kinds or [kind for kind in MIX if kind != "rings" or has_rings]
    return options


def main(arguments=None):
    options = _parse(arguments)
    features, failures, programs, seconds = Counter(), Counter(), Counter(), Counter()
    finished = run_all(functools.partial(_try, options), _tasks(options), options.jobs, options.timeout)
    with open(options.results or os.devnull, "a", buffering=1) as log:
        for (seed, kind), result in finished:
            if isinstance(result, Lost):
                result = Result(
                    result.announced or Program("", ""), Counter(), Failure(result.reason, result.details), 0
                )
            program, failure = result.program, result.failure
            features.update(f"{kind}: {name}" for name in result.features)
            programs[kind], seconds[kind] = programs[kind] + 1, seconds[kind] + result.seconds
            record = {"seed": seed, "kind": kind, "target": program.target, "seconds": round(result.seconds, 3)}
            if failure:
                failures[sort := f"{kind}: {failure.kind}"] += 1
                record |= {"failure": failure.kind, "details": failure.details, "source": program.source}
                if failures[sort] <= options.shown:
                    print(describe(f"{seed} of {kind}", program, failure), flush=True)
            print(json.dumps(record), file=log)
    if options.features:
        print(*(f"{count:7} {name}" for name, count in sorted(features.items())), sep="\n")
    for kind, count in sorted(programs.items()):
        print(f"{count:7} {kind}, at {seconds[kind] / count:.2f} s of CPU each")
    print(f"{failures.total()} of {programs.total()} programs failed, in {seconds.total():.0f} s of CPU")
    print(*(f"{count:7} {sort}" for sort, count in failures.most_common()), sep="\n")
    return bool(failures)


if __name__ == "__main__":
    tilec.disable_cache()
    os.environ["TILEC_VERIFY_EACH"] = "1"
    # Frequent collections cost a tenth of the time.
    gc.freeze()
    gc.set_threshold(50_000)
    sys.exit(main())
