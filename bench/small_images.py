"""One small image at a time through Python, beside ONNX Runtime. Both are warm."""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

from bench import peers
from bench.measure import WORK, Check, Contender, Result, alternate, difference
from bench.unet_model import write_unet

SIDE = 512
ROUNDS = 3
SECONDS = 1
NETWORKS = ("unet", "unet-resnet34", "resnet18", "resnet50", "efficientnet_b0", "mobilenet_v2")
OUTPUT = WORK / "small.npy"


def time_calls(path: str, source: str) -> None:
    """Prints the mean seconds of a warm call."""
    import tilewise

    model, image = tilewise.Model(path), np.load(source)
    for _ in range(2):
        output = model(image, normalize="unit").numpy()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        output = model(image, normalize="unit").numpy()
        calls += 1
    print((time.perf_counter() - start) / calls)
    np.save(OUTPUT, output)


def run() -> Result:
    from bench.torch_models import export

    image, result = peers.image_of(SIDE), Result([], [])
    for name in NETWORKS:
        model = WORK / f"{name}.onnx"
        write_unet(model) if name == "unet" else export(name, model)
        peer = peers.whole_array_peer("onnxruntime", model, image, SECONDS)
        command: list[str | Path] = [sys.executable, "-m", "bench.small_images", model, image]
        ours = Contender(f"tilewise, {name}", command, SIDE**2, prints_seconds=True)
        alternate([peer, ours], ROUNDS)
        error = difference(np.load(OUTPUT), np.load(peers.OUTPUT))
        result.contenders += [peer, ours]
        result.checks += [
            Check(f"{name}: speed", ours.rate / peer.rate, 1.2, goal=2),
            Check(f"{name}: difference from ONNX Runtime", error, most=1e-4),
        ]
    ratios = [check.value for check in result.checks[::2]]
    result.checks.append(Check("geometric mean of the ratios", statistics.geometric_mean(ratios)))
    return result


if __name__ == "__main__":
    time_calls(*sys.argv[1:])
