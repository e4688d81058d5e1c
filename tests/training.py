"""Writes configs and data for `tilewise train`, and reads what it leaves."""

import csv
import json
from pathlib import Path

import numpy as np
import torch


def export(module, example):
    """With free sizes, and its batch norms apart."""
    free = {"x": list(range(example.ndim))}
    options = {"input_names": ["x"], "dynamic_axes": free, "do_constant_folding": False}
    torch.onnx.export(module.eval(), (example,), "net.onnx", dynamo=False, **options)


def write_config(path="train.toml", **settings):
    """Dictionaries become tables."""

    def lines(table):
        return [f"{k} = {json.dumps(v)}" for k, v in table.items() if not isinstance(v, dict)]

    text = lines({"output": "run"} | settings)
    for name, table in settings.items():
        text += [f"[{name}]", *lines(table)] if isinstance(table, dict) else []
    Path(path).write_text("\n".join(text) + "\n")


def write_table(images, targets, heading="label", path="train.csv"):
    """Saves each image, and each mask, as a .npy file."""
    rows = [["image", *heading.split(",")]]
    for i, (image, target) in enumerate(zip(images, targets, strict=True)):
        name = f"{Path(path).stem}_{i}"
        np.save(name, image)
        if heading == "mask":
            np.save(f"{name}_mask", target)
        rows.append([f"{name}.npy", *np.ravel(f"{name}_mask.npy" if heading == "mask" else target)])
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def column(name, log="steps", folder="run"):
    with open(f"{folder}/{log}.csv") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def read_checkpoint(folder="run", name="checkpoint.safetensors"):
    """Its tensors and its state, by the layout of safetensors."""
    content = Path(folder, name).read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    state = json.loads(header.pop("__metadata__")["tilewise.state"])
    tensors = {
        key: np.frombuffer(content[end:][slice(*entry["data_offsets"])], "<f4").reshape(
            entry["shape"]
        )
        for key, entry in header.items()
    }
    return tensors, state


def squares(seed, count, side=16):
    """Noise with a bright square in one of three places. Returns images, labels and masks."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 100, (count, side, side, 1), np.uint8)
    labels, masks = np.arange(count) % 3, np.zeros((count, side, side), np.uint8)
    for image, mask, label in zip(images, masks, labels, strict=True):
        at = slice(label * side // 3, (label + 1) * side // 3)
        image[at, at] += 150
        mask[at, at] = 1
    return images, labels, masks
