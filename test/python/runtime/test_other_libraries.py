"""Tensors of CuPy, JAX and NumPy, each in a process that cannot import PyTorch."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import sys
sys.modules["torch"] = None
import numpy, tilec
import tilec.language as T

@tilec.jit
def slowly_twice(x, delay=0):
    n = T.const("n")
    x: T.Tensor((n,), T.float32)
    y = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, 128)) as block:
        for i in T.Parallel(128):
            value = T.alloc_var(T.float32, init=x[block * 128 + i])
            for _ in T.serial(delay):
                value = T.sqrt(T.abs(value)) * 1e-30 + x[block * 128 + i]
            y[block * 128 + i] = 2 * value
    return y
"""


def run_without_torch(folder, body, needs="numpy", **environment):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"needs {needs}")
    (folder / "script.py").write_text(PRELUDE + textwrap.dedent(body))
    environment = {**os.environ, "TILEC_CACHE_DIR": str(folder), **environment}
    run = subprocess.run([sys.executable, folder / "script.py"], capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stderr


def test_numpy_arrays_give_numpy_results(tmp_path):
    body = """
        y = slowly_twice(numpy.arange(200, dtype="float32"))
        assert type(y) is numpy.ndarray and y.tolist() == list(range(0, 400, 2))
    """
    run_without_torch(tmp_path, body, TILEC_SIMULATE="1")


@pytest.mark.gpu
def test_a_call_joins_the_current_stream_of_cupy(tmp_path):
    body = """
        import cupy
        for start in (1, 5, 9):
            with cupy.cuda.Stream(non_blocking=True):
                x = cupy.arange(start, start + 1000, dtype="float32")
                # On another stream, the sum would run while the kernel is still in its loop.
                y = slowly_twice(x, delay=200_000) + 1
                assert type(y) is cupy.ndarray and y.get().tolist() == list(range(2 * start + 1, 2 * start + 2001, 2))
    """
    run_without_torch(tmp_path, body, "cupy")


@pytest.mark.gpu
def test_jax_sees_the_finished_result(tmp_path):
    body = """
        import jax, jax.numpy as jnp
        assert jax.default_backend() == "gpu"
        for start in (1, 5, 9):
            y = slowly_twice(jnp.arange(1000, dtype="float32") + start, delay=200_000) + 1
            assert isinstance(y, jax.Array) and y.tolist() == list(range(2 * start + 1, 2 * start + 2001, 2))
    """
    run_without_torch(tmp_path, body, "jax", XLA_PYTHON_CLIENT_PREALLOCATE="false")
