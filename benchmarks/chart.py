"""Draws tilec's speed as a ratio to the fastest peer. As a script, it draws a JSON file of results."""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

_RENAMED = {"GELU": "GEMM + GELU", "cross-entropy": "GEMM + cross-entropy", "fp16 GEMM": None}
_GROUPS = {
    "records": lambda row: _RENAMED.get(row["kernel"], row["kernel"].removeprefix("causal ")),
    "attention_backward": lambda row: "attention backward",
    "gemm": lambda row: "16-bit GEMM, round shapes",
    "shapes": lambda row: "fp16 GEMM, odd shapes",
    "gemm_fp8": lambda row: "fp8 GEMM",
    "bandwidth": lambda row: "norms, casts and decoding",
}


def _ratios(row):
    """Beside each peer that is not tilec itself."""
    peers = (name for name in row if name.startswith("of ") and not name.startswith(("of export", "of flipped")))
    return {name[3:]: row[name] for name in peers if isinstance(row[name], float)}


def _groups(results):
    """Yields a label, and each row's ratio to its fastest peer."""
    for family, group_of in _GROUPS.items():
        groups = {}
        for row in results.get(family, ()):
            if row.get("tuning") != "geometric mean" and _ratios(row) and (label := group_of(row)):
                groups.setdefault(label, []).append(_ratios(row))
        for label, rows in groups.items():
            peer = statistics.mode(min(row, key=row.get) for row in rows)
            yield f"{label} / {peer}", [min(row.values()) for row in rows]


def draw(results, gpu, path):
    labels, groups = zip(*_groups(results))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilec"})
    figure, axes = plt.subplots(figsize=(8, 0.3 * len(labels) + 1), layout="constrained")
    for place, ratios in enumerate(groups):
        mean = statistics.geometric_mean(ratios)
        axes.plot([min(ratios), max(ratios)], [place] * 2, color="#b0b7c0", linewidth=5, solid_capstyle="butt")
        axes.plot(mean, place, "o", color="#1f6feb")
        axes.text(1.01, place, f"{mean:.2f}", transform=axes.get_yaxis_transform(), va="center")
    axes.axvline(1, color="black", linewidth=0.6, zorder=0)
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.set_xlabel(f"speed as a ratio to the fastest peer: range and geometric mean\n{gpu}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    stored = json.loads(Path(sys.argv[1]).read_text())
    draw(stored["results"], stored["gpu"], sys.argv[2])
