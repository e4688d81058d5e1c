"""Each command on ten times the demo's pixels or more, under a limit that the system enforces.

These need about 20 GB of disk.
"""

import math
import os
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile
from networks import Net, assert_exact, whole_array
from program import Program
from reference import assert_close, random_image
from scipy import ndimage
from served_models import classifier, store
from serving import Server
from training import column, write_config

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not Program.measures_memory, reason="no limit")]

SIDE = 39_000
HUGE_SIDE = 100_000
PATCH = 96
FAR = SIDE - 1000
SEED = ndimage.zoom(random_image(0, (24, 24, 3)), (40, 40, 1), order=1)


def write_slide(tilewise, path, side):
    np.save(seed := path.with_suffix(".npy"), SEED)
    options = f"--crop 0,0,{side},{side} --border reflect --compression jpeg"
    tilewise.capped(96)("transform", seed, path, options)
    return path


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_slide(Program(), tmp_path_factory.mktemp("slide") / "slide.tif", SIDE)


def region(path, x, y, side=PATCH):
    with openslide.OpenSlide(path) as opened:
        return np.asarray(opened.read_region((x, y), 0, (side, side)))[..., :3]


def crop(tilewise, path, x, y):
    tilewise("transform", path, f"crop.npy --crop {x},{y},{PATCH},{PATCH}")
    return np.load("crop.npy")


def turned_region(path, side, x, y):
    """A patch of the slide after --rotate 30, in float64, from OpenSlide's pixels."""
    centre, sin, cos = (side - 1) / 2, math.sin(math.pi / 6), math.cos(math.pi / 6)
    dy, dx = np.mgrid[y : y + PATCH, x : x + PATCH] - centre
    rows, columns = cos * dy + sin * dx + centre, cos * dx - sin * dy + centre
    top, left = int(rows.min()), int(columns.min())
    source = np.moveaxis(region(path, left, top, 2 * PATCH), -1, 0).astype(float)
    at = [rows - top, columns - left]
    return np.stack([ndimage.map_coordinates(plane, at, order=1) for plane in source], -1)


def save_small_network():
    net = Net(3)
    x = net("Relu", net.conv("x", 3, 8, 4, strides=[4, 4]))
    net.conv(net("Relu", net.conv(x, 8, 8, 4, strides=[4, 4])), 8, 2)
    net.save()
    return 16


