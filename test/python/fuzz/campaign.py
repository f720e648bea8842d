"""Compiles and simulates random tile programs, and compares each with its sequential reading.

    python test/python/fuzz/campaign.py --programs 2000 --seed 0

Program `k` of a run has the seed `seed + k`, so `--programs 1 --seed S` repeats one. A failing program is printed.
"""

import argparse
import ast
import contextlib
import gc
import itertools
import linecache
import os
import sys
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

import tilec
import tilec.language as T
from tilec.backends.nvidia import assembler
from tilec.plan import KernelResources

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)

from fuzz.draft import INPUT_BOUND
from fuzz.reading import Meaningless, parameters_of, read_sequentially
from fuzz.statements import write_program

# Integer outputs start with this value, and the others with NaN.
_POISON = -101
_file_numbers = itertools.count()


class Program(NamedTuple):
    source: str
    target: str
    n: int


class Failure(NamedTuple):
    """Failures of one `kind` probably have one cause."""

    kind: str
    details: str


class TooLarge(Exception):
    """The program needs more shared memory than the target has, which is a fair reason to refuse it."""


def _initial_tensors(source):
    tensors = {}
    for name, (shape, dtype) in parameters_of(source).items():
        if name.startswith("out"):
            tensors[name] = np.full(shape, _POISON if dtype.startswith("int") else np.nan, dtype=np.float64)
        else:
            generator = np.random.default_rng(list(name.encode()))
            tensors[name] = generator.integers(-INPUT_BOUND, INPUT_BOUND + 1, shape).astype(np.float64)
    return tensors


def compile_program(program):
    file, names = f"<random program {next(_file_numbers)}>", {"T": T}
    linecache.cache[file] = (len(program.source), None, program.source.splitlines(keepends=True), file)
    exec(compile(program.source, file, "exec"), names)
    return tilec.compile(names["main"], target=program.target)


def check(program):
    """How the compiled program differs from its reading, if it does. It may raise `Meaningless` or `TooLarge`."""
    initial = _initial_tensors(program.source)
    expected = read_sequentially(program.source, initial, program.n)
    dtypes = {name: getattr(torch, dtype) for name, (_, dtype) in parameters_of(program.source).items()}
    tensors = {name: torch.tensor(values).to(dtypes[name]) for name, values in initial.items()}
    try:
        compile_program(program).simulate(program.n, *tensors.values())
    except tilec.CompileError as error:
        if "bytes of shared memory, and" in str(error):
            raise TooLarge from None
        return Failure(f"refused: {''.join(filter(str.isalpha, error.message))[:24]}", str(error))
    except tilec.SimulationError as error:
        return Failure(type(error).__name__, str(error))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(f"internal error in {place.name}", traceback.format_exc(-4))
    for name, tensor in tensors.items():
        got, wanted = tensor.double().numpy(), expected[name]
        if len(wrong := np.argwhere((got != wanted) & ~(np.isnan(got) & np.isnan(wanted)))):
            at = tuple(wrong[0].tolist())
            return Failure("wrong result", f"{name}{list(at)} is {got[at]}, not {wanted[at]}; {len(wrong)} are wrong")
    return None


def _smaller_sources(source):
    """The source with one statement removed or replaced by its body, last first, and without unused parameters."""

    def places(tree):
        lists = [getattr(node, part, None) for node in ast.walk(tree.body[0].body[0]) for part in ("body", "orelse")]
        found = [(block, k) for block in lists if isinstance(block, list) for k in range(len(block))]
        return sorted(found, key=lambda place: -place[0][place[1]].lineno)

    for number, unwraps in itertools.product(range(len(places(ast.parse(source)))), (False, True)):
        tree = ast.parse(source)
        block, position = places(tree)[number]
        if isinstance(block[position], ast.If) if unwraps else len(block) > 1:
            block[position : position + 1] = block[position].body if unwraps else []
            used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {"n"}
            tree.body[0].args.args = [argument for argument in tree.body[0].args.args if argument.arg in used]
            yield number, ast.unparse(tree) + "\n"


def shrink(program, failure):
    """A smaller program that fails in the same way."""
    tried = 0
    while True:
        for number, source in _smaller_sources(program.source):
            if number < tried or ("tx" in source and "tx =" not in source):
                continue
            with contextlib.suppress(Meaningless, TooLarge, NameError, KeyError):
                found = check(program._replace(source=source))
                if found is not None and found.kind == failure.kind:
                    program, failure, tried = program._replace(source=source), found, number
                    break
        else:
            return program, failure


def try_seed(seed, target=None):
    """The first program of a seed that is meaningful and fits, its features, and its failure if any."""
    features = Counter()
    for attempt in itertools.count():
        draft = write_program(f"{seed}.{attempt}")
        program = Program(draft.source(), target or draft.target, draft.n)
        try:
            failure = check(program)
        except (Meaningless, TooLarge) as reason:
            features[f"redrawn: {type(reason).__name__}"] = 1
        else:
            return program, features + Counter(set(draft.features)), failure


@contextlib.contextmanager
def without_ptxas():
    """The simulator runs PTX, so a long run can save the assembler's time."""
    with (
        mock.patch.object(assembler, "_run_ptxas", return_value=(b"", "")),
        mock.patch.object(assembler, "_resources", return_value=KernelResources(0, 0, 0)),
    ):
        yield


def describe(seed, program, failure):
    return f"# seed {seed}, {program.target}, n = {program.n}: {failure.kind}\n{program.source}{failure.details}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", help="compile every program for this target, and not for one of its own")
    parser.add_argument("--shrink", action="store_true", help="cut each failing program down before printing it")
    parser.add_argument("--ptxas", action="store_true", help="also assemble each program")
    arguments = parser.parse_args()
    tilec.disable_cache()
    os.environ["TILEC_VERIFY_EACH"] = "1"
    torch.set_num_threads(1)
    # Otherwise the collector spends much of the run on what PyTorch has imported.
    gc.freeze()
    features, failures, start = Counter(), Counter(), time.process_time()
    with contextlib.nullcontext() if arguments.ptxas else without_ptxas():
        for seed in range(arguments.seed, arguments.seed + arguments.programs):
            program, used, failure = try_seed(seed, arguments.target)
            features += used
            if failure is not None:
                failures[failure.kind] += 1
                print(
                    describe(seed, *(shrink(program, failure) if arguments.shrink else (program, failure))), flush=True
                )
    print("Programs with each feature:", *(f"{count:7} {name}" for name, count in sorted(features.items())), sep="\n")
    print(f"{failures.total()} of {arguments.programs} programs failed, in {time.process_time() - start:.0f} s of CPU")
    print(*(f"{count:7} {kind}" for kind, count in failures.most_common()), sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
