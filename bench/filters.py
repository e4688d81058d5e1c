"""Wide filters and long chains of them, whose time must grow no faster than their work."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from bench.measure import WORK, Check, Result, difference
from bench.peers import image_of
from bench.whole_array_peer import on_onnxruntime

ROUNDS = 3
SIGMAS = (1, 8, 32)
POOL_SIDE = 21
PAIRS = (8, 32)


def time_ratio(first: Callable[[], object], second: Callable[[], object]) -> float:
    """The median, over rounds in which they take turns."""

    def seconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return statistics.median(seconds(first) / seconds(second) for _ in range(ROUNDS))


def run() -> Result:
    import torch
    from scipy import ndimage

    import tilewise
    from bench.torch_models import export_module

    rng, checks = np.random.default_rng(0), []
    volume = rng.random((256, 256, 256), np.float32)
    for sigma in SIGMAS:
        theirs = partial(ndimage.gaussian_filter, volume, sigma)
        ours = tilewise.asarray(volume, axes="zyx").blur(sigma).numpy
        checks += [
            Check(f"blur of sigma {sigma}: speed, over SciPy", time_ratio(theirs, ours), 1, goal=2),
            Check("  difference", difference(ours(), theirs()), most=1e-5),
        ]

    pool = torch.nn.MaxPool2d(POOL_SIDE, 1, POOL_SIDE // 2)
    export_module(pool, (1, 1, 64, 64), path := WORK / "pool.onnx", True)
    image = rng.random((2000, 2000), np.float32)
    peer, model = on_onnxruntime(str(path), image[None, None]), tilewise.Model(path)
    error = difference(model(image).numpy().squeeze(), peer().squeeze())
    ratio = time_ratio(peer, lambda: model(image).numpy())
    checks += [
        Check("wide max pool: speed, over ONNX Runtime", ratio, 1, goal=2),
        Check("  difference", error, most=0),
    ]

    chains = [tilewise.open(image_of(4096))]
    for _ in range(max(PAIRS)):
        chains.append(chains[-1].rotate(30).blur(1))
    few, many = PAIRS
    growth = time_ratio(chains[many].numpy, chains[few].numpy) / (many / few)
    checks.append(
        Check(f"time for each of {many} rotations and blurs, over {few}", growth, most=1.5)
    )
    return Result([], checks)