def test_a_slide_of_ten_billion_pixels_through_rotation_and_a_network(tilewise):
    slide = write_slide(tilewise, Path("slide.tif"), HUGE_SIDE)
    assert tilewise.capped(64)("info", slide)["shape"] == [HUGE_SIDE, HUGE_SIDE, 3]
    stride = save_small_network()
    flags = "--rotate 30 --normalize unit"
    assert tilewise.capped(256)("plan net.onnx", slide, flags)["predicted_peak_bytes"] < 256 << 20
    print(tilewise.capped(256)("infer net.onnx", slide, "scores.npy", flags))
    print(tilewise.capped(128)("transform", slide, "turned.tif --rotate 30 --compression jpeg"))
    scores = np.load("scores.npy", mmap_mode="r")
    for x, y in ((50_000, 96_000), (96_000, 49_984), (30_000, 30_000)):
        expected = turned_region(slide, HUGE_SIDE, x, y)
        assert np.abs(region("turned.tif", x, y) - expected).mean() < 2  # JPEG's loss.
        tilewise("transform", slide, "patch.npy --rotate 30", f"--step crop:{PATCH}:origin={x},{y}")
        assert_close(np.load("patch.npy"), expected)
        inner = scores[y // stride :, x // stride :][: PATCH // stride, : PATCH // stride]
        assert_exact(inner[1:-1, 1:-1], whole_array(np.load("patch.npy") / 255)[1:-1, 1:-1])


@pytest.mark.parametrize("kind", ["tif", "ome.tif", "zarr", "h5", "npy", "nii", "png", "jpg"])
def test_each_format_is_written_and_read(tilewise, slide, kind):
    codec = "--compression zstd" if "tif" in kind else ""
    tilewise.capped(96)("transform", slide, f"out.{kind} --channels 1", codec)
    found = crop(tilewise.capped(96), f"out.{kind}", FAR, FAR).squeeze().astype(int)
    assert np.abs(found - region(slide, FAR, FAR)[..., 1]).max() <= (8 if kind == "jpg" else 0)


def test_a_volume_is_turned_and_run_through_a_network(tilewise):
    side = 1150
    seed = random_image(0, (8, 8, 8))
    np.save("seed.npy", np.tile(seed, (32, 32, 32)))
    capped = tilewise.capped(128)
    capped(f"transform seed.npy in.zarr --crop 0,0,0,{side},{side},{side} --border wrap")
    net = Net(1, rank=3)
    net.conv(net("Relu", net.conv("x", 1, 8, 4, strides=[4] * 3)), 8, 2, 1)
    net.save()
    capped("infer net.onnx in.zarr out.npy --flip z --normalize unit")
    expected = whole_array(np.tile(seed, (2, 1, 1))[: side % 8 + 8][::-1][:8, ..., None] / 255)
    assert_exact(np.load("out.npy", mmap_mode="r")[280:282, 280:282, 280:282], expected)


def test_windows_and_outlines(tilewise, slide):
    save_small_network()
    flags = "--normalize standard --window 2048 --argmax --outlines out.geojson --preview out.png"
    report = tilewise.capped(256)("infer net.onnx", slide, "out.tif", flags)
    assert report["shape"] == [SIDE // 16] * 2
    assert b"Polygon" in Path("out.geojson").read_bytes()[:4096]


def test_a_batch_of_thousands(tilewise):
    save_small_network()
    np.save("seed.npy", image := SEED[:64, :64])
    Path("in").mkdir()
    for i in range(2000):
        Path(f"in/{i}.npy").write_bytes(Path("seed.npy").read_bytes())
    report = tilewise.capped(96)("batch infer net.onnx in out/{name}.npy --normalize none")
    assert report["done"] == 2000
    assert_exact(np.load("out/1999.npy"), whole_array(image))


def test_training_on_a_whole_slide(tilewise, slide):
    net = Net(3)
    x = net("GlobalAveragePool", net("Relu", net.conv("x", 3, 8, 4, strides=[4, 4])))
    net("Gemm", net("Flatten", x), net.rng.normal(size=(8, 2)))
    net.save()
    Path("train.csv").write_text(f"image,label\n{slide},1\n")
    data = {"train": "train.csv", "normalize": "unit"}
    write_config(epochs=2, model={"file": "net.onnx"}, data=data)
    tilewise.capped(192)("train train.toml")
    first, second = column("loss")
    assert second < first


def test_a_server_with_hundreds_of_clients_and_a_job(tilewise, slide, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    store(classifier((64, 64)), "net.onnx")
    Path("root").mkdir()
    os.link(slide, "root/slide.tif")
    server = Server(tilewise.capped(384), "--data-root root")
    try:
        options = {"scale": 0.1, "rotate": 30}
        job = server.submit({"command": "transform", "input": "slide.tif", "options": options})
        load = tilewise.limited(64)("load", server.url, "net --concurrency 640 --seconds 5")
        (trial,) = load["trials"]
        assert (trial["failed"], trial["per_second"] > 0) == (0, True)
        assert server.end_of(job)["state"] == "done"
        server.stop()
    finally:
        server.kill()


def test_the_demo(tilewise):
    """It has only one size."""
    tilewise.capped(96)("demo demo")
    assert len(np.unique(tifffile.imread("demo/mask.tif"))) > 2


def test_tuning_for_a_whole_slide(tilewise, slide):
    save_small_network()
    capped = tilewise.capped(128)
    capped("tune net.onnx", slide)
    assert capped("plan net.onnx", slide)["networks"][0]["timings"] == "measured"


def test_ten_million_objects_fit_the_budget_of_ten_thousand(tilewise):
    dot = np.zeros((4, 4), np.uint8)
    dot[1:3, 1:3] = 1
    for count in (100, 3200):
        np.save("in.npy", np.tile(dot, (count, count)))
        command = "transform in.npy out.tif --objects components --table out.csv"
        assert tilewise.capped(64)(command)["objects"] == count**2
        with Path("out.csv").open() as table:
            assert sum(1 for _ in table) == 1 + count**2
        assert crop(tilewise, "out.tif", 4 * count - PATCH, 4 * count - PATCH).max() == count**2
