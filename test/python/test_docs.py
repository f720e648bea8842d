"""Runs the Python blocks of the manual's pages, each page as one script, and checks its table of cards."""

import re
import runpy
from pathlib import Path

import pytest

import harness
from runtime.programs import needs_cpu_backend
from tilec.backends import all_targets

DOCS = Path(__file__).parents[2] / "docs"
NEEDS_A_DEVICE = [] if harness.ON_GPU else [needs_cpu_backend]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (DOCS / page).read_text())


@pytest.mark.parametrize(
    "page",
    [
        pytest.param("tutorial.md", marks=NEEDS_A_DEVICE),
        "debugging.md",
        pytest.param("faster.md", marks=pytest.mark.full),
        pytest.param("distributed.md", marks=pytest.mark.full),
        pytest.param("tuning.md", marks=[pytest.mark.full, *NEEDS_A_DEVICE]),
        pytest.param("deploying.md", marks=[pytest.mark.full, needs_cpu_backend]),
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


@pytest.mark.parametrize("target", [each for each in all_targets() if each.backend != "cpu"], ids=lambda t: t.name)
def test_every_gpu_has_the_card_that_the_manual_gives(target):
    card, table = target.card, (DOCS / "targets.md").read_text().split("## Cards")[1]
    teraflops = round(2 * card.engines.matrix * card.multiprocessors * card.megahertz / 1e6)
    cells = re.search(rf"`{target.name}`[^|\n]*\| (.*) \|", table)[1].split(" | ")
    assert cells == [card.name, *map(str, (card.multiprocessors, card.megahertz, teraflops, card.gigabytes_per_second))]
