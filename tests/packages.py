"""Writes bioimage.io packages."""

import hashlib
import json
from pathlib import Path

import numpy as np


def axis_of(letter, size):
    if letter == "b":
        return {"type": "batch"}
    if letter == "c":
        return {"type": "channel", "channel_names": [f"c{i}" for i in range(size)]}
    return {"type": "space", "id": letter, "size": size}


def operations(steps):
    return [
        {"id": name} | ({"kwargs": arguments} if arguments else {}) for name, arguments in steps
    ]


def write_package(axes, example, before=(), after=(), folder="."):
    """Describes net.onnx, whose output has its input's shape. JSON is YAML."""
    folder = Path(folder)
    np.save(folder / "example.npy", example)
    tensor = {
        "axes": [axis_of(*axis) for axis in zip(axes, example.shape, strict=True)],
        "test_tensor": {"source": "example.npy"},
    }
    sha256 = hashlib.sha256((folder / "net.onnx").read_bytes()).hexdigest()
    description = {
        "format_version": "0.5.5",
        "type": "model",
        "name": "a model for tests",
        "inputs": [{"id": "raw", **tensor, "preprocessing": operations(before)}],
        "outputs": [{"id": "out", **tensor, "postprocessing": operations(after)}],
        "weights": {"onnx": {"source": "net.onnx", "sha256": sha256, "opset_version": 20}},
    }
    (folder / "bioimageio.yaml").write_text(json.dumps(description))
    return folder / "bioimageio.yaml"
