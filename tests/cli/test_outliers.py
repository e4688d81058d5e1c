"""An extreme value changes nothing outside its receptive field, however many layers it passes."""

import numpy as np
import pytest
import torch
from networks import Net, assert_exact
from onnx import numpy_helper
from scipy import ndimage

DEPTH = 4


def stack_of(rank, width, kernel):
    net, x, ins = Net(2, rank=rank), "x", 2
    for _ in range(DEPTH):
        x, ins = net("Relu", net.conv(x, ins, width, kernel)), width
    net.save()
    return net


def in_float64(net, image):
    convolve = getattr(torch.nn.functional, f"conv{net.rank}d")
    parameters = [torch.tensor(numpy_helper.to_array(each)).double() for each in net.weights]
    x = torch.tensor(image).double().movedim(-1, 0)
    for weights, bias in zip(parameters[::2], parameters[1::2], strict=True):
        x = convolve(x, weights, bias, padding="same").relu()
    return x.movedim(0, -1).numpy()


@pytest.mark.parametrize(
    ("size", "width", "kernel"),
    [((120, 200), 32, 3), ((120, 200), 16, 5), ((120, 200), 16, 9), ((12, 60, 140), 5, 3)],
)
def test_an_outlier_stays_within_its_receptive_field(tilewise, size, width, kernel):
    net = stack_of(len(size), width, kernel)
    image = np.random.default_rng(0).random((*size, 2), np.float32)
    image[..., 40:, 100:, :] = 0
    is_outlier = np.zeros(image.shape, bool)
    is_outlier[..., 21:34, 15:46, :] = True
    is_outlier[..., 50, 121, :] = True
    is_outlier[(6,) * (len(size) - 1) + (90, 1)] = True
    reached = ndimage.maximum_filter(is_outlier.any(-1), DEPTH * (kernel - 1) + 1)
    expected = in_float64(net, image)[~reached]
    for value in (30, 1e3, -9999, 65535, 1e30):
        np.save("in.npy", np.where(is_outlier, np.float32(value), image))
        tilewise("infer net.onnx in.npy out.npy --overwrite --axes", "zyxc"[-image.ndim :])
        assert_exact(np.load("out.npy")[~reached], expected)
