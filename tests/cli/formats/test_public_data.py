"""Every image and volume of the public data, beside an independent reader."""

import h5py
import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from files import read
from PIL import Image, ImageOps


def assert_equal(tilewise, path, expected, flags=""):
    pixels = read(tilewise, path, flags)
    assert np.array_equal(pixels, expected), path
    assert pixels.dtype == (np.uint8 if expected.dtype == bool else expected.dtype)


def found(data, *patterns):
    paths = sorted(path for pattern in patterns for path in data.rglob(pattern))
    assert paths
    return paths


def test_tiff(tilewise, data):
    for path in found(data, "*.tif", "*.tiff", "*.svs"):
        with tifffile.TiffFile(path) as tiff:
            series = tiff.series[0]
            pixels, page = series.asarray(), series.keyframe
            if path.name == "subsubifds.tif":  # tifffile takes its SubIFDs for further planes.
                pixels = np.stack([page.asarray() for page in tiff.pages])
        if series.axes in ("CYX", "SYX"):
            pixels = np.moveaxis(pixels, 0, -1)
        turn = page.tags.valueof("Orientation", 1)
        if turn == 6:
            pixels = np.rot90(pixels, -1)
        assert_equal(tilewise, path, pixels, "--raw --series 0")
        if page.photometric in (0, 3) or page.bitspersample == 1:
            shown = Image.open(path).convert("RGB" if page.photometric == 3 else "L")
            assert np.array_equal(
                read(tilewise, path, "--series 0").reshape(-1, *np.shape(shown))[0], shown
            ), path


def test_pictures(tilewise, data):
    paths = found(data, "*.jpg", "*.JPEG", "*.jpeg", "*.pgm", "*.ppm")
    for path in (p for p in paths if p.parent.parent.name != "orl" or p.stem == "1"):  # All alike.
        assert_equal(tilewise, path, np.asarray(ImageOps.exif_transpose(Image.open(path))))
    for path in found(data, "*.png"):
        assert_equal(tilewise, path, imagecodecs.png_decode(path.read_bytes()))


def test_arrays(tilewise, data):
    for path in found(data, "*.npy"):
        array = np.load(path)
        flags = "--axes bbyx" if array.ndim == 4 else ""
        assert_equal(tilewise, path, array.squeeze(), flags)
    for path in found(data, "*.h5"):
        with h5py.File(path) as file:
            for name, dataset in file.items():
                assert_equal(tilewise, f"{path}:/{name}", dataset[:])


def test_nifti(tilewise, data):
    for path in found(data, "*.nii", "*.nii.gz"):
        image = nibabel.load(path)
        volumes = np.asarray(image.dataobj).T.reshape(-1, *image.shape[2::-1])
        is_scaled = (image.dataobj.slope, image.dataobj.inter) != (1, 0)
        for time, volume in enumerate(volumes.astype("f4" if is_scaled else volumes.dtype.name)):
            assert_equal(tilewise, path, volume, f"--time {time}")
        tilewise("transform", path, "out.nii.gz")
        np.testing.assert_allclose(nibabel.load("out.nii.gz").affine, image.affine, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "flags", "array", "part"),
    [
        ("2d_dataset_v4.ome.zarr", "", "0", ...),
        ("2d_dataset_v5.ome.zarr", "--level 1", "1", ...),
        ("5d_dataset_v4.ome.zarr", "--time 3 --channels NLStdTomato", "0", (3, 1)),
        ("5d_dataset_v4.ome.zarr", "--time 1 --channels 2 --level 1", "1", (1, 2)),
        ("bf2raw_dataset_v5.ome.zarr", "--series 0", "0/0", ...),
        ("bf2raw_dataset_v5.ome.zarr", "--series 1 --level 1", "1/1", ...),
        ("image-03.zarr", "", "0", ...),
        ("pyramid_v5.zarr", "--crop 0,0,120,1000,1000,10", "0", slice(120, 130)),
        ("pyramid_v5.zarr", "--level 2", "2", ...),
    ],
)
def test_zarr(tilewise, data, name, flags, array, part):
    path = data / "slides" / "ome_zarr" / name
    assert_equal(
        tilewise,
        path,
        zarr.open_array(path / array, mode="r")[part],
        flags if "--time" in flags else f"{flags} --time 0",
    )
