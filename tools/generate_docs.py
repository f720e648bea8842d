"""Writes docs/dialect.md from the ODS records, and the table of passes in docs/tilec-opt.md from the pipeline."""

import re
import subprocess
import sysconfig
from pathlib import Path

from tilec.backends import resolve_target

ROOT = Path(__file__).resolve().parent.parent
MLIR = Path(sysconfig.get_path("platlib")) / "mlir"
DIALECT_HEADER = "# The Tile dialect\n\n`tools/generate_docs.py` writes this page from `dialects/*.td`.\n"
TABLE_HEADER = "| Pass | What it does |\n|---|---|\n"


def dialect_page() -> str:
    command = [MLIR / "bin/mlir-tblgen", "-gen-dialect-doc", "-dialect=tile", "-I", MLIR / "include", "Tile.td"]
    text = subprocess.run(command, cwd=ROOT / "dialects", check=True, stdout=subprocess.PIPE, text=True).stdout
    body = text.split("# 'tile' Dialect\n", 1)[1].replace("[TOC]\n", "")
    return DIALECT_HEADER + re.sub(r"\n{3,}", "\n\n", re.sub(r" +\n", "\n", body)).rstrip() + "\n"


def pass_table() -> str:
    rows = [
        f"| `{step.name.replace(',', '`, `')}` | {step.summary or 'Upstream MLIR'} |\n"
        for step in resolve_target("sm_90a").lowering_passes()
    ]
    return TABLE_HEADER + "".join(rows)


def main() -> None:
    (ROOT / "docs/dialect.md").write_text(dialect_page())
    manual = ROOT / "docs/tilec-opt.md"
    manual.write_text(re.sub(re.escape(TABLE_HEADER) + r"(\|.*\n)*", lambda _: pass_table(), manual.read_text()))


if __name__ == "__main__":
    main()
