"""Loads augmented patches with one tool, and prints the seconds that the timed batches took.

Both tools use all cores, take the same patches, and end with float32 batches, channels first.
"""

import argparse
import json
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.measure import CORES

SIDE = 512
BATCH = 32
WARM_BATCHES = 4
TIMED_BATCHES = 40
FACTORS = (0.8, 1.2)
HUES = (-0.05, 0.05)


def our_loader(slide: str, fixed: bool, augmented: bool = True) -> Any:
    """With `fixed`, every draw is one that the peer can repeat."""
    import tilewise as tw
    from tilewise import augment as aug

    colours = [aug.Brightness(FACTORS), aug.Contrast(FACTORS), aug.Saturation(FACTORS)]
    steps = [aug.Rotate((-180, 180)), aug.Flip("x"), *colours, aug.Hue(HUES)]
    if fixed:
        steps = [aug.Rotate(30), aug.Flip("x", p=1), aug.Brightness(0.9), aug.Saturation(1.1)]
    return tw.Loader(
        [slide],
        augment=aug.Compose([*steps, aug.Normalize("imagenet")]) if augmented else None,
        patch=SIDE,
        length=BATCH * (WARM_BATCHES + TIMED_BATCHES),
        batch_size=BATCH,
        channels_first=True,
    )


class PeerPatches:
    """OpenSlide and Albumentations, as a PyTorch Dataset."""

    def __init__(self, slide: str, origins: NDArray[Any], fixed: bool) -> None:
        import albumentations
        import cv2

        cv2.setNumThreads(0)  # As Albumentations advises for a DataLoader's workers.
        self.path, self.origins, self.slide = slide, origins, None
        jitter = ((0.9, 0.9), 0, (1.1, 1.1), 0) if fixed else (FACTORS, FACTORS, FACTORS, HUES)
        self.augment = albumentations.Compose(
            [
                albumentations.Rotate((30, 30) if fixed else (-180, 180), fill=255, p=1),
                albumentations.HorizontalFlip(p=1 if fixed else 0.5),
                albumentations.ColorJitter(*jitter, p=1),
                albumentations.Normalize(),
                albumentations.ToTensorV2(),
            ]
        )

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, index: int) -> dict[str, Any]:
        import openslide

        slide = self.slide = self.slide or openslide.OpenSlide(self.path)
        x, y = self.origins[index]
        patch = slide.read_region((int(x), int(y)), 0, (SIDE, SIDE)).convert("RGB")
        return dict(self.augment(image=np.asarray(patch)))


def peer_loader(slide: str, origins: str, fixed: bool) -> Any:
    from torch.utils.data import DataLoader

    return DataLoader(PeerPatches(slide, np.load(origins), fixed), BATCH, num_workers=CORES)


def seconds_for(batches: Iterable[Any]) -> float:
    times = [time.perf_counter() for _ in batches]
    assert len(times) == WARM_BATCHES + TIMED_BATCHES
    return times[-1] - times[WARM_BATCHES - 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tool", "slide", "origins"):
        parser.add_argument(name)
    given = parser.parse_args()
    if given.tool == "tilewise":
        print(json.dumps(seconds_for(our_loader(given.slide, fixed=False))))
    else:
        print(json.dumps(seconds_for(peer_loader(given.slide, given.origins, fixed=False))))


if __name__ == "__main__":
    main()
