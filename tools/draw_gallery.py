"""Redraws docs/gallery/ from the table in docs/python.md. Run it with ./dev python."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tilewise as tw

DOCS = Path(__file__).resolve().parent.parent / "docs"


def pictures() -> Iterator[tuple[Path, NDArray[np.uint8]]]:
    original = tw.open(DOCS / "gallery" / "original.png")
    rows = re.findall(r"`(x\..*)` \| !\[\]\((.*)\)", (DOCS / "python.md").read_text())
    for code, name in rows:
        pixels = eval(code, {"x": original}).numpy()
        if pixels.dtype == np.float32:
            pixels = (255 * pixels.clip(0, 1)).round().astype(np.uint8)
        yield DOCS / name, pixels


if __name__ == "__main__":
    for path, pixels in pictures():
        tw.asarray(pixels).save(path, overwrite=True)
