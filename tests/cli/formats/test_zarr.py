import json
import os
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import tifffile
import zarr
from files import assert_same, halved, read
from reference import random_image
from zarr import codecs

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def write(path, data, **options):
    array = zarr.create_array(path, shape=data.shape, dtype=data.dtype, overwrite=True, **options)
    array[:] = data
    return array


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {"compressors": None}),
        (">u2", {"compressors": numcodecs.Blosc("lz4", shuffle=2), "order": "F"}),
        (
            "i2",
            {
                "compressors": numcodecs.Zstd(),
                "chunk_key_encoding": {"name": "v2", "separator": "/"},
            },
        ),
        ("i1", {"compressors": numcodecs.GZip()}),
        ("f2", {"compressors": numcodecs.LZ4()}),
        ("f4", {"compressors": numcodecs.Zlib(), "filters": [numcodecs.Shuffle(4)]}),
    ],
)
def test_zarr_2(tilewise, dtype, options):
    volume = (random_image(1, (9, 40, 50, 3)) % 100).astype(dtype)
    write("in.zarr", volume, zarr_format=2, chunks=(4, 16, 32, 2), **options)
    assert np.array_equal(read(tilewise, "in.zarr"), volume)
    assert np.array_equal(
        read(tilewise, "in.zarr", "--crop 5,6,3,30,20,4"), volume[3:7, 6:26, 5:35]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": None, "serializer": codecs.BytesCodec(endian="big")},
        {"compressors": codecs.BloscCodec(cname="zstd")},
        {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
        {
            "filters": [
                codecs.TransposeCodec(order=(2, 0, 1)),
                codecs.TransposeCodec(order=(0, 2, 1)),
            ]
        },
        {"chunk_key_encoding": {"name": "v2"}},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"shards": (8, 32, 32)},
        {"shards": {"shape": (4, 48, 64), "index_location": "start"}},
    ],
)
def test_zarr_3(tilewise, options):
    volume = random_image(2, (9, 40, 50), np.uint16)
    volume[:4, :16, :32] = volume[8:] = 7
    write("in.zarr", volume, chunks=(4, 16, 16), fill_value=7, **options)
    assert_same(read(tilewise, "in.zarr"), volume)


@pytest.mark.parametrize("version", [2, 3])
def test_chunks_that_were_never_written_hold_the_fill_value(tilewise, version):
    options = {"dtype": "f4", "chunks": (8, 8), "fill_value": np.nan, "zarr_format": version}
    array = zarr.create_array("in.zarr", shape=(20, 30), attributes={"low": -np.inf}, **options)
    array[:8] = 1
    assert_same(read(tilewise, "in.zarr"), array[:])


def test_axes_come_from_names_or_from_the_user(tilewise):
    movie = random_image(3, (3, 5, 20, 30))
    expected = np.moveaxis(movie[2], 0, -1)
    write("a.zarr", movie, chunks=(2, 2, 16, 16), dimension_names=["time", "channel", "Y", "X"])
    write("b.zarr", movie, zarr_format=2, attributes={"_ARRAY_DIMENSIONS": list("tcyx")})
    write("c.zarr", movie)
    for name, flags in {"a.zarr": "", "b.zarr": "", "c.zarr": "--axes tcyx"}.items():
        assert_same(
            read(tilewise, name, "--time 2 --channels 4,1,2", flags), expected[..., [4, 1, 2]]
        )


def write_image(group, levels, axes, transformations, version=3, **more):
    for i, level in enumerate(levels):
        group.create_array(f"s{i}", data=level)
    datasets = [
        {
            "path": f"s{i}",
            "coordinateTransformations": [{"type": k, k: v} for k, v in steps.items()],
        }
        for i, steps in enumerate(transformations)
    ]
    attributes = {"multiscales": [{"axes": axes, "datasets": datasets}], **more}
    group.attrs.update({"ome": {"version": "0.5", **attributes}} if version == 3 else attributes)


def space(unit):
    return [{"name": name, "type": "space", "unit": unit} for name in "zyx"]


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(tilewise, version):
    movie = random_image(4, (2, 2, 1, 40, 60))
    write_image(
        zarr.open_group("in.zarr", zarr_format=version),
        [movie, movie[..., ::2, ::2]],
        [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}, *space("nanometer")],
        [{"scale": [1, 1, 1, 500 * n, 250 * n]} for n in (1, 2)],
        version,
        omero={"channels": [{"label": "DAPI"}, {"label": "GFP"}]},
    )
    info = tilewise("info in.zarr")
    assert (info["axes"], info["mpp"], info["channel_names"]) == (
        "yxc",
        [0.25, 0.5],
        ["DAPI", "GFP"],
    )
    assert [level["downsample"] for level in info["levels"]] == [1, 2]
    assert_same(
        read(tilewise, "in.zarr", "--time 1 --channels GFP --level 1"), movie[1, 1, 0, ::2, ::2]
    )


