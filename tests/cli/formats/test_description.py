"""What values mean survives wherever no arithmetic is done."""

import json
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from files import assert_same, read
from networks import Net
from PIL import Image
from reference import random_image

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
FORMATS = [".tif", ".ome.tif", ".zarr", ".h5", ".nii", ".nii.gz"]
MEANING = [
    "shape",
    "axes",
    "dtype",
    "mpp",
    "space",
    "unit",
    "crs",
    "orientation",
    "channel_names",
    "channel_colours",
    "scales",
    "offsets",
    "units",
    "labels",
    "classes",
    "no_data",
    "alpha",
    "mask",
    "time_points",
    "time_step",
    "time_unit",
]


def holds(extension, pixels, has_time):
    lacking = {".ome.tif": ["f2", "i8", "u8"], ".nii": ["f2"], ".nii.gz": ["f2"]}
    return pixels.dtype.str[1:] not in lacking.get(extension, []) and not (
        has_time and extension == ".tif"
    )


def write_map(pixels):
    place = rasterio.Affine(10, 0, 500_000, 0, -20, 4_000_000)
    options = {"dtype": pixels.dtype, "crs": "EPSG:32633", "transform": place, "nodata": 7}
    with rasterio.open("0.tif", "w", "GTiff", 30, 24, 2, **options) as file:
        file.write(pixels[0, 0].transpose(2, 0, 1))
        file.scales, file.offsets = (1e-4, 2e-4), (-0.1, 0)
        file.descriptions, file.units = ("B04", "B08"), ("", "K")
    expected = {"crs": "EPSG:32633", "scales": [1e-4, 2e-4], "offsets": [-0.1, 0], "no_data": 7}
    return "0.tif", pixels[0, 0], expected | {"channel_names": ["B04", "B08"], "units": ["", "K"]}


