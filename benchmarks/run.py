"""Checks kernels, then times them beside their yardsticks in the same run.

Each module in families/ has `NEEDS_GPU`, and either `contests()` or `run(options)`, which yields the rows of its table
as dicts. A row with an "error" fails the run.
"""

import argparse
import importlib
import json
import pkgutil
import sys
import traceback
from pathlib import Path

import torch

import tilec
from contest import chosen, compile_ahead, export, race, with_mean

FAMILIES = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent / "families")])]


def print_table(rows):
    def cell(value):
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([cell(row.get(column, "")) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    for line in lines:
        print("  ".join(text.ljust(width) for text, width in zip(line, widths)).rstrip(), flush=True)


def row_of(contest, options):
    """One contest that fails must not cost the results of the others."""
    try:
        return race(contest, options)
    except Exception as error:
        traceback.print_exc()
        return {**contest.row, "error": type(error).__name__}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(FAMILIES)}; by default all that can run here")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results to this file")
    parser.add_argument(
        "--flip",
        action="append",
        default=[],
        metavar="SWITCH[,SWITCH]",
        help="also time the contests with these switches set the other way; may be repeated",
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as SVG or PNG")
    parser.add_argument("--pictures", type=Path, metavar="FOLDER", help="also draw timelines, into this folder")
    parser.add_argument("--only", default="", metavar="REGEX", help="only the contests whose first cells match")
    parser.add_argument("--rounds", type=int, default=40, help="how often each candidate is timed")
    parser.add_argument("--export", type=Path, metavar="FOLDER", help="time nothing, and export the contests' kernels")
    parser.add_argument("--beside", type=Path, metavar="FOLDER", help="also time the kernels of such a folder")
    options = parser.parse_args()
    if unknown := set(options.names) - set(FAMILIES):
        parser.error(f"there is no benchmark called {min(unknown)}; there are {', '.join(FAMILIES)}")

    if options.pictures:
        options.pictures.mkdir(parents=True, exist_ok=True)
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    print(f"tilec {tilec.__version__}, PyTorch {torch.__version__}, {gpu or 'no GPU'}")
    families = {name: importlib.import_module(f"families.{name}") for name in options.names or FAMILIES}
    if options.export:
        return export([family for family in families.values() if hasattr(family, "contests")], options)
    for name in [name for name, family in families.items() if family.NEEDS_GPU and not gpu]:
        if options.names:
            sys.exit(f"{name} needs a GPU")
        print(f"{name} is skipped, since it needs a GPU")
        del families[name]
    compile_ahead([family for family in families.values() if hasattr(family, "contests")], options)
    results = {}
    for name, family in families.items():
        print(f"\n{name}: {family.__doc__.splitlines()[0]}", flush=True)
        torch.manual_seed(0)
        if hasattr(family, "contests"):
            rows = [row_of(contest, options) for _, contest in chosen(family, options)]
            results[name] = with_mean(rows) if rows and getattr(family, "HAS_MEAN", False) else rows
        else:
            results[name] = list(family.run(options))
        print_table(results[name])
        if options.json and results[name]:
            options.json.write_text(json.dumps({"gpu": gpu, "torch": torch.__version__, "results": results}, indent=1))
    if options.chart:
        from chart import draw

        draw(results, gpu, options.chart)
    sys.exit(any("error" in row for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
