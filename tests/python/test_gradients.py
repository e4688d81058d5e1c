"""Streamed gradients against PyTorch's in float64."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as f
from torch_networks import (
    Lambda,
    assert_results,
    random_module,
    randomized,
    reference_of,
    results_of,
)

from tilewise.torch import Streamed


def check(module, shape, smooth=True, budgets=("speed", "memory")):
    image = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = reference_of(module, image)
    for objective in budgets:
        twin = copy.deepcopy(module)
        streamed = Streamed(twin, objective=objective)
        assert_results(results_of(twin, image, streamed), expected, smooth)
    return max(network.most_strips for network in streamed._traces.values())


@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize(("rank", "seed"), [(2, s) for s in range(8)] + [(3, s) for s in range(3)])
def test_random_networks(rank, seed, smooth):
    strips = check(*random_module(seed, rank, smooth), smooth)
    assert strips >= 3


def conv(ins=6, outs=6, kernel=3, **options):
    return nn.Conv2d(ins, outs, kernel, **({"padding": 1} | options))


class Scaled(nn.Module):
    """As in ConvNeXt: a norm and dense layers with the channels last, and a learnt scale."""

    def __init__(self):
        super().__init__()
        self.norm, self.dense = nn.LayerNorm(6), nn.Linear(6, 6)
        self.scale = nn.Parameter(torch.ones(6))

    def forward(self, x):
        return x + (self.scale * self.dense(self.norm(x.permute(0, 2, 3, 1)))).permute(0, 3, 1, 2)


SMOOTH = {
    "wide": lambda: nn.Sequential(conv(6, 48), nn.Tanh(), conv(48, 40), conv(40, 6)),
    "valid": lambda: conv(kernel=(4, 5), padding=0),
    "padded past the kernel": lambda: conv(kernel=1, padding=2),
    "strided": lambda: conv(kernel=5, stride=(2, 3)),
    "strided past the kernel": lambda: conv(kernel=1, stride=2, padding=0),
    "depthwise": lambda: conv(kernel=5, stride=2, groups=6),
    "multiplied": lambda: nn.Sequential(conv(6, 12, groups=6), conv(12, 6, groups=3)),
    "transposed": lambda: nn.ConvTranspose2d(6, 6, 3, 2, 1, 1),
    "transposed groups": lambda: nn.ConvTranspose2d(6, 6, 4, 2, 1, groups=2),
    "reflect": lambda: conv(padding=2, padding_mode="reflect"),
    "replicate": lambda: conv(padding=2, padding_mode="replicate"),
    "average": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "bicubic": lambda: nn.Upsample(scale_factor=1.5, mode="bicubic"),
    "corners": lambda: nn.Upsample(size=(19, 200), mode="bilinear", align_corners=True),
    "shuffle": lambda: nn.Sequential(conv(6, 24), nn.PixelShuffle(2)),
    "softmax": lambda: nn.Softmax(1),
    "log softmax": lambda: nn.LogSoftmax(1),
    "layer norm": Scaled,
    "shared": lambda: Lambda(lambda x, c: c(c(x).tanh()), conv()),
    "unused": lambda: Lambda(lambda x, _: x, conv()),
    "split": lambda: Lambda(lambda x: torch.cat([x[:, 3:] * x[:, :3], x[:, 1:4]], 1)),
    "crop": lambda: Lambda(lambda x: x[:, :, 3:-2, 5:-7]),
    "quotient": lambda: Lambda(lambda x, c: (x - c(x)) / (c(x) ** 2 + 1), conv()),
    "channel mean": lambda: Lambda(lambda x: x * x.mean(1, keepdim=True)),
    "roots": lambda: Lambda(lambda x: (x.exp() + 1).log().sqrt() + x.erf()),
    "curves": lambda: nn.Sequential(nn.Mish(), nn.Softplus(), nn.GELU("tanh"), nn.SELU()),
    "pyramid": lambda: Lambda(lambda x: x + f.interpolate(x.mean((2, 3), True), x.shape[2:])),
}
KINKED = {
    "max pool": lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
    "prelu": lambda: nn.Sequential(nn.PReLU(6), conv(), nn.PReLU()),
    "hard": lambda: Lambda(lambda x: f.hardswish(3 * x) + f.hardsigmoid(4 * x) + f.relu6(9 * x)),
    "extremes": lambda: Lambda(lambda x, c: torch.maximum(x, c(x)).abs(), conv()),
    "channel max": lambda: Lambda(lambda x: x * x.amax(1, keepdim=True)),
}


@pytest.mark.parametrize("name", SMOOTH | KINKED)
def test_layers(name):
    torch.manual_seed(0)
    module = randomized(nn.Sequential(conv(3), (SMOOTH | KINKED)[name](), conv(6, 2)))
    check(module, (2, 3, 30, 101), name in SMOOTH)
