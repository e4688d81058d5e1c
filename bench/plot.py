"""Draws the saved rows that have a goal, beside that goal and their floor."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from bench.measure import ROOT, WORK

PICTURE = ROOT / "docs" / "benchmarks.svg"
MET, SHORT, SLOWER = "#1f6fb2", "#8fb8dc", "#d9662b"


def ratios_of(rows: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for row in rows:
        if not (path := WORK / f"{row}.json").exists():
            raise SystemExit(f"bench: run the row {row} first")
        checks = json.loads(path.read_text())["checks"]
        ratios = [check for check in checks if check["goal"] and check["least"]]
        for check in ratios:
            yield f"{row}, {check['case']}" if len(ratios) > 1 else row, check


def draw(rows: Iterable[str]) -> None:
    from matplotlib import pyplot

    names, checks = zip(*ratios_of(rows), strict=True)
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    figure, axes = pyplot.subplots(figsize=(8, 0.3 * len(names) + 1), layout="constrained")
    values = [check["value"] for check in checks]
    colours = [
        MET if value >= check["goal"] else SHORT if value >= 1 else SLOWER
        for value, check in zip(values, checks, strict=True)
    ]
    axes.barh(names, [value - 1 for value in values], left=1, color=colours, label="tilewise")
    for key, label, marker in (("goal", "goal", "|"), ("at_floor", "at the floor", "D")):
        axes.scatter([c[key] for c in checks], names, c="black", marker=marker, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Speed, where the peer's is 1", ylim=(len(names) - 0.4, -0.6))
    axes.grid(axis="x", color="#ddd")
    axes.set_axisbelow(True)
    axes.legend(loc="upper right")
    figure.savefig(PICTURE, metadata={"Date": None, "Creator": None})
