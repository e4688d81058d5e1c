import json
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import rasterio.features
import rasterio.warp
import rasters
import shapely
import tifffile
from instances import cells, random_mask
from networks import unet
from PIL import Image
from reference import random_image
from scipy import ndimage
from shapely.geometry import shape
from skimage import measure, segmentation


def assert_agrees(table, labels, image=None, spacing=None):
    axes = "zyx"[-labels.ndim :]
    regions = measure.regionprops(labels, image, spacing=spacing)

    def check(column, values):
        np.testing.assert_allclose(
            table[column], list(values), rtol=1e-7, atol=1e-5, err_msg=column
        )

    assert table["id"].tolist() == [region.label for region in regions]
    check("pixels", (region.num_pixels for region in regions))
    check("area" if labels.ndim == 2 else "volume", (region.area for region in regions))
    for a, (axis, step) in enumerate(zip(axes, spacing or [1] * labels.ndim, strict=True)):
        check(f"centroid_{axis}", (region.centroid[a] for region in regions))
        check(f"pixel_centroid_{axis}", (region.centroid[a] / step for region in regions))
        check(f"pixel_begin_{axis}", (region.slice[a].start for region in regions))
        check(f"pixel_end_{axis}", (region.slice[a].stop for region in regions))
        check(f"box_min_{axis}", ((region.slice[a].start - 0.5) * step for region in regions))
        check(f"box_max_{axis}", ((region.slice[a].stop - 0.5) * step for region in regions))
    check("major_axis", (region.axis_major_length for region in regions))
    check("minor_axis", (region.axis_minor_length for region in regions))
    check("solidity", (region.solidity for region in regions))
    if labels.ndim == 2:
        check("perimeter", (region.perimeter for region in regions))
    for c in range(0 if image is None else image.shape[-1]):
        for name in ("mean", "min", "max"):
            check(f"{name}_{c}", (region[f"intensity_{name}"][c] for region in regions))


def features(path="out.geojson"):
    return json.loads(Path(path).read_text())["features"]


@pytest.mark.parametrize(("smoothness", "share"), [(3, 0.45), (0, 0.6)])
def test_a_table_agrees_with_regionprops(tilewise, smoothness, share):
    mask = random_mask(0, (270, 530) if smoothness else (60, 280), smoothness, share)
    image = np.random.default_rng(0).integers(0, 4000, (*mask.shape, 2), np.uint16)
    np.save("in.npy", mask)
    np.save("image.npy", image)
    command = "transform in.npy out.npy --objects components --table t.csv --intensity image.npy"
    tilewise(command, "--source-mpp 0.25")
    table = pd.read_csv("t.csv")
    assert_agrees(table, np.load("out.npy"), image, (0.25, 0.25))
    assert set(table["unit"]) == {"um"}
    assert table["score"].isna().all()
    ample = Path("t.csv").read_bytes()
    tilewise(command, f"--source-mpp 0.25 --memory {tilewise.least_mib(command)}M")
    assert Path("t.csv").read_bytes() == ample


def test_a_table_of_a_volume_and_of_another_tools_labels(tilewise):
    labels = cells(1, (40, 50, 140), 8) * random_mask(1, (40, 50, 140), 1.5, 0.9)
    labels[np.bincount(labels.ravel())[labels] < 200] = 0
    labels[labels == 9] = 30  # One label in two places.
    np.save("in.npy", (labels.astype(np.uint32) * 1000 + 2**31) * (labels > 0))
    report = tilewise("transform in.npy t.csv --axes zyx --source-mpp 1,2,3")
    table = pd.read_csv("t.csv")
    assert report["objects"] == len(table)
    table["id"] = (table["id"] - 2**31) // 1000
    assert_agrees(table, labels, spacing=(3, 2, 1))
    assert not any(name.startswith("mean") for name in table)
    tilewise("transform in.npy copy.npy --axes zyx --source-mpp 1,2,3 --table u.csv")
    assert Path("u.csv").read_bytes() == Path("t.csv").read_bytes()
    np.testing.assert_array_equal(np.load("copy.npy"), np.load("in.npy"))


