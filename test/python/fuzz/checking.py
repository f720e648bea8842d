"""Compiles and simulates a random program, and compares it with its sequential reading."""

import ast
import contextlib
import itertools
import linecache
import re
import traceback
from collections import Counter
from typing import NamedTuple
from unittest import mock

import ml_dtypes  # noqa: F401 (gives NumPy the names of the narrow floats)
import numpy as np

import tilec
import tilec.language as T
from fuzz.draft import INPUT_BOUND
from fuzz.gemm_loops import write_gemms, write_waves
from fuzz.hazards import write_flags, write_hazards, write_overlaps, write_views
from fuzz.literals import write_literals
from fuzz.memory_reading import read_script
from fuzz.offsets import write_offsets
from fuzz.reading import Meaningless, parameters_of, read_sequentially
from fuzz.rings import write_ring
from fuzz.statements import write_program
from tilec.backends.nvidia import assembler
from tilec.backends.nvidia.target import NvidiaTarget
from tilec.plan import KernelResources
from tilec.transforms.schedule.policies import plan_work, waves

# The writers of programs that come with their own arguments.
SCRIPTS = {
    "hazards": write_hazards,
    "views": write_views,
    "overlaps": write_overlaps,
    "rings": write_ring,
    "flags": write_flags,
    "offsets": write_offsets,
    "literals": write_literals,
    "gemms": write_gemms,
    "waves": write_waves,
}
# What each fast path leaves in the code, or in the names of the shared buffers.
_TRACES = {
    "tensor memory": r"tcgen05\.mma",
    "pairs of blocks": r"cta_group::2",
    "launch control": r"try_cancel",
    "multicast": r"multicast::cluster",
    "a split loop": r"'parts arrived'",
    "turns": r"bar\.arrive",
    "a lead": r"\.handed'",
    "teams": r"'teams'",
    "a correction role": r"\.passed'",
    "accesses of 32 bytes": r"global\S*\.(v8|v4\.\w64)",
    "waves in ping-pong": r"s\.setprio",
    "loads straight to LDS": r"load\.(to\.)?lds",
    "transposing reads": r"ds\.read\.tr",
    "32x32 MFMA": r"mfma\.\w+\.32x32",
}
# Integer outputs start with this value, and the others with NaN.
_POISON = -101
# Of a larger tensor, only the `ROWS` that its script lists are compared.
_HUGE_BYTES = 1 << 28
_file_numbers = itertools.count()


class Program(NamedTuple):
    """`n` is the scalar argument of a tile program. A script has none, and makes its own arguments."""

    source: str
    target: str
    n: int | None = None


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


def _names_of(program):
    file, names = f"<random program {next(_file_numbers)}>", {"T": T, "np": np}
    linecache.cache[file] = (len(program.source), None, program.source.splitlines(keepends=True), file)
    exec(compile(program.source, file, "exec"), names)
    return names


def compile_program(program):
    return tilec.compile(_names_of(program)["main"], target=program.target)


def _reading(program):
    """What each tensor must hold in the end, in the order of the parameters."""
    if program.n is None:
        return [each for each in read_script(program.source) if isinstance(each, np.ndarray)]
    return list(read_sequentially(program.source, _initial_tensors(program.source), program.n).values())


def _simulated(program, names, features):
    """What each tensor holds in the end, by name."""
    if program.n is None:
        arguments = names["arguments"]()
    else:
        dtypes = [dtype for _, dtype in parameters_of(program.source).values()]
        arguments = [program.n, *map(np.ndarray.astype, _initial_tensors(program.source).values(), dtypes)]
    kernel = tilec.compile(names["main"], target=program.target)
    kernel.simulate(*arguments)
    if program.target != "cpu":
        code = kernel.asm["llir" if program.target.startswith("gfx") else "ptx"] + str(kernel.binary.launches)
        features.update(f"compiled with {name}" for name, trace in _TRACES.items() if re.search(trace, code))
    return {each.name: value for each, value in zip(kernel.params, arguments) if each.kind == "tensor"}


@contextlib.contextmanager
def _chip_of(program):
    """A program may ask for so few multiprocessors that its grid counts as large, and for cheap splits and pairs."""
    with contextlib.ExitStack() as stack:
        if count := re.search(r"MULTIPROCESSORS = (\d+)", program.source):
            stack.enter_context(
                mock.patch.multiple(NvidiaTarget, multiprocessors=int(count[1]), fewest_tiles_to_pair=8)
            )
            stack.enter_context(mock.patch.multiple(waves, _HANDSHAKE=0, CACHE_RATE=1e4, LEAST_SHARING_GAIN=1))
            stack.enter_context(mock.patch.multiple(plan_work, LEAST_SHARING_GAIN=1, _LEAST_LOADING=0))
        yield


def check(program, features=None):
    with _chip_of(program):
        return _check(program, features)


def _check(program, features=None):
    """How the compiled program differs from its reading, if it does. It may raise `Meaningless` or `TooLarge`.

    The fast paths that it was given are added to `features`.
    """
    expected = _reading(program)
    try:
        tensors = _simulated(program, names := _names_of(program), set() if features is None else features)
    except tilec.CompileError as error:
        if "bytes of shared memory, and" in str(error):
            raise TooLarge from None
        return Failure(f"refused: {''.join(filter(str.isalpha, error.message))[:24]}", str(error))
    except tilec.SimulationError as error:
        return Failure(type(error).__name__, str(error))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(f"internal error in {place.name}", traceback.format_exc(-4))
    for (name, got), wanted in zip(tensors.items(), expected, strict=True):
        if got.nbytes > _HUGE_BYTES:
            got, wanted = (each.reshape(-1, names["WIDTH"])[names["ROWS"]] for each in (got, wanted))
        got = got.astype(wanted.dtype)
        if (wrong := (got != wanted) & ((got == got) | (wanted == wanted))).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return Failure("wrong result", f"{name}{list(at)} is {got[at]}, not {wanted[at]}; {wrong.sum()} are wrong")
    return None


def _smaller_sources(source):
    """The source with one statement removed or replaced by its body, last first.

    A tile program also loses its unused parameters.
    """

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
            if len(tree.body) == 1:
                tree.body[0].args.args = [argument for argument in tree.body[0].args.args if argument.arg in used]
            yield number, ast.unparse(tree) + "\n"


def shrink(program, failure):
    """A smaller program that fails in the same way."""
    # Without one of its waits a program has no meaning, and `expect` would not follow a change.
    if not program.source.startswith("@T.prim_func") or "def meaning" in program.source:
        return program, failure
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


def try_seed(seed, target=None, kind="tiles", announce=lambda program: None):
    """The first program of a seed that is meaningful and fits, its features, and its failure if any."""
    features = Counter()
    for attempt in itertools.count():
        if kind == "tiles":
            draft = write_program(f"{seed}.{attempt}")
            program = Program(draft.source(), target or draft.target, draft.n)
        else:
            draft = SCRIPTS[kind](f"{kind} {seed}.{attempt}", target)
            program = Program(draft.source(), draft.target)
        announce(program)
        try:
            failure = check(program, features)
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
    scalar = "" if program.n is None else f", n = {program.n}"
    return f"# seed {seed}, {program.target}{scalar}: {failure.kind}\n{program.source}{failure.details}\n"
