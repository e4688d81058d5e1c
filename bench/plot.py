"""Draws the summary table of docs/benchmarks.md, so that the two cannot disagree."""

from bench.measure import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"
MET, SHORT, FAILED = "#1f6fb2", "#8fb8dc", "#d9662b"
LEGEND = {MET: "meets its goal", SHORT: "meets the requirement", FAILED: "is below it"}


def summary() -> list[dict[str, str]]:
    table = next(part for part in PAGE.read_text().split("\n\n") if part.startswith("| Row |"))
    header, _, *rows = (
        [cell.strip(" *").replace("`", "") for cell in line.strip("|").split("|")]
        for line in table.splitlines()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def colour_of(row: dict[str, str]) -> str:
    if float(row["Ratio"]) < float(row["Required"]):
        return FAILED
    return MET if float(row["Ratio"]) >= float(row["Goal"]) else SHORT


def draw() -> None:
    from matplotlib import patches, pyplot

    rows = summary()
    names = [row["Row"] for row in rows]
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    figure, axes = pyplot.subplots(figsize=(8, 0.25 * len(rows) + 1), layout="constrained")
    leads = [float(row["Ratio"]) - 1 for row in rows]
    axes.barh(names, leads, left=1, color=[colour_of(row) for row in rows])
    keys = [patches.Patch(color=colour, label=label) for colour, label in LEGEND.items()]
    marks = [
        axes.scatter(
            [float(r[key]) for r in rows], names, c="black", marker=marker, label=key.lower()
        )
        for key, marker in (("Goal", "|"), ("Floor", "."))
    ]
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Speed, where the peer's is 1", ylim=(len(rows) - 0.4, -0.6))
    axes.grid(axis="x", color="#ddd")
    axes.set_axisbelow(True)
    figure.legend(handles=[*keys, *marks], loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
