import shutil
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin
from reference import assert_close, random_image, transform

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def read(tilewise, path, flags=""):
    tilewise("transform", Path(path), "out.npy", flags)
    return np.load("out.npy")


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("layout", [{"tile": (32, 48)}, {"rowsperstrip": 7}, {"rowsperstrip": 999}])
@pytest.mark.parametrize(
    ("dtype", "channels", "options"),
    [
        (np.uint8, 3, {"compression": "lzw", "predictor": True}),
        (np.uint16, 2, {"compression": "zlib", "byteorder": ">", "predictor": True}),
        (np.int16, 5, {"compression": "zstd", "bigtiff": True}),
        (np.int32, 2, {"byteorder": ">", "bigtiff": True}),
        (np.float32, 4, {"compression": "zlib", "predictor": True}),
        (np.uint8, 2, {"compression": "packbits"}),
    ],
)
def test_reads_tiff(tilewise, layout, dtype, channels, options):
    image = random_image(1, (75, 110, channels), dtype)
    tifffile.imwrite(
        "in.tif", image, photometric="minisblack", planarconfig="contig", **layout, **options
    )
    assert_same(read(tilewise, "in.tif"), image)
    assert_same(read(tilewise, "in.tif", "--crop 50,33,20,30"), image[33:63, 50:70])


def test_real_tiffs_are_read_right_or_refused(tilewise, data):
    count = 0
    for path in sorted((data / "tiff").glob("*.tif*")):
        if tilewise.run("info", path).returncode != 0:
            assert "not supported" in tilewise.fails("transform", path, "out.npy")
            continue
        pixels = read(tilewise, path)
        expected = tifffile.imread(path, key=0).astype(pixels.dtype)
        assert_same(pixels[0] if pixels.ndim > expected.ndim else pixels, expected)
        count += 1
    assert count >= 20


def test_pages_are_the_planes_of_a_volume(tilewise):
    volume = random_image(2, (5, 40, 50), np.uint16)
    tifffile.imwrite("in.tif", volume, compression="zlib")
    assert_same(read(tilewise, "in.tif", "--flip z"), volume[::-1])
    tifffile.imwrite("in.tif", volume, imagej=True, metadata={"axes": "CYX"})
    assert "hyperstack" in tilewise.fails("info in.tif")


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("has_tag", [True, False])
def test_one_strip_larger_than_the_budget(tilewise, compression, has_tag):
    image = np.tile(random_image(3, (500, 9000)), (14, 1))
    level = {"compressionargs": {"level": 0}} if compression == "zlib" else {}
    tifffile.imwrite("in.tif", image, rowsperstrip=7000, compression=compression, **level)
    if not has_tag:
        with tifffile.TiffFile("in.tif") as tiff:
            entry = tiff.pages[0].tags["RowsPerStrip"].offset
        with open("in.tif", "r+b") as file:
            file.seek(entry)
            file.write((65000).to_bytes(2, "little"))
    flags = "--memory 52M --rotate 180" if has_tag else "--memory 52M --scratch missing"
    assert np.array_equal(read(tilewise, "in.tif", flags), image[::-1, ::-1] if has_tag else image)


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


def test_reads_real_pngs(tilewise, data):
    for path in (data / "images" / "png").glob("*.png"):
        assert_same(read(tilewise, path), imagecodecs.png_decode(path.read_bytes()))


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


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        (">u2", "u2"),
        ("?", "u1"),
        ("i1", "i2"),
        ("<i8", "i4"),
        (">f4", "f4"),
        ("f2", "f4"),
        ("f8", "f4"),
    ],
)
def test_reads_npy(tilewise, order, stored, dtype):
    image = (random_image(7, (30, 40, 3)) % 100).astype(stored, order=order)
    np.save("in.npy", image)
    assert_same(read(tilewise, "in.npy", "--crop 3,4,20,10"), image[4:14, 3:23].astype(dtype))


def test_npy_axes(tilewise):
    for shape, axes in {
        (5, 6): "yx",
        (5, 6, 4): "yxc",
        (5, 6, 5): "zyx",
        (2, 5, 6, 9): "zyxc",
    }.items():
        np.save("in.npy", random_image(8, shape))
        assert tilewise("info in.npy")["axes"] == axes
        assert_same(read(tilewise, "in.npy"), np.load("in.npy"))
    np.save("in.npy", image := random_image(8, (1, 3, 20, 30)))
    assert_same(read(tilewise, "in.npy", "--axes bcyx"), image[0].transpose(1, 2, 0))


