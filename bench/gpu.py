"""The GPU check: compares a GPU with the CPU, and times it beside any CuPy and PyTorch.

It stands alone, and runs the two programs in its own folder. Arguments go to gpu_speed.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).absolute().parent
MIB = 2**20
ROUNDS = 3
WIDTHS = (32, 64, 128, 256, 512)


def run(program: str, *arguments: str, **options: Any) -> Any:
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(HERE / "lib"), *nvidia_wheels()]
    path = os.pathsep.join(filter(None, folders))
    with tempfile.TemporaryDirectory() as timings:
        environment = os.environ | {"LD_LIBRARY_PATH": path, "TILEWISE_CACHE": timings}
        return subprocess.run([HERE / program, *arguments], env=environment, check=True, **options)


def least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def nvidia_wheels() -> list[str]:
    """The folders of NVIDIA's libraries, where pip installed them."""
    roots = [Path(folder, "nvidia") for folder in sys.path]
    return [str(folder) for root in roots for folder in sorted(root.glob("*/lib"))]


def cupy_rotation_seconds(side: int) -> float | None:
    """From host memory to host memory, with both whole images on the GPU."""
    try:
        import cupy
        import numpy as np
        from cupyx.scipy import ndimage
    except ImportError:
        return None
    image = np.ones((side, side, 3), np.uint8)

    def rotate() -> None:
        ndimage.rotate(cupy.asarray(image), 30, reshape=False, order=1).get(out=image)

    try:
        return least_seconds(rotate)
    except (MemoryError, RuntimeError):
        return None
    finally:
        cupy.get_default_memory_pool().free_all_blocks()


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
    rates = []

    def rate_at(network: Callable[[Any], Any], side: int) -> float:
        image = torch.rand(1, 3, side, side, device="cuda")
        return side**2 / least_seconds(lambda: (network(image), torch.cuda.synchronize()))

    with torch.no_grad(), contextlib.suppress(RuntimeError):
        network = pytorch_unet(torch)
        for side in (512, 1024, 2048, 4096):
            rates.append(rate_at(network, side))
    return max(rates, default=None)


def verdict(name: str, value: float, most: float) -> bool:
    print(f"{'ok   ' if value <= most else 'SHORT'} {name}: {value:.3g} (at most {most:.4g})")
    return value <= most


def judge_rotation(found: dict[str, Any]) -> bool:
    seconds, peer = found["seconds"], cupy_rotation_seconds(found["side"])
    print(f"Rotation: {seconds:.3g} s; CuPy: {f'{peer:.3g} s' if peer else 'not run'}")
    print(f"      over a copy of pinned memory: {seconds / found['pinned_copy_seconds']:.3g}")
    is_fast = verdict("over a copy up and down", seconds / found["copy_seconds"], 1.5)
    return verdict("device memory, MiB", found["device_peak_bytes"] / MIB, 256) and is_fast


def judge_unet(found: dict[str, Any]) -> bool:
    rate, peer = found["side"] ** 2 / found["seconds"], pytorch_pixel_rate()
    theirs = f"{peer / 1e6:.3g}" if peer else "not run"
    print(f"U-Net: {rate / 1e6:.3g} million pixels a second; PyTorch: {theirs}")
    is_steady = True
    if activity := found["activity"]:
        idle = activity["idle_seconds"] / activity["seconds"]
        print(f"      no layer runs for {idle:.1%} of the time")
        is_steady = verdict("gaps of over 10 us between layers", activity["gaps"], 0)
    is_fast = not peer or verdict("time for a pixel, over PyTorch's", peer / rate, 1 / 0.9)
    return (
        verdict("device memory, MiB", found["device_peak_bytes"] / MIB, 2048)
        and is_fast
        and is_steady
    )


def main() -> int:
    run("gpu_check", "--gtest_brief=1")
    report = run("gpu_speed", *sys.argv[1:], stdout=subprocess.PIPE, text=True).stdout
    (HERE / "gpu.json").write_text(report)
    found = json.loads(report)
    print(f"{found['gpu']}, whose context takes {found['context_bytes'] / MIB:.0f} MiB")
    judges = {"rotation": judge_rotation, "unet": judge_unet}
    verdicts = [judge(found[name]) for name, judge in judges.items() if found[name]]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
