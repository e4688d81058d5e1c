"""Builds ONNX models, and runs them on whole arrays with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from reference import random_image


class Net:
    """Call it with an operator, its inputs and attributes to add a node. Arrays become weights."""

    def __init__(self, channels, *, rank=2, seed=0, opset=20, size=None):
        self.rng = np.random.default_rng(seed)
        self.rank, self.opset = rank, opset
        self.shape = [1, channels, *(size or "dhw"[-rank:])]
        self.nodes, self.weights = [], []

    def __call__(self, kind, *inputs, **attributes):
        name = f"{kind}_{len(self.nodes)}"
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, values):
        values = np.asarray(values)
        values = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x, ins, outs, kernel=3, *, kind="Conv", group=1, **attributes):
        kernel = np.broadcast_to(kernel, self.rank)
        sides = (outs, ins // group) if kind == "Conv" else (ins, outs // group)
        weights = self.rng.normal(0, (2 * group / ins / kernel.prod()) ** 0.5, (*sides, *kernel))
        if not attributes:
            attributes = {"pads": [int(k) // 2 for k in kernel] * 2}
        return self(kind, x, weights, self.rng.normal(0, 0.2, outs), group=group, **attributes)

    def batch_norm(self, x, channels):
        return self("BatchNormalization", x, *self.rng.uniform(0.5, 1.5, (4, channels)))

    def save(self, path="net.onnx", foreign=(), **metadata):
        graph = helper.make_graph(
            self.nodes,
            "net",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)],
            [helper.make_tensor_value_info(self.nodes[-1].name, TensorProto.FLOAT, None)],
            self.weights,
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9
        )
        own = {f"tilewise.{key}": value for key, value in metadata.items()}
        helper.set_model_props(model, own | dict(foreign))
        onnx.save(model, path)


def unet(channels=3, width=16, depth=2, classes=3, **options):
    net = Net(channels, **options)
    two = [2] * net.rank

    def block(x, ins, outs):
        x = net("Relu", net.batch_norm(net.conv(x, ins, outs), outs))
        return net("Relu", net.conv(x, outs, outs))

    def level(x, ins, outs, below):
        skip = block(x, ins, outs)
        if below == 0:
            return skip
        x = level(net("MaxPool", skip, kernel_shape=two, strides=two), outs, 2 * outs, below - 1)
        x = net.conv(x, 2 * outs, outs, 2, kind="ConvTranspose", strides=two)
        return block(net("Concat", skip, x, axis=1), 2 * outs, outs)

    net.conv(level("x", channels, width, depth), width, classes, 1)
    return net


def random_network(seed, rank):
    """Returns it with a size that it takes, which is seldom a multiple of its strides."""
    rng, width = np.random.default_rng(seed), 8
    net = Net(width, rank=rank, seed=seed)
    ones = np.ones(width)

    def coarser(x, depth):
        strides, mode = rng.integers(1, 3, rank).tolist(), rng.choice(["nearest", "linear"])
        low = grow(net.conv(x, width, width, 3, strides=strides, pads=[1] * 2 * rank), depth)
        if rng.integers(2):
            high = net("Resize", low, "", [1.0, 1.0, *strides], mode=mode)
        else:
            high = net.conv(low, width, width, strides, kind="ConvTranspose", strides=strides)
        sides = net("Slice", net("Shape", x), [2], [2 + rank])
        high = net("Slice", high, [0] * rank, sides, range(2, 2 + rank))
        return net.conv(net("Concat", high, x, axis=1), 2 * width, width)

    def gated(x, depth):
        pooled = net(rng.choice(["GlobalAveragePool", "GlobalMaxPool"]), grow(x, depth))
        return net("Mul", x, net("Sigmoid", net.conv(pooled, width, width, 1)))

    def dilated(x, _):
        steps, group = rng.integers(1, 4, rank).tolist(), int(rng.choice([1, 2, width]))
        return net.conv(x, width, width, dilations=steps, pads=2 * steps, group=group)

    leaves = [
        lambda x, _: net("Tanh", net.conv(x, width, width, rng.choice([1, 3, 3, 5], rank))),
        lambda x, _: net("AveragePool", x, kernel_shape=[3] * rank, pads=[1] * 2 * rank),
        lambda x, _: net("InstanceNormalization", net.conv(x, width, width), ones, ones / 4),
        dilated,
    ]
    forks = [lambda x, depth: net("Relu", net("Add", x, grow(x, depth))), coarser, coarser, gated]

    def grow(x, depth):
        for _ in range(rng.integers(1, 4)):
            x = rng.choice(leaves + (forks if depth else []))(x, depth - 1)
        return x

    grow("x", 3)
    return net, tuple(rng.integers(*{2: ([20, 80], [200, 300]), 3: ([9] * 3, [40] * 3)}[rank]))


def whole_array(image, path="net.onnx"):
    """The model's output for a channels-last image of any size, channels last."""
    model = onnx.load(path)
    for side in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_param = f"free{id(side)}"
    model.graph.output[0].type.tensor_type.ClearField("shape")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {model.graph.input[0].name: np.moveaxis(image, -1, 0)[None].astype(np.float32)}
    return np.moveaxis(session.run(None, feed)[0][0], 0, -1)


def assert_exact(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max()


def check(tilewise, net, shape=(45, 150), env=None):
    """Compares the network with its whole-array result, in one strip and at the least budget."""
    net.save()
    image = 3 * random_image(0, (*shape, net.shape[1]), np.float32)
    np.save("in.npy", image)
    expected = whole_array(image)
    command = "infer net.onnx in.npy out.npy --axes " + "zyxc"[-image.ndim :]
    for budget in (1024, tilewise.least_mib(command)):
        tilewise(command, f"--memory {budget}M", env=env)
        assert_exact(np.load("out.npy"), expected)


def layers_of(plan):
    """Those of all passes, from the JSON of a plan with one network."""
    (network,) = plan["networks"]
    return [layer for one in network["passes"] for layer in one["layers"]]
