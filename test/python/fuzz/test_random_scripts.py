"""Random programs of memory order, overlap, large offsets and literals are right, and would show a fault if not."""

import importlib
import sys

import pytest

from fuzz.checking import SCRIPTS, Program, check, describe, try_seed, without_ptxas
from fuzz.reading import Meaningless
from runtime.programs import needs_cpu_backend
from tilec.analysis import effects
from tilec.backends.amd import assembler as amd_assembler
from tilec.language.values import literals
from tilec.plan import Variant
from tilec.runtime import variants
from tilec.transforms.memory import insert_barriers
from tilec.transforms.prepare import widen_offsets
from tilec.transforms.schedule import spare_tiles

pytestmark = needs_cpu_backend


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 100), marks=pytest.mark.full)], ids=["few", "many"])
@pytest.mark.parametrize("kind", SCRIPTS)
def test_scripts_give_their_sequential_reading(kind, seeds):
    # A grid of gemms takes several times as long as the others.
    for seed in seeds[:: 2 if kind in ("gemms", "waves") else 1]:
        program, _, failure = try_seed(seed, kind=kind)
        assert failure is None, describe(seed, program, failure)


@pytest.mark.parametrize("write", SCRIPTS.values())
def test_a_seed_always_gives_the_same_script(write):
    assert write(5).source() == write(5).source() != write(6).source()


def test_a_loop_whose_iterations_meet_through_two_arguments_has_no_meaning():
    source = """@T.prim_func
def main(X: T.Tensor((8,), "int32"), Y: T.Tensor((8,), "int32")):
    with T.Kernel(1, threads=32) as bx:
        for i in T.Parallel(8):
            Y[i] = X[i] + 1
def arguments():
    pool = np.arange(16, dtype="int32")
    return [pool[:8], pool[4:12]]
"""
    with pytest.raises(Meaningless):
        check(Program(source, "sm_80"))
    assert check(Program(source.replace("4:12", "0:8"), "sm_80")) is None


def _replace(monkeypatch, function, by):
    """In every module that uses the function. One that was imported later would keep the fault."""
    for backend in ("nvidia", "amd", "cpu"):
        importlib.import_module(f"tilec.backends.{backend}.pipeline")
    for module in [module for name, module in sys.modules.items() if name.startswith("tilec.")]:
        if vars(module).get(function.__name__) is function:
            monkeypatch.setattr(module, function.__name__, by)


def _global_memory_is_not_ordered(monkeypatch):
    conflicts = insert_barriers.Touch.conflicts
    monkeypatch.setattr(insert_barriers.Touch, "conflicts", lambda a, b: not a.is_global and conflicts(a, b))


def _a_view_is_another_tensor(monkeypatch):
    _replace(monkeypatch, effects.storage_of, lambda root: root)
    monkeypatch.setattr(insert_barriers, "_mark_exchanged", lambda kernel, hazards: None)


def _arguments_are_apart(monkeypatch):
    monkeypatch.setattr(variants, "variant_for_overlap", lambda signature, binding: Variant())


def _a_slot_is_released_without_a_fence(monkeypatch):
    monkeypatch.setattr(insert_barriers._Planner, "_fence_for_other_roles", lambda *arguments: None)


def _loads_pass_a_wait(monkeypatch):
    _replace(monkeypatch, effects.waits_for_others, lambda root: [])
    _replace(monkeypatch, effects.written_storage, lambda root: set())


def _offsets_stay_narrow(monkeypatch):
    monkeypatch.setattr(widen_offsets._Widener, "run", lambda self, function: None)


def _literals_keep_their_own_type(monkeypatch):
    monkeypatch.setattr(literals, "_for_arithmetic", lambda name, literal, other: None)


def _a_spare_tile_runs_its_epilogue(monkeypatch):
    add = spare_tiles.add_spare_tiles
    _replace(monkeypatch, add, lambda kernel, axis, epilogue: add(kernel, axis, []))


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "plant"),
    [
        ("hazards", _global_memory_is_not_ordered),
        ("views", _a_view_is_another_tensor),
        ("overlaps", _arguments_are_apart),
        ("rings", _a_slot_is_released_without_a_fence),
        ("flags", _loads_pass_a_wait),
        ("offsets", _offsets_stay_narrow),
        ("literals", _literals_keep_their_own_type),
        ("gemms", _a_spare_tile_runs_its_epilogue),
    ],
)
def test_a_planted_fault_is_caught(kind, plant, monkeypatch):
    with without_ptxas():
        with monkeypatch.context() as patches:
            plant(patches)
            failures = ((seed, try_seed(seed, kind=kind)[2]) for seed in range(60))
            seed, failure = next(((seed, failure) for seed, failure in failures if failure), (None, None))
        assert failure and failure.kind in ("wrong result", "RaceError", "MemoryAccessError"), failure
        assert try_seed(seed, kind=kind)[2] is None


