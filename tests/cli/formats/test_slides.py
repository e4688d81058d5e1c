import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from reference import assert_close, random_image, transform
from scipy import ndimage

APERIO = "Aperio Image Library v1\n|MPP = 0.2525"


def smooth_image(seed, shape):
    return ndimage.gaussian_filter(random_image(seed, shape), (1, 1, 0))


def tiles_of(image, side):
    return [
        image[y : y + side, x : x + side]
        for y in range(0, image.shape[0], side)
        for x in range(0, image.shape[1], side)
    ]


def write_encoded(path, shape, tiles, **tags):
    """A slide of tiles that are already encoded."""
    options = {"tile": (64, 64), "photometric": "rgb", "description": APERIO, "metadata": None}
    tifffile.imwrite(path, iter(tiles), shape=shape, dtype=np.uint8, **options | tags)


def level_0(path):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]


@pytest.mark.parametrize(
    ("name", "mpp"),
    [
        ("CMU-1-Small-Region", 0.499),
        pytest.param("tcga-cr-7395-01a-01-ts1", None, marks=pytest.mark.slow),
    ],
)
def test_real_slides_rotate_exactly(tilewise, data, simd_targets, name, mpp):
    path = data / "slides" / f"{name}.svs"
    command = ("transform", path, "out.tif --rotate 30")
    report = tilewise(*command, "--memory 256M")
    with tifffile.TiffFile(path) as source, tifffile.TiffFile("out.tif") as result:
        pixels, turned = source.pages[0].asarray(), result.pages[0].asarray()
        assert result.pages[0].iccprofile == source.pages[0].iccprofile
        assert report["tiles_decoded"] <= len(source.pages[0].dataoffsets)
    green = pixels[..., 1].astype(float)
    expected = ndimage.rotate(green, 30, reshape=False, order=1, mode="grid-constant", cval=255)
    assert_close(turned[..., 1], expected)

    np.testing.assert_array_equal(level_0("out.tif"), turned)
    with openslide.OpenSlide("out.tif") as slide:
        spacing = slide.properties.get("openslide.mpp-x")
        assert (spacing and float(spacing)) == (mpp and pytest.approx(mpp))
        assert slide.level_count >= 5

    budgets = [
        f"--memory {tilewise.least_mib(*command)}M",
        "--memory 64M --threads 3",
        "--threads 1",
    ]
    for i, flags in enumerate(budgets):
        tilewise(*command, flags, env={"TILEWISE_SIMD": simd_targets[-1 - i % len(simd_targets)]})
        np.testing.assert_array_equal(tifffile.imread("out.tif"), turned)


def test_info_leaves_out_thumbnails_and_labels(tilewise, data):
    info = tilewise("info", data / "slides" / "tcga-cr-7395-01a-01-ts1.svs")
    assert (info["shape"], info["axes"], info["dtype"]) == ([3567, 4443, 3], "yxc", "uint8")
    assert info["levels"][1:] == [{"shape": [1783, 2221, 3], "downsample": 2}]
    assert len(tilewise("info", data / "slides" / "CMU-1-Small-Region.svs")["levels"]) == 1


def test_the_photometric_tag_decides_the_colours_of_jpeg_tiles(tilewise):
    image = smooth_image(1, (128, 128, 3))
    # The same streams, which claim YCbCr, under either tag.
    tiles = [imagecodecs.jpeg8_encode(tile, 95, subsampling="444") for tile in tiles_of(image, 64)]
    write_encoded("in.svs", image.shape, tiles, compression="jpeg", subsampling=(1, 1))
    for photometric, space in ((6, "YCbCr"), (2, "RGB")):
        with tifffile.TiffFile("in.svs", mode="r+") as tiff:
            tiff.pages[0].tags["PhotometricInterpretation"].overwrite(photometric)
        tilewise("transform in.svs out.npy")
        for tile, stream in zip(tiles_of(np.load("out.npy"), 64), tiles, strict=True):
            expected = imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace="RGB")
            np.testing.assert_array_equal(tile, expected)


