"""Checks kernels, then times them beside their yardsticks in the same run.

Each module in families/ has `NEEDS_GPU` and `run(options)`, which yields the rows of its table as dicts.
A row with an "error" fails the run.
"""

import argparse
import importlib
import json
import pkgutil
import sys
from pathlib import Path

import torch

import tilec

FAMILIES = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent / "families")])]


def print_table(rows):
    def cell(value):
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([cell(row.get(column, "")) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    for line in lines:
        print("  ".join(text.ljust(width) for text, width in zip(line, widths)).rstrip(), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(FAMILIES)}; by default all that can run here")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results to this file")
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="SWITCH[,SWITCH]",
        help="also time the main GEMM with these optimizations off; may be repeated",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(FAMILIES):
        parser.error(f"there is no benchmark called {min(unknown)}; there are {', '.join(FAMILIES)}")

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    print(f"tilec {tilec.__version__}, PyTorch {torch.__version__}, {gpu or 'no GPU'}")
    results = {}
    for name in options.names or FAMILIES:
        family = importlib.import_module(f"families.{name}")
        print(f"\n{name}: {family.__doc__.splitlines()[0]}", flush=True)
        if family.NEEDS_GPU and not gpu:
            if options.names:
                sys.exit(f"{name} needs a GPU")
            print("skipped, since it needs a GPU")
            continue
        torch.manual_seed(0)
        results[name] = list(family.run(options))
        print_table(results[name])
        if options.json:
            options.json.write_text(json.dumps({"gpu": gpu, "torch": torch.__version__, "results": results}, indent=1))
    sys.exit(any("error" in row for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
