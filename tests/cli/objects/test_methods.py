import numpy as np
import pandas as pd
import pytest
import tifffile
from instances import cellpose_fields, cells, f1, in_raster_order, stardist_fields, stardist_labels
from networks import Net
from packages import write_package
from PIL import Image
from scipy import ndimage
from skimage import color, feature, filters, segmentation


def decode(tilewise, fields, method, flags="", axes="yxc"):
    np.save("in.npy", fields)
    tilewise("transform in.npy out.npy --axes", axes, "--objects", method, flags)
    labels = np.load("out.npy")
    np.testing.assert_array_equal(labels, in_raster_order(labels))
    return labels


def assert_same_at_the_smallest_budget(tilewise, labels, method, axes="yxc"):
    command = f"transform in.npy out.npy --axes {axes} --objects {method}"
    tilewise(command, f"--memory {tilewise.least_mib(command)}M")
    np.testing.assert_array_equal(np.load("out.npy"), labels)


@pytest.mark.parametrize(
    ("shape", "radius"), [((700, 1100), 9), ((620, 640), 60), ((80, 90, 150), 7)]
)
def test_watershed_splits_cells_that_touch_and_has_no_seams(tilewise, shape, radius):
    truth, axes = cells(0, shape, radius), "zyx"[-len(shape) :]
    mask = (truth > 0).astype(np.uint8)
    assert ndimage.label(mask)[1] < 0.9 * truth.max()
    found = decode(tilewise, mask, "watershed", axes=axes)
    np.testing.assert_array_equal(found > 0, mask)
    assert f1(found, truth, 0.7) > 0.96
    assert_same_at_the_smallest_budget(tilewise, found, "watershed", axes)

    # Other pixels then lie on the blocks' edges.
    framed = np.pad(mask, 1)
    shifts = [(37, 0)] * len(shape)
    first = decode(tilewise, framed, "watershed", axes=axes)
    np.testing.assert_array_equal(
        decode(tilewise, np.pad(framed, shifts), "watershed", axes=axes), np.pad(first, shifts)
    )


def test_watershed_follows_the_spacing(tilewise):
    truth = cells(1, (90, 100, 100), 12)[::3]
    flags = "--source-mpp 1,1,3"
    found = decode(tilewise, (truth > 0).astype(np.uint8), "watershed", flags, "zyx")
    assert f1(found, truth, 0.7) > 0.93


def test_watershed_takes_seeds_boundaries_and_probabilities(tilewise):
    truth = cells(2, (560, 600), 10, 1.4)
    edges = segmentation.find_boundaries(truth, mode="inner")
    inside, depth = truth > 0, ndimage.distance_transform_edt((truth > 0) & ~edges)
    fields = np.stack([inside, edges, depth > 3], -1).astype(np.float32)
    assert f1(decode(tilewise, fields, "watershed:channel=0:boundary=1"), truth, 0.9) > 0.99
    three = np.stack([~inside, inside & ~edges, edges], -1).astype(np.float32)
    assert f1(decode(tilewise, three, "watershed:background=0:boundary=2"), truth, 0.9) > 0.99

    markers = ndimage.label(depth > 3)[0]
    expected = segmentation.watershed(-ndimage.distance_transform_edt(inside), markers, mask=inside)
    assert f1(decode(tilewise, fields[..., ::2], "watershed:seeds=1"), expected, 0.75) > 0.98

    hills = (inside * (0.55 + 0.45 * depth / depth.max())).astype(np.float32)
    assert (
        f1(decode(tilewise, hills, "watershed:probability:depth=0.05", axes="yx"), truth, 0.8)
        > 0.97
    )


def classifier(names):
    net = Net(len(names))
    net("Conv", "x", np.eye(len(names))[..., None, None])
    net.save(classes=",".join(names))


def test_a_boundary_channel_is_known_by_its_whole_name_and_keeps_the_classes(tilewise):
    truth = cells(7, (150, 170), 10, 1.4)
    edges, odd = segmentation.find_boundaries(truth, mode="inner"), truth % 2 == 1
    fields = np.stack([truth == 0, odd & ~edges, (truth > 0) & ~odd & ~edges, edges], -1)
    fields[:, :40] = 0  # As where --tissue has skipped glass.
    np.save("in.npy", fields.astype(np.float32))
    command = "infer net.onnx in.npy out.npy --axes yxc --objects watershed --table t.csv"
    classifier(["background", "tumour", "stroma", "Boundaries"])
    tilewise(command)
    found, table = np.load("out.npy"), pd.read_csv("t.csv")
    assert not found[:, :40].any()
    assert f1(found[:, 55:], truth[:, 55:], 0.85) > 0.9
    is_odd = ndimage.mean(odd, found, table["id"]) > 0.5
    np.testing.assert_array_equal(table["class"], np.where(is_odd, "tumour", "stroma"))

    classifier(["background", "seedling", "crop", "hedge"])
    tilewise(command)
    assert set(pd.read_csv("t.csv")["class"]) == {"seedling", "crop", "hedge"}
    classifier(["background", "field", "crop", "forest edge"])
    assert "boundary=3" in tilewise.fails(command, status=2)


