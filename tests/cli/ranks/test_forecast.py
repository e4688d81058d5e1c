"""`tilewise plan` for training on a cluster."""

import tomllib
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from training import write_config, write_table

FAST = {"latency": 2e-6, "bandwidth": 2e10, "ranks": 8}


@pytest.fixture(autouse=True)
def volumes(tilewise):
    write_table(np.zeros((4, 64, 64, 64, 2), np.uint8), np.zeros(4), "target")
    write_config(batch_size=4, model={"name": "cosmoflow", "width": 2}, data={"train": "train.csv"})


def plan(tilewise, flags, cluster=FAST):
    Path("cluster.toml").write_text("".join(f"{k} = {v}\n" for k, v in cluster.items()))
    return tilewise("plan train.toml --cluster cluster.toml", flags)


def test_strong_scaling_is_plotted_and_marks_what_is_extrapolated(tilewise):
    report = plan(tilewise, "--ranks 4 --plot scaling.svg")
    assert report["grid"] == "4x1x1x1"
    assert report["step_seconds"] == min(grid["step_seconds"] for grid in report["grids"])
    steps = report["scaling"]
    assert [step["ranks"] for step in steps] == [2**i for i in range(12)]
    assert [step["extrapolated"] for step in steps] == [step["ranks"] > 8 for step in steps]
    first = steps[0]["step_seconds"]
    assert all(first / step["ranks"] < step["step_seconds"] < first for step in steps[1:4])
    assert ET.parse("scaling.svg").findall(".//*[@stroke-dasharray]")


def test_a_slower_network_or_device_predicts_a_slower_step(tilewise):
    fast = plan(tilewise, "--grid 2x2x1x1")
    for change in ({"latency": 1e-2}, {"bandwidth": 1e7}):
        slow = plan(tilewise, "--grid 2x2x1x1", FAST | change)
        assert slow["message_seconds"] > 2 * fast["message_seconds"]
        assert slow["layer_seconds"] == fast["layer_seconds"]
    crowded = plan(tilewise, "--grid 2x2x1x1", FAST | {"crowding": 10})
    assert crowded["layer_seconds"] > 2 * fast["layer_seconds"]
    weak = plan(tilewise, "--grid 2x2x1x1", FAST | {"device_rate": 1e8})
    assert weak["layer_seconds"] > 10 * fast["layer_seconds"]
    assert weak["extrapolated"]


def test_a_slow_network_makes_asynchronous_batches_larger(tilewise):
    fast, slow = (
        plan(tilewise, "--grid 4x1x1x1", FAST | {"bandwidth": rate})["asynchronous"]
        for rate in (1e12, 1e6)
    )
    assert 1 <= fast["mini_batch"] < slow["mini_batch"]
    assert fast["staleness"] > slow["staleness"] > 1


@pytest.mark.slow
def test_tune_under_mpi_writes_a_cluster_file(tilewise):
    assert plan(tilewise, "--ranks 2", FAST | {"ranks": 1})["extrapolated"]
    written = tilewise.among(2).run("tune").stdout
    measured = tomllib.loads(written)
    assert measured.keys() == {
        "version",
        "ranks",
        "latency",
        "bandwidth",
        "crowding",
        "device_rate",
    }
    Path("measured.toml").write_text(written)
    for flags in ("", "--cluster measured.toml"):
        report = tilewise("plan train.toml --ranks 2", flags)
        assert report["cluster"]["latency"] == pytest.approx(measured["latency"], 1e-3)
        assert report["cluster"]["ranks"] == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("latency = 1e-6", "bandwidth: give the bytes"),
        ("latency = -1\nbandwidth = 1e9", "line 1: latency"),
        ("latency = 1e-6\nbandwith = 1e9", "line 2: bandwith: there is no such key"),
        ("version = 2", "reads only version = 1"),
    ],
)
def test_a_wrong_cluster_file_is_refused(tilewise, text, words):
    Path("cluster.toml").write_text(text)
    assert words in tilewise.fails("plan train.toml --ranks 2 --cluster cluster.toml", status=2)