@pytest.mark.parametrize(("shift", "first"), [(0, 1.5), (1.5, 1.5), (1, 1)])
def test_a_level_lies_where_its_translation_says(tilewise, shift, first):
    ramp = np.tile(np.arange(1024, dtype=np.float32), (64, 1))
    coarse = np.tile(first + 4 * np.arange(256, dtype=np.float32), (16, 1))
    steps = [{"scale": [n, n], "translation": [0, 10 + x]} for n, x in ((1, 0), (4, shift))]
    write_image(zarr.open_group("in.zarr"), [ramp * 0, coarse], space("micrometer")[1:], steps)
    row = read(tilewise, "in.zarr", "--scale 0.125")[4, 2:-2]
    np.testing.assert_allclose(row, 3.5 + 8 * np.arange(2, 126), atol=0.01)


def test_the_fields_of_a_plate_and_the_arrays_of_a_group_are_series(tilewise):
    images = random_image(5, (11, 8, 9))
    plate, plain = zarr.open_group("plate.zarr"), zarr.open_group("plain.zarr")
    plate.attrs["ome"] = {"plate": {"wells": [{"path": "B/2"}, {"path": "A/1"}]}}
    for path, image in zip(("B/2", "A/1"), images, strict=False):
        well = plate.create_group(path, attributes={"ome": {"well": {"images": [{"path": "0"}]}}})
        write_image(well.create_group("0"), [image], space("meter")[1:], [{}])
    for i, image in enumerate(images):
        plain.create_array(str(i), data=image)
    assert_same(read(tilewise, "plate.zarr", "--series 1"), images[1])
    assert_same(read(tilewise, "plain.zarr", "--series 10"), images[10])
    assert_same(read(tilewise, "plain.zarr/3"), images[3])


def test_a_level_outside_the_group_is_not_followed(tilewise):
    write("secret.zarr", random_image(6, (8, 9)))
    zarr.open_group("in.zarr").attrs["multiscales"] = [{"datasets": [{"path": "../secret.zarr"}]}]
    assert "does not hold" in tilewise.fails("info in.zarr")


@pytest.mark.parametrize(("options", "file"), [({}, "c/1/0"), ({"shards": (32, 32)}, "c/0/0")])
def test_a_damaged_chunk_is_named_and_can_be_skipped(tilewise, options, file):
    write("in.zarr", image := random_image(7, (32, 48)), chunks=(16, 16), **options)
    path = Path("in.zarr", file)
    path.write_bytes(path.read_bytes()[:-5] + bytes(3))
    assert "in.zarr: the chunk at x " in tilewise.fails("transform in.zarr out.npy")
    pixels = read(tilewise, "in.zarr", "--skip-damaged")
    assert_same(pixels[:, 32:], image[:, 32:])
    assert not pixels[16:, :16].any()


def test_a_huge_chunk_is_refused_with_the_budget_that_it_needs(tilewise):
    write("in.zarr", image := np.tile(random_image(8, (10, 5000)), (500, 1)), chunks=(5000, 5000))
    least = tilewise.least_mib("transform in.zarr out.npy")
    assert least * 2**20 > 2 * image.nbytes
    assert np.array_equal(read(tilewise, "in.zarr", f"--memory {least}M"), image)


def test_planes_in_chunks_of_their_own_are_decoded_once(tilewise):
    volume = np.tile(random_image(9, (50, 10, 1000)), (1, 100, 1))
    write("in.zarr", volume, chunks=(1, 1000, 1000))
    assert tilewise("transform in.zarr out.npy --rotate 90 --memory 52M")["tiles_decoded"] == 50
    assert np.array_equal(np.load("out.npy"), np.rot90(volume, axes=(1, 2)))


