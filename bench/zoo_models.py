"""The networks of the `zoo` row, with seeded random weights."""

from collections.abc import Callable
from itertools import pairwise

import segmentation_models_pytorch as smp
import timm
import torch
from torch import nn
from torchvision import models


def trunk(name: str) -> nn.Module:
    """A torchvision classifier, less its pool and its head."""
    whole = models.get_model(name)
    return getattr(whole, "features", None) or nn.Sequential(*list(whole.children())[:-2])


class HrNet(nn.Module):  # type: ignore[misc]  # The linter has no PyTorch.
    """HRNetV2-W18, whose four branches are resized to the finest and concatenated."""

    def __init__(self) -> None:
        super().__init__()
        self.body = timm.create_model(
            "hrnet_w18", features_only=True, feature_location="", out_indices=(1, 2, 3, 4)
        )
        self.head = nn.Conv2d(18 + 36 + 72 + 144, 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branches = [
            nn.functional.interpolate(branch, scale_factor=2**i, mode="bilinear") if i else branch
            for i, branch in enumerate(self.body(x))
        ]
        scores: torch.Tensor = self.head(torch.cat(branches, 1))
        return scores


def conv_silu(ins: int, outs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(ins, outs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outs), nn.SiLU())


class C2f(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, depth: int, given: int = 0) -> None:
        super().__init__()
        half = width // 2
        self.first, self.last = (
            conv_silu(given or width, width),
            conv_silu((2 + depth) * half, width),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_silu(half, half, 3), conv_silu(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        both = self.first(x)
        parts = list(both.split(self.last[0].out_channels // 2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        joined: torch.Tensor = self.last(torch.cat(parts, 1))
        return joined


class Sppf(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = conv_silu(width, width // 2), conv_silu(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        joined: torch.Tensor = self.last(torch.cat(parts, 1))
        return joined


def yolo_trunk(width: int = 32) -> nn.Module:
    """With the widths and depths of YOLOv8s, or with a width of 16 those of YOLOv8n."""
    layers, widths = [conv_silu(3, width, 3, 2)], [width << i for i in range(5)]
    for (ins, outs), depth in zip(pairwise(widths), (1, 2, 2, 1), strict=True):
        layers += [conv_silu(ins, outs, 3, 2), C2f(outs, depth)]
    return nn.Sequential(*layers, Sppf(widths[-1]))


class YoloV8n(nn.Module):  # type: ignore[misc]
    """A whole detector of 80 classes, with its neck, its heads and the decoding of its boxes."""

    BINS = 16

    def __init__(self) -> None:
        super().__init__()

        def heads(width: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(
                    conv_silu(ins, width, 3),
                    conv_silu(width, width, 3),
                    nn.Conv2d(width, outputs, 1),
                )
                for ins in (64, 128, 256)
            )

        self.trunk = yolo_trunk(16)
        self.neck = nn.ModuleList(
            C2f(outs, 1, ins) for ins, outs in ((384, 128), (192, 64), (192, 128), (384, 256))
        )
        self.down = nn.ModuleList(conv_silu(width, width, 3, 2) for width in (64, 128))
        self.boxes, self.classes = heads(64, 4 * self.BINS), heads(80, 80)

    def pyramid(self, x: torch.Tensor) -> list[torch.Tensor]:
        def joined(coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
            return torch.cat([nn.functional.interpolate(coarse, scale_factor=2.0), fine], 1)

        fine = self.trunk[:5](x)
        middle = self.trunk[5:7](fine)
        coarse = self.trunk[7:](middle)
        middle = self.neck[0](joined(coarse, middle))
        fine = self.neck[1](joined(middle, fine))
        middle = self.neck[2](torch.cat([self.down[0](fine), middle], 1))
        return [fine, middle, self.neck[3](torch.cat([self.down[1](middle), coarse], 1))]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        maps, centres, strides = [], [], []
        for i, level in enumerate(self.pyramid(x)):
            maps.append(torch.cat([self.boxes[i](level), self.classes[i](level)], 1).flatten(2))
            side = 80 >> i
            centres.append(torch.cartesian_prod(*[torch.arange(side) + 0.5] * 2).flip(1).T)
            strides.append(torch.full((1, side * side), 8.0 * 2**i))
        sides, scores = torch.cat(maps, 2).split([4 * self.BINS, 80], 1)
        likelihoods = sides.unflatten(1, (4, self.BINS)).transpose(1, 2).softmax(1)
        bins = torch.arange(self.BINS, dtype=x.dtype).view(1, -1, 1, 1)
        before, after = nn.functional.conv2d(likelihoods, bins).flatten(1, 2).split(2, 1)
        boxes = torch.cat([torch.cat(centres, 1) + (after - before) / 2, before + after], 1)
        return torch.cat([boxes * torch.cat(strides, 1), scores.sigmoid()], 1)


class Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        total: torch.Tensor = x + super().forward(x)
        return total


def super_resolution() -> nn.Module:
    """An EDSR of 32 channels and 8 blocks, which doubles the size."""

    def conv(ins: int = 32, outs: int = 32) -> nn.Module:
        return nn.Conv2d(ins, outs, 3, padding=1)

    body = Residual(*(Residual(conv(), nn.ReLU(), conv()) for _ in range(8)), conv())
    return nn.Sequential(conv(3), body, conv(32, 4 * 32), nn.PixelShuffle(2), conv(32, 3))


class NnUNet(nn.Module):  # type: ignore[misc]
    """nnU-Net's plain 3-D network, with instance norm and six resolutions."""

    WIDTHS = (32, 64, 128, 256, 320, 320)

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            self.stage(ins, outs, 1 if ins == 1 else 2) for ins, outs in pairwise((1, *self.WIDTHS))
        )
        pairs = list(pairwise(reversed(self.WIDTHS)))
        self.grow = nn.ModuleList(nn.ConvTranspose3d(ins, outs, 2, 2) for ins, outs in pairs)
        self.up = nn.ModuleList(self.stage(2 * outs, outs, 1) for _, outs in pairs)
        self.head = nn.Conv3d(self.WIDTHS[0], 3, 1)

    @staticmethod
    def stage(given: int, width: int, first_stride: int) -> nn.Module:
        layers: list[nn.Module] = []
        for ins, stride in ((given, first_stride), (width, 1)):
            layers += [nn.Conv3d(ins, width, 3, stride, 1), nn.InstanceNorm3d(width, affine=True)]
            layers += [nn.LeakyReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down in self.down:
            skips.append(x := down(x))
        skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        scores: torch.Tensor = self.head(x)
        return scores


def segmenter(kind: str, encoder: str) -> nn.Module:
    network: nn.Module = smp.create_model(kind, encoder, encoder_weights=None, classes=2)
    return network


BUILDERS: dict[str, Callable[[], nn.Module]] = {
    "deeplabv3plus-mobilenet_v2": lambda: segmenter("deeplabv3plus", "mobilenet_v2"),
    "unet-efficientnet_b0": lambda: segmenter("unet", "timm-efficientnet-b0"),
    "unet-resnet34": lambda: segmenter("unet", "resnet34"),
    "fpn-resnet34": lambda: segmenter("fpn", "resnet34"),
    "hrnet_w18": HrNet,
    "yolov8s": yolo_trunk,
    "edsr": super_resolution,
    "nnunet3d": NnUNet,
}


def network_named(name: str) -> nn.Module:
    return BUILDERS[name]() if name in BUILDERS else trunk(name)
