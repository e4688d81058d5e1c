"""Augmented 512 x 512 tissue patches from a slide, beside OpenSlide and Albumentations."""

import os
import sys

import numpy as np

from bench import patch_stream, rooflines
from bench.measure import WORK, Check, Contender, Result, alternate, speed_check
from bench.patch_stream import BATCH, SIDE, TIMED_BATCHES
from bench.slide import TILE, mirrored_slide

SLIDE_SIDE = 40000  # Too large for either side's cache to matter.
ROUNDS = 5
LEVELS_PER_UNIT = 255 * 0.225  # After ImageNet's normalisation.


def run() -> Result:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks the internet for news.
    slide = str(mirrored_slide(SLIDE_SIDE))
    origins = str(WORK / "patch-origins.npy")
    plain = patch_stream.our_loader(slide, fixed=True, augmented=False)
    np.save(origins, np.concatenate([batch["origin"] for batch in plain]))

    def contender(tool: str) -> Contender:
        command = [sys.executable, "-m", "bench.patch_stream", tool, slide, origins]
        return Contender(tool, [*command], TIMED_BATCHES * BATCH * SIDE**2, prints_seconds=True)

    peer, ours = contender("albumentations"), contender("tilewise")
    alternate([peer, ours], ROUNDS)

    roofline = rooflines.jpeg_rates()[0] * (SIDE / (SIDE + TILE)) ** 2  # Whole tiles are decoded.
    middle = np.s_[
        ..., SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4
    ]  # The peer's corners are fill.
    mine = patch_stream.our_loader(slide, fixed=True)[0]["image"]
    theirs = next(iter(patch_stream.peer_loader(slide, origins, fixed=True)))["image"].numpy()
    difference = float(np.abs(mine - theirs)[middle].mean()) * LEVELS_PER_UNIT
    return Result(
        [peer, ours],
        [
            speed_check("speed, over OpenSlide and Albumentations", ours, peer, 3, 5, roofline),
            Check("mean difference under one fixed draw, of 255", difference, most=1.5),
        ],
    )
