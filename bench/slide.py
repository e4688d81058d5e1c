"""Makes slides of any size from a real one."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from bench.measure import WORK

TILE = 256


def real_slide() -> NDArray[np.uint8]:
    folder = os.environ.get("TILEWISE_TEST_DATA", "")
    path = Path(folder) / "slides" / "CMU-1-Small-Region.svs"
    if not path.exists():
        raise SystemExit(
            "bench: set TILEWISE_TEST_DATA to a folder with slides/CMU-1-Small-Region.svs, "
            "from OpenSlide's test data"
        )
    return np.asarray(tifffile.imread(path, key=0))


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