def test_npy_values_are_not_changed_in_silence(tilewise):
    np.save("in.npy", np.full((4, 4), 2**40))
    assert str(2**40) in tilewise.fails("transform in.npy out.npy")
    np.save("in.npy", np.full((4, 4), 0.1))
    assert "float64" in tilewise("transform in.npy out.npy")["warnings"][0]


def halved(image):
    padded = np.pad(image, [(0, n % 2) for n in image.shape[:2]] + [(0, 0)], mode="edge").astype(
        float
    )
    mean = (padded[::2, ::2] + padded[1::2, ::2] + padded[::2, 1::2] + padded[1::2, 1::2]) / 4
    return (mean if image.dtype == np.float32 else np.floor(mean + 0.5)).astype(image.dtype)


@pytest.mark.parametrize("compression", ["none", "deflate", "zstd", "lzw"])
@pytest.mark.parametrize(
    ("dtype", "channels"),
    [(np.uint8, 1), (np.uint8, 3), (np.uint16, 4), (np.int16, 2), (np.int32, 1), (np.float32, 11)],
)
def test_writes_lossless_pyramids(tilewise, compression, dtype, channels):
    image = random_image(9, (301, 531, channels), dtype)
    np.save("in.npy", image)
    tilewise("transform in.npy out.tif --axes yxc --compression", compression)
    with tifffile.TiffFile("out.tif") as tiff:
        assert not tiff.is_bigtiff
        assert len(tiff.series[0].levels) == len(tiff.pages) >= 3
        for level, page in enumerate(tiff.pages):
            assert page.is_tiled
            assert page.is_reduced == (level > 0)
            assert "XResolution" not in page.tags
            assert_same(page.asarray().reshape(image.shape), image)
            image = halved(image)


def test_a_wide_pyramid_from_rows_at_the_least_budget(tilewise):
    image = np.tile(random_image(10, (10, 20000)), (60, 1))
    Image.fromarray(image).save("in.png", compress_level=0)
    for budget in (tilewise.least_mib("transform in.png out.tif"), 64):
        tilewise(f"transform in.png out.tif --memory {budget}M")
        assert_same(tifffile.imread("out.tif", key=2)[..., None], halved(halved(image[..., None])))
        tilewise(f"transform out.tif out.png --memory {budget}M")
        assert_same(np.asarray(Image.open("out.png")), image)


@pytest.mark.parametrize("quality", [85, 95])
def test_writes_jpeg_pyramids_in_the_right_colours(tilewise, quality):
    y, x = np.mgrid[:300, :500]
    np.save("in.npy", image := np.dstack([x // 2, y * 4 // 5, 250 - x // 2]).astype(np.uint8))
    tilewise(f"transform in.npy out.tif --compression jpeg --quality {quality}")
    with openslide.OpenSlide("out.tif") as slide:
        shown = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]
    for pixels in (shown, tifffile.imread("out.tif"), read(tilewise, "out.tif")):
        assert np.abs(pixels - image.astype(int)).max() <= 6


def test_bigtiff_is_chosen_when_the_pyramid_could_pass_4_gib(tilewise):
    np.save("in.npy", image := random_image(11, (50, 50, 3)))
    tilewise("transform in.npy out.tif --crop -32950,-32950,33000,33000")
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.is_bigtiff
        assert [page.shape[0] for page in tiff.pages][:3] == [33000, 16500, 8250]
    with openslide.OpenSlide("out.tif") as slide:
        assert_same(np.asarray(slide.read_region((32950, 32950), 0, (50, 50)))[..., :3], image)


def test_spacing_and_profile_survive(tilewise):
    resolution = {"resolution": (1e4 / 0.2525,) * 2, "resolutionunit": "centimeter"}
    tifffile.imwrite("in.tif", random_image(12, (600, 700, 3)), iccprofile=PROFILE, **resolution)
    for flags, mpp in {
        "": 0.2525,
        "--scale 0.5 --rotate 30": 0.505,
        "--mpp 0.3": 0.3,
        "--source-mpp 2": 2,
    }.items():
        tilewise("transform in.tif out.tif", flags)
        with tifffile.TiffFile("out.tif") as tiff:
            assert tiff.pages[0].iccprofile == PROFILE
            for level, page in enumerate(tiff.pages):
                assert page.get_resolution("micrometer") == pytest.approx(
                    [1 / (mpp * 2**level)] * 2
                )
    assert tilewise("transform out.tif x.npy --level 1")["mpp"] == [4, 4]
    assert tilewise("transform in.tif x.tif --scale 2,1 --rotate 90")["mpp"] == [0.2525, 0.12625]
    tilewise("transform in.tif out.png")
    assert Image.open("out.png").info["icc_profile"] == PROFILE
    assert tilewise("info out.png")["mpp"] == [0.2525, 0.2525]


def test_unknown_spacing_stays_unknown(tilewise):
    Image.new("RGB", (9, 9)).save("in.tif", dpi=(72, 72))
    assert tilewise("transform in.tif out.tif --scale 2")["mpp"] is None
    with openslide.OpenSlide("out.tif") as slide:
        assert "openslide.mpp-x" not in slide.properties


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(300, 70), (300, 70, 2), (300, 70, 3), (300, 70, 4)])
def test_writes_png(tilewise, dtype, shape):
    np.save("in.npy", image := random_image(13, shape, dtype))
    tilewise("transform in.npy out.png")
    assert_same(imagecodecs.png_decode(Path("out.png").read_bytes()), image)


