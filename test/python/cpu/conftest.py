"""Every test here compiles for the CPU."""

import pytest

from tilec.backends.cpu import host


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    if not host.is_built():
        pytest.skip("tilec was built with TILEC_CPU_BACKEND=OFF")
    monkeypatch.setenv("TILEC_TARGET", "cpu")
    monkeypatch.delenv("TILEC_SIMULATE", raising=False)