@pytest.mark.parametrize("compression", ["none", "deflate", "zstd"])
@pytest.mark.parametrize(
    ("axes", "shape", "dtype"),
    [
        ("yx", (601, 1100), np.float32),
        ("yxc", (601, 1100, 3), np.uint8),
        ("zyx", (35, 130, 301), np.int32),
        ("zyxc", (3, 130, 301, 5), np.uint16),
    ],
)
def test_writes_pyramids_whose_levels_carry_their_translation(
    tilewise, compression, axes, shape, dtype
):
    np.save("in.npy", image := random_image(10, shape, dtype))
    tilewise(
        f"transform in.npy out.zarr --axes {axes} --source-mpp 0.5 --compression {compression}"
    )
    group = zarr.open_group("out.zarr", mode="r")
    (multiscale,) = group.attrs["multiscales"]
    assert multiscale["version"] == "0.4"
    assert "".join(axis["name"] for axis in multiscale["axes"]) == "c" * ("c" in axes) + axes.strip(
        "c"
    )
    assert multiscale["axes"][-1] == {"name": "x", "type": "space", "unit": "micrometer"}
    assert len(multiscale["datasets"]) == 3
    planes = image.reshape(-1, *shape[axes.index("y") :][:2], shape[-1] if "c" in axes else 1)
    for level, dataset in enumerate(multiscale["datasets"]):
        pixels = group[dataset["path"]][:]
        assert_same(
            (np.moveaxis(pixels, 0, -1) if "c" in axes else pixels).reshape(planes.shape), planes
        )
        planes = np.stack([halved(plane) for plane in planes])
        scale, translation = dataset["coordinateTransformations"]
        assert scale["scale"][-2:] == [0.5 * 2**level] * 2
        assert translation["translation"][-2:] == [0.25 * (2**level - 1)] * 2
    assert_same(read(tilewise, "out.zarr"), image)
    assert sorted(os.listdir("out.zarr")) == [".zattrs", ".zgroup", "0", "1", "2"]


def test_labels_and_the_background_survive(tilewise):
    np.save("in.npy", labels := random_image(11, (100, 100)) % 3 * 50)
    tilewise("transform in.npy out.zarr --labels --fill 255 --crop 0,0,2000,2000")
    group = zarr.open_group("out.zarr")
    assert "image-label" in group.attrs
    assert group["0"].nchunks_initialized == 1
    assert set(np.unique(group["2"][:])) == {*np.unique(labels), 255}
    assert set(np.unique(read(tilewise, "out.zarr", "--scale 0.7 --rotate 1"))) == {
        *np.unique(labels),
        255,
    }


def test_a_stack_of_planes_larger_than_the_budget_becomes_blocks(tilewise):
    tifffile.imwrite("in.tif", volume := np.tile(random_image(12, (70, 10, 900)), (1, 90, 1)))
    tilewise("transform in.tif out.zarr --memory 50M")
    assert np.array_equal(zarr.open_array("out.zarr/0")[:], volume)


def test_only_a_zarr_folder_is_replaced(tilewise):
    np.save("in.npy", image := random_image(13, (20, 30)))
    write("old.zarr", image[::-1])
    assert "--overwrite" in tilewise.fails("transform in.npy old.zarr")
    tilewise("transform in.npy old.zarr/")
    assert_same(zarr.open_array("old.zarr/0")[:], image)
    assert sorted(os.listdir()) == ["in.npy", "old.zarr"]
    assert not Path("old.zarr/zarr.json").exists()

    for folder in ("mine.zarr", "next.zarr.partial"):
        os.mkdir(folder)
        Path(folder, "notes.txt").write_text("mine")
        assert folder in tilewise.fails(
            "transform in.npy", folder.removesuffix(".partial"), "--overwrite"
        )
    os.symlink("old.zarr", "link.zarr")
    for source, output in [
        ("old.zarr", "old.zarr"),
        ("old.zarr/0", "link.zarr"),
        ("old.zarr", "old.zarr/0/a.npy"),
    ]:
        assert "input" in tilewise.fails("transform", source, output, "--overwrite", status=2)
    assert "lies in it" in tilewise.fails(
        "transform in.npy new.zarr --preview new.zarr/a.png", status=2
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"chunks": [2**20, 2**20]}, "limit is 2.0 GiB"),
        ({"shape": [2**41, 2]}, "past the limits"),
        ({"shape": [1] * 40}, "over 32 axes"),
        ({"dtype": "<c8"}, "not supported"),
        ({"compressor": {"id": "bz2"}}, "bz2"),
        ({"extra": json.loads("[" * 100 + "]" * 100)}, "64 deep"),
        ({"extra": "x" * 2**24}, "16 MiB"),
    ],
)
def test_limits(tilewise, change, reason):
    write("in.zarr", random_image(14, (8, 9)), zarr_format=2)
    path = Path("in.zarr/.zarray")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert reason in tilewise.fails("info in.zarr")


@pytest.mark.parametrize(
    "names", [("band", "lat", "lon"), ("c", None, None), ("channels", "row", "col")]
)
def test_axes_of_unknown_names_are_those_of_space(tilewise, names):
    write("in.zarr", planes := random_image(15, (6, 20, 30)), dimension_names=names)
    assert_same(read(tilewise, "in.zarr"), np.moveaxis(planes, 0, -1))