def test_the_input_is_measured_before_any_step_changes_its_values(tilewise):
    image = (100 * random_mask(2, (300, 310), 3, 0.3)[..., None] + np.arange(3) * 20).astype(
        np.uint8
    )
    image += np.random.default_rng(2).integers(0, 20, image.shape, np.uint8)
    np.save("in.npy", image)
    steps = "--step grey --step blur:1 --step threshold:otsu --step flip:x"
    tilewise(
        "transform in.npy out.npy --crop 10,20,280,270", steps, "--objects components --table t.csv"
    )
    labels, table = np.load("out.npy"), pd.read_csv("t.csv")
    regions = measure.regionprops(labels, image[20:290, 10:290][:, ::-1])
    np.testing.assert_allclose(table["mean_2"], [region.intensity_mean[2] for region in regions])
    np.testing.assert_allclose(
        table["centroid_x"], [289 - region.centroid[1] for region in regions]
    )


def test_rings_are_those_of_expanded_labels(tilewise):
    labels = cells(3, (300, 540), 6, 3)
    image = ndimage.gaussian_filter(np.random.default_rng(3).random(labels.shape, np.float32), 4)
    np.save("in.npy", labels)
    np.save("image.npy", image)
    tilewise("transform in.npy t.csv --intensity image.npy --source-mpp 0.5 --ring 2um")
    table = pd.read_csv("t.csv")
    rings = segmentation.expand_labels(labels, 4) * (labels == 0)
    sizes = np.bincount(rings.ravel())[1:]
    assert table["ring_pixels"].sum() == sizes.sum()
    assert np.abs(table["ring_pixels"] - sizes).max() <= 6  # Ties may go either way.
    np.testing.assert_allclose(
        table["ring_mean_0"], ndimage.mean(image, rings, table["id"]), atol=2e-3
    )
    np.testing.assert_allclose(table["mean_0"], ndimage.mean(image, labels, table["id"]), atol=1e-6)


def test_positions_and_sizes_are_in_the_world(tilewise):
    mask = np.zeros((1, 48, 64), np.uint8)
    mask[0, 10:20, 30:50] = 1
    rasters.write("utm.tif", mask, **rasters.UTM)
    tilewise("transform utm.tif out.tif --objects components --table t.csv --outlines out.geojson")
    (row,) = pd.read_csv("t.csv").to_dict("records")
    assert (row["area"], row["unit"], row["centroid_x"], row["centroid_y"]) == (
        20000,
        "m",
        500400,
        3999850,
    )
    box = [row[f"box_{end}_{axis}"] for end in ("min", "max") for axis in "xy"]
    assert box == [500300, 3999800, 500500, 3999900]
    assert "32633" in json.loads(Path("out.geojson").read_text())["crs"]["properties"]["name"]
    outline = shape(features()[0]["geometry"])
    assert list(outline.bounds) == box
    assert outline.exterior.is_ccw

    rasters.write(
        "degrees.tif", mask, crs="EPSG:4326", transform=rasterio.Affine(1e-3, 0, 15, 0, -1e-3, 60)
    )
    tilewise("transform degrees.tif t.csv")
    corners = shapely.geometry.mapping(shapely.box(15.03, 59.98, 15.05, 59.99))
    equal_area = shape(rasterio.warp.transform_geom("EPSG:4326", "EPSG:6933", corners))
    assert pd.read_csv("t.csv")["area"][0] == pytest.approx(equal_area.area, rel=1e-5)

    affine = np.array([[0, 0, -3, 50], [2, 0, 0, -9], [0, 1.5, 0, 7], [0, 0, 0, 1]])
    volume = np.zeros((20, 21, 22), np.uint8)
    volume[2:7, 3:6, 10:12] = 4
    nibabel.save(nibabel.Nifti1Image(volume, affine), "scan.nii")
    tilewise("transform scan.nii t.csv")
    (row,) = pd.read_csv("t.csv").to_dict("records")
    assert (row["id"], row["volume"], row["unit"]) == (4, 30 * 9, "mm")
    assert [row[f"centroid_{axis}"] for axis in "xyz"] == list(affine @ [4, 4, 10.5, 1])[:3]


