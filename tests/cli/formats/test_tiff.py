import numpy as np
import pytest
import rasterio
import tifffile
from files import assert_same, read, tool, write_tiff
from PIL import Image, ImageOps
from reference import assert_close, random_image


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


@pytest.mark.parametrize("options", [{}, {"bigtiff": True}, {"byteorder": ">"}])
def test_thousands_of_pages(tilewise, options):
    tifffile.imwrite("in.tif", volume := random_image(15, (3000, 8, 8), np.uint16), **options)
    assert_same(read(tilewise, "in.tif"), volume)


def test_tiny_tiles_stay_within_the_budget(tilewise):
    tiles = (bytes(256) for _ in range(400 * 400))
    tifffile.imwrite("in.tif", tiles, shape=(6400, 6400), dtype=np.uint8, tile=(16, 16))
    assert tilewise("transform in.tif out.tif --memory 80M")["tiles_decoded"] == 400 * 400


def test_a_large_jpeg_strip_is_read_or_found_damaged(tilewise):
    tifffile.imwrite(
        "in.tif", random_image(16, (1200, 1300, 3)), compression="jpeg", rowsperstrip=1200
    )
    assert_same(read(tilewise, "in.tif"), tifffile.imread("in.tif"))
    with open("in.tif", "r+b") as file:
        file.seek(500_000)
        file.write(b"\xff\xd9")
    assert "damaged" in tilewise.fails("transform in.tif new.npy")


def test_levels_in_subifds(tilewise):
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(np.zeros((64, 64), np.uint8), subifds=1)
        tiff.write(level := random_image(17, (32, 32)), subfiletype=1)
    assert_same(read(tilewise, "in.tif", "--level 1"), level)


@pytest.mark.parametrize("layout", [{"tile": (32, 48)}, {"rowsperstrip": 7}, {"rowsperstrip": 999}])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [(np.uint8, {}), (np.uint16, {"byteorder": ">"}), (np.float32, {"compression": "zlib"})],
)
def test_channels_in_separate_planes(tilewise, layout, dtype, options):
    planes = random_image(20, (5, 75, 110), dtype)
    tifffile.imwrite(
        "in.tif", planes, photometric="minisblack", planarconfig="separate", **layout, **options
    )
    image = np.moveaxis(planes, 0, -1)
    assert_same(read(tilewise, "in.tif"), image)
    assert_same(read(tilewise, "in.tif", "--channels 3,0,1"), image[..., [3, 0, 1]])


