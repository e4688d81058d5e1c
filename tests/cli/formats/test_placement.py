"""Outputs overlay their inputs. Each pixel of an input holds its own place in the world, so an
output's pixels must equal the places that its metadata gives them."""

import nibabel
import numpy as np
import ome_types
import pytest
import rasterio
import tifffile
import zarr
from networks import Net
from scipy.spatial.transform import Rotation

FLAT = ["", "--crop 7,9,80,60", "--scale 0.5", "--crop 5,4,90,70 --scale 1.5,0.5"]
TURNED = ["--flip x", "--crop 5,4,90,70 --scale 0.5 --flip y --rotate 30", "--rotate 90 --expand"]


def places(affine, shape):
    """The x, y and perhaps z of each pixel, channels last."""
    grid = np.moveaxis(np.indices(shape)[::-1], 0, -1)
    return (grid @ affine[:-1, :-1].T + affine[:-1, -1]).astype(np.float32)


def assert_in_place(pixels, affine):
    middle = tuple(slice(n // 3, n - n // 3) for n in pixels.shape[:-1])
    np.testing.assert_allclose(pixels[middle], places(affine, pixels.shape[:-1])[middle], atol=2e-3)


def write_nifti(form="sform"):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", [20, 170, -40], degrees=True).as_matrix() * [
        -1,
        1,
        2,
    ]
    affine[:3, 3] = [30, -20, 5]
    image = nibabel.Nifti1Image(np.moveaxis(places(affine, (24, 80, 100)), -1, 0)[:, None].T, None)
    getattr(image, f"set_{form}")(affine, "mni")
    image.to_filename("in.nii")


def assert_nifti_in_place(name):
    image = nibabel.load(name)
    assert_in_place(np.moveaxis(image.get_fdata().T[:, 0], 0, -1), image.affine)
    assert image.header["sform_code"] == 4
    np.testing.assert_allclose(image.get_qform(), image.get_sform(), atol=1e-3)


@pytest.mark.parametrize("form", ["sform", "qform"])
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--crop 7,9,2,80,60,20 --mpp 2000",
        "--flip xz --rotate 30",
        "--mpp 2000 --step rotate:20:axis=x",
    ],
)
def test_the_nifti_affine(tilewise, form, flags):
    write_nifti(form)
    tilewise("transform in.nii out.nii", flags)
    assert_nifti_in_place("out.nii")


@pytest.mark.parametrize("between", ["a.zarr", "a.h5", "a.ome.tif", "a.tif"])
def test_the_affine_survives_formats_that_have_none(tilewise, between):
    write_nifti()
    tilewise("transform in.nii", between, "--rotate 30")
    tilewise("transform", between, "out.nii --flip y")
    assert_nifti_in_place("out.nii")


def write_map(tags=None):
    grid = rasterio.Affine(2, 0, 300, 0, -2, 900)
    centres = np.reshape(grid @ rasterio.Affine.translation(0.5, 0.5), (3, 3))
    profile = {"crs": "EPSG:32633", "transform": grid, "nodata": -9999, "dtype": "float32"}
    with rasterio.open("in.tif", "w", width=100, height=80, count=2, **profile) as file:
        file.write(np.moveaxis(places(centres, (80, 100)), -1, 0))
        file.update_tags(**tags or {})


def assert_map_in_place(name):
    with rasterio.open(name) as file:
        centres = np.reshape(file.transform @ rasterio.Affine.translation(0.5, 0.5), (3, 3))
        assert_in_place(np.moveaxis(file.read(), 0, -1), centres)
        assert file.crs == "EPSG:32633"
        return file.nodata


@pytest.mark.parametrize("flags", FLAT + TURNED + ["--mpp 4000000"])
@pytest.mark.parametrize("kind", ["Area", "Point"])
def test_georeferencing(tilewise, flags, kind):
    write_map({"AREA_OR_POINT": kind})
    tilewise("transform in.tif out.tif", flags)
    assert assert_map_in_place("out.tif") == -9999
    tilewise("transform out.tif again.tif --flip x")
    assert_map_in_place("again.tif")


def mean(net, x, kernel, **attributes):
    return net("Conv", x, np.full((2, 1, kernel, kernel), kernel**-2.0), group=2, **attributes)


