"""Builds the ONNX graph of a 2-D StarDist model from its config and its Keras weights."""

import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8
BATCH_NORM_EPSILON = 1e-3
ACTIVATIONS = {"relu": "Relu", "elu": "Elu", "sigmoid": "Sigmoid", "tanh": "Tanh", "linear": None}
# Keras lists these layers in this order, after those of the U-Net.
HEADS = ("features", "features_class", "prob", "dist", "prob_class")

Layer = list[NDArray[np.float32]]


def read_layers(path: Path) -> list[Layer]:
    """The weights of each layer that has any, in the order of the model's layers."""

    def names(group: Any, key: str) -> list[str]:
        return [name.decode() if isinstance(name, bytes) else name for name in group.attrs[key]]

    def number(name: str) -> int:
        return int(found[1]) if (found := re.search(r"_(\d+)$", name)) else 0

    with h5py.File(path) as file:
        root = file.get("model_weights", file)
        if "layer_names" in root.attrs:
            groups = [root[name] for name in names(root, "layer_names")]
            layers = [[group[name] for name in names(group, "weight_names")] for group in groups]
        else:  # Keras 3 numbers the layers of each class.
            groups = [root["layers"][name]["vars"] for name in sorted(root["layers"], key=number)]
            layers = [[group[name] for name in sorted(group, key=int)] for group in groups]
        return [[np.asarray(array, np.float32) for array in layer] for layer in layers if layer]


class Network:
    """Adds nodes in the order of StarDist's own layers, each with the next weights of its kind."""

    def __init__(self, config: dict[str, Any], layers: list[Layer]) -> None:
        self.config = config
        self.convolutions = [layer for layer in layers if layer[0].ndim == 4]
        self.norms = [layer for layer in layers if layer[0].ndim == 1]
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.channels = {"image": config["n_channel_in"]}

    def add(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Inputs are the names of values, or constants."""
        name = name or f"{kind}_{len(self.nodes)}"
        names = [
            given if isinstance(given, str) else f"{name}_{i}" for i, given in enumerate(inputs)
        ]
        for given, own in zip(inputs, names, strict=True):
            if not isinstance(given, str):
                self.constants.append(numpy_helper.from_array(np.asarray(given), own))
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        joined = names if kind == "Concat" else names[:1]
        self.channels[name] = sum(self.channels.get(own, 0) for own in joined)
        return name

    def convolve(self, x: str, weights: Layer | None = None) -> str:
        kernel, bias = weights or self.convolutions.pop(0)
        if kernel.shape[2] != self.channels[x]:
            raise IndexError
        pads = [(side - 1) // 2 for side in kernel.shape[:2]] + [
            side // 2 for side in kernel.shape[:2]
        ]
        result = self.add("Conv", x, kernel.transpose(3, 2, 0, 1), bias, pads=pads)
        self.channels[result] = len(bias)
        return result

    def activate(self, x: str, key: str = "unet_activation") -> str:
        name = self.config.get(key) or self.config["unet_activation"]
        if name not in ACTIVATIONS:
            raise ValueError(f"its {key} is {name}, which is none of {', '.join(ACTIVATIONS)}")
        return self.add(kind, x) if (kind := ACTIVATIONS[name]) else x

    def block(self, x: str, is_last: bool = False) -> str:
        count = self.config["unet_n_conv_per_depth"]
        for i in range(count):
            x = self.convolve(x)
            if self.config.get("unet_batch_norm"):
                x = self.add(
                    "BatchNormalization", x, *self.norms.pop(0), epsilon=BATCH_NORM_EPSILON
                )
            x = self.activate(
                x, "unet_last_activation" if is_last and i + 1 == count else "unet_activation"
            )
        return x

    def stem(self, x: str) -> str:
        pooled = np.ones(2, int)
        while (pool := 1 + (pooled < self.config["grid"])).max() > 1:
            for _ in range(self.config["unet_n_conv_per_depth"]):
                x = self.activate(self.convolve(x))
            x = self.add("MaxPool", x, kernel_shape=pool.tolist(), strides=pool.tolist())
            pooled *= pool
        return x

    def unet(self, x: str, level: int = 0) -> str:
        x, pool = self.block(x), self.config["unet_pool"]
        if level == self.config["unet_n_depth"]:
            return x
        below = self.unet(self.add("MaxPool", x, kernel_shape=pool, strides=pool), level + 1)
        scales = np.array([1, 1, *pool], np.float32)
        up = self.add(
            "Resize",
            below,
            "",
            scales,
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
        return self.block(self.add("Concat", up, x, axis=1), is_last=level == 0)

    def heads(self, x: str) -> dict[str, str]:
        has_classes = self.config.get("n_classes") is not None
        has_features = self.config["net_conv_after_unet"] > 0
        names = [
            n
            for n in HEADS
            if (has_classes or "class" not in n) and (has_features or "features" not in n)
        ]
        if len(names) != len(self.convolutions):
            raise IndexError
        weights = dict(zip(names, self.convolutions, strict=True))

        def features(name: str) -> str:
            return self.activate(self.convolve(x, weights[name])) if has_features else x

        shared = features("features")
        outputs = {
            "prob": self.add("Sigmoid", self.convolve(shared, weights["prob"])),
            "dist": self.convolve(shared, weights["dist"]),
        }
        if has_classes:
            scores = self.convolve(features("features_class"), weights["prob_class"])
            outputs["prob_class"] = self.add("Softmax", scores, axis=1)
        if [self.channels[outputs[name]] for name in ("prob", "dist")] != [
            1,
            self.config["n_rays"],
        ]:
            raise IndexError
        return outputs

    def graph(self) -> onnx.GraphProto:
        """As StarDist does, it reflects the image's far edges to a size that its pools divide."""
        grid = np.array(self.config["grid"], np.int64)
        multiple = grid * np.array(self.config["unet_pool"]) ** self.config["unet_n_depth"]

        def divided(sides: str, by: NDArray[np.int64]) -> str:
            return self.add("Div", self.add("Add", sides, by - 1), by)

        size = self.add("Slice", self.add("Shape", "image"), [2], [4])
        missing = self.add("Sub", self.add("Mul", divided(size, multiple), multiple), size)
        pads = self.add("Concat", np.zeros(6, np.int64), missing, axis=0)
        outputs = self.heads(self.unet(self.stem(self.add("Pad", "image", pads, mode="reflect"))))
        cells = divided(size, grid)
        for name, value in outputs.items():
            self.add("Slice", value, [0, 0], cells, [2, 3], name=name)

        def tensor(name: str, *sides: str) -> onnx.ValueInfoProto:
            shape = ["batch", self.channels[name], *sides]
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        results = [tensor(name, "rows", "columns") for name in outputs]
        inputs = [tensor("image", "height", "width")]
        return helper.make_graph(self.nodes, "stardist", inputs, results, self.constants)


def read_json(path: Path) -> dict[str, Any]:
    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    try:
        content = json.loads(path.read_bytes(), parse_float=number)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path}: this is no JSON object")
    return content


