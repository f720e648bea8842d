"""Loads the kernels of examples/, for tilec or, with nothing changed but the package's name, for TileLang."""

import functools
import importlib
import importlib.util
import re
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
COMPILERS = ["tilec", *(["tilelang"] if importlib.util.find_spec("tilelang") else [])]


@functools.cache
def _tilelang_folder():
    folder, names = tempfile.TemporaryDirectory(), "|".join(path.stem for path in EXAMPLES.glob("*.py"))
    for path in EXAMPLES.glob("*.py"):
        text = re.sub(rf"(?m)^from ({names}) import", r"from tilelang_\1 import", path.read_text())
        Path(folder.name, f"tilelang_{path.name}").write_text(re.sub(r"\btilec\b", "tilelang", text))
    return folder


def example(name, compiler="tilec"):
    """A module of examples/."""
    folder = str(EXAMPLES) if compiler == "tilec" else _tilelang_folder().name
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name if compiler == "tilec" else f"tilelang_{name}")


def compile_example(path, compiler, arguments, options, flipped=()):
    """The kernel object for `path`, such as "gemm.matmul"."""
    module, name = path.split(".")
    function = getattr(example(module, compiler), name)
    if flipped:
        import tilec

        configs = {**(function.settings.pass_configs or {}), "tilec.disable": set(flipped)}
        function = tilec.jit(function.func, pass_configs=configs)
    if "dtype" in options:
        options = {**options, "dtype": getattr(importlib.import_module(f"{compiler}.language"), options["dtype"])}
    return function.compile(*arguments, **options)