def test_shared_jpeg_tables(tilewise, data):
    path = data / "slides" / "CMU-1-Small-Region.svs"
    with tifffile.TiffFile(path) as tiff:
        assert tiff.pages[0].jpegtables
    tilewise("transform", path, "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), level_0(path))


@pytest.mark.parametrize("compression", [33003, 33005])
def test_aperio_jpeg_2000_colours(tilewise, compression):
    image = smooth_image(2, (128, 192, 3))
    tiles = [
        imagecodecs.jpeg2k_encode(t, codecformat="j2k", mct=False) for t in tiles_of(image, 64)
    ]
    write_encoded("in.svs", image.shape, tiles, compression=compression)
    tilewise("transform in.svs out.npy")
    assert_close(np.load("out.npy"), level_0("in.svs").astype(float))
    assert np.array_equal(np.load("out.npy"), image) == (compression == 33005)


def test_aperio_jpeg_2000_with_subsampled_colour(tilewise):
    planes = [random_image(seed, (64, width)) for seed, width in enumerate((64, 32, 32))]
    Path("tile.raw").write_bytes(b"".join(plane.tobytes() for plane in planes))
    arguments = "-i tile.raw -o tile.j2k -mct 0 -F 64,64,3,8,u@1x1:2x1:2x1"
    encoder = Path(sys.executable).with_name("opj_compress")
    subprocess.run([encoder, *arguments.split()], check=True, capture_output=True)
    write_encoded("in.svs", (64, 64, 3), [Path("tile.j2k").read_bytes()], compression=33003)
    tilewise("transform in.svs out.npy")
    assert_close(np.load("out.npy"), level_0("in.svs").astype(float))


def test_unscanned_tiles_take_the_background_before_interpolation(tilewise):
    image = smooth_image(3, (128, 128, 3))
    tiles = tiles_of(image, 64)
    write_encoded("in.svs", image.shape, [tiles[0], None, *tiles[2:]], compression="zlib")
    image[:64, 64:] = 255
    tilewise("transform in.svs out.npy --rotate 20")
    assert_close(np.load("out.npy"), transform(image[None], rotate=20, fill=255)[0])


@pytest.mark.parametrize("compression", ["jpeg", "zlib", "lzw", 33005])
def test_a_damaged_tile_is_named_and_can_be_skipped(tilewise, compression):
    image = smooth_image(4, (128, 192, 3))
    options = {"tile": (64, 64), "description": APERIO, "metadata": None}
    tifffile.imwrite("in.svs", image, compression=compression, **options)
    tilewise("transform in.svs good.npy")
    with tifffile.TiffFile("in.svs", mode="r+") as tiff:
        lengths = list(tiff.pages[0].databytecounts)
        lengths[5] //= 3
        tiff.pages[0].tags["TileByteCounts"].overwrite(lengths)

    line = tilewise.fails("transform in.svs out.npy")
    assert "in.svs: the tile at x 128, y 64" in line
    assert "--skip-damaged" in line
    expected = np.load("good.npy")
    tilewise("transform in.svs out.npy --crop 0,0,128,128")
    np.testing.assert_array_equal(np.load("out.npy"), expected[:, :128])

    (warning,) = tilewise("transform in.svs out.npy --skip-damaged")["warnings"]
    assert "x 128, y 64" in warning
    expected[64:, 128:] = 255
    np.testing.assert_array_equal(np.load("out.npy"), expected)


def write_levels(*levels):
    with tifffile.TiffWriter("in.svs") as tiff:
        for level in levels:
            tiff.write(level, tile=(64, 64), description=APERIO, metadata=None, compression="zlib")


def test_a_level_of_downsample_16_003_reads_the_same_whole_and_in_halves(tilewise):
    level = random_image(5, (20, 333, 3))
    write_levels(np.zeros((320, 5329, 3), np.uint8), level)
    assert tilewise("transform in.svs whole.npy --level 1")["mpp"] == pytest.approx(
        [4.04] * 2, rel=1e-3
    )
    tilewise("transform in.svs left.npy --level 1 --crop 0,0,167,20")
    tilewise("transform in.svs right.npy --level 1 --crop 167,0,166,20")
    np.testing.assert_array_equal(np.load("whole.npy"), level)
    np.testing.assert_array_equal(np.hstack([np.load("left.npy"), np.load("right.npy")]), level)


def test_shrinking_reads_the_nearest_finer_level_unless_one_is_named(tilewise):
    levels = [random_image(6, (512 >> i, 768 >> i, 3)) for i in (0, 2, 4)]
    write_levels(*levels)
    for flags, level, steps in [
        ("--scale 0.2", 1, {"scale": (1, 0.8, 0.8)}),
        ("--scale 0.25", 1, {}),
        ("--scale 0.3", 0, {"scale": (1, 0.3, 0.3)}),
        ("--scale 0.2 --level 0", 0, {"scale": (1, 0.2, 0.2)}),
        (
            "--scale 0.2 --crop 40,80,400,200",
            1,
            {"scale": (1, 0.8, 0.8), "crop": ((0, 20, 10), (1, 50, 100))},
        ),
    ]:
        tilewise("transform in.svs out.npy", flags)
        assert_close(np.load("out.npy"), transform(levels[level][None], border="edge", **steps)[0])


def test_a_crop_between_the_pixels_of_a_coarser_level_stays_in_place(tilewise):
    ramp = np.tile(np.arange(1024, dtype=np.float32), (256, 1))
    write_levels(ramp, ramp.reshape(64, 4, 256, 4).mean(axis=(1, 3)))
    tilewise("transform in.svs out.npy --crop 101,0,800,256 --scale 0.125")
    np.testing.assert_allclose(
        np.load("out.npy")[16, 2:-2], 104.5 + 8 * np.arange(2, 98), atol=0.01
    )


def test_decodes_per_source_tile_stay_low_with_a_small_cache_and_no_scratch(tilewise):
    tile = imagecodecs.jpeg8_encode(smooth_image(7, (256, 256, 3)), 70)
    write_encoded("in.svs", (8192, 8192, 3), [tile] * 1024, compression="jpeg", tile=(256, 256))
    flags = "--rotate 30 --expand --compression jpeg --threads 2 --memory 80M --scratch"
    report = tilewise("transform in.svs out.tif", flags, Path("missing"))
    assert 1024 <= report["tiles_decoded"] <= 1.3 * 1024
    with tifffile.TiffFile("out.tif") as tiff:
        offsets = [offset for page in tiff.pages for offset in page.dataoffsets]
    assert (
        report["tiles_encoded"] == len(set(offsets)) < 0.7 * len(offsets)
    )  # The corners are one tile.
