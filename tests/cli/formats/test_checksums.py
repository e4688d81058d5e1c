"""Damage that a checksum can reveal is an error, and what we write has checksums."""

import gzip
import lzma
import struct
import zlib
from pathlib import Path

import h5py
import imagecodecs
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from files import assert_same, read, write_tiff
from reference import random_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

NOISE = random_image(1, (40, 50))
COPY = "transform in.tif out.npy --overwrite"


def flip(path, offset):
    content = bytearray(Path(path).read_bytes())
    content[offset] ^= 4
    Path(path).write_bytes(content)


def noise(dtype, shape):
    """No codec shrinks it, so only a checksum shows a bit that is flipped."""
    bits = np.random.default_rng(2).integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
    return np.nan_to_num(bits.view(dtype)[..., 0])


@pytest.mark.parametrize(("compression", "encode"), [(8, zlib.compress), (34925, lzma.compress)])
@pytest.mark.parametrize("kind", ["usual", "reversed bits", "12 bits", "large", "lab"])
def test_a_strip_is_verified_past_its_last_pixel(tilewise, compression, encode, kind):
    image = np.zeros((2100, 2100), np.uint8) if kind == "large" else NOISE[:, :48]
    tags = {258: 8, 259: compression} | {
        "reversed bits": {266: 2},
        "12 bits": {256: 32, 258: 12},
        "lab": {256: 16, 258: [8, 8, 8], 262: 8, 277: 3},
    }.get(kind, {})
    order = imagecodecs.bitorder_encode if kind == "reversed bits" else bytes
    write_tiff("in.tif", order(encode(image.tobytes())), image.shape, tags)
    expected = read(tilewise, "in.tif")
    stream = bytearray(encode(image.tobytes() + bytes(500)))
    write_tiff("in.tif", order(stream), image.shape, tags)
    assert_same(read(tilewise, "in.tif"), expected)
    stream[-1] ^= 1
    write_tiff("in.tif", order(stream), image.shape, tags)
    assert "strip at x 0, y 0 is damaged" in tilewise.fails(COPY, "--crop 0,0,4,4")


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">u2", ">u4", "<f2", ">f4", "<f8"])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_predictors_are_undone(tilewise, dtype, channels):
    image = noise(dtype[-2:], (20, 37, channels)).squeeze()
    options = {"planarconfig": "contig"} if channels > 1 else {"tile": (16, 16)}
    tifffile.imwrite(
        "in.tif",
        image,
        byteorder=">" if dtype[0] == ">" else "<",
        photometric="minisblack",
        compression="zstd" if channels == 3 else "zlib",
        predictor=True,
        **options,
    )
    assert_same(read(tilewise, "in.tif"), image)


