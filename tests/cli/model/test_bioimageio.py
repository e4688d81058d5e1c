"""bioimage.io packages, beside NumPy. tests/models/ compares them with bioimageio.core."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from networks import Net, assert_exact
from packages import write_package
from scipy import special

IMAGE = np.random.default_rng(0).normal([[[[0]]], [[[3]]]], 2, (2, 3, 20, 24)).astype("f4")
SPACE, PLANE = (1, 2, 3), (2, 3)


def standardized(x, axes=None, to=None):
    scaled = (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + 1e-6)
    return (
        scaled
        if to is None
        else scaled * to.std(axes, keepdims=True) + to.mean(axes, keepdims=True)
    )


def ranged(x, axes, low, high, eps=1e-6):
    low, high = np.percentile(x, [low, high], axes, keepdims=True)
    return (x - low) / (high - low + eps)


def run(tilewise, before=(), after=(), flags=""):
    net = Net(2, rank=3)
    net("Neg", "x")
    net.save()
    write_package("bczyx", IMAGE[None], before, after)
    np.save("in.npy", IMAGE)
    tilewise("infer . in.npy out.npy --axes czyx", flags)
    return np.moveaxis(np.load("out.npy"), -1, 0)


OPERATIONS = [
    ("binarize", {"threshold": [0, 3], "axis": "channel"}, lambda x: x > [[[[0]]], [[[3]]]]),
    ("clip", {"min": -1}, lambda x: x.clip(-1)),
    (
        "clip",
        {"max_percentile": 80},
        lambda x: x.clip(None, np.percentile(x, 80, method="inverted_cdf")),
    ),
    ("ensure_dtype", {"dtype": "int8"}, lambda x: x.astype("i1")),
    ("fixed_zero_mean_unit_variance", {"mean": 1, "std": 4}, lambda x: (x - 1) / 4),
    (
        "scale_linear",
        {"gain": [1, 2, 3], "offset": 5, "axis": "z"},
        lambda x: x * [[[1]], [[2]], [[3]]] + 5,
    ),
    ("scale_range", {"axes": list("zyx"), "min_percentile": 5}, lambda x: ranged(x, SPACE, 5, 100)),
    ("scale_range", {"axes": list("xy"), "eps": 2}, lambda x: ranged(x, PLANE, 0, 100, 2)),
    ("sigmoid", {}, special.expit),
    ("softmax", {}, lambda x: special.softmax(x, 0)),
    ("zero_mean_unit_variance", {}, standardized),
    (
        "zero_mean_unit_variance",
        {"axes": ["channel", "y", "x"]},
        lambda x: standardized(x, (0, 2, 3)),
    ),
]


@pytest.mark.parametrize(("name", "arguments", "reference"), OPERATIONS)
def test_each_operation_before_and_after(tilewise, name, arguments, reference):
    step = [(name, arguments)]
    assert_exact(run(tilewise, before=step), -reference(IMAGE).astype("f4"))
    assert_exact(run(tilewise, after=step).astype("f4"), reference(-IMAGE).astype("f4"))


def test_an_output_takes_the_statistics_of_the_raw_input(tilewise):
    restore = ("scale_mean_variance", {"reference_tensor": "raw", "axes": list("zyx")})
    found = run(tilewise, [("scale_linear", {"gain": 7})], [restore])
    assert_exact(found, standardized(-IMAGE, SPACE, to=IMAGE))


def test_tensors_go_by_the_names_of_the_description(tilewise):
    assert_exact(run(tilewise, flags="--output out"), -IMAGE)
    info = tilewise("info .")
    assert [info[side][0]["name"] for side in ("inputs", "outputs")] == ["raw", "out"]


def test_flags_replace_the_processing_and_do_not_repeat_it(tilewise):
    after = [("sigmoid", {}), ("binarize", {"threshold": 0.5})]
    np.testing.assert_array_equal(run(tilewise, after=after), (IMAGE < 0).astype("u1"), strict=True)
    assert_exact(run(tilewise, after=after, flags="--activation sigmoid"), special.expit(-IMAGE))
    assert_exact(
        run(tilewise, [("sigmoid", {})], after, "--activation none --normalize none"), -IMAGE
    )
    found = run(tilewise, after=after, flags="--threshold 0.9")
    np.testing.assert_array_equal(found, special.expit(-IMAGE) > 0.9)


@pytest.mark.parametrize("axes", ["bcyx", "bcxy", "byxc", "bxyc", "cbyx", "ycx", "xy", "byx"])
def test_each_order_of_axes(tilewise, axes):
    image = IMAGE[: 1 + ("c" in axes), 0]
    tensor = np.einsum(f"bcyx->{axes}", image[None])
    own = "bc" + "".join(letter for letter in axes if letter in "yx")
    net = Net(1)
    net.shape = [side if a in "bc" else a for a, side in zip(axes, tensor.shape, strict=True)]
    whole = "".join(letter for letter in "bc" if letter not in axes) + axes
    x = net("Unsqueeze", "x", range(4 - len(axes))) if len(axes) < 4 else "x"
    x = net("Transpose", x, perm=[whole.index(letter) for letter in own])
    net("AveragePool", x, kernel_shape=[1, 3], pads=[0, 1, 0, 1], count_include_pad=1)
    net.save()
    write_package(axes, tensor)
    np.save("in.npy", image)
    tilewise("infer bioimageio.yaml in.npy out.npy --axes cyx")
    expected = np.apply_along_axis(np.convolve, "cyx".index(own[-1]), image, np.ones(3) / 3, "same")
    assert_exact(np.moveaxis(np.load("out.npy"), -1, 0), expected)


def test_format_0_4(tilewise):
    run(tilewise)
    fixed = {"mode": "fixed", "axes": "zyx", "mean": [1, 2], "std": [2, 4]}
    tensor = {"name": "raw", "axes": "bczyx", "shape": {"min": [1, 2, 1, 8, 8], "step": [0] * 5}}
    before = {"preprocessing": [{"name": "zero_mean_unit_variance", "kwargs": fixed}]}
    after = {
        "postprocessing": [
            {"name": "scale_range", "kwargs": {"mode": "per_sample", "axes": "czyx"}}
        ]
    }
    weights = {"onnx": {"source": "https://example.org/files/net.onnx"}}
    description = {"inputs": [tensor | before], "outputs": [tensor | after], "weights": weights}
    Path("rdf.yaml").write_text(json.dumps(description))
    tilewise("infer rdf.yaml in.npy out.npy --axes czyx")
    expected = ranged(-(IMAGE.T - [1, 2]) / [2, 4], None, 0, 100).T
    assert_exact(np.moveaxis(np.load("out.npy"), -1, 0), expected)


def test_a_real_package_gives_its_test_tensor_from_each_form(tilewise, data):
    folder = data / "models" / "unet2d_nuclei"
    archive = shutil.make_archive("nuclei", "zip", folder.parent, folder.name)
    for model in (folder, folder / "bioimageio.yaml", folder / "weights.onnx", archive):
        tilewise("infer", Path(model), folder / "test_input.npy", "out.npy --axes bcyx")
        assert_exact(np.load("out.npy").squeeze(), np.load(folder / "test_output.npy").squeeze())
    assert tilewise("info nuclei.zip")["outputs"][0]["postprocess"] == ["sigmoid"]


def test_what_cannot_be_followed_is_an_error(tilewise):
    run(tilewise)
    command = "in.npy new.npy --axes czyx"
    Path("scratch").mkdir()
    scratch = {"TMPDIR": "scratch"}
    with zipfile.ZipFile("net.zip", "w") as archive:
        archive.write("bioimageio.yaml")
        archive.write("net.onnx")
    Path("net.zip").write_bytes(Path("net.zip").read_bytes().replace(b"Neg", b"Abs"))
    assert "damaged" in tilewise.fails("infer net.zip", command, env=scratch)

    write_package("bczyx", IMAGE[None], after=[("custom", {})])
    assert "custom" in tilewise.fails("infer .", command)
    Path("net.onnx").write_bytes(Path("net.onnx").read_bytes().replace(b"Neg", b"Abs"))
    assert "SHA-256" in tilewise.fails("infer .", command)
    Path("bioimageio.yaml").write_text("weights: {torchscript: {source: net.pt}}")
    assert "no ONNX weights" in tilewise.fails("infer .", command)
