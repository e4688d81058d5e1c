"""What a Zarr's metadata means, and label images in an OME-Zarr's `labels` group."""

import base64
import json
import resource
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from files import read
from networks import Net

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

TYPES = {"t": "time", "c": "channel"}
UNITS = {"time": {"unit": "second"}, "channel": {}}
LABELS = "img.zarr/labels/nuclei"


def axes_of(letters, unit="nanometer"):
    kinds = [TYPES.get(letter, "space") for letter in letters]
    return [
        {"name": letter, "type": kind} | UNITS.get(kind, {"unit": unit})
        for letter, kind in zip(letters, kinds, strict=True)
    ]


def step(kind, values):
    return {"type": kind, kind: values}


def write_image(pixels, letters, version="0.4", factors=(1, 2), path="img.zarr", **multiscale):
    """Pixels of 500 nm from 2000 nm, in levels whose sides are rounded down."""
    group = zarr.open_group(path, mode="w", zarr_format=2 if version == "0.4" else 3)
    datasets = []
    for name, factor in zip((f"s{f}" for f in factors), factors, strict=True):
        cut = [slice(factor - 1, None, factor) if a in "yx" else slice(None) for a in letters]
        group.create_array(name, data=pixels[tuple(cut)])
        steps = [
            step("scale", [500 * factor if a in "yx" else 1 if a == "c" else 3 for a in letters]),
            step("translation", [1750 + 250 * factor if a in "yx" else 0 for a in letters]),
        ]
        if version == "0.6":
            ends = {"input": {"path": name}, "output": {"name": "physical"}}
            steps = [{"type": "sequence", "transformations": steps} | ends]
        datasets.append({"path": name, "coordinateTransformations": steps})
    multiscale["datasets"] = datasets
    if version == "0.6":
        physical = {"name": "physical", "axes": axes_of(letters)}
        multiscale["coordinateSystems"] = [*multiscale.get("coordinateSystems", []), physical]
    else:
        multiscale["axes"] = axes_of(letters)
    if version == "0.4":
        group.attrs["multiscales"] = [multiscale | {"version": version}]
    else:
        group.attrs["ome"] = {"version": version, "multiscales": [multiscale]}
    return group


def blobs(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 3, shape, np.uint8)


def ome(path):
    attributes = zarr.open_group(path, mode="r").attrs.asdict()
    return attributes.get("ome", attributes)


def contents(folder="img.zarr"):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def affine(tilewise, path):
    """Its rows and columns are x, y, and perhaps z."""
    return np.array(tilewise("info", path)["affine"])


def write_with_world(transformation, letters="yx"):
    ends = {"input": {"name": "physical"}, "output": {"name": "world"}}
    systems = [{"name": "world", "axes": axes_of(letters)}]
    options = {"coordinateSystems": systems, "coordinateTransformations": [transformation | ends]}
    write_image(blobs((8, 12)), "yx", "0.6", **options)


def test_ngff_06_keeps_spacing_position_and_levels(tilewise):
    write_image(blobs((4, 8, 12)), "zyx", "0.6")
    assert tilewise("info img.zarr")["levels"][1]["downsample"] == 2
    tilewise("transform img.zarr out.zarr")
    (multiscale,) = ome("out.zarr")["multiscales"]
    assert multiscale["axes"] == axes_of("zyx")
    assert multiscale["datasets"][0]["coordinateTransformations"] == [
        step("scale", [3, 500, 500]),
        step("translation", [0, 2000, 2000]),
    ]


TURN = step("rotation", [[0, -1], [1, 0]])


@pytest.mark.parametrize(
    ("transformation", "letters", "expected"),
    [
        ({"type": "identity"}, "yx", [[500, 0, 2000], [0, 500, 2000]]),
        (step("affine", [[1, 2, 3], [4, 5, 6]]), "yx", [[2500, 2000, 18006], [1000, 500, 6003]]),
        (TURN, "yx", [[0, 500, 2000], [-500, 0, -2000]]),
        (step("mapAxis", [1, 0]), "yx", [[0, 500, 2000], [500, 0, 2000]]),
        (step("mapAxis", [1, 0]), "xy", [[500, 0, 2000], [0, 500, 2000]]),
        (
            {"type": "sequence", "transformations": [step("translation", [1, 2]), TURN]},
            "yx",
            [[0, 500, 2001], [-500, 0, -2002]],
        ),
    ],
)
def test_ngff_06_leads_on_to_the_world(tilewise, transformation, letters, expected):
    write_with_world(transformation, letters)
    assert np.allclose(affine(tilewise, "img.zarr"), expected)
    tilewise("transform img.zarr", LABELS, "--labels")
    assert np.allclose(affine(tilewise, LABELS), expected)


