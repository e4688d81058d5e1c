import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from networks import Net
from reference import random_image

JOURNAL = Path("out.zarr.partial/tilewise-journal")


def levels(path):
    group = zarr.open_group(path, mode="r")
    return [group[name][:] for name in sorted(group.array_keys())]


def stop_after(size):
    """A run stops at its first chunk that is larger, as on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def write_image(name="in.tif", noise=(948, 436)):
    """Only the chunks of its last quarter are too large for `stop_after(100_000)`."""
    image = np.repeat(np.repeat(random_image(1, (32, 24)), 64, 0), 64, 1)
    image[1100:, 1100:][: noise[0], : noise[1]] = random_image(2, noise)
    tifffile.imwrite(name, image, **({"tile": (256, 256)} if name == "in.tif" else {}))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_job_is_marked_and_continues(tilewise, number):
    np.save("in.npy", random_image(3, (300, 300)))
    command = "transform in.npy out.zarr --scale 16 --rotate 30 --interp lanczos --threads 1"
    process = subprocess.Popen(tilewise.command(command), stderr=subprocess.PIPE, text=True)
    while not JOURNAL.exists() or JOURNAL.read_text().count("\ntile") < 5:
        assert process.poll() is None
        time.sleep(0.002)
    process.send_signal(signal.SIGSTOP)
    assert "another run" in tilewise.fails(command, "--resume")
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    assert ("--resume" in process.communicate()[1]) == (number == signal.SIGINT)

    assert not Path("out.zarr").exists()
    assert "multiscales" not in zarr.open_group("out.zarr.partial", mode="r").attrs
    assert "unfinished" in tilewise.fails("info out.zarr.partial")
    assert tilewise(command.replace("--threads 1", "--resume"))["tiles_resumed"] >= 4
    assert sorted(os.listdir()) == ["in.npy", "out.zarr"]
    tilewise(command.replace("out.zarr", "whole.zarr"))
    for resumed, whole in zip(levels("out.zarr"), levels("whole.zarr"), strict=True):
        assert np.array_equal(resumed, whole)


@pytest.mark.parametrize("name", ["in.tif", "strips.tif"])
def test_chunks_that_did_not_reach_the_disk_are_made_again(tilewise, name):
    write_image(name, (330, 330))
    command = f"transform {name} out.zarr --labels --threads 1"
    tilewise.run(command, preexec_fn=stop_after(100_000))
    done = JOURNAL.read_text().count("\ntile")
    assert done >= 4
    Path("out.zarr.partial/0/1/0").write_bytes(b"torn")
    Path("out.zarr.partial/0/1/1").unlink()
    JOURNAL.write_text(JOURNAL.read_text() + "tile 11 12")

    extras = "--preview {0}.png --outlines {0}.geojson"
    report = tilewise(command, "--resume", extras.format("out"))
    assert report["tiles_resumed"] == (done - 2 if name == "in.tif" else 3)
    tilewise(command.replace("out", "whole"), extras.format("whole"))
    for resumed, whole in zip(levels("out.zarr"), levels("whole.zarr"), strict=True):
        assert np.array_equal(resumed, whole)
    for extension in ("png", "geojson"):
        assert Path(f"out.{extension}").read_bytes() == Path(f"whole.{extension}").read_bytes()


def write_network(seed=0):
    net = Net(1, seed=seed)
    x = net("Relu", net.conv("x", 1, 8))
    gated = net("Mul", x, net("Sigmoid", net("GlobalAveragePool", x)))
    small = net.conv(net("MaxPool", gated, kernel_shape=[2, 2], strides=[2, 2]), 8, 8, 5)
    net.conv(net("Add", gated, net("Resize", small, "", [1.0, 1, 2, 2], mode="linear")), 8, 1)
    net.save()


@pytest.mark.parametrize("tight", [(False, False), (True, False), (False, True)])
def test_a_network_keeps_its_statistics_and_its_finished_rows(tilewise, tight):
    write_image()
    write_network()
    command = "infer net.onnx in.tif out.zarr --normalize standard"
    budgets = [f"--memory {tilewise.least_mib(command)}M" * least for least in tight]
    whole = tilewise(command.replace("out", "whole"), budgets[1])
    tilewise.run(command, budgets[0], preexec_fn=stop_after(700_000))
    assert JOURNAL.read_text().count("\nnote") == 2
    report = tilewise(command, "--resume", budgets[1])
    assert report["tiles_resumed"] >= 4
    assert report["strips"] < whole["strips"]
    assert report["tiles_decoded"] < 8 * 6  # A pass over the whole input would decode them all.
    expected = levels("whole.zarr")
    for resumed, level in zip(levels("out.zarr"), expected, strict=True):
        np.testing.assert_allclose(resumed, level, atol=1e-4 * np.abs(expected[0]).max())


def test_a_change_of_input_model_or_options_is_refused_and_loses_nothing(tilewise):
    write_image()
    write_network()
    command = "infer net.onnx in.tif out.zarr --normalize unit --rotate 180"
    tilewise.run(command, preexec_fn=stop_after(700_000))
    journal = JOURNAL.read_bytes()

    def refusal(words):
        return tilewise.fails(words, "--resume", status=2)

    assert "rotate=180" in refusal(command.replace("180", "-180.5"))
    assert "normalize=unit" in refusal(command.replace("unit", "none"))
    assert "blosc" in refusal(command + " --compression none")
    assert "too small" in tilewise.fails(command, "--memory 1M")
    write_network(seed=1)
    assert "weights" in refusal(command)
    write_image()
    assert "in.tif" in refusal(command)
    assert JOURNAL.read_bytes() == journal

    report = tilewise(command)
    assert report["tiles_resumed"] == 0
    assert any("discarded" in warning for warning in report["warnings"])


def test_with_nothing_to_resume_a_run_starts_and_other_formats_refuse(tilewise):
    np.save("in.npy", random_image(4, (20, 30)))
    assert tilewise("transform in.npy out.zarr --resume")["tiles_resumed"] == 0
    assert "exists" in tilewise.fails("transform in.npy out.zarr --resume")
    assert "Zarr" in tilewise.fails("transform in.npy out.tif --resume", status=2)
    tilewise.fails("transform in.npy new.zarr --memory 1M")