def test_a_wave_goes_through_a_counted_barrier_together(monkeypatch):
    """An LLVM that knows no AMD chip would give the threads that copy, and those that do not, a barrier each."""
    monkeypatch.setattr(amd_assembler, "find_toolchain", lambda: None)
    source = """@T.prim_func
def main(
    n: T.int32,
    Table: T.Tensor((8,), 'int32'),
    X: T.Tensor((23, 24), 'float32'),
    Y: T.Tensor((23, 24), 'float32'),
):
    with T.Kernel(1, threads=256) as bx:
        s0 = T.alloc_shared((5, 24), 'float32')
        with T.ws(0):
            for k in T.Pipelined(2, num_stages=1):
                T.copy(Y[2 : 2 + 5, 0:24], s0)
                for i, j in T.Parallel(5, 24):
                    X[1 + Table[k] + 4 - i, j] += s0[i, j]
        T.clear(X[10 + n : 10 + n + 5, 0:24])
def arguments():
    rng = np.random.default_rng(0)
    pool = rng.integers(-9, 10, 1656).astype('float32')
    return [
        2,
        rng.integers(0, 4, 8).astype('int32'),
        np.lib.stride_tricks.as_strided(pool[24:], (23, 24), [24 * pool.itemsize, 1 * pool.itemsize]),
        np.lib.stride_tricks.as_strided(pool[0:], (23, 24), [24 * pool.itemsize, 1 * pool.itemsize]),
    ]
"""
    assert check(Program(source, "gfx1100")) is None


def test_a_loop_may_store_its_own_index_beside_a_load():
    """Such a value has no op that defines it."""
    source = """@T.prim_func
def main(Table: T.Tensor((8,), 'int32'), X: T.Tensor((12, 32), 'int32')):
    with T.Kernel(1, threads=64) as bx:
        for i, j in T.Parallel(8, 32):
            X[Table[1] + i, j] = i
def arguments():
    return [np.arange(8, dtype='int32'), np.full((12, 32), -1, 'int32')]
"""
    assert check(Program(source, "sm_90a")) is None


def test_a_condition_is_loaded_ahead_of_a_delayed_update():
    source = """@T.prim_func
def main(n: T.int32, Table: T.Tensor((8,), 'int32'), A: T.Tensor((256, 32), 'float16'), C: T.Tensor((128, 32))):
    with T.Kernel(1, threads=256) as bx:
        q, keys = T.alloc_shared((128, 16), 'float16'), T.alloc_shared((16, 16), 'float16')
        v, weights = T.alloc_shared((16, 32), 'float16'), T.alloc_fragment((128, 16), 'float16')
        acc, scores = T.alloc_fragment((128, 32), 'float32'), T.alloc_fragment((128, 16), 'float32')
        top, sign = T.alloc_fragment((128,), 'float32'), T.alloc_fragment((128,), 'float32')
        T.annotate_min_blocks_per_sm(1)
        T.clear(acc)
        T.fill(top, -7)
        T.copy(A[128:256, 0:16], q)
        for k in T.Pipelined(n, num_stages=2):
            T.copy(A[k * 16 : k * 16 + 16, :], v)
            T.copy(A[k * 16 : k * 16 + 16, 16:32], keys)
            T.gemm(q, keys, scores, transpose_B=True, clear_accum=True)
            T.reduce_max(scores, top, dim=1, clear=False)
            for i in T.Parallel(128):
                sign[i] = T.int32(top[i]) % 3 - 1
            for i, j in T.Parallel(128, 16):
                weights[i, j] = T.int32(scores[i, j] - top[i]) % 5 - 2
            T.gemm(weights, v, acc)
            if Table[k] > 1:
                for i, j in T.Parallel(128, 32):
                    acc[i, j] -= top[i]
            for i, j in T.Parallel(128, 32):
                acc[i, j] += sign[i]
            for i in T.Parallel(128):
                sign[i] = -sign[i]
        T.copy(acc, C)
def arguments():
    A = np.random.default_rng(0).integers(-3, 4, (256, 32)).astype('float16')
    return [5, np.array([3, 0, 2, 2, 1, 0, 0, 0], 'int32'), A, np.full((128, 32), np.nan, 'float32')]
"""
    assert check(Program(source, "sm_100a")) is None