def find_weights(folder: Path) -> Path:
    """As StarDist chooses: the newest whose name has "best", or else the newest."""
    files = [*folder.glob("*.h5"), *folder.glob("*.hdf5")]
    if not files:
        raise ValueError(f"{folder}: it has no Keras weights, such as weights_best.h5")
    return max(files, key=lambda path: ("best" in path.name, path.stat().st_mtime))


def description(config: dict[str, Any], folder: Path) -> dict[str, str]:
    stated = read_json(path) if (path := folder / "thresholds.json").exists() else {}
    thresholds = {"threshold": stated.get("prob", 0.5), "nms": stated.get("nms", 0.4)}
    if not all(type(value) in (int, float) and 0 <= value <= 1 for value in thresholds.values()):
        raise ValueError(f"{path}: prob and nms must be numbers from 0 to 1")
    entries = {
        "version": "2",
        "normalize": "percentile:1,99.8",
        "objects": ":".join(["stardist", *(f"{key}={value}" for key, value in thresholds.items())]),
    }
    if count := config.get("n_classes"):
        entries["classes.prob_class"] = ",".join(
            ["background", *(f"class {i + 1}" for i in range(count))]
        )
    return {f"tilewise.{key}": value for key, value in entries.items()}


def read(folder: Path) -> onnx.ModelProto:
    config = read_json(folder / "config.json")
    if "n_rays" not in config or config.get("n_dim") != 2 or config.get("backbone") != "unet":
        raise ValueError(f"{folder}: its config.json is not that of a 2-D StarDist U-Net")
    weights = find_weights(folder)
    try:
        graph = Network(config, read_layers(weights)).graph()
    except IndexError:
        raise ValueError(
            f"{weights}: its layers are not those that config.json describes"
        ) from None
    except KeyError as error:
        raise ValueError(f"{folder}: its config or its weights lack {error}") from None
    except OSError as error:
        raise ValueError(f"{weights}: {error}") from error
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    helper.set_model_props(model, description(config, folder))
    return model