def test_many_channels_in_large_strips_stream_within_the_budget(tilewise):
    planes = np.tile(random_image(21, (12, 50, 2100)), (1, 42, 1))
    options = {"compression": "zlib", "compressionargs": {"level": 0}, "rowsperstrip": 9999}
    tifffile.imwrite("in.tif", planes, photometric="minisblack", planarconfig="separate", **options)
    least = tilewise.least_mib("transform in.tif out.npy")
    assert least * 2**20 < planes.nbytes
    assert np.array_equal(
        read(tilewise, "in.tif", f"--memory {least}M"), np.moveaxis(planes, 0, -1)
    )


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("signed", [False, True])
def test_every_width_of_integer(tilewise, order, signed):
    for bits in [1, 2, 3, 4, 7, 8, 9, 12, 14, 16, 17, 24, 31, 32, 40, 48, 63, 64]:
        used = min(bits, 31)
        values = np.random.default_rng(bits).integers(0, 2**used, (5, 7 * 2))
        values -= 2 ** (used - 1) * signed
        digits = (values[..., None] >> np.arange(bits)[::-1]) & 1
        rows = np.packbits(digits.reshape(5, -1).astype(np.uint8), axis=1)
        if order == "<" and bits in (16, 32, 64):
            rows = rows.reshape(5, -1, bits // 8)[..., ::-1]
        write_tiff("in.tif", rows.tobytes(), (5, 7), {258: bits, 277: 2, 339: 1 + signed}, order)
        pixels = read(tilewise, "in.tif", "--raw")
        assert np.array_equal(pixels, values.reshape(5, 7, 2)), bits
        width = next(width for width in (8, 16, 32, 64) if width >= bits)
        assert pixels.dtype == f"{'' if signed else 'u'}int{width}"


@pytest.mark.parametrize("dtype", ["f2", "f8"])
@pytest.mark.parametrize("options", [{"byteorder": ">"}, {"compression": "zlib", "predictor": 3}])
def test_half_and_double_floats(tilewise, dtype, options):
    tifffile.imwrite("in.tif", image := random_image(22, (20, 30), np.dtype(dtype)), **options)
    assert_same(read(tilewise, "in.tif"), image)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
@pytest.mark.parametrize("photometric", [0, 1])
def test_few_bits_and_min_is_white_look_as_in_a_viewer(tilewise, bits, photometric):
    strip = random_image(23, (9, (13 * bits + 7) // 8)).tobytes()
    write_tiff("in.tif", strip, (9, 13), {258: bits, 262: photometric})
    assert_same(read(tilewise, "in.tif"), np.asarray(Image.open("in.tif").convert("L")))


@pytest.mark.parametrize("name", ["in.tif", "in.png"])
def test_a_palette_gives_colours_or_indices(tilewise, name):
    image = Image.fromarray(indices := random_image(24, (20, 30)))
    image.putpalette(random_image(25, 768).tobytes())
    image.save(name)
    assert_same(read(tilewise, name), np.asarray(image.convert("RGB")))
    assert_same(read(tilewise, name, "--raw"), indices)


@pytest.mark.parametrize("step", [1, 2])
def test_ycbcr_outside_jpeg(tilewise, step):
    luma, chroma = random_image(26, (8, 12)), random_image(27, (8 // step, 12 // step, 2))
    blocks = luma.reshape(8 // step, step, 12 // step, step).transpose(0, 2, 1, 3)
    strip = np.concatenate([blocks.reshape(*chroma.shape[:2], -1), chroma], -1).tobytes()
    write_tiff("in.tif", strip, (8, 12), {258: 8, 262: 6, 277: 3, 530: [step, step]})
    blue, red = np.moveaxis(chroma.repeat(step, 0).repeat(step, 1) - 128.0, -1, 0)
    rgb = [luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue]
    assert_close(read(tilewise, "in.tif"), np.dstack(rgb).clip(0, 255))


@pytest.mark.parametrize("compression", [None, "jpeg"])
def test_cmyk_keeps_its_four_inks(tilewise, compression):
    Image.fromarray(random_image(28, (40, 50, 3))).convert("CMYK").save(
        "in.tif", compression=compression
    )
    assert not tilewise("info in.tif")["alpha"]
    tilewise("transform in.tif out.tif")
    assert Image.open("out.tif").mode == "CMYK"
    assert_same(np.asarray(Image.open("out.tif")), np.asarray(Image.open("in.tif")))
    assert "CMYK" in tilewise.fails("transform in.tif out.png", status=2)


def test_a_fourth_channel_is_alpha_only_where_the_file_says_so(tilewise):
    for kind in (0, 1, 2):
        tifffile.imwrite(
            "in.tif", random_image(29, (9, 9, 4)), photometric="rgb", extrasamples=[kind]
        )
        assert tilewise("info in.tif")["alpha"] == (kind > 0)


@pytest.mark.parametrize("compression", ["lzma", "lerc", "webp", "packbits", "jpeg2000", "jpeg"])
@pytest.mark.parametrize("layout", [{"tile": (32, 48)}, {"rowsperstrip": 16}])
def test_codecs(tilewise, compression, layout):
    tifffile.imwrite("in.tif", random_image(30, (75, 110, 3)), compression=compression, **layout)
    assert_same(read(tilewise, "in.tif"), tifffile.imread("in.tif"))


@pytest.mark.parametrize(
    "flags", ["-c g3", "-c g3:2d:fill -f lsb2msb", "-c g4 -t -w 32 -l 32", "-f lsb2msb"]
)
def test_fax_codecs(tilewise, flags):
    Image.fromarray(bits := random_image(31, (50, 70)) > 99).save("plain.tif")
    tool(f"tiffcp {flags} plain.tif in.tif")
    assert_same(read(tilewise, "in.tif"), bits * np.uint8(255))


@pytest.mark.parametrize(("bits", "lossless"), [(12, False), (16, True), (8, True)])
@pytest.mark.parametrize("shape", [(48, 101), (48, 101, 3)])
def test_deep_and_lossless_jpeg(tilewise, bits, lossless, shape):
    image = (random_image(32, shape, np.uint16) >> 16 - bits).astype("u1" if bits == 8 else "u2")
    options = {"bitspersample": bits, "compressionargs": {"lossless": lossless}}
    tifffile.imwrite("in.tif", image, compression="jpeg", **options)
    assert_same(read(tilewise, "in.tif"), tifffile.imread("in.tif"))


def test_what_gdal_writes(tilewise):
    values = random_image(37, (40, 50), np.int32).view("u4") >> 8
    size = {"width": 50, "height": 40, "count": 1, "transform": rasterio.Affine.scale(30, -30)}
    options = {"nbits": 24, "crs": "EPSG:32633", "geotiff_version": "1.1"}
    with rasterio.open("in.tif", "w", dtype="uint32", **size, **options) as file:
        file.write(values, 1)
        file.write_mask(values > 2**23)
    report = tilewise("transform in.tif out.npy")
    assert np.array_equal(np.load("out.npy"), values)
    assert report["mpp"] == [30e6, 30e6]
    assert tilewise("info in.tif")["mask"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("layout", [{"tile": (64, 64)}, {}])
def test_orientations(tilewise, orientation, layout):
    image = Image.fromarray(random_image(33, (301, 283, 3)))
    tags = {
        "extratags": [(274, "H", 1, orientation)],
        "resolution": (1e4, 5e3),
        "resolutionunit": 3,
    }
    tifffile.imwrite("in.tif", np.asarray(image), **layout, **tags)
    image.getexif()[274] = orientation
    shown = np.asarray(ImageOps.exif_transpose(image))
    assert_same(read(tilewise, "in.tif"), shown)
    assert_same(read(tilewise, "in.tif", "--crop 20,30,200,99"), shown[30:129, 20:220])
    assert tilewise("info in.tif")["mpp"] == ([2, 1] if orientation > 4 else [1, 2])


def test_the_levels_of_a_mirrored_pyramid_stay_in_place(tilewise):
    ramp = np.tile(np.arange(1001, dtype=np.float32), (64, 1))
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(ramp, extratags=[(274, "H", 1, 2)])
        tiff.write(ramp[::4, :1000].reshape(16, 250, 4).mean(2), subfiletype=1)
    row = read(tilewise, "in.tif", "--scale 0.125")[4, 2:-2]
    np.testing.assert_allclose(row, 996.5 - 8 * np.arange(2, 123), atol=0.01)


@pytest.mark.parametrize("layout", [{"tile": (16, 16)}, {"rowsperstrip": 16}])
def test_chunks_that_were_never_written_are_blank(tilewise, layout):
    tifffile.imwrite("in.tif", image := random_image(34, (48, 16)), **layout)
    with tifffile.TiffFile("in.tif", mode="r+") as tiff:
        for tag in tiff.pages[0].tags:
            if tag.name.endswith(("Offsets", "ByteCounts")):
                tag.overwrite([tag.value[0], 0, tag.value[2]])
    image[16:32] = 0
    assert_same(read(tilewise, "in.tif"), image)


def test_series_of_like_size_need_a_choice(tilewise):
    images = [random_image(seed, (64, 64 - seed)) for seed in range(2)]
    with tifffile.TiffWriter("in.ome.tif") as tiff:
        for image in images:
            tiff.write(image)
    assert tilewise("info in.ome.tif")["series"] == 2
    assert "--series, from 0 to 1" in tilewise.fails("transform in.ome.tif out.npy", status=2)
    assert_same(read(tilewise, "in.ome.tif", "--series 0"), images[0])


def test_pages_of_another_size_are_series_or_levels(tilewise):
    volume, other = random_image(35, (2, 64, 64)), random_image(36, (32, 32))
    with tifffile.TiffWriter("in.tif") as tiff:
        for page in (volume[0], other, volume[1]):
            tiff.write(page, metadata=None)
    assert "2 series" in tilewise("transform in.tif out.npy")["warnings"][0]
    assert_same(np.load("out.npy"), volume)
    assert_same(read(tilewise, "in.tif", "--series 1"), other)
    assert "0 to 1" in tilewise.fails("info in.tif --series 2", status=2)
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(volume[0])
        tiff.write(other, subfiletype=1)
    assert_same(read(tilewise, "in.tif", "--level 1"), other)