def test_content_tells_the_input_format_and_any_name_will_do(tilewise):
    Image.fromarray(image := random_image(14, (20, 30, 3))).save("in.png")
    shutil.copy("in.png", name := Path('my "slide" é.svs'))
    assert tilewise("transform", name, Path("résult 1.TIF"))["output"] == "résult 1.TIF"
    assert_same(tifffile.imread("résult 1.TIF"), image)


def test_preview(tilewise):
    image = np.zeros((1500, 3000, 3), np.uint8)
    image[:, 1500:] = (200, 100, 50)
    np.save("in.npy", image)
    tilewise("transform in.npy out.tif --flip x --preview small.png")
    assert_same(np.asarray(Image.open("small.png")), image[::3, ::-3])


@pytest.mark.parametrize("options", [{}, {"bigtiff": True}, {"byteorder": ">"}])
def test_thousands_of_pages(tilewise, options):
    tifffile.imwrite("in.tif", volume := random_image(15, (3000, 8, 8), np.uint16), **options)
    assert_same(read(tilewise, "in.tif"), volume)


def test_tiny_tiles_stay_within_the_budget(tilewise):
    tiles = (bytes(256) for _ in range(400 * 400))
    tifffile.imwrite("in.tif", tiles, shape=(6400, 6400), dtype=np.uint8, tile=(16, 16))
    assert tilewise("transform in.tif out.tif --memory 80M")["tiles_decoded"] == 400 * 400


def test_png_text_stays_out_of_memory(tilewise):
    notes = PngImagePlugin.PngInfo()
    for key in "abcd":
        notes.add_text(key, "x" * 7_000_000, zip=True)
    Image.new("L", (9, 9), 5).save("in.png", pnginfo=notes)
    least = tilewise.least_mib("transform in.png out.npy")
    assert_same(read(tilewise, "in.png", f"--memory {least}M"), np.full((9, 9), 5, np.uint8))


def test_a_large_jpeg_strip_is_read_or_found_damaged(tilewise):
    tifffile.imwrite(
        "in.tif", random_image(16, (1200, 1300, 3)), compression="jpeg", rowsperstrip=1200
    )
    assert_same(read(tilewise, "in.tif"), tifffile.imread("in.tif"))
    with open("in.tif", "r+b") as file:
        file.seek(500_000)
        file.write(b"\xff\xd9")
    assert "damaged" in tilewise.fails("transform in.tif new.npy")


def test_no_plane_value_or_page_is_mistaken_in_silence(tilewise):
    tifffile.imwrite(
        "in.tif",
        np.zeros((5, 9, 9), np.uint16),
        imagej=True,
        truncate=True,
        metadata={"axes": "ZYX"},
    )
    assert "5 planes" in tilewise.fails("info in.tif")
    tifffile.imwrite("in.tif", np.full((9, 9), 2**32 - 1, np.uint32))
    assert "int32" in tilewise.fails("transform in.tif out.npy --skip-damaged")
    for reduced in (0, 1):
        with tifffile.TiffWriter("in.tif") as tiff:
            tiff.write(np.zeros((64, 64), np.uint8), tile=(16, 16))
            tiff.write(np.ones((32, 32), np.uint8), tile=(16, 16), subfiletype=reduced)
        assert len(tilewise("info in.tif")["levels"]) == 1 + reduced


def test_levels_in_subifds(tilewise):
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(np.zeros((64, 64), np.uint8), subifds=1)
        tiff.write(level := random_image(17, (32, 32)), subfiletype=1)
    assert_same(read(tilewise, "in.tif", "--level 1"), level)


@pytest.mark.parametrize("kind", [1, 2])
def test_alpha_keeps_its_kind(tilewise, kind):
    tifffile.imwrite("in.tif", random_image(18, (9, 9, 4)), photometric="rgb", extrasamples=[kind])
    tilewise("transform in.tif out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.pages[0].photometric, tiff.pages[0].extrasamples) == (2, (kind,))