@pytest.mark.parametrize(
    "transformation",
    [
        {"type": "displacements", "path": "field"},
        {"type": "byDimension", "transformations": []},
        {"type": "affine", "path": "matrix"},
        step("affine", [[1, 1, 0], [1, 1, 0]]),
        step("rotation", [[1, 0, 0]]),
        step("mapAxis", [0, 7]),
        step("scale", [2]),
    ],
)
def test_a_transformation_that_cannot_be_followed_is_named(tilewise, transformation):
    write_with_world(transformation)
    assert f'transformation "{transformation["type"]}"' in tilewise.fails("info img.zarr")
    assert read(tilewise, "img.zarr/s1").shape == (8, 12)


@pytest.mark.parametrize(("unit", "size"), [("millimeter", 1e3), ("decimeter", 1e5)])
def test_units_are_kept(tilewise, unit, size):
    group = write_image(blobs((8, 12)), "yx")
    group.attrs["multiscales"] = [group.attrs["multiscales"][0] | {"axes": axes_of("yx", unit)}]
    assert tilewise("info img.zarr")["mpp"] == [500 * size] * 2
    tilewise("transform img.zarr out.zarr")
    assert ome("out.zarr")["multiscales"][0]["axes"] == axes_of("yx", unit)


def test_the_colours_and_names_of_labels_are_kept(tilewise):
    write_image(blobs((8, 12)), "yx").attrs["image-label"] = {
        "colors": [{"label-value": 2, "rgba": [1, 2, 3, 128]}, {"label-value": 1e12}],
        "properties": [{"label-value": 1, "class": "cell"}, {"label-value": 2, "name": "wall"}],
    }
    assert tilewise("info img.zarr")["classes"] == ["", "cell", "wall"]
    tilewise("transform img.zarr out.zarr")
    written = ome("out.zarr")["image-label"]
    assert written["colors"][2] == {"label-value": 2, "rgba": [1, 2, 3, 255]}
    assert written["properties"][1] == {"label-value": 1, "name": "cell"}


@pytest.mark.parametrize(
    ("dtype", "options", "attributes"),
    [
        ("i2", {"zarr_format": 2, "fill_value": -9999}, {"_ARRAY_DIMENSIONS": ["y", "x"]}),
        ("i2", {}, {"_FillValue": -9999}),
        ("f4", {}, {"_FillValue": base64.b64encode(struct.pack("<d", -9999)).decode()}),
        ("f4", {}, {"missing_value": [-9999]}),
    ],
)
def test_the_cf_attributes_of_xarray_are_kept(tilewise, dtype, options, attributes):
    attributes = attributes | {"scale_factor": 0.25, "add_offset": -3, "units": "K"}
    zarr.create_array("in.zarr", data=np.ones((8, 12), dtype), attributes=attributes, **options)
    tilewise("transform in.zarr out.zarr")
    record = ome("out.zarr")["tilewise"]
    values = [record[key] for key in ("no_data", "scales", "offsets", "units")]
    assert values == [-9999, [0.25], [-3], ["K"]]


def test_a_default_fill_value_is_not_no_data(tilewise):
    names = {"_ARRAY_DIMENSIONS": ["y", "x"]}
    zarr.create_array("in.zarr", data=blobs((8, 12)), zarr_format=2, attributes=names)
    assert tilewise("info in.zarr")["no_data"] is None


@pytest.mark.parametrize(("version", "name"), [(2, "v2"), (3, "v2"), (3, "default")])
@pytest.mark.parametrize(("stored", "stated"), ["/.", "./"])
def test_chunks_under_the_other_separator_are_read(tilewise, version, name, stored, stated):
    pixels, keys = blobs((8, 12)), {"name": name, "separator": stored}
    options = {"chunks": (4, 4), "zarr_format": version, "chunk_key_encoding": keys}
    zarr.create_array("in.zarr", data=pixels, **options)
    metadata = Path("in.zarr", ".zarray" if version == 2 else "zarr.json")
    metadata.write_text(metadata.read_text().replace(f'"{stored}"', f'"{stated}"'))
    assert np.array_equal(read(tilewise, "in.zarr"), pixels)