def test_intensities_and_jpeg_masks_are_not_taken_for_classes(tilewise):
    mask = cells(8, (200, 220), 12, 3) > 0
    Image.fromarray(mask.astype(np.uint8) * 255).save("mask.jpg")
    for flags in ("", "--crop 0,0,150,150"):
        command = "transform mask.jpg out.npy --objects components " + flags
        assert "intensities" in tilewise.fails(command, status=2)
    tilewise("transform mask.jpg out.npy --objects components:threshold=127")
    np.testing.assert_array_equal(np.load("out.npy"), ndimage.label(mask)[0])
    tilewise("transform mask.jpg out.npy --objects components --labels")
    assert np.load("out.npy").max() > 1000


def test_an_object_past_the_reach_is_an_error_or_is_dropped_and_never_cut(tilewise):
    y, x = np.indices((900, 1000))
    mask = ((np.hypot(y - 480, x - 500) < 170) | (np.hypot(y - 20, x - 20) < 9)).astype(np.uint8)
    np.save("in.npy", mask)
    assert "reach=512" in tilewise.fails("transform in.npy out.npy --objects watershed", status=2)
    found = decode(tilewise, mask, "watershed:reach=512", axes="yx")
    np.testing.assert_array_equal(found, ndimage.label(mask)[0])
    small = decode(tilewise, mask, "watershed:max_size=1000", axes="yx")
    np.testing.assert_array_equal(small, found == 1)
    np.save("in.npy", cellpose_fields(found))
    assert "reach" in tilewise.fails("transform in.npy o.npy --objects cellpose", status=2)
    rays = np.zeros((40, 40, 9), np.float32)
    rays[20, 20] = [1, *[500] * 8]
    np.save("in.npy", rays)
    assert "at 20,20" in tilewise.fails(
        "transform in.npy o.npy --axes yxc --objects stardist", status=2
    )


@pytest.mark.parametrize("grid", [1, 2])
def test_stardist_equals_suppression_over_the_whole_image(tilewise, grid):
    fields = stardist_fields(cells(3, (150, 1100), 9, 1.5), noise=0.15)[::grid, ::grid]
    expected, survivors = stardist_labels(fields, grid)
    classes = np.random.default_rng(0).random((*fields.shape[:2], 3), np.float32)
    method = f"stardist:grid={grid}:rays=16"
    found = decode(tilewise, np.concatenate([fields, classes], -1), method, "--table t.csv")
    assert found.shape == expected.shape
    assert f1(found, expected, 0.99) >= 0.995
    table = pd.read_csv("t.csv").set_index("id").loc[found[tuple(grid * survivors.T)]]
    assert np.mean(np.abs(table["score"] - fields[tuple(survivors.T)][:, 0]) < 2e-6) > 0.98
    assert np.mean(table["class"] == classes[tuple(survivors.T)].argmax(1)) > 0.98
    assert_same_at_the_smallest_budget(tilewise, found, method)


def test_stardist_follows_a_chain_of_suppressions_across_blocks(tilewise):
    fields = np.zeros((40, 1100, 9), np.float32)
    fields[20, 330:700, 0], fields[..., 1:] = np.linspace(1, 0.6, 370), 7.3
    np.testing.assert_array_equal(decode(tilewise, fields, "stardist"), stardist_labels(fields)[0])


@pytest.mark.parametrize(("shape", "radius"), [((300, 1100), 10), ((70, 80, 140), 7)])
def test_cellpose_recovers_the_cells_that_its_flows_came_from(tilewise, shape, radius):
    truth, axes = cells(4, shape, radius, 1.6), "zyxc"[-len(shape) - 1 :]
    found = decode(tilewise, cellpose_fields(truth), "cellpose", axes=axes)
    assert f1(found, truth, 0.9) > 0.98
    assert_same_at_the_smallest_budget(tilewise, found, "cellpose", axes)


def test_cellpose_drops_masks_whose_flows_disagree_and_fills_holes(tilewise):
    y, x = np.indices((60, 200))
    truth = ((np.hypot(y - 30, x - 40) < 15) + 2 * (np.hypot(y - 30, x - 140) < 15)).astype(
        np.int32
    )
    fields = cellpose_fields(truth)
    fields[truth == 2, :2] *= 0.25
    fields[22, 38, 2] = -1
    np.testing.assert_array_equal(decode(tilewise, fields, "cellpose"), truth == 1)
    unchecked = decode(tilewise, fields, "cellpose:flow_threshold=0:fill_holes=false")
    assert np.argwhere(unchecked != truth).tolist() == [[22, 38]]


