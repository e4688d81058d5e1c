"""Writes the benchmark's U-Net, with seeded random weights."""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

WIDTHS = (32, 64, 128, 256, 512)
CLASSES = 2


class Builder:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.parameters: list[onnx.TensorProto] = []

    def parameter(self, values: ArrayLike) -> str:
        name = f"p{len(self.parameters)}"
        self.parameters.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def weights(self, shape: tuple[int, ...], fan_in: int) -> str:
        return self.parameter(self.random.normal(0, (2 / fan_in) ** 0.5, shape))

    def near(self, centre: float, count: int) -> str:
        return self.parameter(centre + self.random.uniform(-0.1, 0.1, count))

    def node(self, kind: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def two_convolutions(self, x: str, channels: int, width: int) -> str:
        for given in (channels, width):
            x = self.node("Conv", x, self.weights((width, given, 3, 3), 9 * given), pads=[1] * 4)
            statistics = [self.near(centre, width) for centre in (1, 0, 0, 1)]
            x = self.node("Relu", self.node("BatchNormalization", x, *statistics))
        return x


def write_unet(path: Path) -> None:
    net = Builder()
    x, channels, skips = "image", 3, []
    for width in WIDTHS[:-1]:
        skips.append(net.two_convolutions(x, channels, width))
        x, channels = net.node("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2]), width
    x = net.two_convolutions(x, channels, WIDTHS[-1])
    for width in reversed(WIDTHS[:-1]):
        weights = net.weights((2 * width, width, 2, 2), 2 * width)
        x = net.node("ConvTranspose", x, weights, net.near(0, width), strides=[2, 2])
        x = net.two_convolutions(net.node("Concat", skips.pop(), x, axis=1), 2 * width, width)
    x = net.node(
        "Conv", x, net.weights((CLASSES, WIDTHS[0], 1, 1), WIDTHS[0]), net.near(0, CLASSES)
    )

    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, count, "height", "width"])]
        for name, count in (("image", 3), (x, CLASSES))
    ]
    graph = helper.make_graph(net.nodes, "unet", ends[0], ends[1], net.parameters)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
