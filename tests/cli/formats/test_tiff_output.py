import numpy as np
import ome_types
import openslide
import pytest
import tifffile
from files import PROFILE, assert_same, halved, read
from PIL import Image
from reference import random_image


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


@pytest.mark.parametrize("kind", [1, 2])
def test_alpha_keeps_its_kind(tilewise, kind):
    tifffile.imwrite("in.tif", random_image(18, (9, 9, 4)), photometric="rgb", extrasamples=[kind])
    tilewise("transform in.tif out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.pages[0].photometric, tiff.pages[0].extrasamples) == (2, (kind,))


@pytest.mark.parametrize(
    ("axes", "shape", "dtype", "stored"),
    [
        ("yx", (300, 530), np.float32, "YX"),
        ("yxc", (300, 530, 3), np.uint8, "YXS"),
        ("yxc", (300, 530, 5), np.uint16, "CYX"),
        ("zyx", (3, 300, 530), np.int32, "ZYX"),
        ("zyxc", (3, 300, 530, 2), np.int16, "ZCYX"),
    ],
)
def test_writes_ome_tiff_with_levels_in_subifds(tilewise, axes, shape, dtype, stored):
    np.save("in.npy", image := random_image(20, shape, dtype))
    mpp = [0.25, 0.5, 2][: len(axes.removesuffix("c"))]
    tilewise(f"transform in.npy out.ome.tif --axes {axes} --source-mpp", ",".join(map(str, mpp)))
    planes = image.reshape(-1, 300, 530, shape[-1] if "c" in axes else 1)
    with tifffile.TiffFile("out.ome.tif") as tiff:
        (series,) = tiff.series
        assert (series.kind, series.axes, len(series.levels)) == ("ome", stored, 3)
        assert all(len(page.aspage().subifds) == 2 for page in tiff.pages)
        for level in series.levels:
            pixels = np.moveaxis(level.asarray(), -3, -1) if "C" in stored else level.asarray()
            assert_same(pixels.reshape(planes.shape), planes)
            planes = np.stack([halved(plane) for plane in planes])
        described = ome_types.from_xml(tiff.ome_metadata, validate=True).images[0].pixels
    sizes = [described.physical_size_x, described.physical_size_y, described.physical_size_z]
    assert [size for size in sizes if size] == mpp
    assert_same(read(tilewise, "out.ome.tif"), image)


def test_channel_names_stay_text(tilewise):
    names = ['<b> & "c"', "λ-µ 🔬", "=1,2"]
    stack = random_image(21, (3, 20, 30))
    tifffile.imwrite("in.tif", stack, ome=True, metadata={"axes": "CYX"})
    described = ome_types.from_xml(tifffile.tiffcomment("in.tif"))
    for channel, name in zip(described.images[0].pixels.channels, names, strict=True):
        channel.name = name
    tifffile.tiffcomment("in.tif", described.to_xml().encode())
    for name in ("out.tif", "out.zarr", "out.h5", "out.nii", "out.ome.tif"):
        tilewise("transform in.tif", name, "--channels 2,1,0")
        assert tilewise("info", name)["channel_names"] == names[::-1]
    written = ome_types.from_xml(tifffile.tiffcomment("out.ome.tif"), validate=True)
    assert [channel.name for channel in written.images[0].pixels.channels] == names[::-1]


def test_a_volume_in_a_plain_tiff(tilewise):
    np.save("in.npy", volume := random_image(22, (5, 300, 70), np.uint16))
    tilewise("transform in.npy out.tif --axes zyx --source-mpp 1,1,4")
    assert_same(tifffile.imread("out.tif"), volume)
    info = tilewise("info out.tif")
    assert (info["mpp"], len(info["levels"])) == ([1, 1, 4], 2)
