"""ONNX Runtime and OpenVINO on whole arrays, each at the size that suits it best."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.measure import WORK, Contender, alternate
from bench.slide import real_slide

ENGINES = {
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "openvino-default": "OpenVINO in its default precision",
}
IMAGE_SIDES = (128, 256, 512, 1024)
OUTPUT = WORK / "peer.npy"


def image_of(side: int) -> Path:
    """Each size is the top left of the next, which starts in tissue."""
    tissue = real_slide()[700:, 700:]
    path = WORK / f"image-{side}.npy"
    np.save(path, np.pad(tissue, ((0, side), (0, side), (0, 0)), mode="symmetric")[:side, :side])
    return path


def whole_array_peer(engine: str, model: Path, image: Path, seconds: float) -> Contender:
    """It leaves its output in OUTPUT."""
    sides = np.load(image, mmap_mode="r").shape[:-1]
    files = [model, image, OUTPUT]
    return Contender(
        f"{ENGINES[engine]} on {' x '.join(map(str, sides))}",
        [sys.executable, "-m", "bench.whole_array_peer", engine, *files, str(seconds)],
        int(np.prod(sides)),
        prints_seconds=True,
    )


def at_its_best(engine: str, model: Path, images: Sequence[Path], seconds: float = 1) -> Contender:
    """An engine, on the image on which a trial finds its pixel rate highest."""
    trials = {image: whole_array_peer(engine, model, image, 0.3) for image in images}
    alternate(list(trials.values()) if len(images) > 1 else [], 1)
    best = max(images, key=lambda i: trials[i].rate) if len(images) > 1 else images[0]
    return whole_array_peer(engine, model, best, seconds)


def at_their_best(model: Path, images: Sequence[Path], seconds: float = 1) -> list[Contender]:
    """Both engines, in float32."""
    return [at_its_best(engine, model, images, seconds) for engine in ("openvino", "onnxruntime")]


def fastest(peers: Sequence[Contender]) -> Contender:
    return max(peers, key=lambda peer: peer.rate)
