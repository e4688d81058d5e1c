"""Draws the summary table of docs/benchmarks.md, so that the two cannot disagree."""

from bench.measure import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"
FASTER, SLOWER = "#1f6fb2", "#d9662b"


def summary() -> list[dict[str, str]]:
    table = next(part for part in PAGE.read_text().split("\n\n") if part.startswith("| Row |"))
    header, _, *rows = (
        [cell.strip(" *").replace("`", "") for cell in line.strip("|").split("|")]
        for line in table.splitlines()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def draw() -> None:
    from matplotlib import pyplot

    rows = summary()
    names = [row["Row"] for row in rows]
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    figure, axes = pyplot.subplots(figsize=(8, 0.25 * len(rows) + 1), layout="constrained")
    leads = [float(row["Ratio"]) - 1 for row in rows]
    axes.barh(names, leads, left=1, color=[FASTER if lead >= 0 else SLOWER for lead in leads])
    rooflines = [float(row["Roofline"]) for row in rows]
    axes.scatter(rooflines, names, c="black", marker=".", label="roofline")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Speed, where the peer's is 1", ylim=(len(rows) - 0.4, -0.6))
    axes.grid(axis="x", color="#ddd")
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper center", frameon=False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
