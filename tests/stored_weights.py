"""Models whose weights are most of their memory, in each form that ONNX has for a tensor."""

from pathlib import Path

import numpy as np
import onnx
from networks import Net
from onnx import helper, numpy_helper

STORAGES = ["raw", "list", "constant", "half", "half_list", "double", "int32", "external"]


def wide(width, through=lambda _net, weights: weights):
    """Its largest tensor has `width` squared values, which every type holds exactly."""
    net = Net(3)
    first, middle, last = (
        net.rng.integers(-3, 4, (outs, ins, 1, 1), np.int8).astype(np.float32)
        for outs, ins in ((width, 3), (width, width), (2, width))
    )
    net("Conv", net("Conv", net("Conv", "x", first), through(net, net.constant(middle))), last)
    return net


def store_as(storage, path="net.onnx"):
    model = onnx.load(path)
    dtype = {"half": "f2", "half_list": "f2", "double": "f8", "int32": "i4"}.get(storage, "f4")
    nodes, tensors = [], []
    for given in model.graph.initializer:
        values = numpy_helper.to_array(given).astype(dtype)
        tensor = numpy_helper.from_array(values, given.name if dtype == "f4" else f"{given.name}_")
        if storage.endswith("list"):
            tensor.ClearField("raw_data")
            field = tensor.float_data if dtype == "f4" else tensor.int32_data
            field.extend((values if dtype == "f4" else values.view("u2")).ravel().tolist())
        if storage == "constant":
            nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        else:
            tensors.append(tensor)
        if dtype != "f4":
            nodes.append(helper.make_node("Cast", [tensor.name], [given.name], to=1))
    graph = helper.make_graph(
        [*nodes, *model.graph.node], "net", model.graph.input, model.graph.output, tensors
    )
    model.graph.CopyFrom(graph)
    location = f"{Path(path).name}.data"
    onnx.save(model, path, save_as_external_data=storage == "external", location=location)
