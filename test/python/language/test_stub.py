"""The stub from which editors take the language's signatures and docstrings."""

import runpy
from pathlib import Path


def test_the_stub_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "generate_stub.py"))
    assert generator["STUB"].read_text() == generator["stub"](), "run tools/generate_stub.py"
