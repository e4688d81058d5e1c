"""Classifiers' trunks on 8192 x 8192 RGB, beside ONNX Runtime and OpenVINO at their best sizes."""

from pathlib import Path

import numpy as np

from bench import rooflines
from bench.measure import (
    MIB,
    TILEWISE,
    WORK,
    Check,
    Contender,
    Result,
    alternate,
    difference,
    speed_check,
)
from bench.unet import image_of, whole_array_peer

SIDE = 8192
PEER_SIDES = (128, 256, 512, 1024, 2048)
BUDGET_MIB = 1024
ROUNDS = 3


def tilewise_on(model: Path, side: int, budget_mib: int) -> Contender:
    options = f"--normalize unit --memory {budget_mib}M --overwrite --quiet"
    files = [model, image_of(side), WORK / "features.npy"]
    return Contender("tilewise", [TILEWISE, "infer", *files, *options.split()], side * side)


def at_best_size(engine: str, model: Path) -> Contender:
    trials = {side: whole_array_peer(engine, model, image_of(side), 1) for side in PEER_SIDES}
    alternate(list(trials.values()), 1)
    return whole_array_peer(engine, model, image_of(max(trials, key=lambda s: trials[s].rate)), 5)


def run(name: str, required: float, goal: float) -> Result:
    from bench.torch_models import export, in_float64

    model = WORK / f"{name}.onnx"
    export(name, model)
    peers = [at_best_size(engine, model) for engine in ("openvino", "onnxruntime")]
    # A run that has to use strips. The peers' float32 means are too coarse for a reference.
    tilewise_on(model, PEER_SIDES[-1], BUDGET_MIB // 4).run()
    expected = in_float64(name, np.load(image_of(PEER_SIDES[-1])) / 255)
    error = difference(np.load(WORK / "features.npy"), expected)
    peer_error = difference(np.load(WORK / "peer.npy"), expected)

    ours = tilewise_on(model, SIDE, BUDGET_MIB)
    alternate([*peers, ours], ROUNDS)
    faster, roofline = max(peers, key=lambda peer: peer.rate), rooflines.network_rate(model)
    return Result(
        [*peers, ours],
        [
            speed_check("pixel rate, over the faster peer", ours, faster, required, goal, roofline),
            Check("difference from PyTorch in float64, of its largest", error, most=1e-4),
            Check("ONNX Runtime's difference from that", peer_error),
            Check("peak memory, MiB", ours.peak_bytes / MIB, most=BUDGET_MIB),
        ],
    )