@pytest.mark.parametrize("flags", ["", "--window 256", "--rotate 90 --expand --tta"])
def test_decoding_reuses_the_networks_memory_within_the_budget(tilewise, flags):
    mask = cells(9, (700, 1100), 12) > 0
    tifffile.imwrite("in.tif", mask.astype(np.uint8) * 200, tile=(256, 256), compression="zlib")
    net = Net(1)
    net("Conv", net("Conv", "x", np.ones((64, 1, 1, 1))), np.full((1, 64, 1, 1), 1 / 64))
    net.save()
    command = (
        f"infer net.onnx in.tif out.npy --normalize percentile:1,99 {flags} --objects watershed"
    )
    tilewise(command, "--table t.csv")
    found = np.load("out.npy")
    assert (found > 0).sum() == mask.sum()
    tilewise(command, f"--table t.csv --memory {tilewise.least_mib(command, '--table t.csv')}M")
    np.testing.assert_array_equal(np.load("out.npy"), found)


def test_a_description_names_the_method_and_flags_override_it(tilewise):
    truth = cells(5, (90, 120))
    np.save("in.npy", fields := cellpose_fields(truth))
    net = Net(3)
    net("Conv", "x", np.eye(3).reshape(3, 3, 1, 1))
    net.save(version="2", objects="cellpose:min_size=200")
    assert tilewise("info net.onnx")["objects"] == "cellpose:min_size=200"
    sizes = np.bincount(truth.ravel())[1:]
    assert tilewise("infer net.onnx in.npy out.npy")["objects"] == (sizes >= 200).sum()
    report = tilewise("infer net.onnx in.npy out.npy --objects cellpose:max_size=230")
    assert report["objects"] == ((sizes >= 200) & (sizes <= 230)).sum()
    for flags in ("--objects none", "--activation none"):
        tilewise("infer net.onnx in.npy out.npy", flags)
        np.testing.assert_array_equal(np.load("out.npy"), fields)

    net.save()
    arguments = {"cellprob_threshold": 0, "flow_threshold": 0.4, "do_3D": False, "min_size": 200}
    after = [("cellpose_flow_dynamics", arguments), ("ensure_dtype", {"dtype": "uint16"})]
    package = write_package("bcyx", fields.transpose(2, 0, 1)[None], after=after)
    assert tilewise("infer", package, "in.npy out.npy")["objects"] == (sizes >= 200).sum()


def test_the_nuclei_model_finds_the_labelled_nuclei_as_scikit_image_does(tilewise, data):
    model = data / "models/unet2d_nuclei/bioimageio.yaml"
    image = data / "slides/he_tiles/dsb2018_fluorescence_img2d.tif"
    truth = tifffile.imread(data / "slides/he_tiles/dsb2018_fluorescence_mask2d.tif")
    tilewise("infer", model, image, "odds.npy")
    mask = np.load("odds.npy")[..., 0] > 0.5
    distances = ndimage.distance_transform_edt(mask)
    peaks = feature.peak_local_max(
        distances, 10, labels=ndimage.label(mask)[0], exclude_border=False
    )
    markers = np.zeros(mask.shape, int)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    theirs = f1(segmentation.watershed(-distances, markers, mask=mask), truth, 0.5)
    tilewise("infer", model, image, "cells.npy --objects watershed")
    assert f1(np.load("cells.npy"), truth, 0.5) > max(theirs - 0.02, 0.71)


def test_deconvolution_and_otsu_agree_with_scikit_image(tilewise):
    rng = np.random.default_rng(6)
    amounts = ndimage.gaussian_filter(rng.random((300, 280, 3)) ** 4, (2, 2, 0)) * [4, 2, 0.2]
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
    stains = np.vstack([stains, np.cross(*stains)])
    stains /= np.linalg.norm(stains, axis=1, keepdims=True)
    np.save(
        "in.npy", rgb := np.clip(255 * 10 ** -(amounts @ stains), 1, 255).round().astype(np.uint8)
    )
    tilewise("transform in.npy all.npy --step deconvolve")
    expected = 6 * color.separate_stains(rgb, np.linalg.inv(stains))  # Its unit is a density of 6.
    np.testing.assert_allclose(np.load("all.npy"), expected, atol=1e-5)
    tilewise("transform in.npy one.npy --step deconvolve:eosin")
    np.testing.assert_array_equal(np.load("one.npy"), np.load("all.npy")[..., 1])

    for plane in (np.load("one.npy"), rgb[..., 0], rgb[..., 1].astype(np.int16) * 9 - 999):
        np.save("plane.npy", plane)
        tilewise("transform plane.npy mask.npy --step threshold:otsu")
        np.testing.assert_array_equal(np.load("mask.npy"), plane > filters.threshold_otsu(plane))
        least = float(np.median(plane))
        tilewise(f"transform plane.npy mask.npy --step threshold:otsu:above={least}")
        level = filters.threshold_otsu(plane[plane > least])
        np.testing.assert_array_equal(np.load("mask.npy"), plane > level)
    np.save("plane.npy", np.full((9, 9), 0.3, np.float32))
    tilewise("transform plane.npy mask.npy --step threshold:otsu")
    assert not np.load("mask.npy").any()
    assert "grey" in tilewise.fails("transform in.npy x.npy --step threshold:otsu", status=2)
