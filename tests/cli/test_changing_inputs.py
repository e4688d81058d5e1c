"""An input that changes during a run is an error, and no output appears."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import zarr
from networks import Net
from reference import random_image

SLOWLY = "--scale 10 --interp lanczos --threads 1"


def run_with(tilewise, command, change):
    """Makes the change while the run is stopped in its work. Returns its errors."""
    with subprocess.Popen(tilewise.command(command, SLOWLY), stderr=subprocess.PIPE) as process:
        while not Path("out.zarr.partial/tilewise-journal").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.001)
        process.send_signal(signal.SIGSTOP)
        try:
            change()
        finally:
            process.send_signal(signal.SIGCONT)
        errors = process.stderr.read().decode()
    assert Path("out.zarr").exists() == (process.returncode == 0)
    return errors


def rewrite(path):
    """In place, with the same bytes, and with the date put back."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(Path(path).read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(autouse=True)
def inputs(tilewise):
    np.save("in.npy", random_image(1, (300, 300)).astype(np.float32))
    tilewise("transform in.npy in.zarr")


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("in.npy", lambda: np.save("in.npy", np.ones((300, 300), np.float32))),
        ("in.npy", lambda: rewrite("in.npy")),
        ("in.zarr", lambda: rewrite("in.zarr/0/0/0")),
        ("in.zarr", lambda: os.remove("in.zarr/0/0/0")),
        ("in.zarr", lambda: rewrite("in.zarr/0/.zarray")),
        ("in.zarr", lambda: rewrite("in.zarr/.zattrs")),
    ],
)
def test_an_image(tilewise, source, change):
    assert "has changed" in run_with(
        tilewise, f"transform {source} out.zarr --skip-damaged", change
    )


def test_a_chunk_among_very_many(tilewise):
    many = zarr.create_array("many.zarr", shape=(300, 300), chunks=(4, 4), dtype="f4")
    errors = run_with(tilewise, "transform many.zarr out.zarr", lambda: many.__setitem__((0, 0), 1))
    assert "many.zarr: it has changed" in errors


def test_a_sidecar_in_a_batch(tilewise):
    tilewise("transform in.npy out.tif")
    Path("out.tfw").write_text("1\n0\n0\n-1\n0\n0\n")
    errors = run_with(tilewise, "batch transform *.tif {name}.zarr", lambda: rewrite("out.tfw"))
    assert "out.tfw: it has changed" in errors


@pytest.mark.parametrize("changed", ["net.onnx", "weights"])
def test_a_model(tilewise, changed):
    net = Net(1)
    net.conv("x", 1, 1)
    net.save(version="1", normalize="none")
    model = onnx.load("net.onnx")
    onnx.save(model, "net.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    errors = run_with(tilewise, "infer net.onnx in.npy out.zarr", lambda: rewrite(changed))
    assert f"{changed}: it has changed" in errors


def test_a_new_mode_link_or_label_image_is_no_change(tilewise):
    def tidy():
        os.chmod("in.zarr/0/0/0", 0o400)
        os.link("in.zarr/.zattrs", "backup")
        tilewise("transform in.zarr in.zarr/labels/mask --step threshold:9")

    assert not run_with(tilewise, "transform in.zarr out.zarr", tidy)
