"""Detectors that find squares of a known size, with the output of each kind of head.

A square is drawn as one pixel at its centre, so the answer is known wherever the windows fall.
"""

import numpy as np
import onnx
from networks import Net

SIDE, WINDOW, CELL, CLASSES = 20, 128, 8, 3
ANCHORS = sum((WINDOW // stride) ** 2 for stride in (8, 16, 32))


def scene(seed, shape):
    """Returns an image, and the x, y, class and score of its squares."""
    rng, image, squares = np.random.default_rng(seed), np.zeros((*shape, 3), np.uint8), []
    for top in range(12, shape[0] - 26, 37):
        for left in range(12, shape[1] - 26, 41):
            y, x = top + rng.integers(12), left + rng.integers(12)
            label, score = rng.integers(CLASSES), rng.integers(100, 256)
            image[y, x, label] = score
            squares.append((x + 0.5, y + 0.5, label, score / 255))
    return image, np.array(squares)


def detector(head, angle=0.0, **metadata):
    """Saves net.onnx. Each pixel above 0 is the centre of a square, whose class is its channel."""
    net, cells = Net(3, size=(WINDOW, WINDOW)), (WINDOW // CELL) ** 2
    pool = {"kernel_shape": [CELL] * 2, "strides": [CELL] * 2}

    def rows(x):
        return net("Reshape", net("MaxPool", x, **pool), [1, -1, cells])

    # Grey padding is 114 in all channels, which no marker is.
    least = net("ReduceMin", "x", [1])
    markers = net("Relu", net("Sub", "x", least))
    is_marker = net("Sign", net("ReduceMax", markers, [1]))
    centres = rows(net("Mul", is_marker, np.indices((WINDOW, WINDOW))[::-1][None] + 0.5))
    scores, one = rows(markers), np.ones((1, 1, cells))
    best = net("ReduceMax", scores, [1])
    label = net("Cast", net("ArgMax", scores, axis=1), to=1)
    box = [centres, SIDE * one, SIDE / 2 * one if angle else SIDE * one]
    corners = [net("Sub", centres, SIDE / 2), net("Add", centres, SIDE / 2)]
    parts = {
        "yolov8": [*box, scores],
        "obb": [*box, scores, angle * one],
        "yolov5": [*box, best, net("Sign", scores)],
        "nms-free": [*corners, best, label],
        "nms-free-obb": [*box, best, label, angle * one],
    }[head]
    output = net("Concat", *parts, axis=1)
    if "nms-free" not in head:  # Coarser anchors repeat some boxes, which suppression removes.
        repeats = np.arange(ANCHORS * (3 if head == "yolov5" else 1)) % cells
        output = net("Gather", output, repeats, axis=2)
    if head not in ("yolov8", "obb"):
        net("Transpose", output, perm=[0, 2, 1])
    net.save(foreign=metadata)


def convolutional_detector(kind):
    """Saves net.onnx, a seeded network with three strides and YOLOv8's output, and its float32."""
    net = Net(3, size=None if kind == "dynamic" else (WINDOW, WINDOW))
    net.shape[0] = 2 if kind == "batch of two" else 1
    x, levels = net("Relu", net.conv("x", 3, 16, 4, strides=[4, 4])), []
    for level in range(3):
        x = net("Relu", net.conv(x, 16, 16, strides=[2, 2], pads=[1] * 4))
        if kind == "foreign middle" and level == 1:
            x = net("Sin", x)
        samples = net("Slice", net("Shape", "x" if level == 0 else x), [0], [1])
        shape = net("Concat", samples, [4 + CLASSES, -1], axis=0)
        levels.append(net("Reshape", net.conv(x, 16, 4 + CLASSES, 1), shape))
    scales = np.array([WINDOW, WINDOW, SIDE, SIDE, *[1.0] * CLASSES])[:, None]
    net("Mul", net("Sigmoid", net("Concat", *levels, axis=2)), scales)
    net.save("float32.onnx")
    model = onnx.load("float32.onnx")
    if kind == "float16":
        for tensor in model.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT:
                half = onnx.numpy_helper.to_array(tensor).astype(np.float16)
                tensor.CopyFrom(onnx.numpy_helper.from_array(half, tensor.name))
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, "net.onnx")
