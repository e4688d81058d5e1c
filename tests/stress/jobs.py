"""Small jobs of every kind, each in a folder that holds its inputs and an earlier result."""

from pathlib import Path

import h5py
import numpy as np
import tifffile
from networks import Net
from reference import random_image
from samples import SAMPLES
from training import squares, write_config, write_table

IMAGE = random_image(0, (270, 300, 3)) // 64 * 64


def write_image():
    tifffile.imwrite("in.tif", IMAGE, tile=(128, 128), compression="zlib")


def write_strips():
    """It is too large to stay in memory, so a rotation spills it."""
    pixels = np.float32(np.tile(IMAGE[:32, :256], 14))
    tifffile.imwrite("in.tif", pixels, planarconfig="contig", rowsperstrip=32, compression="zlib")


def write_network():
    write_image()
    net = Net(3)
    x = net("Relu", net.conv(net.conv("x", 3, 8, strides=[4, 4]), 8, 8))
    net.conv(net("Mul", x, net("Sigmoid", net("GlobalAveragePool", x))), 8, 2, 1)
    net.save()


def write_datasets():
    write_image()
    with h5py.File("both.h5", "w") as file:
        file["other"] = np.arange(100)


def write_folder():
    """Each file has two tiles, so that threads start even if the batch has one worker."""
    Path("in").mkdir()
    for i in range(2):
        np.save(f"in/{i}.npy", IMAGE[: 130 + i, :20])


def write_training():
    write_table(*squares(0, 2)[:2])
    data = {"train": "train.csv", "validation": "train.csv", "normalize": "unit"}
    for seed, name in enumerate(("train.toml", "earlier.toml")):
        write_config(name, seed=seed, epochs=2, model={"name": "lenet", "width": 2}, data=data)


def writing(output):
    return write_image, f"transform in.tif {output} --rotate 30"


def reading(name):
    """NIfTI keeps the description, so a lost tag shows, as does a chunk that is skipped."""
    return lambda: SAMPLES[name](Path(name)), f"transform {name} out.nii --time 0 --skip-damaged"


INFER = "infer net.onnx in.tif {} --normalize unit"
OBJECTS = "--step blur:3 --objects watershed:threshold=100:fill_holes=true:min_size=100"
OBJECTS += " --table out.csv --ring 2 --outlines out.geojson"
# By name: what writes its inputs, and its command.
WRITING = {
    "tiff": writing("out.tif --preview out.png"),
    "jpeg-tiff": writing("out.ome.tif --compression jpeg"),
    "zarr": writing("out.zarr"),
    "hdf5": (write_datasets, writing("both.h5:/own")[1]),
    "nifti": writing("out.nii.gz --crop 0,0,20,20"),
    "jpeg": writing("out.jpg"),
    "spill": (write_strips, "transform in.tif out.npy --rotate 30 --objective memory"),
    "steps": (
        write_strips,
        "transform in.tif out.npy --step gamma:0.6 --step scale:0.6:interp=cubic",
    ),
    "scores": (write_network, INFER.format("out.zarr")),
    "outlines": (write_network, INFER.format("out.png --argmax --outlines out.geojson")),
    "objects": (write_image, f"transform in.tif out.tif --channels 0 {OBJECTS}"),
    "batch": (write_folder, "batch transform in out/{name}.npy --rotate 30"),
    "train": (write_training, "train train.toml"),
}
READING = {name: reading(name) for name in SAMPLES}
