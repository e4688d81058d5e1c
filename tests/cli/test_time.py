"""A run covers every time point, each alone."""

import json
import os
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from files import assert_same, read
from networks import Net
from reference import random_image


def write_movie(name, pixels):
    """`pixels` are tzyxc."""
    if name.endswith(".tif"):
        metadata = {"axes": "TZCYX"}
        tifffile.imwrite(
            name, np.moveaxis(pixels, -1, 2), metadata=metadata, imagej="ome" not in name
        )
    elif name.endswith(".zarr"):
        zarr.create_array(name, data=np.moveaxis(pixels, -1, 1), dimension_names=list("tczyx"))
    elif name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("raw", data=pixels, chunks=True).attrs["axes"] = "tzyxc"
    else:
        nibabel.Nifti1Image(np.moveaxis(pixels.T, 0, -1), np.eye(4)).to_filename(name)


def read_movie(name):
    if name.endswith(".tif"):
        return np.moveaxis(tifffile.imread(name), 2, -1)
    if name.endswith(".zarr"):
        return np.moveaxis(zarr.open(name)["0"][:], 1, -1)
    if name.endswith(".h5"):
        with h5py.File(name) as file:
            return file["data"][:]
    return np.moveaxis(np.asarray(nibabel.load(name).dataobj), -1, 0).T


NAMES = [".ome.tif", ".zarr", ".h5", ".nii", ".nii.gz"]


@pytest.mark.parametrize("source", [*NAMES, ".tif"])
def test_each_time_point_is_transformed_alone(tilewise, source):
    pixels = random_image(0, (3, 5, 270, 40, 2), np.uint16) // np.uint16([1, 9, 90]).reshape(
        3, 1, 1, 1, 1
    )
    write_movie("in" + source, pixels)
    for result in NAMES:
        report = tilewise("transform", "in" + source, "out" + result, "--flip y")
        assert (report["axes"], report["shape"]) == ("tzyxc", list(pixels.shape))
        assert_same(read_movie("out" + result), pixels[:, :, ::-1])
    tilewise("transform", "in" + source, "out.h5 --step normalize:standard")
    expected = (pixels - pixels.mean((1, 2, 3), keepdims=True)) / pixels.std(
        (1, 2, 3), keepdims=True
    )
    np.testing.assert_allclose(read_movie("out.h5"), expected, atol=1e-5)
    assert_same(read(tilewise, "out.ome.tif", "--time 2"), pixels[2, :, ::-1])


def test_a_network_sees_each_time_point_alone(tilewise):
    pixels = random_image(0, (3, 6, 20, 24, 2), np.float32) + np.arange(3, dtype="f4").reshape(
        3, 1, 1, 1, 1
    )
    write_movie("in.zarr", pixels)
    net = Net(2, rank=3)
    net("Sub", "x", net("GlobalAveragePool", "x"))
    net.save()
    expected = pixels - pixels.mean((1, 2, 3), keepdims=True)
    for program in (tilewise, tilewise.among(2)):
        program("infer net.onnx in.zarr out.ome.tif")
        np.testing.assert_allclose(read_movie("out.ome.tif"), expected, atol=1e-5)
    assert tilewise("plan net.onnx in.zarr out.h5")["output_bytes"] == pixels.nbytes


def test_outlines_name_their_time_point(tilewise):
    labels = np.zeros((4, 30, 30), np.uint8)
    labels[1, 2:5, 2:5] = labels[3, 7:9, 7:9] = 1
    np.save("in.npy", labels)
    command = "transform in.npy out.zarr --axes tyx --labels --outlines out.geojson --preview p.png"
    for flags, times in (("", [1, 3]), ("--time 3", [3])):
        tilewise(command, flags)
        features = json.loads(Path("out.geojson").read_text())["features"]
        assert [feature["geometry"]["plane"]["t"] for feature in features] == times


@pytest.mark.parametrize("name", ["out.tif", "out.png", "out.jpg", "out.npy"])
def test_a_format_without_time_is_refused(tilewise, name):
    np.save("in.npy", np.zeros((3, 8, 8), np.uint8))
    line = tilewise.fails("transform in.npy --axes tyx", name, status=2)
    assert "3 time points" in line
    assert "--time" in line


def test_memory_does_not_grow_with_the_time_points(tilewise):
    pixels = np.broadcast_to(random_image(0, (1, 8, 64, 64, 1), np.uint16), (400, 8, 64, 64, 1))
    write_movie("long.nii.gz", pixels)
    write_movie("short.nii.gz", pixels[:2])
    least = tilewise.least_mib("transform short.nii.gz out.nii --scale 2")
    assert (
        tilewise("transform long.nii.gz out.nii --scale 2", f"--memory {least}M")["shape"][0] == 400
    )


def test_a_run_resumes_after_the_time_points_that_it_finished(tilewise):
    pixels = random_image(0, (3, 2, 40, 40, 1), np.uint16)
    array = zarr.create_array(
        "in.zarr", data=pixels, chunks=(1, 2, 40, 40, 1), dimension_names=list("tzyxc")
    )
    chunk = Path("in.zarr/c/2/0/0/0/0")
    whole = chunk.read_bytes()

    def put(contents):
        chunk.write_bytes(contents)
        os.utime(chunk, (0, 0))

    put(bytes(len(whole)))
    assert tilewise.run("transform in.zarr out.zarr --step normalize:standard").returncode == 1
    put(whole)
    done = tilewise.run("transform in.zarr out.zarr --step normalize:standard --resume --json")
    assert json.loads(done.stdout)["tiles_resumed"] == 2
    values = array[:].astype(float)
    expected = (values - values.mean((1, 2, 3), keepdims=True)) / values.std(
        (1, 2, 3), keepdims=True
    )
    np.testing.assert_allclose(zarr.open("out.zarr")["0"][:].squeeze(), expected[..., 0], atol=1e-5)


def test_a_series_is_planned_without_an_output(tilewise):
    tifffile.imwrite("in.ome.tif", np.ones((5, 40, 50), "f4"), metadata={"axes": "TYX"})
    for channels, name in ((1, "net.onnx"), (5, "five.onnx")):
        net = Net(channels)
        net("Relu", "x")
        net.save(name)
    assert tilewise("plan net.onnx in.ome.tif")["predicted_seconds"] > 0
    assert "--axes cyx" in tilewise.fails("plan five.onnx in.ome.tif", status=2)