@pytest.mark.parametrize("compression", ["deflate", "zstd"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8"])
def test_our_tiff_has_checksums(tilewise, compression, dtype):
    np.save("in.npy", image := noise(dtype, (256, 256, 2)))
    tilewise("transform in.npy in.tif --axes yxc --compression", compression)
    assert_same(tifffile.imread("in.tif"), image)
    with rasterio.open("in.tif") as file:
        assert_same(np.moveaxis(file.read(), 0, -1), image)
    with tifffile.TiffFile("in.tif") as file:
        last = file.pages[0].dataoffsets[0] + file.pages[0].databytecounts[0] - 1
    flip("in.tif", last)
    assert "is damaged" in tilewise.fails(COPY)
    with pytest.raises((imagecodecs.ZstdError, imagecodecs.DeflateError, imagecodecs.ZlibError)):
        tifffile.imread("in.tif")


@pytest.mark.parametrize(
    ("dtype", "shape"), [("u1", (512, 512)), ("u2", (300, 402)), ("f8", (3, 5)), ("u1", (1, 2))]
)
def test_our_zarr_has_checksums_within_blosc(tilewise, dtype, shape):
    np.save("in.npy", image := noise(dtype, shape))
    tilewise("transform in.npy in.zarr")
    assert_same(zarr.open_array("in.zarr/0")[:], image)
    assert_same(read(tilewise, "in.zarr"), image)
    flip("in.zarr/0/0/0", -6)
    assert "is damaged" in tilewise.fails("transform in.zarr bad.npy")
    with pytest.raises(RuntimeError, match="blosc"):
        zarr.open_array("in.zarr/0")[:]


def test_a_blosc_block_that_keeps_its_length_is_not_taken_for_plain(tilewise):
    lengths = set()
    for zeros in range(20, 44):
        image = NOISE[:10, :20].copy()
        image.flat[:zeros] = 0
        np.save("in.npy", image)
        tilewise("transform in.npy in.zarr")
        assert_same(zarr.open_array("in.zarr/0")[:], image)
        lengths.add(Path("in.zarr/0/0/0").stat().st_size - 24)
    assert {image.size - 1, image.size + 1} <= lengths


@pytest.mark.parametrize("compression", ["deflate", "none"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_our_hdf5_has_fletcher32(tilewise, compression, dtype):
    np.save("in.npy", image := noise(dtype, (301, 259)))
    tilewise("transform in.npy in.h5 --compression", compression)
    with h5py.File("in.h5") as file:
        assert file["data"].fletcher32
        assert_same(file["data"][:], image)
        start = file["data"].id.get_chunk_info(0).byte_offset
    flip("in.h5", start + 100)
    assert "fletcher32 rejects it" in tilewise.fails("transform in.h5 bad.npy")


@pytest.mark.parametrize(
    "flags", ["--time 0", "--time 1 --crop 0,0,0,4,4,1", "--time 0 --scale .1"]
)
@pytest.mark.parametrize("channels", [(), (2,)])
def test_a_part_of_a_gzipped_nifti_is_verified(tilewise, flags, channels):
    volume = random_image(3, (50, 40, 30, 2, *channels))
    content = nibabel.Nifti1Image(volume, np.eye(4)).to_bytes()
    Path("in.nii.gz").write_bytes(gzip.compress(content, 0))
    tilewise("transform in.nii.gz out.npy", flags)
    flip("in.nii.gz", 1000)
    assert "incorrect data check" in tilewise.fails("transform in.nii.gz bad.npy", flags)


def png(stream, *, damaged=b""):
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", *NOISE.shape[::-1], 8, 0, 0, 0, 0)),
        (b"pHYs", struct.pack(">IIB", 1000, 1000, 1)),
        (b"IDAT", stream[:-4]),
        (b"IDAT", stream[-4:]),
        (b"tIME", bytes(7)),
        (b"IEND", b""),
    ]
    content = b"\x89PNG\r\n\x1a\n"
    for name, data in chunks:
        crc = zlib.crc32(name + data) ^ (name == damaged)
        content += struct.pack(">I", len(data)) + name + data + struct.pack(">I", crc)
    Path("in.png").write_bytes(content)


@pytest.mark.parametrize("flags", ["", "--crop 0,0,4,4", "--scale .1 --interp nearest"])
def test_a_png_is_verified_to_its_end(tilewise, flags):
    stream = zlib.compress(np.pad(NOISE, [(0, 0), (1, 0)]).tobytes(), 0)
    png(stream)
    tilewise("transform in.png out.npy", flags)
    for name in (b"pHYs", b"IDAT", b"tIME"):
        png(stream, damaged=name)
        assert "CRC error" in tilewise.fails("transform in.png bad.npy", flags)
    png(stream[:9] + bytes([stream[9] ^ 1]) + stream[10:])
    assert "incorrect data check" in tilewise.fails("transform in.png bad.npy", flags)


def test_uncompressed_labels_in_zarr_3_have_crc32c(tilewise):
    axes = [{"name": name, "type": "space"} for name in "yx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1]}]}
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    zarr.create_group("in.zarr", attributes={"ome": ome}).create_array("0", data=NOISE)
    tilewise("transform in.zarr in.zarr/labels/a --labels --compression none")
    assert_same(zarr.open_array("in.zarr/labels/a/0")[:], NOISE)
    flip("in.zarr/labels/a/0/c/0/0", 9)
    assert "crc32c rejects it" in tilewise.fails("transform in.zarr/labels/a bad.npy")


def test_the_mask_after_a_jpeg_is_verified(tilewise):
    jpeg = imagecodecs.jpeg_encode(NOISE)
    mask = zlib.compress(b"\xff" * (NOISE.size // 8))
    Path("in.jpg").write_bytes(jpeg + mask + struct.pack("<I", len(jpeg)))
    tilewise("transform in.jpg out.tif --crop 0,0,4,4")
    flip("in.jpg", -5)
    assert "incorrect data check" in tilewise.fails("transform in.jpg bad.tif --crop 0,0,4,4")
