"""Redraws the README's picture, and the table's in docs/python.md. Run it with ./dev python."""

import re
import subprocess
import tempfile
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


def demo_picture() -> NDArray[np.uint8]:
    """The demo's slide beside its mask."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tilewise", "demo", folder, "--quiet"], check=True)
        slide, mask = (tw.open(f"{folder}/{name}.png").numpy() for name in ("slide", "mask"))
    return np.hstack([slide[..., :3], np.full_like(slide[:, :24, :3], 255), mask[..., :3]])


if __name__ == "__main__":
    tw.asarray(demo_picture()).scale(0.5).save(DOCS / "demo.jpg", overwrite=True)
    for path, pixels in pictures():
        tw.asarray(pixels).save(path, overwrite=True)
