"""Pixels where nothing was measured enter no mean, and stay marked."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import reference
import shapely
import tifffile
from files import assert_same, read
from networks import Net
from PIL import Image
from scipy import ndimage

MARKED = [("f4", -9999), ("f4", np.nan), ("f8", -9999), ("i2", -32768), ("u2", 0), ("u1", 255)]
MARKED += [("u4", 2**32 - 1), ("f4", None)]


def write_map(pixels, no_data, name="in.tif"):
    """`pixels` are yxc."""
    place = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
    options = {"dtype": pixels.dtype, "crs": "EPSG:32633", "transform": place, "nodata": no_data}
    with rasterio.open(
        name, "w", "GTiff", *pixels.shape[1::-1], pixels.shape[2], **options
    ) as file:
        file.write(np.moveaxis(pixels, -1, 0))


def scene(dtype, no_data, channels=2, shape=(290, 330)):
    """Writes a map with an invalid border, block and specks. Returns its values and validity."""
    rng = np.random.default_rng(0)
    values = rng.uniform(20, 200, (*shape, channels)).astype(dtype)
    valid = np.ones(shape, bool)
    valid[:, :21] = valid[100:131, 90:120] = False
    valid[:60] &= rng.random((60, shape[1])) > 0.02
    valid = np.broadcast_to(valid[..., None], values.shape)
    write_map(
        np.where(valid, values, np.array(np.nan if no_data is None else no_data, dtype)), no_data
    )
    return values.astype(float), valid


def read_masked(name="out.tif", **options):
    with rasterio.open(name, **options) as file:
        return np.ma.masked_invalid(np.moveaxis(file.read(masked=True), 0, -1))


def assert_mean_of_valid(found, sums, weights, expected_valid, undecided=False):
    assert (found.mask != expected_valid)[~np.broadcast_to(undecided, found.shape)].all()
    error = np.abs(found - sums / np.where(weights > 0, weights, 1)).max()
    assert error <= (2e-3 if found.dtype.kind == "f" else 1)


@pytest.mark.parametrize(("dtype", "no_data"), MARKED)
@pytest.mark.parametrize("options", [{"scale": (1, 0.4, 0.4)}, {"rotate": 10}], ids=str)
def test_resampling_weighs_only_valid_pixels(tilewise, dtype, no_data, options):
    values, valid = scene(dtype, no_data)
    turns = "rotate" in options
    tilewise("transform in.tif out.tif", "--rotate 10" if turns else "--scale 0.4")
    border = "constant" if turns else "edge"
    sums = reference.transform((values * valid)[None], border=border, **options)[0]
    weights = reference.transform(valid[None], border=border, fill=no_data is None, **options)[0]
    assert_mean_of_valid(read_masked(), sums, weights, weights >= 0.5, abs(weights - 0.5) < 1e-6)


@pytest.mark.parametrize(("dtype", "no_data"), MARKED)
def test_a_blur_weighs_only_valid_pixels(tilewise, dtype, no_data):
    values, valid = scene(dtype, no_data)
    tilewise("transform in.tif out.tif --step blur:2")
    sums, weights = (ndimage.gaussian_filter(a, (2, 2, 0)) for a in (values * valid, valid * 1.0))
    assert_mean_of_valid(read_masked(), sums, weights, valid)


@pytest.mark.parametrize(("dtype", "no_data"), MARKED)
def test_a_level_is_the_mean_of_valid_pixels(tilewise, dtype, no_data):
    values, valid = scene(dtype, no_data)
    tilewise("transform in.tif out.tif")
    sums, weights = (a.reshape(145, 2, 165, 2, 2).sum((1, 3)) for a in (values * valid, valid))
    assert_mean_of_valid(read_masked(overview_level=0), sums, weights, weights > 0)


def test_no_budget_changes_a_bit(tilewise):
    scene("u2", 0, 3, (700, 900))
    flags = "--rotate 20 --interp cubic --step blur:1 --step brightness:0.02"
    assert_same(
        read(tilewise, "in.tif", flags), read(tilewise, "in.tif", flags, "--objective memory")
    )


@pytest.mark.parametrize("step", ["brightness:0.001", "gamma:2", "saturation:2", "noise:0.5"])
def test_colour_steps_neither_change_nor_make_invalid_pixels(tilewise, step):
    _, valid = scene("u2", 0, 3)
    tilewise("transform in.tif out.tif --step", step)
    assert_same(~read_masked().mask, valid)


def test_one_dark_channel_of_a_colour_is_valid(tilewise):
    pixels = np.full((16, 16, 3), [90, 0, 30], np.uint8)
    pixels[:, :4] = 0
    write_map(pixels, 0)
    assert_same(read(tilewise, "in.tif", "--step blur:2"), pixels)


@pytest.mark.parametrize(("dtype", "no_data"), MARKED)
def test_statistics_skip_invalid_pixels(tilewise, dtype, no_data):
    values, valid = scene(dtype, no_data)
    kept = values[valid[..., 0]]
    low, high = np.percentile(kept, [2, 98], axis=0)
    for mode, start, length in (
        ("standard", kept.mean(0), kept.std(0)),
        ("percentile:2,98", low, high - low),
    ):
        tilewise("transform in.tif out.tif", f"--step normalize:{mode}")
        assert_mean_of_valid(
            read_masked(), values - start, np.broadcast_to(length, values.shape), valid
        )


def gated(stride=1):
    """Every output depends on a mean over the whole image."""
    net = Net(2)
    x = net("Relu", net.conv("x", 2, 8))
    x = net("Sub", x, net("GlobalAveragePool", x))
    net.conv(x, 8, 3, stride, strides=[stride] * 2)
    net.save()


@pytest.mark.parametrize(("dtype", "no_data"), [("u2", 0), ("f4", -9999), ("f4", None)])
@pytest.mark.parametrize("flags", ["", "--window 96", "--tta", "--objective memory"])
def test_a_network_sees_the_mean_and_marks_its_output(tilewise, dtype, no_data, flags):
    values, valid = scene(dtype, no_data)
    gated()
    np.save("filled.npy", np.where(valid, values, values[valid[..., 0]].mean(0)).astype("f4"))
    tilewise("infer net.onnx filled.npy expected.npy --std 100", flags)
    expected = np.load("expected.npy")
    tilewise("infer net.onnx in.tif out.tif --std 100", flags)
    assert_mean_of_valid(read_masked(), expected, np.ones_like(expected), valid[..., :1])

    tilewise("infer net.onnx in.tif out.tif --std 100 --argmax --outlines out.geojson", flags)
    labels = read_masked()[..., 0]
    assert labels.fill_value == 255
    assert_same(~labels.mask, valid[..., 0])
    assert (labels == expected.argmax(-1)).mean() > 0.999
    features = json.loads(Path("out.geojson").read_text())["features"]
    area = sum(shapely.geometry.shape(feature["geometry"]).area for feature in features)
    assert area == pytest.approx(100 * (labels > 0).sum())


def test_a_strided_output_is_invalid_where_its_centre_is(tilewise):
    _, valid = scene("u2", 0)
    gated(3)
    tilewise("infer net.onnx in.tif out.tif --std 100")
    assert_same(~read_masked().mask[..., 0], valid[1:288:3, 1::3, 0])


def test_ranks_agree_on_the_mean(tilewise):
    scene("f4", None)
    gated()
    tilewise("infer net.onnx in.tif one.npy --std 100")
    tilewise.among(2)("infer net.onnx in.tif two.npy --std 100")
    np.testing.assert_allclose(np.load("two.npy"), np.load("one.npy"), atol=1e-5)


def test_a_gpu_gives_the_same(tilewise, simulated_gpu):
    gated()
    for dtype, no_data in (("f4", None), ("u2", 0)):
        scene(dtype, no_data, shape=(140, 130))
        command = "infer net.onnx in.tif {}.npy --std 100 --rotate 10 --step blur:1 --device {}"
        tilewise(command.format("cpu", "cpu"))
        tilewise(command.format("gpu", "cuda"))
        assert np.isnan(np.load("cpu.npy")).any()
        np.testing.assert_allclose(np.load("gpu.npy"), np.load("cpu.npy"), atol=1e-3)


def save_cut_out():
    """Orange, with green hidden behind a transparent left part."""
    pixels = np.full((300, 300, 4), [200, 100, 0, 255], np.uint8)
    pixels[:, :101] = [0, 255, 0, 0]
    Image.fromarray(pixels).save("in.png")


@pytest.mark.parametrize("flags", ["--scale 0.3", "--rotate 20", "--step blur:3", ""])
def test_what_alpha_hides_stays_hidden(tilewise, flags):
    save_cut_out()
    tilewise("transform in.png out.tif", flags)
    with tifffile.TiffFile("out.tif") as file:
        for page in file.pages:
            pixels = page.asarray()
            assert np.abs(pixels[pixels[..., 3] > 0][:, :3] - np.array([200, 100, 0])).max() <= 1


def test_a_model_of_colours_takes_an_image_with_alpha(tilewise):
    save_cut_out()
    net = Net(3)
    net("AveragePool", "x", kernel_shape=[9, 9], pads=[4] * 4)
    net.save()
    tilewise("infer net.onnx in.png out.npy --normalize none")
    result = np.load("out.npy")
    assert np.isnan(result[:, :101]).all()
    np.testing.assert_allclose(
        result[:, 101:], np.broadcast_to([200, 100, 0], (300, 199, 3)), atol=1e-3
    )


def test_labels_of_invalid_values_are_no_class(tilewise):
    values, valid = scene("f4", None)
    assert_same(
        read(tilewise, "in.tif", "--step argmax"),
        np.where(valid[..., 0], values.argmax(-1), 255).astype("u1"),
    )
    assert_same(
        read(tilewise, "in.tif", "--step threshold:99"),
        np.where(valid, values > 99, 255).astype("u1"),
    )


def test_argmax_treats_nan_alike_in_both_float_types(tilewise):
    values = np.array([[[1, np.nan, 5], [1, 2, np.nan], [3, 2, 1]]] * 2)
    for flags in ("", "--raw"):
        found = []
        for dtype in ("f4", "f8"):
            np.save("in.npy", values.astype(dtype))
            found.append(read(tilewise, "in.npy", f"--axes yxc --step argmax {flags}"))
        assert_same(*found)
