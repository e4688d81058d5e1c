"""Runs a model on each slide of a folder, as a short script would, and prints the seconds.

Usage: slide_loop.py MODEL.onnx SLIDES OUTPUTS
"""

import sys
import time
from pathlib import Path

import numpy as np
import openslide

from bench.whole_array_peer import onnxruntime_session


def main(model: Path, slides: Path, outputs: Path) -> None:
    start = time.perf_counter()
    session = onnxruntime_session(str(model))
    for path in slides.iterdir():
        with openslide.OpenSlide(path) as slide:
            pixels = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]
        image = np.ascontiguousarray(np.moveaxis(pixels, -1, 0))[None] / np.float32(255)
        (features,) = session.run(None, {session.get_inputs()[0].name: image})
        np.save(outputs / path.stem, np.moveaxis(features[0], 0, -1))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
