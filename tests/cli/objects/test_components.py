from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasters
import tifffile
import zarr
from instances import in_raster_order, random_mask
from networks import Net
from PIL import Image
from scipy import ndimage
from skimage import measure


def labels_of(tilewise, mask, method="components", flags=""):
    np.save("in.npy", mask)
    axes = "--axes zyx" if mask.ndim == 3 and "--axes" not in flags else ""
    report = tilewise("transform in.npy out.npy --objects", method, axes, flags)
    labels = np.load("out.npy")
    assert labels.dtype == np.int32
    assert report["objects"] == len(np.unique(labels[labels != 0]))
    return labels


def scipy_labels(mask, connectivity=1):
    return ndimage.label(mask, ndimage.generate_binary_structure(mask.ndim, connectivity))[0]


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 900), (700, 1), (513, 771), (35, 70, 260), (17, 33, 129), (1, 40, 300)]
)
def test_random_masks_equal_scipy_at_the_smallest_budget(tilewise, shape):
    for seed, connectivity in enumerate(range(1, len(shape) + 1)):
        # Near the share at which a component spans the image.
        share = {2: (0.59, 0.41), 3: (0.31, 0.14, 0.1)}[len(shape)][connectivity - 1]
        mask = (np.random.default_rng(seed).random(shape) < share).astype(np.uint8)
        method = f"components:{connectivity}"
        ample = labels_of(tilewise, mask, method)
        np.testing.assert_array_equal(ample, scipy_labels(mask, connectivity))
        least = tilewise.least_mib(
            "transform in.npy out.npy --axes", "zyx"[-len(shape) :], "--objects", method
        )
        np.testing.assert_array_equal(
            labels_of(tilewise, mask, method, f"--memory {least}M"), ample
        )


def test_many_objects_spill_and_keep_the_budget(tilewise):
    mask = random_mask(0, (2000, 2100), share=0.3)
    np.save("in.npy", mask)
    command = "transform in.npy out.npy --objects components"
    report = tilewise(command, f"--memory {tilewise.least_mib(command)}M")
    assert report["scratch_bytes"] > 2**24
    np.testing.assert_array_equal(np.load("out.npy"), scipy_labels(mask))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
@pytest.mark.parametrize("shape", [(300, 530), (20, 40, 140)])
def test_classes_are_kept_apart(tilewise, dtype, shape):
    noise = ndimage.gaussian_filter(
        np.random.default_rng(1).random((4, *shape)), (0, *[1] * len(shape))
    )
    classes = (noise.argmax(0) - (dtype[0] == "i")).astype(dtype)
    neighbours = 3 ** len(shape) - 1
    found = labels_of(tilewise, classes, f"components:connectivity={neighbours}", "--table t.csv")
    np.testing.assert_array_equal(found, in_raster_order(measure.label(classes)))
    np.testing.assert_array_equal(np.r_[0, pd.read_csv("t.csv")["class"]][found], classes)
    only = labels_of(tilewise, classes, "components:classes=2")
    np.testing.assert_array_equal(only, scipy_labels(classes == 2))


def test_sizes_in_pixels_and_in_physical_units(tilewise):
    mask = random_mask(2, (600, 700), 2, 0.35)
    labels = scipy_labels(mask)
    sizes = np.bincount(labels.ravel())[labels]
    expected = in_raster_order(labels * ((sizes >= 20) & (sizes <= 200)))
    for method in ("min_size=20:max_size=200", "min_size=10um2:max_size=0.0001mm^2"):
        found = labels_of(tilewise, mask, f"components:{method}", "--source-mpp 0.5,1")
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("shape", "smoothness"), [((520, 600), 0), ((520, 600), 3), ((40, 70, 140), 1)]
)
def test_filled_holes_are_those_of_scipy(tilewise, shape, smoothness):
    mask = random_mask(3, shape, smoothness, 0.7 if len(shape) == 2 else 0.85)
    filled = ndimage.binary_fill_holes(mask)
    assert filled.sum() > mask.sum()
    found = labels_of(tilewise, mask, "components:fill_holes")
    np.testing.assert_array_equal(found, scipy_labels(filled))


def test_a_gap_between_classes_is_no_hole(tilewise):
    mask = np.zeros((600, 900), np.uint8)
    mask[200:560, 200:560], mask[20:60, 600:700], mask[60:100, 600:700] = 3, 1, 2
    expected = in_raster_order(mask)
    mask[256:512, 256:512] = 0  # Exactly one tile.
    mask[60:70, 640:660] = expected[60:70, 640:660] = 0
    np.testing.assert_array_equal(labels_of(tilewise, mask, "components:fill_holes"), expected)


