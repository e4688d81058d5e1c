"""The GPU check: compares a GPU with the CPU, and then times it, beside PyTorch if that is there.

It stands alone, and runs the two programs in its own folder. Arguments go to gpu_speed.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).absolute().parent
MIB = 2**20
WIDTHS = (32, 64, 128, 256, 512)


def run(program: str, *arguments: str, **options: Any) -> Any:
    path = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(HERE / "lib")]))
    environment = os.environ | {"LD_LIBRARY_PATH": path, "XDG_CACHE_HOME": str(HERE / "cache")}
    return subprocess.run([HERE / program, *arguments], env=environment, check=True, **options)


def pytorch_unet(torch: Any) -> Callable[[Any], Any]:
    """As gpu_speed has it."""
    nn = torch.nn

    def pair(ins: int, width: int) -> Any:
        layers = [nn.Conv2d(count, width, 3, padding=1) for count in (ins, width)]
        return nn.Sequential(layers[0], nn.ReLU(True), layers[1], nn.ReLU(True)).cuda()

    down = [pair(ins, width) for ins, width in zip((3, *WIDTHS), WIDTHS, strict=False)]
    up = [(nn.ConvTranspose2d(2 * w, w, 2, 2).cuda(), pair(2 * w, w)) for w in WIDTHS[:-1]]
    head = nn.Conv2d(WIDTHS[0], 2, 1).cuda()

    def level(x: Any, depth: int) -> Any:
        x = down[depth](x)
        if depth == len(up):
            return x
        high = up[depth][0](level(nn.functional.max_pool2d(x, 2), depth + 1))
        return up[depth][1](torch.cat([x, high], 1))

    return lambda image: head(level(image, 0))


def pytorch_pixel_rate() -> float | None:
    """On images that are on the GPU already, at the best of the sizes that fit."""
    try:
        import torch
    except ImportError:
        return None
    if not torch.cuda.is_available():
        return None
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    network, rates = pytorch_unet(torch), []
    with torch.no_grad(), contextlib.suppress(RuntimeError):
        for side in (1024, 2048, 4096, 8192):
            image = torch.rand(1, 3, side, side, device="cuda")
            for _ in range(3):
                torch.cuda.synchronize()
                start = time.perf_counter()
                network(image)
                torch.cuda.synchronize()
                rates.append(side**2 / (time.perf_counter() - start))
    return max(rates)


def main() -> int:
    run("gpu_check", "--gtest_brief=1")
    found = json.loads(run("gpu_speed", *sys.argv[1:], stdout=subprocess.PIPE).stdout)
    print(json.dumps(found, indent=2))
    rotation, unet, peer = found["rotation"], found["unet"], pytorch_pixel_rate()
    limits = [
        ("rotation, over a copy up and down", rotation["seconds"] / rotation["copy_seconds"], 1.5),
        ("its device memory, MiB", rotation["device_peak_bytes"] / MIB, 256),
        ("the U-Net's device memory, MiB", unet["device_peak_bytes"] / MIB, 2048),
    ]
    if peer is None:
        print("PyTorch with CUDA is not here, so the U-Net has no peer")
    else:
        ratio = peer * unet["seconds"] / unet["side"] ** 2
        limits.append(("its time for a pixel, over PyTorch's", ratio, 1 / 0.9))
    for name, value, most in limits:
        print(f"{'ok   ' if value <= most else 'SHORT'} {name}: {value:.3g} (at most {most:.4g})")
    return int(any(value > most for _, value, most in limits))


if __name__ == "__main__":
    sys.exit(main())
