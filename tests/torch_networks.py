"""PyTorch networks of every kind of layer, and their gradients in float64."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional

WIDTH = 8


class Lambda(nn.Module):
    """Calls a function with the input and the layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def layer(kind, rank, *arguments, **options):
    return getattr(nn, f"{kind}{rank}d")(*arguments, **options)


def space(x):
    return tuple(range(2, x.ndim))


def attention_pool(rank, width):
    def pool(x, signal, gate, score):
        scores = score(torch.tanh(signal(x)) * torch.sigmoid(gate(x)))
        return (x.flatten(2) * scores.flatten(2).softmax(-1)).sum(-1)

    sides = [(width, 4), (width, 4), (4, 1)]
    return Lambda(pool, *(layer("Conv", rank, *pair, 1) for pair in sides))


def randomized(module, seed=0):
    """Fresh norms scale by 1 and shift by 0, which would hide mistakes."""
    torch.manual_seed(seed)
    for name, tensor in module.state_dict().items():
        if tensor.ndim == 1 and tensor.is_floating_point():
            low, high = (-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1.5)
            tensor.uniform_(low, high)
    return module


def random_module(seed, rank, smooth):
    """Returns it with the shape of a batch. Unless it is smooth, it has rectifiers and maxima."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def sides(choices):
        return tuple(rng.choice(choices, rank).tolist())

    def conv(ins=WIDTH, kernel=3, **options):
        return layer("Conv", rank, ins, WIDTH, kernel, **({"padding": "same"} | options))

    def activation():
        return pick([nn.Tanh, nn.SiLU, nn.GELU, nn.ELU] if smooth else [nn.ReLU, nn.LeakyReLU])()

    def norm():
        norms = [
            layer("BatchNorm", rank, WIDTH),
            layer("BatchNorm", rank, WIDTH).eval(),
            layer("InstanceNorm", rank, WIDTH, affine=True),
            nn.GroupNorm(2, WIDTH),
        ]
        return nn.Sequential(conv(), pick(norms), activation())

    def coarser(depth):
        strides = sides([1, 2, 2])
        down = pick(
            [
                conv(stride=strides, padding=1),
                layer("AvgPool" if smooth else "MaxPool", rank, 3, strides, 1),
            ]
        )
        up = pick(
            [
                layer("ConvTranspose", rank, WIDTH, WIDTH, strides, strides),
                nn.Upsample(scale_factor=strides),
                nn.Upsample(scale_factor=strides, mode={2: "bilinear", 3: "trilinear"}[rank]),
            ]
        )

        def join(x, branch, mix):
            return mix(torch.cat([branch(x)[(..., *map(slice, x.shape[2:]))], x], 1))

        return Lambda(join, nn.Sequential(down, grow(depth), up), conv(2 * WIDTH))

    def gated(depth):
        pool = layer("AdaptiveAvgPool" if smooth else "AdaptiveMaxPool", rank, 1)
        gate = nn.Sequential(grow(depth), pool, conv(kernel=1), nn.Sigmoid())
        return Lambda(lambda x, gate: x * gate(x), gate)

    def residual(depth):
        return Lambda(lambda x, branch, last: last(x + branch(x)), grow(depth), activation())

    leaves = [
        lambda _: nn.Sequential(conv(kernel=sides([1, 3, 3, 5])), activation()),
        lambda _: conv(dilation=sides([1, 2]), groups=pick([1, 2, WIDTH])),
        lambda _: norm(),
    ]

    def grow(depth):
        choices = leaves + ([residual, coarser, coarser, gated] if depth else [])
        return nn.Sequential(*(pick(choices)(depth - 1) for _ in range(rng.integers(1, 3))))

    heads = [
        conv(kernel=1),
        Lambda(lambda x, dense: dense(x.mean(space(x))), nn.Linear(WIDTH, 3)),
        nn.Sequential(attention_pool(rank, WIDTH), nn.Linear(WIDTH, 2)),
    ]
    module = randomized(nn.Sequential(conv(3), grow(2), grow(2), pick(heads)), seed)
    size = rng.integers(*{2: ([20, 80], [60, 200]), 3: ([9] * 3, [24] * 3)}[rank])
    return module, (int(rng.integers(1, 4)), 3, *size.tolist())


class ResNet(nn.Module):
    """With the names that the built-in one has."""

    def __init__(self, width, outputs):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        for level in range(4):
            block = _Block(width << max(level - 1, 0), width << level)
            self.add_module(f"layer{level + 1}", nn.Sequential(block))
        self.fc = nn.Linear(8 * width, outputs)

    def forward(self, x):
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


class _Block(nn.Module):
    def __init__(self, ins, outs):
        super().__init__()
        stride = outs // ins
        self.conv1, self.bn1 = nn.Conv2d(ins, outs, 3, stride, 1, bias=False), nn.BatchNorm2d(outs)
        self.conv2, self.bn2 = nn.Conv2d(outs, outs, 3, 1, 1, bias=False), nn.BatchNorm2d(outs)
        skip = [nn.Conv2d(ins, outs, 1, stride, bias=False), nn.BatchNorm2d(outs)]
        self.downsample = nn.Sequential(*(skip if stride > 1 else []))

    def forward(self, x):
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (branch + self.downsample(x)).relu()


def results_of(module, image, call):
    """The output and the buffers, and the gradients of a random sum of the output."""
    image = image.detach().clone().requires_grad_()
    output = call(image)
    seed = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    output.backward(seed.to(output))
    gradients = {name: p.grad for name, p in module.named_parameters() if p.grad is not None}
    return {"output": output.detach()} | dict(module.named_buffers()), gradients, image.grad


def reference_of(module, image, call=None):
    twin = copy.deepcopy(module).double()
    return results_of(twin, image.double(), (lambda x: call(twin, x)) if call else twin)


def assert_gradients(actual, expected, smooth):
    """As the design promises."""
    assert actual.keys() == expected.keys()
    floor = max(gradient.norm() for gradient in expected.values()) / 1000
    for name, wanted in expected.items():
        error = (actual[name] - wanted).norm() / max(wanted.norm(), floor)
        assert error <= (1e-4 if smooth else 1e-2), name


def assert_results(actual, expected, smooth):
    for name, wanted in expected[0].items():
        assert actual[0][name].shape == wanted.shape, name
        assert (actual[0][name] - wanted).abs().max() <= 1e-4 * wanted.abs().max(), name
    assert_gradients({"image": actual[2]}, {"image": expected[2]}, smooth)
    if expected[1]:
        assert_gradients(actual[1], expected[1], smooth)
