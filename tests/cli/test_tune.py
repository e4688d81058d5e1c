"""The cache of timings."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from networks import Net, assert_exact, whole_array
from reference import random_image

FILES = "net.onnx in.npy --axes yxc --threads 2"


@pytest.fixture(autouse=True)
def image(tilewise, timings, calibration):
    shutil.copytree(calibration, timings)
    save_network(16)
    # Too narrow for strips, so the sizes to time are the same whatever the plan.
    pixels = random_image(0, (8, 32, 16), np.float32)
    np.save("in.npy", pixels)
    return pixels


def save_network(outs, path="net.onnx"):
    net = Net(16)
    net.conv("x", 16, outs)
    net.save(path)


def source(tilewise, files=FILES, **options):
    return tilewise("plan", files, **options)["networks"][0]["timings"]


def tables(timings):
    return list(timings.glob("*/*"))


def test_tuning_fills_the_cache_once(tilewise, image):
    assert source(tilewise) == "calibrated"
    assert tilewise("tune", FILES)["new_timings"] > 0
    assert source(tilewise) == "measured"
    assert tilewise("tune", FILES)["new_timings"] == 0
    tilewise("infer net.onnx in.npy out.npy --axes yxc --threads 2")
    assert_exact(np.load("out.npy"), whole_array(image))


def test_algorithms_larger_than_the_plan_are_timed_too(tilewise, timings):
    net = Net(256)
    net.conv("x", 256, 256)
    net.save()
    np.save("in.npy", np.zeros((12, 12, 256), np.float32))
    tilewise("tune", FILES)
    assert any(b"\nwinograd-6 1 " in path.read_bytes() for path in tables(timings))


def test_a_finer_policy_times_more_sizes(tilewise):
    for policy in ("undivided", "power-of-two", "all"):
        assert tilewise("tune", FILES, "--policy", policy)["new_timings"] > 0


def test_timings_serve_only_their_shape_threads_and_device(tilewise, simd_targets):
    tilewise("tune", FILES)
    assert source(tilewise, "net.onnx in.npy --axes yxc --threads 1") == "calibrated"
    if len(simd_targets) > 1:
        assert source(tilewise, env={"TILEWISE_SIMD": simd_targets[-1]}) == "built-in"
    save_network(24)
    assert source(tilewise) == "calibrated"


@pytest.mark.parametrize(
    "damage",
    [
        lambda old: b"",
        lambda old: old[: len(old) // 2],
        lambda old: old.replace(b"\t", b"\t9", 1),
        lambda old: old.replace(b"timings 1", b"timings 2"),
        lambda old: bytes(range(256)) * 4000,
    ],
)
def test_a_damaged_table_is_ignored_and_then_rebuilt(tilewise, timings, damage):
    calibrated = set(tables(timings))
    tilewise("tune", FILES)
    for path in set(tables(timings)) - calibrated:
        path.write_bytes(damage(path.read_bytes()))
    assert source(tilewise) == "calibrated"
    assert tilewise("tune", FILES)["new_timings"] > 0
    assert source(tilewise) == "measured"


@pytest.mark.slow
def test_a_damaged_calibration_is_made_again(tilewise, timings):
    (factors,) = (path for path in tables(timings) if b"\nalgorithms\n" in path.read_bytes())
    factors.write_bytes(b"junk")
    assert source(tilewise) == "built-in"
    assert "`tilewise tune` alone" in tilewise.fails("tune", FILES, "--memory 40M")
    tilewise("tune", FILES)
    assert source(tilewise) == "measured"


def test_processes_that_tune_at_once_lose_nothing(tilewise):
    jobs = [f"{FILES} --policy {policy}" for policy in ("all", "undivided")]
    for outs in (8, 24):
        save_network(outs, f"{outs}.onnx")
        jobs.append(f"{outs}.onnx in.npy --axes yxc --threads 2")
    running = [subprocess.Popen(tilewise.command("tune --quiet", job)) for job in jobs]
    assert [process.wait() for process in running] == [0] * len(jobs)
    assert {source(tilewise, job) for job in jobs} == {"measured"}
    assert tilewise("tune", jobs[0])["new_timings"] == 0


def test_only_tuning_needs_a_cache(tilewise):
    Path("file").touch()
    nowhere = {"TILEWISE_CACHE": os.path.abspath("file")}
    assert source(tilewise, env=nowhere) == "built-in"
    assert "TILEWISE_CACHE" in tilewise.fails("tune", FILES, env=nowhere)


def test_a_model_needs_an_input(tilewise):
    assert "IN is missing" in tilewise.fails("tune net.onnx", status=2)


def test_the_first_plan_calibrates_the_machine_within_its_budget(tilewise, timings):
    shutil.rmtree(timings)
    before = tilewise("plan", FILES)
    assert before["networks"][0]["timings"] == "built-in"
    on = {"TILEWISE_CALIBRATE": "1"}
    assert source(tilewise, f"{FILES} --memory 40M", env=on) == "built-in"
    after = tilewise("plan", FILES, env=on)
    assert after["networks"][0]["timings"] == "calibrated"
    assert after["smallest_memory_bytes"] < before["smallest_memory_bytes"] + 2 * 2**20
    written = {path: path.stat().st_mtime_ns for path in tables(timings)}
    assert source(tilewise, env=on) == "calibrated"
    assert {path: path.stat().st_mtime_ns for path in tables(timings)} == written
