"""public_names.txt lists what users may rely on. A name joins it on purpose, and never leaves."""

import importlib
import re
from pathlib import Path

import pytest

LISTED = re.findall(r"(?m)^(\S+):(.*(?:\n .*)*)", Path(__file__).with_name("public_names.txt").read_text())


@pytest.mark.parametrize(("name", "names"), LISTED, ids=[name for name, _ in LISTED])
def test_a_public_module_exports_its_listed_names(name, names):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(names.split())
    assert all(hasattr(module, each) for each in module.__all__)
