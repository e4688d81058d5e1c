"""The benchmark's PyTorch networks, with seeded random weights."""

import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torchvision import models

from bench.slide import real_slide
from bench.zoo_models import network_named


def pair(given: int, middle: int, width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for ins, outs in pairwise((given, middle, width)):
        layers += [nn.Conv3d(ins, outs, 3, padding=1), nn.BatchNorm3d(outs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet3d(nn.Module):  # type: ignore[misc]  # The linter has no PyTorch.
    """That of Çiçek and others, at half its width."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([pair(1, 16, 32), pair(32, 32, 64), pair(64, 64, 128)])
        self.bottom = pair(128, 128, 256)
        widths = (128, 64, 32)
        self.grow = nn.ModuleList(nn.ConvTranspose3d(2 * w, 2 * w, 2, 2) for w in widths)
        self.up = nn.ModuleList(pair(3 * w, w, w) for w in widths)
        self.head = nn.Conv3d(32, 3, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = nn.functional.max_pool3d(skips[-1], 2)
        x = self.bottom(x)
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        scores: torch.Tensor = self.head(x)
        return scores


class CosmoFlow(nn.Sequential):  # type: ignore[misc]
    """For 4 channels of 256 x 256 x 256."""

    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for i, (ins, outs) in enumerate(pairwise((4, 16, 32, 64, 128, 256, 256, 256))):
            layers += [nn.Conv3d(ins, outs, 3, 1 + (i == 3), 1, bias=False)]
            layers += [nn.LeakyReLU(inplace=True), *[nn.AvgPool3d(3, 2, 1)] * (i < 6)]
        layers += [nn.Flatten()]
        for ins, outs in pairwise((2048, 2048, 256, 4)):
            layers += [nn.Dropout(0.2), nn.Linear(ins, outs), nn.LeakyReLU()]
        super().__init__(*layers[:-1])


def lenet() -> nn.Module:
    layers = [nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10))


def dense() -> nn.Module:
    """An acoustic model of 25.4 million parameters."""
    layers: list[nn.Module] = []
    for ins, outs in pairwise((440, *[2048] * 6, 1706)):
        layers += [nn.Linear(ins, outs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def fitted(module: nn.Module, example: torch.Tensor) -> nn.Module:
    """With its batch norms fitted, or its signal would die out."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.momentum = 1
    with torch.no_grad():
        module.train()(example)
    return module.eval()


def patches_of_tissue() -> torch.Tensor:
    """Norms that are fitted to noise let a real image's activations grow a thousandfold."""
    corner = torch.from_numpy(real_slide()[700:1148, 700:1148] / np.float32(255))
    return corner.unfold(0, 224, 224).unfold(1, 224, 224).flatten(0, 1).contiguous()


def build(name: str) -> tuple[nn.Module, torch.Tensor]:
    """A network and an input."""
    torch.manual_seed(0)
    module = UNet3d() if name == "unet3d" else network_named(name)
    example = torch.rand(2, 1, 64, 64, 64) if name.endswith("3d") else patches_of_tissue()
    return fitted(module, example), example[:1]


def classifier() -> nn.Module:
    torch.manual_seed(0)
    return fitted(models.resnet18(num_classes=2), torch.rand(2, 3, 224, 224))


def classifier_gradients(image: NDArray[Any], trains: bool) -> dict[str, NDArray[Any]]:
    """Of the cross-entropy with label 1, in the type of an image that has its channels last."""
    batch = torch.from_numpy(image).movedim(-1, 0)[None].contiguous()
    module = classifier().to(batch.dtype).train(trains)
    scores = module(batch)
    nn.functional.cross_entropy(scores, torch.tensor([1])).backward()
    return {name: parameter.grad.numpy() for name, parameter in module.named_parameters()}


def in_float64(name: str, image: NDArray[np.float64]) -> NDArray[np.float64]:
    """The network's output for a whole image. Both have their channels last."""
    with torch.no_grad():
        output = build(name)[0].double()(torch.from_numpy(image).movedim(-1, 0)[None])
    return np.asarray(output[0].movedim(0, -1))


def export_module(module: nn.Module, shape: tuple[int, ...], path: Path, folds: bool) -> None:
    """Unless it `folds` them, batch norms stay layers of their own."""
    free = {"x": {axis: f"side{axis}" for axis in range(2, len(shape))}}
    options = {"input_names": ["x"], "dynamic_axes": free, "do_constant_folding": folds}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.zeros(shape),), path, dynamo=False, **options)


def export(name: str, path: Path) -> None:
    module, example = build(name)
    export_module(module, example.shape, path, folds=True)


def export_for_serving(name: str, shape: tuple[int, ...], path: Path) -> None:
    """A whole network, for any number of samples of one shape."""
    torch.manual_seed(0)
    module = {"lenet": lenet, "dense": dense, "resnet18": models.resnet18}[name]()
    example = torch.rand(2, *shape)
    options = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": [0], "y": [0]}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(fitted(module, example), (example,), path, dynamo=False, **options)
