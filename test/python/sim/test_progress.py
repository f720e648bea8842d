"""The progress bar of a long simulation."""

import io
import sys

import numpy as np
import pytest

from sim.launching import run
from tilec.sim.machine import scheduler


@pytest.mark.parametrize(
    ("is_terminal", "setting", "is_long", "shown"),
    [(True, "", True, True), (False, "", True, False), (True, "0", True, False), (True, "", False, False)],
)
def test_only_a_long_run_on_a_terminal_shows_progress(is_terminal, setting, is_long, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TILEC_PROGRESS", setting)
    monkeypatch.setattr(scheduler, "_SECONDS_BEFORE_PROGRESS", 0 if is_long else 3600)
    run("", {"data": np.zeros(1, np.int32)}, grid=3)
    text = stream.getvalue()
    assert ("simulating test" in text and "0/3" in text) if shown else not text
