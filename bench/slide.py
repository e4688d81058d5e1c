"""Makes slides of any size from a real one."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from bench.measure import WORK

TILE = 256


def public_file(name: str) -> Path:
    path = Path(os.environ.get("TILEWISE_TEST_DATA", "")) / name
    if not path.exists():
        raise SystemExit(f"bench: set TILEWISE_TEST_DATA to a folder with {name}")
    return path


def real_slide() -> NDArray[np.uint8]:
    return np.asarray(tifffile.imread(public_file("slides/CMU-1-Small-Region.svs"), key=0))


def mirrored_slide(side: int, extension: str = "tif") -> Path:
    """A square TIFF or SVS of JPEG tiles, filled with mirror images of the real slide."""
    path = WORK / f"slide-{side}.{extension}"
    if path.exists():
        return path
    print(f"  making {path.name}", flush=True)
    slide = real_slide()
    rows, columns = (
        np.pad(np.arange(length), (0, side + TILE), mode="symmetric") for length in slide.shape[:2]
    )

    def tiles() -> Iterator[NDArray[np.uint8]]:
        for y in range(0, side, TILE):
            band = slide[rows[y : y + TILE]]
            for x in range(0, side, TILE):
                yield band.take(columns[x : x + TILE], axis=1)

    partial = path.with_suffix(".partial")
    tifffile.imwrite(
        partial,
        tiles(),
        shape=(side, side, 3),
        dtype=np.uint8,
        tile=(TILE, TILE),
        photometric="rgb",
        compression="jpeg",
        compressionargs={"level": 85},
        metadata=None,
        description="Aperio Image Library\n|MPP = 0.499" if extension == "svs" else None,
    )
    return partial.rename(path)