def test_probabilities_are_thresholded_and_scored(tilewise):
    odds = ndimage.gaussian_filter(np.random.default_rng(4).random((400, 600), np.float32), 1)
    odds[100:110] = np.nan
    for method, level in (("components", 0.5), ("components:threshold=0.6", 0.6)):
        found = labels_of(tilewise, odds, method, "--table t.csv")
        np.testing.assert_array_equal(found, scipy_labels(odds > level))
        means = ndimage.mean(np.nan_to_num(odds), found, range(1, found.max() + 1))
        np.testing.assert_allclose(pd.read_csv("t.csv")["score"], means, atol=2e-6)
    classes = np.stack([1 - odds, 0.9 * odds, 0.1 * odds], -1)
    found = labels_of(tilewise, classes, flags="--axes yxc")
    np.testing.assert_array_equal(found, scipy_labels(classes[..., 1] > classes[..., 0]))


def test_a_network_feeds_them_in_one_pass_at_any_budget(tilewise):
    net = Net(1)
    net("Sigmoid", net.conv("x", 1, 1, 5))
    net.save()
    np.save("in.npy", np.random.default_rng(5).normal(size=(300, 1100)).astype(np.float32))
    tilewise("infer net.onnx in.npy odds.npy")
    expected = scipy_labels(np.load("odds.npy")[..., 0] > 0.5)
    command = "infer net.onnx in.npy out.zarr --objects components"
    for flags in ("", f"--memory {tilewise.least_mib(command)}M", "--threads 3"):
        assert tilewise(command, flags)["objects"] == expected.max() > 100
        np.testing.assert_array_equal(np.squeeze(zarr.open("out.zarr")["0"]), expected)


def test_a_mask_is_never_blended_and_its_no_data_is_no_object(tilewise):
    mask = random_mask(6, (48, 64), 2) * 200
    np.testing.assert_array_equal(
        labels_of(tilewise, mask, flags="--scale 2"), scipy_labels(mask.repeat(2, 0).repeat(2, 1))
    )
    picture = Image.fromarray(mask // 200, "P")
    picture.putpalette([0, 0, 0, 255, 0, 90])
    picture.save("palette.png")
    tilewise("transform palette.png out.tif --objects components")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), scipy_labels(mask))
    mask[:9] = 255
    rasters.write("map.tif", mask[None], nodata=255, **rasters.UTM)
    tilewise("transform map.tif out.tif --objects components")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), scipy_labels(mask == 200))
    rasters.assert_placed_alike("out.tif", "map.tif")


def test_a_batch_and_ranks_find_the_same(tilewise):
    Path("in").mkdir()
    masks = [random_mask(seed, (530, 300), 1.5) for seed in range(2)]
    for i, mask in enumerate(masks):
        np.save(f"in/{i}.npy", mask)
    batch = "batch transform in out/{name}.npy --objects components --table out/{name}.csv"
    assert tilewise(batch)["done"] == 2
    assert tilewise(batch)["skipped"] == 2
    for i, mask in enumerate(masks):
        np.testing.assert_array_equal(np.load(f"out/{i}.npy"), scipy_labels(mask))
    report = tilewise.among(2)("transform in/1.npy both.npy --objects components --table both.csv")
    assert report["objects"] == scipy_labels(masks[1]).max()
    assert Path("both.csv").read_bytes() == Path("out/1.csv").read_bytes()
    assert Path("both.npy").read_bytes() == Path("out/1.npy").read_bytes()


def test_what_cannot_be_labelled_is_refused(tilewise):
    np.save("mask.npy", np.indices((600, 600)).sum(0).astype(np.uint8) % 2)
    np.save("logits.npy", np.linspace(-3, 3, 400, dtype=np.float32).reshape(20, 20))
    np.save("rgb.npy", np.ones((20, 20, 3), np.uint8))
    np.save("scores.npy", np.ones((20, 20, 3), np.float32))
    np.save("wide.npy", np.full((20, 20), 2**40))
    for arguments, words in [
        ("mask.npy out.png --objects components", "does not fit in uint16"),
        ("mask.npy out.npy --objects blobs", "choose from components"),
        ("mask.npy out.npy --objects components:connectivity=6", "4, 8"),
        ("mask.npy out.npy --objects components:min_size=3um2", "--source-mpp"),
        ("mask.npy out.npy --objects components:min_size=3um --source-mpp 1", "20um2"),
        ("mask.npy out.npy --objects components:min_size=9:max_size=8", "no size"),
        ("mask.npy out.npy --objects components --ring 2", "--table"),
        ("mask.npy out.npy --objects components --table t.txt", ".csv"),
        ("logits.npy out.npy --objects components", "no probability"),
        ("rgb.npy out.npy --objects components", "channel=N"),
        ("rgb.npy out.npy --objects components:channel=3", "0 to 2"),
        ("rgb.npy out.npy --table t.csv", "--objects"),
        ("scores.npy out.npy --objects components", "--argmax"),
        ("wide.npy out.npy --objects components", "2^31"),
    ]:
        assert words in tilewise.fails("transform", arguments, status=2), arguments
