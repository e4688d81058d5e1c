"""Runs the code of docs/tutorial.md, and redraws its pictures. Run it with ./dev python."""

import contextlib
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import tilewise as tw

DOCS = Path(__file__).resolve().parent.parent / "docs"
SIDE = 384  # Of each panel, in pixels.
GAP = 12
SQUARE = 512  # The side of the tutorial's training squares, in the slide's pixels.
DETAIL = (5400, 1300, 1536)  # The x, y and side of the enlarged part.
NUCLEI = (5900, 2000, 192)  # The same for the part that shows nuclei.
SUPERSAMPLING = 2  # Pillow does not antialias lines.


def run_tutorial() -> tuple[dict[str, Any], str]:
    """Runs each block in the current folder. Returns Python's variables and the shell's output."""
    names: dict[str, Any] = {}
    printed = ""
    page = (DOCS / "tutorial.md").read_text()
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            printed += subprocess.check_output(["bash", "-ec", code], text=True)
    return names, printed


def region(slide: tw.Array, x: int, y: int, side: int, size: int) -> Image.Image:
    return Image.fromarray(slide.crop(side, (x, y)).scale(size=size).numpy())


def side_by_side(panels: list[Image.Image]) -> Image.Image:
    row = Image.new("RGB", (sum(panel.width + GAP for panel in panels) - GAP, SIDE), "white")
    left = 0
    for panel in panels:
        row.paste(panel, (left, 0))
        left += panel.width + GAP
    return row


def with_squares(slide: tw.Array, corners: dict[str, tuple[int, int]]) -> Image.Image:
    """The slide with the training squares marked, beside a column of those squares."""
    whole, scale = region(slide, 0, 0, len(slide), SIDE), SIDE / len(slide)
    size = (SIDE + GAP) // len(corners) - GAP
    column = Image.new("RGB", (size, SIDE), "white")
    for row, (name, (x, y)) in enumerate(corners.items()):
        box = [scale * value for value in (x, y, x + SQUARE, y + SQUARE)]
        ImageDraw.Draw(whole).rectangle(box, outline="black", width=2)
        square = region(slide, x, y, SQUARE, size)
        pen = ImageDraw.Draw(square)
        pen.rectangle((0, 0, size, 20), fill="black")
        pen.text((5, 1), name, font_size=15, fill="white")
        column.paste(square, (0, row * (size + GAP)))
    return side_by_side([whole, column])


def with_outlines(slide: tw.Array, path: str, x: int, y: int, side: int) -> Image.Image:
    size = SUPERSAMPLING * SIDE
    panel = region(slide, x, y, side, size)
    features = json.loads(Path(path).read_text())["features"]
    for feature in sorted(
        features, key=lambda each: each["properties"]["measurements"].get("label", 0)
    ):
        colour = tuple(feature["properties"]["classification"]["color"])
        for ring in feature["geometry"]["coordinates"]:
            points = [((px - x) * size / side, (py - y) * size / side) for px, py in ring]
            ImageDraw.Draw(panel).line(points, fill=colour, width=4, joint="curve")
    return panel.reduce(SUPERSAMPLING)


def coloured_labels(x: int, y: int, side: int) -> Image.Image:
    labels = (
        tw.open("nuclei.tif").crop(side, (x - DETAIL[0], y - DETAIL[1])).scale(size=SIDE).numpy()
    )
    colours = np.random.default_rng(0).integers(70, 256, (labels.max() + 1, 3), np.uint8)
    colours[0] = 0
    return Image.fromarray(colours[labels])


def pictures(names: dict[str, Any]) -> Iterator[tuple[Path, Image.Image]]:
    """Draws from the variables and the files that `run_tutorial` left."""
    slide, folder = names["slide"], DOCS / "tutorial"
    yield folder / "slide.jpg", with_squares(slide, names["corners"])
    preview = Image.open("mask.png").convert("RGB")
    yield folder / "mask.png", preview.resize((SIDE, SIDE), Image.Resampling.BOX).quantize(16)
    panels = [with_outlines(slide, "mask.geojson", *part) for part in ((0, 0, len(slide)), DETAIL)]
    yield folder / "outlines.jpg", side_by_side(panels)
    panels = [with_outlines(slide, "nuclei.geojson", *NUCLEI), coloured_labels(*NUCLEI)]
    yield folder / "nuclei.jpg", side_by_side(panels)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for path, picture in pictures(run_tutorial()[0]):
            picture.save(path, quality=80, optimize=True)
