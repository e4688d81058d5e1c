import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from files import PROFILE, assert_same, read
from PIL import Image, ImageOps, PngImagePlugin
from reference import assert_close, random_image, transform


@pytest.mark.parametrize("name", ["in.tif", "in.png", "in.jpg"])
def test_sequential_sources_are_spilled_once_under_rotation(tilewise, name):
    image = np.tile(random_image(4, (100, 4000, 3)), (16, 1, 1))
    Image.fromarray(image).save(name, compress_level=0, compression="tiff_lzw")
    image = np.asarray(Image.open(name))
    report = tilewise("transform", name, "out.npy --rotate 30 --memory 48M")
    assert image.nbytes <= report["scratch_bytes"] <= 1.2 * image.nbytes
    if name == "in.tif":
        with tifffile.TiffFile(name) as tiff:
            assert report["tiles_decoded"] == len(tiff.pages[0].dataoffsets)
    expected = transform(image[None], rotate=30, rows=slice(None, None, 97))[0]
    assert_close(np.load("out.npy")[::97], expected)
    assert (
        tilewise("transform", name, "out.tif --memory 64M --scratch missing")["scratch_bytes"] == 0
    )


def test_reads_interlaced_png(tilewise):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    image = random_image(5, (37, 29))
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = b"".join(b"\0" + row.tobytes() for y, x, dy, dx in passes for row in image[y::dy, x::dx])
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 29, 37, 8, 0, 0, 0, 1))
    Path("in.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    assert_same(read(tilewise, "in.png"), image)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
@pytest.mark.parametrize("shape", [(83, 121), (83, 121, 3)])
def test_reads_jpeg(tilewise, shape, options):
    Image.fromarray(random_image(6, shape)).save("in.jpg", **options)
    assert_same(read(tilewise, "in.jpg"), np.asarray(Image.open("in.jpg")))


def test_a_progressive_jpeg_counts_against_the_budget(tilewise):
    Image.new("RGB", (4000, 4000), "pink").save("in.jpg", progressive=True, subsampling=0)
    least = tilewise.least_mib("transform in.jpg out.tif")
    assert least > 4000 * 4000 * 6 / 2**20
    tilewise(f"transform in.jpg out.tif --memory {least}M")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(300, 70), (300, 70, 2), (300, 70, 3), (300, 70, 4)])
def test_writes_png(tilewise, dtype, shape):
    np.save("in.npy", image := random_image(13, shape, dtype))
    tilewise("transform in.npy out.png")
    assert_same(imagecodecs.png_decode(Path("out.png").read_bytes()), image)


def test_png_text_stays_out_of_memory(tilewise):
    notes = PngImagePlugin.PngInfo()
    for key in "abcd":
        notes.add_text(key, "x" * 7_000_000, zip=True)
    Image.new("L", (9, 9), 5).save("in.png", pnginfo=notes)
    least = tilewise.least_mib("transform in.png out.npy")
    assert_same(read(tilewise, "in.png", f"--memory {least}M"), np.full((9, 9), 5, np.uint8))


def test_preview(tilewise):
    image = np.zeros((1500, 3000, 3), np.uint8)
    image[:, 1500:] = (200, 100, 50)
    np.save("in.npy", image)
    tilewise("transform in.npy out.tif --flip x --preview small.png")
    assert_same(np.asarray(Image.open("small.png")), image[::3, ::-3])


@pytest.mark.parametrize("name", ["in.jpg", "in.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tilewise, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    exif.endian = "<>"[orientation % 2]
    Image.fromarray(random_image(20, (37, 53, 3))).save(name, exif=exif)
    assert_same(read(tilewise, name), np.asarray(ImageOps.exif_transpose(Image.open(name))))


def test_cmyk_jpeg(tilewise):
    Image.fromarray(random_image(21, (30, 40, 3))).convert("CMYK").save("in.jpg")
    assert_same(read(tilewise, "in.jpg"), np.asarray(Image.open("in.jpg")))
    assert not tilewise("info in.jpg")["alpha"]


@pytest.mark.parametrize(("bits", "lossless"), [(12, False), (16, True)])
def test_jpeg_of_more_than_8_bits(tilewise, bits, lossless):
    image = random_image(22, (30, 40), np.uint16) >> (16 - bits)
    stream = imagecodecs.jpeg8_encode(image, bitspersample=bits, lossless=lossless)
    Path("in.jpg").write_bytes(stream)
    assert_same(read(tilewise, "in.jpg"), imagecodecs.jpeg8_decode(stream))


@pytest.mark.parametrize("shape", [(300, 410), (300, 410, 3)])
@pytest.mark.parametrize("quality", [60, 95])
def test_writes_the_jpeg_that_pillow_would(tilewise, shape, quality):
    image = Image.fromarray(random_image(23, shape))
    image.save("in.tif", icc_profile=PROFILE, dpi=(300, 600))
    tilewise(f"transform in.tif out.JPG --quality {quality}")
    image.save("expected.jpg", quality=quality, subsampling=0 if quality >= 90 else 2)
    written = Image.open("out.JPG")
    assert_same(np.asarray(written), np.asarray(Image.open("expected.jpg")))
    assert (written.info["icc_profile"], written.info["dpi"]) == (PROFILE, (300, 600))


def test_what_jpeg_cannot_hold_is_refused(tilewise):
    np.save("in.npy", random_image(24, (9, 9)))
    for flags, reason in {
        "--labels": "labels",
        "--step normalize:unit": "uint8",
        "--crop 0,0,70000,9": "65500",
        "--compression zstd": "only jpeg",
    }.items():
        assert reason in tilewise.fails("transform in.npy out.jpg", flags, status=2)


@pytest.mark.parametrize(("kind", "channels"), [(2, ()), (3, (3,)), (5, ()), (6, (3,))])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pgm_and_ppm(tilewise, kind, channels, dtype, newline):
    image = random_image(25, (60, 70, *channels), dtype)
    header = f"P{kind}\n# 1 comment\n70  60#another\n".replace("\n", newline)
    body = image.astype(image.dtype.newbyteorder(">")).tobytes()
    if kind < 5:
        body = newline.join(" ".join(map(str, row.ravel())) for row in image).encode()
    Path("in.pnm").write_bytes(f"{header}{np.iinfo(dtype).max}\n".encode() + body)
    assert_same(read(tilewise, "in.pnm", "--flip y"), image[::-1])