@pytest.mark.parametrize(
    ("version", "letters", "shape", "factors", "compression"),
    [
        ("0.4", "yx", (1025, 601), (1,), "zstd"),
        ("0.4", "tczyx", (1, 1, 1, 37, 50), (1, 2, 4), "deflate"),
        ("0.5", "tczyx", (2, 1, 3, 37, 50), (1, 4, 16), "deflate"),
        ("0.5", "cyx", (1, 1025, 50), (1, 2), "zstd"),
        ("0.5", "xyz", (150, 37, 5), (1, 2), "none"),
        ("0.6", "cyx", (1, 37, 50), (1, 2), "zstd"),
    ],
)
def test_labels_follow_their_image(tilewise, version, letters, shape, factors, compression):
    pixels = blobs(shape)
    image = write_image(pixels, letters, version, factors)
    before = contents()
    tilewise(f"transform img.zarr {LABELS}/ --labels --classes a,b,c --compression {compression}")
    assert contents().items() >= before.items()
    assert ome("img.zarr/labels")["labels"] == ["nuclei"]

    labels = zarr.open_group(LABELS, mode="r")
    assert labels.metadata.zarr_format == image.metadata.zarr_format
    assert np.array_equal(labels["0"][:], pixels)
    assert ome(LABELS).get("version") == ome("img.zarr").get("version")
    (own,), (parent,) = ome(LABELS)["multiscales"], ome("img.zarr")["multiscales"]
    for key in ("version", "axes", "coordinateSystems"):
        assert own.get(key) == parent.get(key)
    for ours, theirs in zip(own["datasets"], parent["datasets"], strict=True):
        assert labels[ours["path"]].shape == image[theirs["path"]].shape
        assert labels[ours["path"]][:].any()
        steps = [level["coordinateTransformations"] for level in (ours, theirs)]
        steps = [some[0].get("transformations", some) for some in steps]
        assert steps[0] == steps[1]
    described = ome(LABELS)["image-label"]
    assert described["source"] == {"image": "../../"}
    assert [colour["rgba"][3] for colour in described["colors"]] == [0, 255, 255]

    info, parent_info = tilewise("info", LABELS), tilewise("info img.zarr")
    assert (info["labels"], info["classes"]) == (True, ["a", "b", "c"])
    for key in ("shape", "axes", "affine", "unit", "time_points", "levels"):
        assert info[key] == parent_info[key]


def test_a_network_labels_a_field_of_a_plate(tilewise):
    plate = zarr.open_group("plate.zarr", mode="w", zarr_format=2)
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}]}
    plate.create_group("A/1").attrs["well"] = {"images": [{"path": "0"}]}
    pixels = np.random.default_rng(1).random((3, 20, 24), np.float32)
    write_image(pixels, "cyx", path="plate.zarr/A/1/0")
    net = Net(3)
    net("Relu", "x")
    net.save()
    command = "net.onnx plate.zarr plate.zarr/A/1/0/labels/cells --argmax"
    tilewise("plan", command)
    assert "not an OME-Zarr image" in tilewise.fails(
        "infer", command.replace("A/1/0/", ""), status=2
    )
    tilewise("infer", command)
    labels = zarr.open_array("plate.zarr/A/1/0/labels/cells/0", mode="r")
    assert np.array_equal(labels[:], pixels.argmax(0, keepdims=True))
    line = tilewise.fails("transform plate.zarr other.zarr/labels/x --labels", status=2)
    assert "write the image there first" in line
    np.save("in.npy", pixels[0])
    assert "A/1/0/labels/cells" in tilewise.fails(
        "transform in.npy plate.zarr --overwrite", status=2
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("img.zarr --crop 4,2,8,6", [[500, 0, 4000], [0, 500, 3000]]),
        ("img.zarr --scale 0.5 --source-mpp 7", [[1000, 0, 2250], [0, 1000, 2250]]),
        ("crop.ome.tif", [[500, 0, 4000], [0, 500, 3000]]),
        ("whole.tif", [[500, 0, 2000], [0, 500, 2000]]),
        ("half.tif", [[1000, 0, 2250], [0, 1000, 2250]]),
    ],
)
def test_labels_lie_on_their_image(tilewise, source, expected):
    write_image(blobs((16, 24)), "yx")
    tilewise("transform img.zarr crop.ome.tif --crop 4,2,8,6")
    tifffile.imwrite("whole.tif", blobs((16, 24)), resolution=(300, 300))
    tifffile.imwrite("half.tif", blobs((8, 12)))
    name, *flags = source.split()
    tilewise("transform", name, LABELS, "--labels", *flags)
    assert np.allclose(affine(tilewise, LABELS), expected)


