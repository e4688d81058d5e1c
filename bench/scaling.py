"""How well networks would use many cores, by a replay of their tasks on simulated workers."""

import json
import subprocess
from pathlib import Path

import numpy as np

from bench.measure import CORES, TILEWISE, WORK, Check, Result
from bench.peers import image_of
from bench.unet import MODEL
from bench.unet_model import write_unet

SIDE = 16384
BASELINE_ROWS = 1024
MIB_PER_WORKER = 128
LEAST_MIB = 1024
EFFICIENCIES = {16: (0.85, 0.95), 64: (0.70, 0.85)}


def replayed(model: Path, image: Path, workers: list[int]) -> list[dict[str, float]]:
    """Each takes one core, so as many run at once as there are cores."""
    results: list[dict[str, float]] = []
    for first in range(0, len(workers), CORES):
        runs = [
            subprocess.Popen(
                [Path(TILEWISE).with_name("replay"), model, image, str(count), str(budget)],
                stdout=subprocess.PIPE,
            )
            for count in workers[first : first + CORES]
            for budget in [max(count * MIB_PER_WORKER, LEAST_MIB)]
        ]
        results += [json.loads(run.communicate()[0]) for run in runs]
    return results


def run() -> Result:
    """The baseline is one worker on the top rows. Like the replays, it has a busy neighbour."""
    from bench.torch_models import export

    write_unet(MODEL)
    export("mobilenet_v2", mobilenet := WORK / "mobilenet_v2.onnx")
    image, top = image_of(SIDE), WORK / "top.npy"
    np.save(top, np.load(image, mmap_mode="r")[:BASELINE_ROWS])
    checks = []
    for name, model in {"MobileNetV2": mobilenet, "U-Net": MODEL}.items():
        alone = min(one["seconds"] for one in replayed(model, top, [1, 1])) * SIDE / BASELINE_ROWS
        replays = replayed(model, image, list(EFFICIENCIES))
        for (workers, (least, goal)), replay in zip(EFFICIENCIES.items(), replays, strict=True):
            available = workers * replay["seconds"]
            checks += [
                Check(
                    f"{name}, {workers} workers: efficiency", alone / available, least, goal=goal
                ),
                Check("  share of the time at work", replay["work_seconds"] / available),
                Check(
                    "  share that the caller is serial",
                    replay["serial_seconds"] / replay["seconds"],
                ),
            ]
    return Result([], checks)
