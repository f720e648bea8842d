"""Runs the Python blocks of the manual's pages, each page as one script."""

import re
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (DOCS / page).read_text())


@pytest.mark.parametrize(
    "page",
    [
        "tutorial.md",
        "debugging.md",
        *(pytest.param(page, marks=pytest.mark.full) for page in ("tuning.md", "deploying.md")),
    ],
)
def test_a_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("TILEC_TARGET", raising=False)
    monkeypatch.chdir(tmp_path)
    assert blocks(page, "python")
    (tmp_path / "script.py").write_text("\n".join(blocks(page, "python")))
    runpy.run_path(str(tmp_path / "script.py"))
    printed = capsys.readouterr().out
    for line in "".join(blocks(page, "text")).splitlines():
        assert line in printed
