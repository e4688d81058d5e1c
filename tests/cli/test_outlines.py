import json
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from networks import Net
from rasterio.features import rasterize
from scipy import ndimage
from shapely.geometry import shape


def blobs(seed, size, smoothness):
    noise = np.random.default_rng(seed).random((3, *size))
    return ndimage.gaussian_filter(noise, (0, smoothness, smoothness)).argmax(0).astype(np.uint8)


def features():
    collection = json.loads(Path("out.geojson").read_text())
    assert collection["type"] == "FeatureCollection"
    return collection["features"]


def painted(found, size):
    shapes = [(f["geometry"], f["properties"]["measurements"]["label"]) for f in found]
    return rasterize(shapes, size, dtype="int32")


def names():
    return {f["properties"]["classification"]["name"] for f in features()}


@pytest.mark.parametrize(
    ("size", "smoothness"), [((1, 9), 0), ((60, 70), 0), ((60, 70), 1), ((700, 900), 9)]
)
def test_each_region_is_one_valid_polygon_with_its_holes(tilewise, size, smoothness):
    for seed in range(3):
        labels = blobs(seed, size, smoothness)
        if seed > 0:
            labels = np.where(labels > 0, 7, 0 if seed == 1 else -3).astype(np.int16)
        np.save("in.npy", labels)
        tilewise("transform in.npy out.tif --labels --outlines out.geojson")
        found = features()
        assert all(shape(f["geometry"]).is_valid for f in found)
        assert all(f["properties"]["objectType"] == "annotation" for f in found)
        assert len(found) == sum(ndimage.label(labels == n)[1] for n in np.unique(labels) if n)
        assert sum(shape(f["geometry"]).area for f in found) == np.count_nonzero(labels)
        assert np.array_equal(painted(found, size), labels)
        assert (
            seed == 0 or size[0] == 1 or any(len(f["geometry"]["coordinates"]) > 1 for f in found)
        )


def test_outlines_larger_than_the_budget(tilewise):
    np.save("in.npy", labels := (blobs(4, (700, 900), 0) > 0).astype(np.uint8))
    command = "transform in.npy out.npy --labels --outlines out.geojson"
    tilewise(command)
    ample = Path("out.geojson").read_bytes()
    assert (
        tilewise(command, f"--memory {tilewise.least_mib(command)}M")["scratch_bytes"]
        > 8 * labels.nbytes
    )
    assert Path("out.geojson").read_bytes() == ample


RING = shapely.Point(500, 400).buffer(200, 64).difference(shapely.box(450, 300, 600, 380))


def write_slide():
    image = rasterize([RING], (900, 1100), dtype="uint8")
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(image, tile=(128, 128), resolution=(4e4, 4e4), resolutionunit="centimeter")
        tiff.write(image[::2, ::2], tile=(128, 128), subfiletype=1)


@pytest.mark.parametrize(
    ("flags", "pixel"),
    [
        ("--mpp 0.5 --crop 200,100,700,650 --rotate 30", 2),
        ("--level 1 --crop 100,50,350,330 --flip x --rotate 75 --expand", 2),
        ("--crop 200,100,700,650 --step elastic:20:grid=150 --step shear:10", 1),
    ],
)
@pytest.mark.parametrize("stride", [None, 2])
def test_outlines_lie_on_level_0_of_the_source(tilewise, flags, pixel, stride):
    write_slide()
    if stride:
        net = Net(1)
        net(
            "AveragePool",
            net("Conv", "x", np.pad([[[[1.0]]]], [(0, 0)] * 2 + [(5, 5)] * 2)),
            kernel_shape=[2, 2],
            strides=[2, 2],
        )
        net.save()
    command = (
        "infer net.onnx in.tif out.tif --threshold 0.5 --normalize none"
        if stride
        else "transform in.tif out.tif --labels"
    )
    tilewise(command, flags, "--outlines out.geojson")
    (found,) = [shape(f["geometry"]) for f in features()]
    assert len(found.interiors) == 1
    assert found.hausdorff_distance(RING) < 1.5 * pixel * (stride or 1) + 1
    assert found.centroid.distance(RING.centroid) < 1


def test_class_names_come_from_the_flag_the_model_or_the_file(tilewise):
    np.save("in.npy", np.eye(3, dtype=np.float32)[blobs(5, (40, 50), 2)])
    net = Net(3)
    net("Relu", "x")
    net.save()
    command = "infer net.onnx in.npy out.tif --outlines out.geojson"
    tilewise(command, "--argmax")
    assert names() == {"class 1", "class 2"}
    tilewise(command, "--argmax --classes", Path('glass, "Tumör"\\, viable,</script>'))
    assert names() == {'"Tumör", viable', "</script>"}
    net.save(classes="glass,tumour,stroma")
    tilewise(command, "--threshold 0.5")
    assert names() == {"glass", "tumour", "stroma"}
    tilewise(command, "--argmax")
    tilewise("transform out.tif again.npy --outlines out.geojson")
    assert names() == {"tumour", "stroma"}


def test_a_volume_has_outlines_in_each_plane(tilewise):
    np.save("in.npy", volume := np.stack([blobs(z, (30, 40), 2) for z in range(4)]))
    tilewise(
        "transform in.npy out.zarr --axes zyx --labels --crop 0,0,1,40,30,3 --outlines out.geojson"
    )
    for z in (1, 2, 3):
        found = [f for f in features() if f["geometry"]["plane"]["z"] == z]
        assert np.array_equal(painted(found, (30, 40)), volume[z])


def test_the_fill_has_no_outline_and_intensities_have_none(tilewise):
    np.save("in.npy", np.zeros((30, 40), np.uint8))
    assert "--labels" in tilewise.fails("transform in.npy out.tif --outlines out.geojson", status=2)
    assert ".geojson" in tilewise.fails(
        "transform in.npy out.tif --labels --outlines a.txt", status=2
    )
    tilewise("transform in.npy out.tif --labels --fill 255 --rotate 30 --outlines out.geojson")
    assert features() == []
    assert "--overwrite" in tilewise.fails(
        "transform in.npy new.tif --labels --outlines out.geojson"
    )


def test_planes_are_those_of_the_source(tilewise):
    np.save("in.npy", np.ones((4, 30, 40), np.uint8))
    command = "transform in.npy out.npy --axes zyx --labels --outlines out.geojson"
    assert "across" in tilewise.fails(command, "--step rotate:30:axis=x", status=2)
    tilewise(command, "--scale 1,1,2")
    assert [f["geometry"]["plane"]["z"] for f in features()] == [0, 1, 2, 3]
