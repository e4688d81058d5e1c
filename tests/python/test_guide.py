"""The manual's examples and pictures."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from networks import Net, unet
from PIL import Image

import tilewise as tw
from tilewise import _native, augment
from tools import cli_reference, draw_tutorial
from tools.draw_gallery import DOCS, pictures


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_tutorial_runs_and_shows_its_own_results(tilewise, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(tilewise.path).parent), prepend=os.pathsep)
    names, printed = draw_tutorial.run_tutorial()
    for line in "".join(examples("tutorial.md", "text")).splitlines():
        assert line.removesuffix("...") in printed

    mask = tifffile.imread("mask.tif")
    assert (mask == tifffile.imread("masks/slide.tif")).all()
    assert (mask == names["expected"].argmax(-1).numpy()).mean() > 0.9999
    outlines = [
        (feature["properties"]["classification"]["name"], shapely.geometry.shape(feature))
        for feature in json.loads(Path("mask.geojson").read_text())["features"]
    ]
    assert all(polygon.is_valid for _, polygon in outlines)
    for label, (name, (x, y)) in enumerate(names["corners"].items()):
        square = shapely.box(x, y, x + 512, y + 512)
        assert (mask[y // 4 :, x // 4 :][:128, :128] == label).all()
        assert [own for own, polygon in outlines if polygon.contains(square)] == [name][:label]

    for path, picture in draw_tutorial.pictures(names):
        drawn, shown = (np.asarray(p.convert("RGB"), int) for p in (picture, Image.open(path)))
        assert np.abs(drawn - shown).mean() < 6, path  # JPEG alone leaves about 4.


def test_the_command_line_reference_has_each_flag_with_its_whole_text(tilewise):
    page = cli_reference.reference(tilewise.path)
    commands = re.findall(r"(?m)^## tilewise (.*)", page)
    assert {"demo", "infer", "batch infer", "capacity"} <= set(commands)
    plain = " ".join(re.sub(r"[`\\]", "", page).replace(" | ", " ").split())
    for command in commands:
        printed = tilewise.run(command, "--help").stdout
        entries = re.findall(r"(?m)^ {9}(--.*(?:\n {28}.*)*)", printed)
        assert entries
        for entry in entries:
            assert " ".join(entry.split()).replace(" REQUIRED", "") in plain
    assert "| `--flip x\\|y\\|z` | Mirror" in page
    assert page.count("| `--memory SIZE` |") == 1
    assert "[Resources](#resources) (without `--trace`)" in page


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_python_guide_runs(sparse_slide):
    path, pixels = sparse_slide
    shutil.copy(path, "slide.svs")
    tw.asarray(pixels[..., 1] < 200, source_mpp=0.5).as_labels().save("mask.tif")
    unet(width=4, depth=1).save("unet.onnx")
    names = {}
    for example in examples("python.md", "python"):
        exec(example, names)
    assert names["darkest"] < 100
    assert names["prediction_on_slide"].shape == pixels.shape[:2]


def test_the_training_guide_runs(tilewise, sparse_slide):
    path, pixels = sparse_slide
    shutil.copy(path, "slide.svs")
    names = {}
    exec(*examples("training.md", "python"), names)
    assert names["trunk"][0].weight.grad.any()
    assert names["features"].shape == (1, 16, 1, 1)

    np.save("part.npy", pixels[700:900, 1400:1600])
    Path("slides.csv").write_text("image,label\n" + "part.npy,a\npart.npy,b\n" * 2)
    (config,) = examples("training.md", "toml")
    Path("slides.toml").write_text(config.replace("epochs = 10", "epochs = 1"))
    assert tilewise("train slides.toml")["steps"] == 2


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("slide_labels.py . --slides 2 --side 256", "validation loss"),
        ("cosmoflow.py . --fields 4 --side 32", "sub-cubes: "),
    ],
)
def test_the_examples_run(tilewise, script, words):
    name, *arguments = script.split()
    command = [sys.executable, DOCS.parent / "examples" / name, *arguments, "--epochs", "1"]
    path = f"{Path(tilewise.path).parent}:{os.environ['PATH']}"
    assert words in subprocess.check_output(command, env=os.environ | {"PATH": path}, text=True)


def test_the_pipeline_file_loads():
    Path("pipeline.toml").write_text(*examples("steps.md", "toml"))
    draws = [augment.load("pipeline.toml").draw(seed) for seed in range(20)]
    assert {name for draw in draws for name, _ in draw.steps} == {"rotate", "zoom", "blur", "noise"}


def test_each_augmentation_has_its_picture():
    drawn = dict(pictures())
    steps = {
        name for name in _native.parameters() if hasattr(augment, name.title().replace("_", ""))
    }
    assert {path.stem for path in drawn} == steps
    for path, pixels in drawn.items():
        assert np.abs(np.asarray(Image.open(path), int) - pixels).max() <= 1, path


def test_each_step_and_argument_is_in_the_manual():
    page = "".join((DOCS / name).read_text() for name in ("geometry.md", "steps.md"))
    for name, parameters in _native.parameters().items():
        (line,) = re.findall(rf"^(?:\| (?:`\w+`, )?|The step )`{name}`.*", page, re.MULTILINE)[:1]
        for parameter in set(parameters) - {"interp", "border", "fill", "antialias"}:
            assert f"`{parameter}`" in line


def test_troubleshooting_quotes_real_messages(tilewise):
    np.save("rgb.npy", np.zeros((64, 64, 3), np.uint8))
    np.save("short.npy", np.zeros((8, 64, 64), np.uint8))
    plane = np.zeros((64, 64), np.uint8)
    tifffile.imwrite("movie.ome.tif", np.stack([plane] * 2), metadata={"axes": "TYX"})
    with tifffile.TiffWriter("two.ome.tif") as file:
        file.write(plane)
        file.write(plane)
    unet(width=4, depth=1).save("unet.onnx")
    net = Net(3)
    net("CumSum", "x", 2)
    net.save("sum.onnx")
    commands = [
        "transform rgb.npy out.tif --memory 1M",
        "infer unet.onnx rgb.npy out.tif",
        "transform rgb.npy out.tif --mpp 2",
        "transform short.npy out.tif",
        "transform two.ome.tif out.tif",
        "transform movie.ome.tif out.tif",
        "infer sum.onnx rgb.npy out.tif --normalize unit",
        "transform rgb.npy out.tif --channels 0 --step threshold:-1 --objects watershed:reach=8",
        "infer unet.onnx rgb.npy out.tif --normalize unit --outlines out.geojson",
    ]
    quoted = re.findall(r"(?m)^\| `(.*?)` \|", (DOCS / "troubleshooting.md").read_text())
    for words, command in zip(quoted, commands, strict=True):
        assert words in tilewise.run(command).stderr
