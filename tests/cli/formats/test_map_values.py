"""A raster's bands, no-data and masks, with rasterio as the reference."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import Image
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasters import PIXELS, UTM, write
from reference import random_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize("profile", [UTM, {}])
def test_bands(tilewise, profile):
    write("a.tif", np.full((4, 32, 32), 3000, np.uint16), **profile)
    said = {
        "scales": (1e-4, 1, 2, 1),
        "offsets": (-0.1, 0, 0, 5),
        "descriptions": ("B02", "a & <b>", "é", "NIR"),
        "units": ("W/m²", "m", "K", "K"),
        "colorinterp": (ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.nir),
    }
    with rasterio.open("a.tif", "r+") as file:
        for key, value in said.items():
            setattr(file, key, value)
    assert tilewise("info a.tif")["channel_names"] == list(said["descriptions"])
    tilewise("transform a.tif b.tif --crop 0,0,16,16")
    tilewise("transform a.tif c.tif --channels 2,0")
    with rasterio.open("b.tif") as crop, rasterio.open("c.tif") as fewer:
        for key, value in said.items():
            assert getattr(crop, key) == value
            assert getattr(fewer, key) == (value[2], value[0])


def test_bands_in_aux_xml(tilewise):
    write("a.tif", nodata=9, **UTM)
    with rasterio.open("a.tif", "r+") as file:
        file.scales, file.offsets, file.descriptions = (2,), (3,), ("height",)
    rasterio.shutil.copy("a.tif", "a.jpg", driver="JPEG")
    for name in ("b.tif", "b.jpg", "b.png"):
        tilewise("transform a.jpg", name)
        with rasterio.open(name) as file:
            assert (file.scales[0], file.offsets[0], file.descriptions[0]) == (2, 3, "height")
            assert file.nodata == 9


def test_a_fourth_band_is_not_alpha(tilewise):
    pixels = np.full((4, 32, 32), 100, np.uint8)
    write("a.tif", pixels, photometric="RGB", alpha="UNSPECIFIED", **UTM)
    tilewise("transform a.tif b.tif --step brightness:2")
    with rasterio.open("b.tif") as file:
        assert [each.name for each in file.colorinterp] == ["red", "green", "blue", "undefined"]
        assert (file.read() == 200).all()


def test_no_data_of_32_bits(tilewise):
    pixels = np.where(PIXELS > 99, np.uint32(2**32 - 1), PIXELS)
    write("a.tif", pixels, nodata=2**32 - 1, **UTM)
    tilewise("transform a.tif b.tif")
    with rasterio.open("b.tif") as file:
        assert file.nodata == 2**32 - 1
        np.testing.assert_array_equal(file.read(), pixels)


def blocks(height, width):
    return np.kron(random_image(3, (height // 20, width // 20)) > 80, np.ones((20, 20), bool))


@pytest.mark.parametrize("internal", [True, False])
@pytest.mark.parametrize(
    ("count", "dtype", "layout"),
    [
        (3, np.uint8, {"tiled": True, "compress": "deflate"}),
        (1, np.float32, {}),
        (2, np.int16, {"compress": "lzw", "interleave": "band"}),
    ],
)
def test_masks(tilewise, internal, count, dtype, layout):
    pixels, mask = random_image(4, (count, 300, 540)).astype(dtype), blocks(300, 540)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        write("a.tif", pixels, mask, overviews=[2], **layout, **UTM)
    facts = tilewise("info a.tif")
    assert facts["mask"]
    assert len(facts["levels"]) == 2
    assert facts["shape"] == [300, 540, count][: 2 + (count > 1)]
    for name in ("a.zarr", "a.ome.tif"):
        tilewise("transform a.tif", name)
    for source in ("a.tif", "a.zarr", "a.ome.tif"):
        tilewise("transform", source, "b.tif --crop 20,40,520,260")
        with rasterio.open("b.tif") as file, rasterio.open("b.tif", overview_level=0) as half:
            assert file.mask_flag_enums == ([MaskFlags.per_dataset],) * count
            np.testing.assert_array_equal(file.read(), pixels[:, 40:, 20:])
            np.testing.assert_array_equal(file.dataset_mask() > 0, mask[40:, 20:])
            np.testing.assert_array_equal(half.dataset_mask() > 0, mask[40::2, 20::2])
    tilewise("transform a.tif b.tif --channels 0 --scale 0.5")
    with rasterio.open("b.tif") as file:
        np.testing.assert_array_equal(file.dataset_mask() > 0, mask[::2, ::2])
    tilewise("transform a.tif b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), np.moveaxis(pixels, 0, -1).squeeze())


def test_a_mask_beside_a_png_goes_with_jpeg_tiles(tilewise):
    mask = blocks(300, 540)
    write("a.png", np.full((3, 300, 540), 90, np.uint8), mask)
    tilewise("transform a.png b.tif --compression jpeg")
    with rasterio.open("b.tif") as file:
        assert file.count == 3
        np.testing.assert_array_equal(file.dataset_mask() > 0, mask)
    with tifffile.TiffFile("b.tif") as file:
        assert [page.bitspersample for page in file.pages] == [8, 8, 8, 1, 1, 1]


@pytest.mark.parametrize("size", [(301, 541), (40, 3)])
def test_the_mask_within_a_jpeg(tilewise, size):
    mask = np.random.default_rng(6).random(size) < 0.9
    write("a.tif", random_image(6, (3, *size)), mask)
    rasterio.shutil.copy("a.tif", "a.jpg", driver="JPEG", quality=99)
    tilewise("transform a.jpg b.tif")
    with rasterio.open("b.tif") as file:
        np.testing.assert_array_equal(file.dataset_mask() > 0, mask)


def test_a_mask_that_does_not_fit_is_an_error(tilewise):
    write("small.png", PIXELS[:, :20], np.ones((20, 64), bool))
    write("a.png")
    Path("small.png.msk").rename("a.png.msk")
    assert "--raw" in tilewise.fails("transform a.png b.npy")
    tilewise("transform a.png b.npy --raw")
    np.testing.assert_array_equal(np.load("b.npy"), PIXELS[0])


def invalid_in(path):
    with rasterio.open(path) as file:
        return file.dataset_mask() == 0


def test_the_no_data_index_of_a_palette(tilewise):
    indices = random_image(7, (1, 48, 64)) % 3
    write("a.tif", indices, nodata=0, photometric="palette", **UTM)
    with rasterio.open("a.tif", "r+") as file:
        file.write_colormap(1, {0: (255, 255, 255), 1: (255, 0, 0), 2: (0, 0, 0)})
    tilewise("transform a.tif b.tif")
    np.testing.assert_array_equal(invalid_in("b.tif"), indices[0] == 0)


def test_no_data_outlasts_jpeg_compression(tilewise):
    valid = blocks(300, 540)
    write("a.tif", (random_image(8, (3, 300, 540)) | 1) * valid, nodata=0, **UTM)
    tilewise("transform a.tif b.tif --compression jpeg")
    np.testing.assert_array_equal(invalid_in("b.tif"), ~valid)


def test_three_bands_do_not_become_rgb(tilewise):
    write("a.tif", random_image(9, (3, 20, 30), np.uint16), **UTM)
    tilewise("transform a.tif b.tif")
    with rasterio.open("a.tif") as source, rasterio.open("b.tif") as result:
        assert result.colorinterp == source.colorinterp


@pytest.mark.parametrize(
    ("flags", "bands"),
    [("--step grey", 1), ("--channels 2,1,0", 3), ("--step argmax", 1), ("--step threshold:9", 3)],
)
def test_an_alpha_that_is_left_out_still_marks_its_pixels(tilewise, flags, bands):
    valid = blocks(300, 540)
    colours = np.broadcast_to(np.uint8([50, 200, 100]), (300, 540, 3))
    Image.fromarray(np.dstack([colours, valid * np.uint8(255)])).save("a.png")
    tilewise("transform a.png b.tif", flags)
    np.testing.assert_array_equal(invalid_in("b.tif"), ~valid)
    tilewise("transform a.png b.png", flags)
    assert len(Image.open("b.png").getbands()) == bands
    assert "argmax" not in flags or np.all(np.asarray(Image.open("b.png"))[valid] == 1)


@pytest.mark.parametrize("code", [4326, 32633, 3035])
def test_a_netcdf_grid_is_written_in_its_system(tilewise, code):
    with h5py.File("a.nc", "w") as file:
        grid = file.create_dataset("sst", data=PIXELS[0])
        for side, (name, start, step) in enumerate([("y", 50, -0.5), ("x", 10, 0.5)]):
            scale = file.create_dataset(name, data=start + step * np.arange(grid.shape[side]))
            scale.make_scale(name)
            grid.dims[side].attach_scale(scale)
        file.create_dataset("crs", data=0).attrs["crs_wkt"] = CRS.from_epsg(code).to_wkt()
        grid.attrs["grid_mapping"] = "crs"
    tilewise("transform a.nc b.tif")
    with rasterio.open("b.tif") as file:
        assert file.crs.to_epsg() == code
        assert file.transform == rasterio.Affine(0.5, 0, 9.75, 0, -0.5, 50.25)
