"""Takes training steps in PyTorch, and prints the seconds of one.

Usage: training_peers.py whole MODEL IN.npy contiguous|channels_last SECONDS
       training_peers.py lightstream IN.npy TILE
       training_peers.py streamed IN.npy MEMORY

Steps on a whole array are warm, and go on for SECONDS.
"""

import contextlib
import io
import sys
import time
import warnings
from collections.abc import Callable
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from bench.torch_models import CosmoFlow, classifier

LABEL = torch.tensor([1])


def seconds_of(step: Callable[[], None], at_least: float = 0) -> float:
    start, steps = time.perf_counter(), 0
    while steps == 0 or time.perf_counter() - start < at_least:
        step()
        steps += 1
    return (time.perf_counter() - start) / steps


def stepping(module: nn.Module, backward: Callable[[], None]) -> Callable[[], None]:
    optimizer = torch.optim.Adam(module.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        backward()
        optimizer.step()

    return step


def load(path: str) -> torch.Tensor:
    return torch.from_numpy(np.load(path)).movedim(-1, 0)[None]


def whole(name: str, path: str, layout: str, seconds: str) -> float:
    is_volume = name == "cosmoflow"
    module = CosmoFlow() if is_volume else classifier()
    last = torch.channels_last_3d if is_volume else torch.channels_last
    order = last if layout == "channels_last" else torch.contiguous_format
    image = (load(path) / 255).contiguous(memory_format=order)
    module.to(memory_format=order)
    loss, target = (
        (functional.mse_loss, torch.zeros(1, 4)) if is_volume else (functional.cross_entropy, LABEL)
    )
    step = stepping(module, lambda: loss(module(image), target).backward())
    step()
    return seconds_of(step, float(seconds))


def lightstream(path: str, tile: str) -> float:
    from lightstream.core.constructor import StreamingConstructor

    module, image = classifier(), load(path)
    trunk = nn.Sequential(*list(module.children())[:-2])
    options = {"mean": [0] * 3, "std": [1] * 3, "add_keep_modules": [nn.BatchNorm2d]}
    # It moves itself to a GPU once it has measured its tiles.
    with (
        mock.patch.object(nn.Module, "cuda", lambda self: self),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        network = StreamingConstructor(trunk, int(tile), verbose=False, **options)
        network = network.prepare_streaming_model()
    network.device = torch.device("cpu")
    network.stream_module.eval()

    def backward() -> None:
        features = network(image).requires_grad_()
        functional.cross_entropy(module.fc(features.mean((2, 3))), LABEL).backward()
        network.backward(image, features.grad)

    return seconds_of(stepping(nn.ModuleList([network.stream_module, module.fc]), backward))


def streamed(path: str, memory: str) -> float:
    import tilewise
    from tilewise.torch import Streamed

    module, image = Streamed(classifier(), memory=memory), tilewise.open(path).normalize("unit")
    loss = functional.cross_entropy
    return seconds_of(stepping(module, lambda: loss(module(image), LABEL).backward()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peers: dict[str, Callable[..., float]] = {f.__name__: f for f in (whole, lightstream, streamed)}
    print(peers[sys.argv[1]](*sys.argv[2:]))