def write_scan(pixels):
    affine = np.array([[0, -0.5, 0, 9], [0.75, 0, 0, -3], [0, 0, 2, 40], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(pixels[..., 0].T, affine, dtype=pixels.dtype)
    image.header.set_xyzt_units("micron", "msec")
    image.header["pixdim"][4] = 800
    image.to_filename("0.nii")
    expected = {"unit": "micrometer", "orientation": "ALS", "affine": affine[:3].tolist()}
    return "0.nii", pixels[..., 0], expected | {"time_step": 800, "time_unit": "millisecond"}


def write_movie(pixels):
    group = zarr.open_group("0.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=np.moveaxis(pixels, -1, 1))
    axes = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    place = [
        {"type": "scale", "scale": [1.5, 1, 40, 8, 8]},
        {"type": "translation", "translation": [0, 0, 400, -16, 72]},
    ]
    datasets = [{"path": "0", "coordinateTransformations": place}]
    channels = [{"label": "DAPI", "color": "0000FF"}, {"label": "mCherry", "color": "FF0000"}]
    group.attrs.update(
        multiscales=[{"axes": axes, "datasets": datasets}], omero={"channels": channels}
    )
    expected = {"unit": "nanometer", "channel_colours": ["0000FF", "FF0000"], "time_step": 1.5}
    return "0.zarr", pixels, expected | {"affine": [[8, 0, 0, 72], [0, 8, 0, -16], [0, 0, 40, 400]]}


def lossless_step(rng, pixels, y):
    """Its flags, its result, and the map from that result's x and y back."""
    height, width = pixels.shape[y : y + 2]
    kept = (slice(None),) * y + (slice(2, None), slice(1, -2))
    depth = (f",{pixels.shape[y - 1]}", ",0") if y > 0 else ("", "")
    crop = f"--crop 1,2{depth[1]},{width - 3},{height - 2}{depth[0]}"
    return [
        ("", pixels, [[1, 0, 0], [0, 1, 0]]),
        ("--flip x", np.flip(pixels, y + 1), [[-1, 0, width - 1], [0, 1, 0]]),
        ("--step turn:1", np.rot90(pixels, 1, (y, y + 1)), [[0, -1, width - 1], [1, 0, 0]]),
        (crop, pixels[kept], [[1, 0, 1], [0, 1, 2]]),
    ][rng.integers(4)]


@pytest.mark.parametrize("seed", range(len(TYPES)))
@pytest.mark.parametrize("write", [write_map, write_scan, write_movie])
def test_a_chain_of_lossless_steps_keeps_the_description(tilewise, write, seed):
    rng = np.random.default_rng(seed)
    dtype = "f4" if TYPES[seed] == "f2" and write is not write_movie else TYPES[seed]
    name, pixels, stated = write(random_image(seed, (2, 5, 24, 30, 2), np.dtype(dtype)))
    first = tilewise("info", name)
    assert {key: first[key] for key in stated} == stated
    has_time = first["time_points"] > 1
    affine = np.array(first["affine"], float)
    for link in range(1, 6):
        extension = rng.choice([each for each in FORMATS if holds(each, pixels, has_time)])
        flags, pixels, back = lossless_step(rng, pixels, 2 if has_time else 0)
        tilewise("transform", name, name := f"{link}{extension}", flags)
        whole = np.eye(affine.shape[1])
        whole[np.ix_([0, 1], [0, 1, -1])] = back
        affine = affine @ whole

    last = tilewise("info", name)
    np.testing.assert_allclose(last["affine"], affine, rtol=1e-6, atol=1e-9)
    for key in set(MEANING) - {"shape", "mpp", "orientation"}:
        assert last[key] == first[key], key
    tilewise("transform", name, "last.h5")
    with h5py.File("last.h5") as file:
        assert_same(file["data"][:], pixels)


@pytest.mark.parametrize("dtype", TYPES)
def test_other_readers_find_the_stored_type(tilewise, dtype):
    pixels = random_image(0, (300, 280), np.dtype(dtype))
    np.save("in.npy", pixels)
    readers = {
        ".npy": np.load,
        ".tif": tifffile.imread,
        ".ome.tif": tifffile.imread,
        ".zarr": lambda name: zarr.open(name)["0"][:],
        ".nii": lambda name: np.asarray(nibabel.load(name).dataobj).T,
    }
    for extension, load in readers.items():
        if holds(extension, pixels, False):
            tilewise("transform in.npy", f"out{extension}", "--flip x")
            assert_same(load(f"out{extension}"), pixels[:, ::-1])


def test_a_format_that_lacks_a_type_takes_the_nearest_that_holds_the_values(tilewise):
    np.save("in.npy", np.full((8, 8), -5, np.int64))
    tilewise("transform in.npy out.ome.tif")
    assert_same(tifffile.imread("out.ome.tif"), np.full((8, 8), -5, np.int32))
    np.save("in.npy", np.full((8, 8), 2**40, np.int64))
    assert "1099511627776 does not fit" in tilewise.fails("transform in.npy o.ome.tif", status=2)


def test_float64_is_resampled_and_normalised_in_float64(tilewise):
    ramp = 1.7e9 + np.tile(np.arange(64.0), (64, 1))
    np.save("in.npy", ramp)
    halved = read(tilewise, "in.npy", "--scale 0.5")
    np.testing.assert_allclose(halved[:, 1:-1], ramp[::2, 2:-2:2] + 0.5, rtol=1e-15)
    for mode, scaled in (("standard", ramp.std()), ("percentile:50,100", 31.5)):
        found = read(tilewise, "in.npy", f"--step normalize:{mode}")
        np.testing.assert_allclose(found, (ramp - ramp.mean()) / scaled, atol=1e-6)


def test_a_scaled_nifti_is_copied_as_it_is_stored(tilewise):
    stored = random_image(0, (10, 12, 14), np.int16)
    image = nibabel.Nifti1Image(stored, np.eye(4))
    image.header.set_slope_inter(0.5, -1024)
    image.to_filename("in.nii")
    tilewise("transform in.nii out.nii.gz --flip x --crop 0,0,0,10,12,9")
    result = nibabel.load("out.nii.gz").dataobj
    assert_same(result.get_unscaled(), stored[::-1, :, :9])
    assert (result.slope, result.inter) == (0.5, -1024)
    tilewise("transform in.nii out.nii --step pad:1")
    assert_same(nibabel.load("out.nii").get_fdata(), np.pad(stored * 0.5 - 1024, 1))


def test_channels_keep_their_colours(tilewise):
    write_movie(random_image(0, (2, 5, 24, 30, 2), np.uint16))
    tilewise("transform 0.zarr out.ome.tif --channels mCherry,DAPI --scale 0.5")
    with tifffile.TiffFile("out.ome.tif") as file:
        channels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
    assert [channel["Color"] & 0xFFFFFFFF for channel in channels] == [0xFF0000FF, 0x0000FFFF]
    tilewise("transform out.ome.tif out.zarr")
    channels = zarr.open("out.zarr").attrs["omero"]["channels"]
    assert [(c["label"], c["color"]) for c in channels] == [
        ("mCherry", "FF0000"),
        ("DAPI", "0000FF"),
    ]


@pytest.mark.parametrize("flags", ["--scale 0.25", "--scale 1,1,3 --interp cubic", "--mpp 700"])
def test_a_resize_repeats_the_edge(tilewise, flags):
    air = np.full((16, 16, 6), -1000, np.int16)
    nibabel.Nifti1Image(air, np.diag([1, 1, 5, 1.0])).to_filename("in.nii")
    assert np.unique(read(tilewise, "in.nii", flags)).tolist() == [-1000]
    turned = read(tilewise, "in.nii", flags, "--rotate 30")
    assert turned[0, 0, 0] > -1000
    assert_same(turned[0], turned[len(turned) // 2])


def test_signed_data_has_no_white(tilewise):
    np.save("in.npy", np.tile(np.array([-1000, 0, 40, 300, 1000], np.int16), (5, 1)))
    assert read(tilewise, "in.npy", "--step contrast:1.25")[0].tolist() == [-1250, 0, 50, 375, 1250]
    for step in ("gamma:0.8", "noise:0.02"):
        assert "normalize" in tilewise.fails("transform in.npy o.npy --step", step, status=2)


PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0, 224, 224, 192]


@pytest.mark.parametrize("source", ["in.png", "in.tif"])
@pytest.mark.parametrize("result", ["out.png", "out.tif"])
def test_labels_are_the_indices_of_a_palette(tilewise, source, result):
    indices = random_image(0, (40, 50)) % 4
    mask = Image.fromarray(indices)
    mask.putpalette(PALETTE)
    mask.save(source)
    assert tilewise("transform", source, "colours.npy")["shape"] == [40, 50, 3]
    tilewise("transform", source, result, "--labels --flip x")
    with Image.open(result) as written:
        assert_same(np.array(written), indices[:, ::-1])
        assert written.getpalette()[: len(PALETTE)] == PALETTE
    assert_same(read(tilewise, result), indices[:, ::-1])


@pytest.mark.parametrize("extension", [*FORMATS, ".png"])
def test_labels_stay_labels(tilewise, extension):
    np.save("in.npy", random_image(0, (40, 50)) % 2 * 4)
    tilewise("transform in.npy", f"mask{extension}", "--labels --classes a,b,c,d,e")
    assert np.unique(read(tilewise, f"mask{extension}", "--rotate 10")).tolist() == [0, 4]
    assert tilewise("info", f"mask{extension}")["classes"] == list("abcde")


def test_a_fourth_channel_of_our_png_is_not_alpha(tilewise):
    np.save("in.npy", random_image(0, (8, 8, 4)))
    tilewise("transform in.npy out.png")
    assert not tilewise("info out.png")["alpha"]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 40, 50), "cyx"),
        ((40, 50, 8), "yxc"),
        ((1, 6, 40, 50), "bcyx"),
        ((2, 20, 40, 50), "czyx"),
    ],
)
@pytest.mark.parametrize("name", ["in.npy", "in.h5", "in.zarr"])
def test_an_ambiguous_shape_is_settled_by_the_model_or_refused(tilewise, shape, axes, name):
    pixels = random_image(0, shape, np.float32)
    np.save("in.npy", pixels)
    with h5py.File("in.h5", "w") as file:
        file["raw"] = pixels
    zarr.save("in.zarr", pixels)
    assert axes in tilewise("info", name)["axes_choices"]
    for rest in ("o.npy --scale 0.5", "o.npy --step blur:1", "o.tif"):
        line = tilewise.fails("transform", name, rest, status=2)
        assert "--axes" in line
        assert axes in line
    assert_same(read(tilewise, name), pixels)

    net = Net(shape[axes.index("c")], rank=3 if "z" in axes else 2)
    net("ReduceMean", "x", [1])
    net.save()
    tilewise("infer net.onnx", name, "out.npy")
    expected = pixels.mean(axes.index("c")).squeeze()
    np.testing.assert_allclose(np.load("out.npy")[..., 0], expected, atol=1e-6)


RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("name", sorted(json.loads((RELEASED / "expected.json").read_text())))
def test_what_the_first_release_wrote_opens_whole(tilewise, name):
    expected = json.loads((RELEASED / "expected.json").read_text())[name]
    facts = tilewise("info", RELEASED / name)
    np.testing.assert_allclose(facts["affine"], expected.pop("affine"), rtol=1e-6, atol=1e-6)
    assert read(tilewise, RELEASED / name).sum() == expected.pop("sum")
    assert {key: facts[key] for key in expected} == expected


def test_a_preview_shows_channels_in_their_colours(tilewise):
    pixels = np.zeros((2, 8, 8), np.uint16)
    pixels[0, :4] = 900
    blue_and_green = {"Color": [0x0000FFFF, 0x00FF00FF]}
    tifffile.imwrite("in.ome.tif", pixels, metadata={"axes": "CYX", "Channel": blue_and_green})
    tilewise("transform in.ome.tif out.zarr --preview out.png")
    assert Image.open("out.png").getpixel((0, 0)) == (0, 0, 255)
