"""A 40000 x 40000 JPEG-tiled slide, rotated by 30 degrees into a JPEG pyramid, beside libvips."""

import itertools
from pathlib import Path

import numpy as np
import pyvips

from bench import rooflines
from bench.measure import (
    TILEWISE,
    WORK,
    Check,
    Contender,
    Result,
    alternate,
    scaling_checks,
    speed_check,
)
from bench.slide import mirrored_slide

SIDE = 40000
BUDGET_MIB = 128
ROUNDS = 3
PYRAMID = 4 / 3  # The pixels of all levels, over those of the first.


def tilewise_on(side: int, name: str) -> Contender:
    options = f"--rotate 30 --expand --compression jpeg --quality 85 --memory {BUDGET_MIB}M"
    output = WORK / f"turned-{side}.tif"
    command: list[str | Path] = [TILEWISE, "transform", mirrored_slide(side), output]
    return Contender(name, [*command, *options.split(), "--overwrite"], side * side)


def mean_difference(ours: Path, theirs: Path) -> float:
    """The worst mean difference, in grey levels, over patches spread across level 0.

    libvips places a rotation a pixel or so from its centre, so each patch is compared at the offset
    that fits best. Both files are lossy, so they are compared as means of 8 x 8 pixels.
    """
    images = [pyvips.Image.new_from_file(str(path)) for path in (ours, theirs)]
    if abs(images[0].width - images[1].width) > 2 or abs(images[0].height - images[1].height) > 2:
        return float("inf")
    patch, slack = 512, 2

    def means(image: pyvips.Image, x: int, y: int) -> pyvips.Image:
        return image.crop(x, y, patch, patch).shrink(8, 8)

    offsets = list(itertools.product(range(2 * slack + 1), repeat=2))
    side = patch + 2 * slack
    worst = 0.0
    for x, y in itertools.product(
        np.linspace(0, images[0].width - 2 * side, 9, dtype=int), repeat=2
    ):
        a, b = (image.crop(int(x), int(y), side, side).copy_memory() for image in images)
        centre = means(a, slack, slack)
        worst = max(worst, min((centre - means(b, *offset)).abs().avg() for offset in offsets))
    return worst


def run() -> Result:
    theirs = WORK / "turned-vips.tif"
    saving = "[tile,tile-width=256,tile-height=256,pyramid,compression=jpeg,Q=85]"
    # libvips turns clockwise.
    command: list[str | Path] = ["vips", "rotate", mirrored_slide(SIDE), f"{theirs}{saving}"]
    vips = Contender("libvips", [*command, "--", "-30"], SIDE * SIDE)
    whole = tilewise_on(SIDE, "tilewise")
    tenth = tilewise_on(round(SIDE / 10**0.5), "tilewise, a tenth")
    alternate([vips, whole, tenth], ROUNDS)
    decoding, encoding = rooflines.jpeg_rates()
    codec_rate = 1 / (1 / decoding + PYRAMID / encoding)
    difference = mean_difference(WORK / f"turned-{SIDE}.tif", theirs)
    return Result(
        [vips, whole, tenth],
        [
            speed_check("speed, over libvips", whole, vips, 3, 4, codec_rate),
            Check("difference from libvips, grey levels", difference, most=3),
            *scaling_checks(whole, tenth, BUDGET_MIB),
        ],
    )
