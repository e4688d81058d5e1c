"""Each transform from the command line, file to file, beside the `vips` command."""

from pathlib import Path
from typing import NamedTuple

import tifffile

from bench.features import SIZES, tissue_of
from bench.measure import TILEWISE, WORK, Check, Contender, Result

ROUNDS = 5
TILED = "tif[tile,tile-width=256,tile-height=256,pyramid,compression=deflate]"


class Case(NamedTuple):
    options: str
    operation: str
    """The operation of libvips, and the arguments that follow its two files."""
    extension: str = TILED


CASES = {
    "copy": Case("", "copy"),
    "scale 0.37": Case("--scale 0.37", "resize 0.37 --kernel linear"),
    "scale 1.3, cubic": Case("--scale 1.3 --interp cubic", "resize 1.3 --kernel cubic"),
    "flip": Case("--flip x", "flip horizontal"),
    "turn": Case("--step turn:1", "rot d270"),
    "crop": Case("--crop 101,57,400,300", "crop 101 57 400 300"),
    "blur 5": Case("--step blur:5", "gaussblur 5 --min-ampl 0.001 --precision integer"),
    "gamma": Case("--step gamma:0.7", "gamma --exponent 1.43"),
    "brightness": Case("--step brightness:0.8", "linear 0.8 0 --uchar"),
    "grey": Case("--step grey", "colourspace b-w"),
    "write png": Case("", "copy", "png"),
    "write jpg": Case("", "copy", "jpg[Q=85]"),
}


def speed_over_vips(case: Case, source: Path) -> float:
    operation, *arguments = case.operation.split()
    theirs = WORK / f"command-vips.{case.extension}"
    ours = WORK / f"command-ours.{case.extension.partition('[')[0]}"
    options = [*case.options.split(), "--overwrite", "--quiet"]
    sides = (
        Contender("libvips", ["vips", operation, source, theirs, *arguments], 1),
        Contender("tilewise", [TILEWISE, "transform", source, ours, *options], 1),
    )
    for side in sides * ROUNDS:
        side.run()
    return sides[0].median / sides[1].median


def run() -> Result:
    checks = []
    for size, shape in SIZES.items():
        source = WORK / f"command-{size}.tif"
        tifffile.imwrite(source, tissue_of(shape), tile=(256, 256), compression="deflate")
        checks += [
            Check(f"{name}, {size}: speed, over libvips", speed_over_vips(case, source), 1, goal=2)
            for name, case in CASES.items()
        ]
    return Result([], checks)
