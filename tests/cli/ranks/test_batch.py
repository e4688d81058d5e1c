"""`tilewise batch`, beside the same command on each file."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from files import assert_same, read
from networks import Net, assert_exact, unet, whole_array
from PIL import Image
from reference import random_image

NAMES = ["a", "b b", "c.v2", "d", "é"]
FLIP = "batch transform in out/{name}.npy --flip x"


@pytest.fixture
def images(tilewise):
    Path("in").mkdir()
    drawn = {name: random_image(i, (40 + 8 * i, 64, 3)) for i, name in enumerate(NAMES)}
    for name, image in drawn.items():
        Image.fromarray(image).save(f"in/{name}.png")
    Path("in/notes.txt").write_text("not an image")
    return drawn


def counts(report):
    return report["done"], report["skipped"], report["failed"]


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_model_with_its_options_runs_on_each_file(tilewise, images, ranks):
    unet(width=4).save()
    program = tilewise.among(ranks) if ranks else tilewise
    flags = "--normalize unit --flip y --preview look/{number}.png --threads 2"
    report = program("batch infer net.onnx in out/{name}.tif", flags)
    assert counts(report) == (5, 0, 0)
    assert [file["input"] for file in report["files"]] == [f"in/{name}.png" for name in NAMES]
    assert len(list(Path("look").glob("[1-5].png"))) == 5
    for name, image in images.items():
        assert_exact(read(tilewise, Path(f"out/{name}.tif")), whole_array(image[::-1] / 255))


def test_prepared_weights_pass_from_file_to_file_and_never_to_another_layer(tilewise, images):
    net = Net(3)
    x, shared = net.conv("x", 3, 64), net.constant(net.rng.normal(0, 0.04, (64, 64, 3, 3)))
    for _ in range(2):
        x = net("Relu", net.batch_norm(net("Conv", x, shared, pads=[1] * 4), 64))
    net.save()
    tilewise("batch infer net.onnx in out/{name}.npy --normalize unit --threads 1")
    for name, image in images.items():
        assert_exact(np.load(f"out/{name}.npy"), whole_array(image / 255))


@pytest.mark.parametrize("inputs", ["in/[ad].png", "in/a.png in/d.png", "list.csv"])
def test_globs_names_and_tables(tilewise, images, inputs):
    table = "Cases of May\r\nCase;IMAGE\r\n1;in/a.png\r\n;\r\n2;in/d.png\r\n"
    Path("list.csv").write_text(table, "utf-8-sig", newline="")
    assert counts(tilewise("batch transform", inputs, "{folder}_{name}.npy")) == (2, 0, 0)
    for name in "ad":
        assert_same(np.load(f"in_{name}.npy"), images[name])


@pytest.mark.parametrize(
    ("operands", "words"),
    [
        ("in out.npy", "the outputs need a pattern"),
        ("in {folder}.npy", "in/a.png and in/b b.png would both write it"),
        ("in {name}.npy --preview look.png", "would both write it"),
        ("in in/{name}.png --overwrite", "input"),
        ("in {stem}.npy", "{stem} stands for nothing"),
        ("in {name}.xyz", "cannot write this format"),
        ("in/*.tif {name}.npy", "there is no image"),
    ],
)
@pytest.mark.usefixtures("images")
def test_clashing_names_are_refused_at_the_start(tilewise, operands, words):
    assert words in tilewise.fails("batch transform", operands, status=2)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_bad_file_does_not_stop_the_rest(tilewise, images, ranks):
    program = tilewise.among(ranks) if ranks else tilewise
    whole = Path("in/d.png").read_bytes()
    Path("in/d.png").write_bytes(whole[: len(whole) // 2])
    done = program.run(FLIP, "--json")
    assert done.returncode == 1
    assert "tilewise: error: in/d.png" in done.stderr
    assert counts(json.loads(done.stdout)) == (4, 0, 1)
    assert not [name for name in os.listdir("out") if "d.npy" in name]

    Path("in/d.png").write_bytes(whole)
    assert counts(program(FLIP)) == (1, 4, 0)
    assert_same(np.load("out/d.npy"), images["d"][:, ::-1])


@pytest.mark.usefixtures("images")
def test_a_rerun_skips_only_what_the_same_things_made(tilewise):
    def rerun(*flags):
        return counts(
            json.loads(tilewise.run("batch infer net.onnx in in/{name}.tif --json", *flags).stdout)
        )

    unet(width=4).save(version="1", normalize="none")
    assert rerun() == (5, 0, 0)
    assert rerun("--memory 300M --threads 1") == (0, 5, 0)
    assert rerun("--argmax") == (0, 0, 5)
    Image.new("RGB", (32, 32)).save("in/a.png")
    os.remove("in/d.tif")
    assert rerun() == (1, 3, 1)
    assert rerun("--overwrite") == (1, 4, 0)
    unet(width=4, seed=1).save(version="1", normalize="none")
    assert rerun("--overwrite") == (5, 0, 0)
    assert rerun("--overwrite --compression lzw") == (5, 0, 0)


@pytest.mark.usefixtures("images")
def test_the_results_of_one_batch_are_inputs_to_the_next(tilewise):
    Path("in/a.png").rename(f"in/{'a' * 240}.png")
    tilewise("batch transform in out/{name}.npy")
    assert counts(tilewise("batch transform out {name}.npy")) == (5, 0, 0)
    assert counts(tilewise("batch transform out out/{name}.png")) == (5, 0, 0)


@pytest.mark.usefixtures("images")
def test_a_second_dataset_joins_an_hdf5_file(tilewise):
    for dataset in ("first", "second"):
        assert counts(tilewise("batch transform in {name}.h5:/" + dataset)) == (5, 0, 0)
    assert_same(read(tilewise, "d.h5:/first"), read(tilewise, "d.h5:/second"))


def test_a_file_of_the_users_is_not_taken_for_what_a_killed_run_left(tilewise):
    np.save("in.npy", random_image(0, (100, 100)))
    command = "batch transform in.npy {name}.tif --scale 60 --interp lanczos"
    process = subprocess.Popen(tilewise.command(command))
    while not Path("in.tif.partial").exists():
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    process.wait()
    Path("in.tif").write_text("mine")
    assert "it exists" in tilewise.run(command).stderr
    assert Path("in.tif").read_text() == "mine"


def test_a_long_list_of_failures_is_reported_whole(tilewise):
    Path("list.csv").write_text("image\n" + "".join(f"{'x' * 200}{i}.png\n" for i in range(5000)))
    command = "batch transform list.csv {number}.npy --json --memory 48M"
    report = json.loads(tilewise.run(command).stdout)
    assert report["failed"] == len(report["files"]) == 5000


def test_a_rerun_finishes_what_a_killed_rank_left(tilewise):
    Path("in").mkdir()
    count, image = 12, random_image(0, (100, 100))
    for i in range(count):
        np.save(f"in/{i}.npy", image)
    command = "batch transform in out/{name}.npy --scale 12 --interp lanczos --rotate 5"
    launcher = subprocess.Popen(tilewise.among(2).command(command), stdout=subprocess.DEVNULL)
    while len(list(Path("out").glob("[0-9]*.npy"))) < 3:
        assert launcher.poll() is None
        time.sleep(0.002)
    ranks = [
        int(pid)
        for task in Path(f"/proc/{launcher.pid}/task").glob("*/children")
        for pid in task.read_text().split()
    ]
    os.kill(ranks[-1], signal.SIGKILL)
    assert launcher.wait() != 0

    done, skipped, _ = counts(tilewise(command))
    assert skipped >= 1
    assert done + skipped == count
    assert not list(Path("out").glob("*.partial"))
    tilewise("transform in/0.npy alone.npy --scale 12 --interp lanczos --rotate 5")
    for i in range(count):
        assert_same(np.load(f"out/{i}.npy"), np.load("alone.npy"))


@pytest.mark.usefixtures("images")
def test_all_workers_keep_to_one_budget(tilewise):
    unet().save()
    np.save("in/large.npy", random_image(0, (600, 600, 3)))
    command = "batch infer net.onnx in out/{name}.npy --normalize unit --threads 4"
    assert counts(tilewise(command, "--memory 96M")) == (6, 0, 0)
