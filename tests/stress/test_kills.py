"""Long jobs are killed at random moments, again and again, until they get to their end."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from jobs import IMAGE, write_network
from reference import random_image
from scene import Scene, survey
from serving import JOBS
from training import squares, write_config, write_table

pytestmark = pytest.mark.slow

KILLS = 8
ENLARGED = "--scale 14 --rotate 30"


def write_small_images():
    write_network()
    Path("in").mkdir()
    for i in range(12):
        np.save(f"in/{i}.npy", random_image(i, (600, 600, 3)))


def write_training():
    write_table(*squares(0, 40, 64)[:2])
    data = {"train": "train.csv", "validation_share": 0.2, "normalize": "unit"}
    write_config(epochs=6, checkpoint_every=7, model={"name": "lenet", "dropout": 0.1}, data=data)


def moments(tilewise, command):
    """Seeded, and spread over the time of a whole run."""
    start = time.monotonic()
    tilewise.run(command, check=True)
    return np.random.default_rng(0).uniform(0, time.monotonic() - start, KILLS)


def is_killed(tilewise, command, seconds):
    with subprocess.Popen(tilewise.command(command)) as process:
        try:
            assert process.wait(seconds) == 0
        except subprocess.TimeoutExpired:
            # A launcher's ranks die with it.
            subprocess.run(["pkill", "-KILL", "-P", str(process.pid)])
            process.kill()
            return True
    return False


@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        *((f"transform in.tif out.{kind} {ENLARGED}", 1) for kind in ("tif", "zarr", "h5", "npy")),
        (f"transform in.tif out.npy {ENLARGED}", 2),
        (f"infer net.onnx in.tif out.zarr {ENLARGED} --normalize unit", 1),
        (f"infer net.onnx in.tif out.npy {ENLARGED} --normalize unit --window 128", 1),
        ("batch infer net.onnx in out/{name}.npy --scale 2 --normalize unit", 1),
    ],
)
def test_an_earlier_result_stays_whole(tilewise, tmp_path_factory, command, ranks):
    program = tilewise.among(ranks) if ranks > 1 else tilewise
    scene = Scene(program, (write_small_images, command), tmp_path_factory.mktemp("spare"))
    scene.restore()
    kills = 0
    for seconds in moments(program, scene.command):
        scene.look()
        scene.restore()
        kills += is_killed(program, scene.command, seconds)
        assert not scene.spoiled()
    program.run(scene.command, check=True)
    assert not scene.unfinished()
    assert kills > 0


@pytest.mark.parametrize(
    ("write_inputs", "command", "result"),
    [
        (write_network, f"transform in.tif out.zarr {ENLARGED} --resume", "out.zarr"),
        (
            write_network,
            f"infer net.onnx in.tif out.zarr {ENLARGED} --resume --normalize unit",
            "out.zarr",
        ),
        (write_small_images, "batch transform in out/{name}.npy --scale 3 --rotate 9", "out"),
        (write_training, "train train.toml --resume", "run"),
    ],
)
def test_a_job_continues_to_the_same_result(tilewise, write_inputs, command, result):
    write_inputs()
    command += " --quiet --memory 256M"
    times, expected = moments(tilewise, command), survey(Path(result))
    Path(result).rename("unkilled")
    assert is_killed(tilewise, command, min(times) / 2)
    if all(is_killed(tilewise, command, seconds / 2) for seconds in times):
        tilewise.run(command, "--overwrite" * Path(result).match("*.zarr"), check=True)
    assert survey(Path(result)) == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_server_finishes_its_job_after_it_is_killed(tilewise, serve, seed):
    Path("root").mkdir()
    tifffile.imwrite("root/in.tif", IMAGE)
    seconds = moments(tilewise, f"transform root/in.tif expected.zarr {ENLARGED} --quiet")
    server = serve("--data-root root")
    options = {"scale": 14, "rotate": 30}
    job = server.submit(
        {"command": "transform", "input": "in.tif", "output": "out.zarr", "options": options}
    )
    for wait in seconds[2 * seed :][:2]:  # After three, it would give the job up.
        time.sleep(wait / 2)
        server.kill()
        server = serve("--data-root root")
    assert server.end_of(job)["state"] == "done"
    assert len(server.get(JOBS)["jobs"]) == 1
    (made,) = Path("root").rglob("out.zarr*")
    assert np.array_equal(*(zarr.open_group(path)["0"][:] for path in (made, "expected.zarr")))
