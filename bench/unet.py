"""A U-Net of 32 to 512 channels on 4096 x 4096 RGB, beside ONNX Runtime on a whole 1024 x 1024."""

import sys
from pathlib import Path

import numpy as np

from bench import rooflines
from bench.measure import (
    TILEWISE,
    WORK,
    Check,
    Contender,
    Result,
    alternate,
    difference,
    scaling_checks,
    speed_check,
)
from bench.slide import real_slide
from bench.unet_model import write_unet

SIDE = 4096
TENTH_SIDE = 1296
PEER_SIDE = 1024
RECEPTIVE_RADIUS = 112
BUDGET_MIB = 512
ROUNDS = 5
ENGINES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
MODEL = WORK / "unet.onnx"


def image_of(side: int) -> Path:
    """Each size is the top left of the next, which starts in tissue."""
    tissue = real_slide()[700:, 700:]
    path = WORK / f"image-{side}.npy"
    np.save(path, np.pad(tissue, ((0, side), (0, side), (0, 0)), mode="symmetric")[:side, :side])
    return path


def whole_array_peer(engine: str, model: Path, image: Path, seconds: float) -> Contender:
    """It leaves its output in peer.npy."""
    sides = np.load(image, mmap_mode="r").shape[:-1]
    files = [model, image, WORK / "peer.npy"]
    return Contender(
        f"{ENGINES[engine]} on {' x '.join(map(str, sides))}",
        [sys.executable, "-m", "bench.whole_array_peer", engine, *files, str(seconds)],
        int(np.prod(sides)),
        prints_seconds=True,
    )


def tilewise_on(side: int, name: str) -> Contender:
    options = f"--normalize unit --memory {BUDGET_MIB}M --overwrite"
    files = [MODEL, image_of(side), WORK / f"scores-{side}.npy"]
    return Contender(name, [TILEWISE, "infer", *files, *options.split()], side * side)


def run() -> Result:
    write_unet(MODEL)
    peer = whole_array_peer("onnxruntime", MODEL, image_of(PEER_SIDE), 12)
    whole = tilewise_on(SIDE, "tilewise")
    tenth = tilewise_on(TENTH_SIDE, "tilewise, a tenth")
    alternate([peer, whole, tenth], ROUNDS)

    shared = (slice(PEER_SIDE - RECEPTIVE_RADIUS),) * 2  # What the peer's far edges do not reach.
    error = difference(*(np.load(WORK / f"{n}.npy")[shared] for n in (f"scores-{SIDE}", "peer")))
    return Result(
        [peer, whole, tenth],
        [
            speed_check(
                "pixel rate, over ONNX Runtime", whole, peer, 2, 3, rooflines.network_rate(MODEL)
            ),
            Check("difference from it, of its largest", error, most=1e-4),
            *scaling_checks(whole, tenth, BUDGET_MIB),
        ],
    )
