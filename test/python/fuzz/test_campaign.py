"""A campaign outlives the programs that end or hang their process, and keeps what it finds."""

import json
import os
import signal

import pytest

from fuzz import campaign, checking

# The workers are forked from a process that has PyTorch's threads, and use none of them.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def records_of(path, *arguments):
    has_failed = campaign.main(["--kinds", "literals", "--results", str(path), *arguments])
    records = sorted(map(json.loads, path.read_text().splitlines()), key=lambda record: record["seed"])
    assert has_failed == any("failure" in record for record in records)
    return records


@pytest.mark.parametrize(
    ("fault", "reason", "timeout"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "ended by SIGKILL", "60"),
        (lambda: checking.Failure("wrong result", ""), "wrong result", "60"),
        (lambda: 1 / 0, "fault of the fuzzer", "60"),
        pytest.param(signal.pause, "hung", "3", marks=pytest.mark.full),
    ],
)
def test_a_failing_program_is_recorded_and_the_rest_run(fault, reason, timeout, tmp_path, monkeypatch):
    bad = checking.SCRIPTS["literals"]("literals 1.0").source()
    monkeypatch.setattr(checking, "check", lambda program, _: fault() if program.source == bad else None)
    records = records_of(tmp_path / "results", "--programs", "5", "--jobs", "2", "--timeout", timeout)
    assert [record.get("failure") for record in records] == [None, reason, None, None, None]
    assert records[1]["source"] == bad


def test_no_program_starts_after_the_time_limit(tmp_path):
    assert records_of(tmp_path / "results", "--seconds", "0") == []
