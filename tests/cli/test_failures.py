import fcntl
import json
import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from files import read
from PIL import Image
from reference import random_image

# Far longer than any test waits.
LONG_RUN = "transform in.npy out.tif --crop 0,0,200000,200000 --border wrap --rotate 30 --overwrite"


@pytest.fixture
def image(tilewise):
    pixels = random_image(1, (600, 700, 3))
    np.save("in.npy", pixels)
    return pixels


def start_long_run(tilewise, **options):
    process = subprocess.Popen(tilewise.command(LONG_RUN), **{"stderr": subprocess.PIPE} | options)
    partial, deadline = Path("out.tif.partial"), time.monotonic() + 60
    while not (partial.exists() and partial.stat().st_size > 0):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return process


def test_missing_and_unsupported_files(tilewise):
    Path("notes.tif").write_text("not an image")
    Path("empty.png").touch()
    Path("folder").mkdir()
    os.mkfifo("pipe")
    for name, reason in {
        "absent.svs": "No such file",
        "notes.tif": "not supported",
        "empty.png": "empty",
        "folder": "folder",
        "pipe": "pipe",
    }.items():
        line = tilewise.fails("transform", name, "out.tif")
        assert name in line
        assert reason in line
    assert "two\\x0alines" in tilewise.fails("info", Path("two\nlines"))


def test_a_budget_that_is_too_small_names_the_smallest_that_works(tilewise, image):
    command = "transform in.npy out.tif --rotate 30 --preview p.png"
    least = tilewise.least_mib(command)
    assert f"--memory {least}M" in tilewise.fails(command, f"--memory {least - 1}M")
    for spelling in ("M", "MB", "MiB", "m"):
        assert tilewise(command, f"--memory {least}{spelling}")["memory_bytes"] == least * 2**20


@pytest.mark.parametrize(
    "name", ["out.tif", "out.ome.tif", "out.h5", "out.nii", "out.png", "out.jpg", "out.npy"]
)
def test_a_disk_that_fills_leaves_the_earlier_output(tilewise, image, name):
    Path(name).write_text("earlier")
    line = tilewise.fails(
        "transform in.npy",
        name,
        "--overwrite",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert name in line
    assert "free space" in line
    assert Path(name).read_text() == "earlier"


def test_sizes_are_checked_against_free_space_first(tilewise, image):
    assert "is needed" in tilewise.fails("transform in.npy out.npy --crop 0,0,9000000,9000000")
    Image.fromarray(np.tile(image, (5, 5, 1))).save("in.jpg")
    assert "--scratch" in tilewise.fails(
        "transform in.jpg out.tif --rotate 5 --memory 64M --scratch absent"
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(tilewise, image, number):
    process = start_long_run(tilewise)
    process.send_signal(number)
    lines = [
        line for line in process.communicate()[1].decode().splitlines() if "warning" not in line
    ]
    assert process.returncode == 1
    assert lines == ["tilewise: error: interrupted; no output was written"]
    assert os.listdir() == ["in.npy"]


def test_a_running_job_locks_its_output_and_a_killed_one_does_no_harm(tilewise, image):
    Path("out.tif").write_text("earlier")
    process = start_long_run(tilewise)
    try:
        assert "another run" in tilewise.fails("transform in.npy out.tif --overwrite")
    finally:
        process.kill()
        process.communicate()
    assert Path("out.tif").read_text() == "earlier"
    tilewise("transform in.npy out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), image)
    assert sorted(os.listdir()) == ["in.npy", "out.tif"]


def test_outputs_never_replace_inputs_or_files_by_accident(tilewise, image):
    Path("old.tif").write_text("earlier")
    assert "--overwrite" in tilewise.fails("transform in.npy old.tif")
    os.link("in.npy", "hard.npy")
    os.symlink("in.npy", "soft.npy")
    os.link("in.npy", "next.npy.partial")
    for alias in ("in.npy", "./in.npy", "hard.npy", "soft.npy", "next.npy"):
        assert "input" in tilewise.fails("transform in.npy", alias, "--overwrite", status=2)
    assert ".tif, .ome.tif, .zarr" in tilewise.fails("transform in.npy out.bmp", status=2)
    assert "absent/out.tif" in tilewise.fails("transform in.npy absent/out.tif")
    assert "--device cuda" in tilewise.fails("transform in.npy out.tif --device cuda:99")
    np.testing.assert_array_equal(np.load("in.npy"), image)


def test_progress_shows_on_a_terminal_only(tilewise, image):
    ours, theirs = pty.openpty()
    process = start_long_run(tilewise, stderr=theirs)
    os.close(theirs)
    try:
        shown = b""
        while b" left" not in shown:
            shown += os.read(ours, 1024)
        assert b"writing [" in shown
    finally:
        process.terminate()
        process.wait()
        os.close(ours)
    piped = tilewise.run("transform in.npy a.tif --json")
    assert (piped.stderr, json.loads(piped.stdout)["shape"]) == ("", [600, 700, 3])
    assert tilewise.run("transform in.npy b.tif --quiet").stdout == ""


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("segment a.tif", "segment: there is no such command; see tilewise --help"),
        ("inference", "try infer,"),
        ("infer a b c --normalise unit", "--normalise: there is no such option; try --normalize,"),
        ("batch transform a b --rotat=3", "try --rotate, or see tilewise batch transform --help"),
        ("info a b", "b: this is one word too many"),
    ],
)
def test_a_mistyped_command_line_says_what_may_be_meant(tilewise, command, words):
    assert words in tilewise.fails(command, status=2)


@pytest.mark.parametrize("command", ["demo", "info", "transform", "infer"])
def test_help_has_examples(tilewise, command):
    done = tilewise.run(command, "--help")
    assert done.returncode == 0
    assert f"Examples:\n  tilewise {command}" in done.stdout


def test_threads_without_an_arena_are_not_short_of_memory(tilewise):
    if not tilewise.measures_memory:
        pytest.skip("sanitizers take all addresses")
    tifffile.imwrite("in.tif", random_image(0, (900, 900, 3)), tile=(64, 64), compression="jpeg")
    tilewise(
        "transform in.tif out.zarr --memory 128M --threads 16",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (600 << 20,) * 2),
    )


@pytest.mark.parametrize("is_locked", [False, True])
def test_an_earlier_zarr_goes_with_its_links_and_whoever_locks_it(tilewise, image, is_locked):
    tilewise("transform in.npy out.zarr --flip x")
    Path("out.zarr/0/9").symlink_to("gone")
    folder = os.open("out.zarr", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_SH if is_locked else fcntl.LOCK_UN)
    tilewise("transform in.npy out.zarr")
    os.close(folder)
    assert sorted(os.listdir()) == ["in.npy", "out.zarr"]
    np.testing.assert_array_equal(read(tilewise, "out.zarr"), image)