@pytest.mark.parametrize(
    "layers",
    [
        lambda net: net("AveragePool", "x", kernel_shape=[4, 4], strides=[4, 4]),
        lambda net: mean(net, mean(net, mean(net, "x", 5), 2, strides=[2, 2]), 3, dilations=[2, 2]),
        lambda net: mean(
            net, net("Pad", "x", [0, 0, 3, 1, 0, 0, 0, 0]), 4, strides=[2, 2], pads=[1] * 4
        ),
        lambda net: net("Resize", mean(net, "x", 3), "", [1.0, 1, 2, 2], mode="linear"),
    ],
)
def test_a_network_s_stride_and_its_margin(tilewise, layers):
    write_map()
    layers(net := Net(2))
    net.save()
    tilewise("infer net.onnx in.tif out.tif --rotate 30")
    assert np.isnan(assert_map_in_place("out.tif"))


def level_of(path, number=0):
    group = zarr.open_group(path)
    dataset = group.attrs["multiscales"][0]["datasets"][number]
    scale, shift = (step[step["type"]][:0:-1] for step in dataset["coordinateTransformations"])
    affine = np.diag([*scale, 1.0])
    affine[:-1, -1] = shift
    return np.moveaxis(group[dataset["path"]][:], 0, -1), affine


def write_stage():
    affine = np.array([[0.25, 0, 100], [0, 0.5, -40], [0, 0, 1]])
    plane = {
        "PositionX": [0.1] * 2,
        "PositionXUnit": ["mm"] * 2,
        "PositionY": [-40] * 2,
        "PositionYUnit": ["µm"] * 2,
    }
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "Plane": plane}
    tifffile.imwrite(
        "in.ome.tif", np.moveaxis(places(affine, (80, 1200)), -1, 0), metadata=metadata
    )


@pytest.mark.parametrize("flags", FLAT)
def test_the_origin_on_a_stage(tilewise, flags):
    write_stage()
    tilewise("transform in.ome.tif a.zarr", flags)
    assert_in_place(*level_of("a.zarr"))
    tilewise("transform a.zarr b.ome.tif --crop 3,2,40,30")
    described = (
        ome_types.from_xml(tifffile.tiffcomment("b.ome.tif"), validate=True).images[0].pixels
    )
    affine = np.diag([described.physical_size_x, described.physical_size_y, 1])
    affine[:2, 2] = described.planes[0].position_x, described.planes[0].position_y
    assert_in_place(np.moveaxis(tifffile.imread("b.ome.tif"), 0, -1), affine)


def test_a_coarser_level_keeps_its_place(tilewise):
    write_stage()
    tilewise("transform in.ome.tif a.zarr")
    assert_in_place(*level_of("a.zarr", 2))
    tilewise("transform a.zarr b.zarr --level 1 --crop 10,3,200,30")
    assert_in_place(*level_of("b.zarr"))


def test_a_turned_image_keeps_its_centre_where_the_format_has_no_turn(tilewise):
    write_stage()
    tilewise("transform in.ome.tif out.zarr --crop 100,0,61,61 --rotate 30")
    pixels, affine = level_of("out.zarr")
    np.testing.assert_allclose(pixels[30, 30], places(affine, (61, 61))[30, 30], atol=1e-3)


@pytest.mark.parametrize("name", ["a.zarr", "a.h5", "a.ome.tif", "a.tif", "a.nii"])
def test_unknown_spacing_stays_unknown_in_every_format(tilewise, name):
    np.save("in.npy", np.zeros((6, 20, 30), np.uint8))
    tilewise("transform in.npy", name, "--scale 0.5")
    assert tilewise("info", name)["mpp"] is None


def test_no_data_stays_apart(tilewise):
    heights = np.full((300, 300), 500, np.int16)
    heights[:51] = -9999
    tifffile.imwrite("in.tif", heights, extratags=[(42113, "s", 0, "-9999")])
    for flags in ("--flip x", "--rotate 20 --interp nearest", "--crop -9,0,400,300 --fill 0"):
        assert not tilewise("transform in.tif out.tif", flags)["warnings"]
        with tifffile.TiffFile("out.tif") as tiff:
            assert tiff.pages[0].nodata == -9999
            assert {*np.unique(tiff.asarray())} == {-9999, 500} | (
                {0} if "fill" in flags else set()
            )
