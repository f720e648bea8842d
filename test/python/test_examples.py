"""Each example against PyTorch, on shapes that its tiles do not divide."""

import importlib

import pytest

from harness import run

CASES = [
    ("attention", {"causal": False}),
    ("attention", {"causal": True}),
    ("attention", {"causal": True, "batch": 2, "q_len": 300, "heads": 1, "kv_heads": 1, "dim": 128}),
]


def case_name(value):
    return value if isinstance(value, str) else ",".join(f"{name}={item}" for name, item in value.items()) or "default"


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("sm_80", marks=pytest.mark.full)])
@pytest.mark.parametrize(("example", "options"), CASES, ids=case_name)
def test_example_matches_pytorch(example, options, target, monkeypatch):
    monkeypatch.setenv("TILEC_TARGET", target)
    importlib.import_module(example).check(run, **options)
