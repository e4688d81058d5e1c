"""Runs the 3-D U-Net in MONAI's sliding windows, and prints the seconds that this took.

Usage: monai_peer.py IN.npy OUT.npy
"""

import sys
import time

import numpy as np
import torch
from monai.inferers.utils import sliding_window_inference

from bench.torch_models import build

WINDOW = (128, 128, 128)
OVERLAP = 0.25


def main(source: str, target: str) -> None:
    module, example = build("unet3d")
    volume = torch.from_numpy(np.load(source)).movedim(-1, 0)[None]
    with torch.inference_mode():
        module(example)
        start = time.perf_counter()
        scores = sliding_window_inference(volume, WINDOW, 1, module, OVERLAP)
    print(time.perf_counter() - start)
    assert isinstance(scores, torch.Tensor)
    np.save(target, scores[0].movedim(0, -1).numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