def test_one_time_point_keeps_its_time(tilewise):
    write_image(blobs((3, 8, 12)), "tyx")
    tilewise("transform img.zarr", LABELS, "--labels --time 2")
    level = ome(LABELS)["multiscales"][0]["datasets"][0]
    assert level["coordinateTransformations"][1] == step("translation", [6, 2000, 2000])


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [
        ("img.zarr", "", "does not hold labels"),
        ("img.zarr", "--labels --flip x", "turned, mirrored or warped"),
        ("floats.npy", "--labels", "one channel of integers"),
        ("other.npy", "--labels", "does not lie on the image"),
        ("volume.npy", "--labels", "has the axes zyx"),
    ],
)
def test_what_cannot_be_a_label_image_is_refused(tilewise, source, flags, words):
    write_image(blobs((16, 24)), "yx")
    np.save("floats.npy", np.zeros((16, 24), np.float32))
    np.save("other.npy", blobs((16, 10)))
    np.save("volume.npy", blobs((20, 16, 24)))
    assert words in tilewise.fails("transform", source, LABELS, flags, status=2)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_other_labels_are_kept(tilewise, version):
    write_image(blobs((16, 24)), "yx", version)
    runs = [f"transform img.zarr img.zarr/labels/{name} --labels --quiet" for name in "abcd"]
    assert not any(run.wait() for run in [subprocess.Popen(tilewise.command(r)) for r in runs])
    zarr.open_group("img.zarr/labels").attrs["note"] = "mine"
    names, before = ome("img.zarr/labels")["labels"], contents("img.zarr/labels/b")
    assert sorted(names) == list("abcd")

    np.save("in.npy", blobs((16, 24), 1))
    assert "--overwrite" in tilewise.fails("transform in.npy img.zarr/labels/a --labels")
    tilewise("transform in.npy img.zarr/labels/a --labels")
    assert np.array_equal(read(tilewise, "img.zarr/labels/a"), np.load("in.npy"))
    assert (ome("img.zarr/labels")["labels"], contents("img.zarr/labels/b")) == (names, before)
    assert zarr.open_group("img.zarr/labels").attrs["note"] == "mine"
    line = tilewise.fails("transform in.npy img.zarr --overwrite", status=2)
    assert "labels/a, labels/b, labels/c, labels/d" in line


def test_a_failure_leaves_the_image_as_it_was(tilewise):
    write_image(blobs((16, 24)), "yx")
    Path("img.zarr/s1/0.0").write_bytes(b"damaged")
    tilewise.fails("transform img.zarr", LABELS, "--labels")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_consolidated_metadata_shows_the_labels(tilewise, version):
    pixels = blobs((16, 24))
    write_image(pixels, "yx", version)
    zarr.consolidate_metadata("img.zarr")
    for name in ("nuclei", "cells"):
        assert not tilewise(f"transform img.zarr img.zarr/labels/{name} --labels")["warnings"]
    group = zarr.open_consolidated("img.zarr", mode="r")["labels"]
    assert group.attrs.get("ome", group.attrs)["labels"] == ["nuclei", "cells"]
    assert np.array_equal(group["cells/0"][:], pixels)


def test_labels_are_listed_only_when_a_resumed_run_ends(tilewise):
    pixels = np.zeros((1, 1024, 1024), np.uint8)
    pixels[0, :9, :9] = 7
    pixels[0, 512:, 512:] = blobs((512, 512))
    write_image(pixels, "cyx", "0.5")
    command = f"transform img.zarr {LABELS} --labels --threads 1"
    limit = (20_000, 20_000)  # Only the last chunk is larger.
    done = tilewise.run(
        command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert done.returncode == 1
    assert [path.name for path in Path("img.zarr/labels").iterdir()] == ["nuclei.partial"]
    assert tilewise(command, "--resume")["tiles_resumed"] > 0
    assert np.array_equal(zarr.open_array(f"{LABELS}/0", mode="r")[:], pixels)
    colours = json.loads(Path(LABELS, "zarr.json").read_text())["attributes"]["ome"]["image-label"]
    assert [colour["label-value"] for colour in colours["colors"]] == [0, 1, 2, 7]
