import gzip
from pathlib import Path

import nibabel
import numpy as np
import pytest
from files import assert_same, read
from reference import random_image

VOLUME = random_image(1, (9, 40, 50), np.int16)


@pytest.mark.parametrize("name", ["in.nii", "in.nii.gz", "in.hdr"])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("order", "<>")
def test_reads(tilewise, name, version, order):
    kind = getattr(nibabel, f"Nifti{version}{'Pair' if 'hdr' in name else 'Image'}")
    header = kind.header_class(endianness=order)
    header.extensions.append(nibabel.nifti1.Nifti1Extension(6, b"someone's comment"))
    kind(VOLUME.T, np.diag([0.5, 1, 2, 1]), header, dtype="i2").to_filename(name)
    assert tilewise("transform", name, "out.npy")["mpp"] == [500, 1000, 2000]
    assert_same(np.load("out.npy"), VOLUME)
    assert_same(read(tilewise, name, "--crop 5,6,3,30,20,4"), VOLUME[3:7, 6:26, 5:35])


@pytest.mark.parametrize("name", ["in.nii", "in.nii.gz"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4"])
def test_scaling(tilewise, name, dtype):
    image = nibabel.Nifti1Image(stored := (VOLUME % 200).astype(dtype).T, np.eye(4))
    image.header.set_slope_inter(0.1, -1024)
    image.to_filename(name)
    assert_same(read(tilewise, name), nibabel.load(name).get_fdata().T.astype("f4"))
    assert np.array_equal(read(tilewise, name, "--raw"), stored.T)


@pytest.mark.parametrize("name", ["in.nii", "in.nii.gz"])
def test_time_vectors_and_colour(tilewise, name):
    data = random_image(2, (3, 2, 5, 6, 7))  # c, t, z, y, x
    nibabel.Nifti1Image(data.T, np.eye(4)).to_filename(name)
    assert_same(read(tilewise, name, "--time 1"), np.moveaxis(data[:, 1], 0, -1))
    nibabel.Nifti1Image(data[0].T, np.eye(4)).to_filename(name)
    assert_same(read(tilewise, name, "--time 1"), data[0, 1])
    assert_same(read(tilewise, name, "--axes czyx"), np.moveaxis(data[0], 0, -1))
    rgb = random_image(3, (5, 6, 7, 3))
    nibabel.Nifti1Image(rgb.view([(c, "u1") for c in "RGB"])[..., 0].T, np.eye(4)).to_filename(name)
    assert_same(read(tilewise, name), rgb)


def test_gzip_in_several_streams_and_with_a_wrong_checksum(tilewise):
    plain = nibabel.Nifti1Image(VOLUME.T, np.eye(4)).to_bytes()
    Path("in.nii.gz").write_bytes(gzip.compress(plain[:99]) + gzip.compress(plain[99:]) + bytes(9))
    assert_same(read(tilewise, "in.nii.gz"), VOLUME)
    Path("in.nii.gz").write_bytes(gzip.compress(plain)[:-8] + bytes(8))
    assert "damaged" in tilewise.fails("transform in.nii.gz new.npy")


def test_a_gzipped_volume_larger_than_the_budget_rotates(tilewise):
    volume = np.tile(random_image(4, (200, 2, 550)), (1, 275, 1))
    nibabel.Nifti1Image(volume.T, np.eye(4)).to_filename("in.nii.gz")
    tilewise("transform in.nii.gz out.nii.gz --rotate 90 --memory 48M")
    assert np.array_equal(nibabel.load("out.nii.gz").dataobj, np.rot90(volume, axes=(1, 2)).T)


@pytest.mark.parametrize("name", ["out.nii", "out.nii.gz"])
@pytest.mark.parametrize(
    ("axes", "shape", "dtype", "stored"),
    [
        ("yx", (3, 40000), np.uint16, (40000, 3)),
        ("zyx", (9, 200, 300), np.float32, (300, 200, 9)),
        ("zyxc", (4, 20, 30, 3), np.uint8, (30, 20, 4, 1, 3)),
    ],
)
def test_writes(tilewise, name, axes, shape, dtype, stored):
    np.save("in.npy", image := random_image(5, shape, dtype))
    tilewise("transform in.npy", name, "--source-mpp 500 --axes", axes)
    written = nibabel.load(name)
    assert isinstance(written, nibabel.Nifti2Image) == (max(shape) > 32767)
    assert (written.shape, written.header.get_xyzt_units()[0]) == (stored, "mm")
    assert written.header.get_zooms()[:2] == (0.5, 0.5)
    pixels = np.asarray(written.dataobj).T
    assert_same(np.moveaxis(pixels[:, 0], 0, -1) if "c" in axes else pixels, image)
    assert_same(read(tilewise, name), image)
    if name.endswith("gz"):
        assert gzip.decompress(Path(name).read_bytes())  # It checks the checksum.


def test_a_file_with_no_affine_keeps_its_sizes_and_gains_none(tilewise):
    image = nibabel.Nifti1Image(VOLUME.T, None)
    image.header.set_zooms((1, 1, 5))
    image.to_filename("in.nii")
    assert tilewise("transform in.nii out.nii")["mpp"] == [1000, 1000, 5000]
    assert_same(nibabel.load("out.nii").affine, nibabel.load("in.nii").affine)


def test_a_header_takes_the_pixels_that_are_stored_as_it_is(tilewise):
    nibabel.Nifti1Pair(VOLUME.T, np.eye(4)).to_filename("in.hdr")
    nibabel.Nifti1Pair(-VOLUME.T, np.eye(4)).to_filename("in.hdr.gz")
    assert_same(read(tilewise, "in.hdr"), VOLUME)
    assert_same(read(tilewise, "in.hdr.gz"), -VOLUME)
    assert "open in.hdr" in tilewise.fails("info in.img")
