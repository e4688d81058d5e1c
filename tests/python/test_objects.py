import json
import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from detectors import detector, scene
from instances import f1, random_mask, stardist_labels
from networks import assert_exact
from scipy import ndimage
from torch.nn import functional

import tilewise as tw
from tilewise.convert import convert

STARDIST = {
    "n_dim": 2,
    "backbone": "unet",
    "n_channel_in": 1,
    "n_rays": 8,
    "n_classes": 2,
    "grid": [2, 2],
    "unet_n_depth": 1,
    "unet_n_conv_per_depth": 1,
    "unet_pool": [2, 2],
    "unet_activation": "relu",
    "net_conv_after_unet": 6,
}
# Each layer's kernel size, and its input and output channels.
LAYERS = {
    "conv2d": (3, 1, 4),
    "down_level_0_no_0": (3, 4, 4),
    "middle_1": (3, 4, 4),
    "up_level_0_no_1": (3, 8, 4),
    "features": (3, 4, 6),
    "features_class": (3, 4, 6),
    "prob": (1, 6, 1),
    "dist": (1, 6, 8),
    "prob_class": (1, 6, 3),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_objects_are_a_lazy_array_with_a_table_for_pandas():
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((300, 400), np.float32), 2)
    expected = ndimage.label(image > 0.52, np.ones((3, 3)))[0]
    labels = (tw.asarray(image, source_mpp=0.5) > 0.52).objects(connectivity=2)
    assert (labels.dtype, labels.mpp) == (np.int32, (0.5, 0.5))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(labels)).numpy(), expected)
    np.testing.assert_array_equal(labels[250:, ::-2].numpy(), expected[250:, ::-2])
    table = pd.DataFrame(labels.table(ring=2))
    assert table["pixels"].dtype == np.int64
    np.testing.assert_allclose(table["mean_0"], ndimage.mean(image, expected, table["id"]))
    assert labels.save("out.tif", table="t.csv", ring=2).objects == expected.max()
    pd.testing.assert_frame_equal(pd.read_csv("t.csv"), table, check_dtype=False)
    other = tw.asarray(expected).table(intensity=np.stack([image, -image], -1))
    np.testing.assert_allclose(other["min_1"], -table["max_0"])


def test_wrong_arguments_are_named():
    mask = tw.asarray(random_mask(0, (20, 20)))
    for call, words in [
        (lambda: mask.objects("blobs"), "choose from"),
        (lambda: mask.objects("watershed", radius=3), "radius"),
        (lambda: mask.objects(min_size="3um2"), "source_mpp"),
        (lambda: mask.objects().table(ring=0), "ring"),
        (lambda: mask.objects().elastic(2).table(), "bent"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_a_model_detects_into_columns_and_a_file():
    detector("yolov8")
    image, squares = scene(0, (200, 300))
    boxes = tw.load_model("net.onnx").detect(image, "out.csv", classes=["a", "b", "c"])
    assert sorted(zip(boxes["centre_x"], boxes["class"], strict=True)) == sorted(
        (x, "abc"[int(label)]) for x, _, label, _ in squares
    )
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.DataFrame(boxes), check_dtype=False)


def write_stardist():
    """Saves a model as Keras 2 does, and returns its weights."""
    rng, weights = np.random.default_rng(0), {}
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(STARDIST))
    Path("model/thresholds.json").write_text('{"prob": 0.55, "nms": 0.3}')
    with h5py.File("model/weights_best.h5", "w") as file:
        file.attrs["layer_names"] = [name.encode() for name in ("input", *LAYERS)]
        file.create_group("input").attrs["weight_names"] = []
        for name, (side, ins, outs) in LAYERS.items():
            kernel = rng.normal(0, (2 / ins) ** 0.5 / side, (side, side, ins, outs))
            weights[name] = kernel, rng.normal({"dist": 6, "prob": 2}.get(name, 0), 0.1, outs)
            group = file.create_group(name)
            group.attrs["weight_names"] = keys = [f"{name}/kernel:0", f"{name}/bias:0"]
            for key, values in zip(keys, weights[name], strict=True):
                group[key] = values.astype(np.float32)
    return weights


def stardist_in_torch(weights, image):
    def layer(name, x):
        kernel, bias = map(torch.tensor, weights[name])
        return functional.conv2d(x, kernel.permute(3, 2, 0, 1), bias, padding="same")

    low, high = np.percentile(image, (1, 99.8))
    padded = np.pad(
        (image - low) / (high - low), [(0, -side % 4) for side in image.shape], "reflect"
    )
    x = functional.max_pool2d(layer("conv2d", torch.tensor(padded)[None, None]).relu(), 2)
    skip = layer("down_level_0_no_0", x).relu()
    x = layer("middle_1", functional.max_pool2d(skip, 2)).relu()
    x = layer(
        "up_level_0_no_1", torch.cat([functional.interpolate(x, scale_factor=2), skip], 1)
    ).relu()
    shared = layer("features", x).relu()
    classes = layer("prob_class", layer("features_class", x).relu()).softmax(1)
    fields = torch.cat([layer("prob", shared).sigmoid(), layer("dist", shared), classes], 1)
    return fields[0].permute(1, 2, 0).numpy()[: (len(image) + 1) // 2, : (image.shape[1] + 1) // 2]


def test_a_converted_stardist_model_needs_no_options():
    weights = write_stardist()
    subprocess.run([sys.executable, "-m", "tilewise.convert", "model", "out.onnx"], check=True)
    noise = np.random.default_rng(1).random((77, 90))
    image = (4000 * ndimage.gaussian_filter(noise, 2)).astype(np.uint16)
    model, expected = tw.load_model("out.onnx"), stardist_in_torch(weights, image)
    fields = model(image, output=["prob", "dist", "prob_class"])
    assert_exact(fields.numpy(), expected)
    labels = model(image).numpy()
    reference = stardist_labels(expected[..., :9], 2, 0.55, 0.3)[0][:77]
    assert labels.max() > 10
    assert f1(labels, reference, 0.9) > 0.8  # StarDist rounds overlaps, and the reference does not.
    np.testing.assert_array_equal(
        fields.objects("stardist", threshold=0.55, nms=0.3).numpy(), labels
    )
    assert set(model(image).table()["class"]) <= {"background", "class 1", "class 2"}


def test_convert_names_what_it_cannot_follow():
    write_stardist()
    for change, words in [
        ({"n_dim": 3}, "2-D"),
        ({"unet_n_depth": 2}, "not those that config.json describes"),
        ({"n_rays": 9}, "not those"),
        ({"unet_activation": "swish"}, "swish"),
    ]:
        Path("model/config.json").write_text(json.dumps(STARDIST | change))
        with pytest.raises(ValueError, match=words):
            convert("model", "out.onnx")
    Path("model/config.json").write_text(
        json.dumps(STARDIST | {"grid": [2.0, 2], "unet_n_conv_per_depth": 1.0})
    )
    with pytest.raises(FileNotFoundError, match="no such folder"):
        convert("model", "missing/out.onnx")
    convert("model", "whole.onnx")
    Path("model/thresholds.json").write_text('{"prob": null}')
    with pytest.raises(ValueError, match="from 0 to 1"):
        convert("model", "out.onnx")
    assert not Path("out.onnx").exists()
