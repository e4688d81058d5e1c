"""Small models for the service, most of them in ONNX's text form."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from networks import Net

HEADER = '<ir_version: 9, opset_import: ["" : 20]>\n'

# Two inputs and two outputs, with rows of any width.
PAIR = """pair (float[n, w] a, float[n, w] b) => (float[n, w] total, float[n, w] product) {
    total = Add(a, b)
    product = Mul(a, b)
}"""
# It fails on an index that is out of range.
LOOKUP = """lookup (int64[n] x) => (float[n] y) <float[3] table = {10, 20, 30}> {
    y = Gather(table, x)
}"""
# Each row of its output depends on all the others.
CENTRE = """centre (float[n, 2] x) => (float[n, 2] y) {
    mean = ReduceMean(x)
    y = Sub(x, mean)
}"""
# It runs for as long as it is asked to.
COUNT = """count (int64 x) => (float y) <float zero = {0}, float one = {1}> {
    y = Loop(x, , zero) <body = step (int64 i, bool go, float sum) => (bool on, float more) {
        on = Identity(go)
        more = Add(sum, one)
    }>
}"""
FOR_EVER = np.array(2**60)


def scaled(factor):
    return f"scaled (float[n, 3] x) => (float[n, 3] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"


def same(kind):
    return f"same ({kind}[n, w] x) => ({kind}[n, w] y) {{ y = Identity(x) }}"


def classifier(size=None, width=8):
    net = Net(3, size=size)
    x = net("Relu", net.batch_norm(net.conv("x", 3, width), width))
    x = net("Relu", net.conv(net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width, width))
    net("Gemm", net("Flatten", net("GlobalAveragePool", x)), net.rng.normal(size=(width, 5)))
    return net


def store(model, path, config=None):
    """`path` is that of the file, within the folder "models"."""
    path = Path("models", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(model, Net):
        model.shape[0] = "n"
        model.save(path)
        untyped = onnx.load(path)
        untyped.graph.output[0].ClearField("type")
        onnx.save(onnx.shape_inference.infer_shapes(untyped), path)
    else:
        onnx.save(onnx.parser.parse_model(HEADER + model), path)
    if config is not None:
        (path.parent.parent / "config.pbtxt").write_text(config)


def in_batches_of(rows):
    """A config under which no batch runs until it is full."""
    return f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: 50000000 }}"


def alone(path, **inputs):
    """The first output, by ONNX Runtime in this process."""
    return onnxruntime.InferenceSession(Path("models", path)).run(None, inputs)[0]
