"""Draws tilec's speed as a ratio to each family's yardstick. As a script, it draws a JSON file of results."""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

_GROUPS = {
    "gemm": lambda row: "GEMM, 16-bit",
    "gemm_fp8": lambda row: "GEMM, fp8",
    "gemm_int4": lambda row: "GEMM, 4-bit weights",
    "attention": lambda row: "attention forward",
    "attention_backward": lambda row: "attention backward",
    "bandwidth": lambda row: row["kernel"],
}


def _bars(results):
    """Yields a label, and the geometric means of tilec's and of TileLang's ratio to the yardstick."""
    for family, group_of in _GROUPS.items():
        groups = {}
        for row in results.get(family, ()):
            if row.get("tuning", "geometric mean") != "geometric mean":
                groups.setdefault(group_of(row), []).append(row)
        for label, rows in groups.items():
            column = next(name for name in rows[0] if name.startswith("of ") and name != "of TileLang")
            ours = statistics.geometric_mean(row[column] for row in rows)
            ratios = [row.get("of TileLang") for row in rows]
            measured = all(isinstance(ratio, float) for ratio in ratios)
            yield f"{label} / {column[3:]}", ours, ours / statistics.geometric_mean(ratios) if measured else 0


def draw(results, gpu, path):
    labels, *series = zip(*_bars(results))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilec"})
    figure, axes = plt.subplots(figsize=(8, 0.45 * len(labels) + 1), layout="constrained")
    for shift, name, colour, ratios in zip((-0.2, 0.2), ("tilec", "TileLang"), ("#1f6feb", "#b0b7c0"), series):
        bars = axes.barh([place + shift for place in range(len(labels))], ratios, 0.4, label=name, color=colour)
        texts = [f"{ratio:.2f}" if ratio else "" for ratio in ratios]
        axes.bar_label(bars, texts, padding=3, fontsize=8, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="black", linewidth=0.6, zorder=0)
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel(f"speed as a ratio to the yardstick, from the same source\n{gpu}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    stored = json.loads(Path(sys.argv[1]).read_text())
    draw(stored["results"], stored["gpu"], sys.argv[2])