def test_labels_are_measured_whatever_gives_them(tilewise):
    unet(width=4, depth=1).save()
    np.save("in.npy", image := random_image(0, (300, 290, 3)))
    command = "infer net.onnx in.npy out.png --normalize standard --argmax"
    alone = tilewise(command)
    assert tilewise(command, "--table t.csv")["strips"] == alone["strips"]  # The network ran once.
    labels = np.asarray(Image.open("out.png"))
    assert_agrees(pd.read_csv("t.csv"), labels, image)
    tilewise("transform out.png again.csv --intensity in.npy")
    assert_agrees(pd.read_csv("again.csv"), labels, image)


def test_names_stay_text_and_each_time_point_has_its_rows(tilewise):
    frames = np.stack([random_mask(seed, (40, 50), 2) for seed in range(3)])
    metadata = {"axes": "TYX", "Channel": {"Name": '=a,"b"'}}
    tifffile.imwrite("in.ome.tif", frames, metadata=metadata)
    flags = (
        "--objects components:threshold=0 --classes =SUM(A1) --table t.csv --outlines out.geojson"
    )
    report = tilewise("transform in.ome.tif out.zarr", flags)
    table = pd.read_csv("t.csv")
    assert table.groupby("time")["id"].max().tolist() == [
        ndimage.label(frame)[1] for frame in frames
    ]
    assert set(table["class"]) == {"'=SUM(A1)"}
    assert 'mean_=a,"b"' in table
    assert report["objects"] == len(table) == len(features())
    assert features()[-1]["geometry"]["plane"]["t"] == 2
    assert features()[0]["properties"]["classification"]["name"] == "=SUM(A1)"


def test_no_objects_give_a_header_and_an_empty_collection(tilewise):
    np.save("in.npy", np.zeros((30, 40), np.uint8))
    for method in ("components", "watershed", "labels"):
        report = tilewise(
            "transform in.npy out.tif --table t.csv --outlines out.geojson --objects", method
        )
        assert (report["objects"], len(pd.read_csv("t.csv")), features()) == (0, 0, [])


@pytest.mark.parametrize(("smoothness", "connectivity"), [(0, 1), (0, 2), (0.8, 2), (5, 1)])
def test_outlines_are_valid_simplified_detections(tilewise, smoothness, connectivity):
    np.save("in.npy", random_mask(4, (70, 300) if smoothness < 1 else (600, 700), smoothness, 0.52))
    tilewise(
        f"transform in.npy out.npy --objects components:{connectivity}",
        "--table t.csv --outlines out.geojson",
    )
    labels, table, found = np.load("out.npy"), pd.read_csv("t.csv"), features()
    assert [f["properties"]["measurements"]["id"] for f in found] == table["id"].tolist()
    assert [f["properties"]["measurements"]["solidity"] for f in found] == pytest.approx(
        table["solidity"].tolist()
    )
    assert {f["properties"]["objectType"] for f in found} == {"detection"}
    polygons = [shape(f["geometry"]) for f in found]
    assert shapely.is_valid(polygons).all()
    painted = rasterio.features.rasterize(
        zip(polygons, table["id"], strict=True), labels.shape, dtype="int32"
    )
    np.testing.assert_array_equal(painted, labels)
    if smoothness > 1:
        steps = [shape(geometry) for geometry, _ in rasterio.features.shapes(labels, labels > 0)]
        assert (
            shapely.get_num_coordinates(polygons).sum()
            < 0.6 * shapely.get_num_coordinates(steps).sum()
        )


def test_outlines_of_a_volume_go_by_planes(tilewise):
    np.save("in.npy", labels := cells(5, (20, 40, 50), 6))
    tilewise("transform in.npy out.npy --axes zyx --objects labels --outlines out.geojson")
    np.testing.assert_array_equal(np.load("out.npy"), labels)
    found = [
        (f["properties"]["measurements"]["id"], f["geometry"]["plane"]["z"]) for f in features()
    ]
    assert found == sorted((n, z) for z, plane in enumerate(labels) for n in np.unique(plane) if n)
