"""The Python twins of `plan`, `tune` and `--trace`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from networks import assert_exact, layers_of, unet, whole_array
from reference import random_image

import tilewise as tw


@pytest.fixture
def image():
    unet(width=8, depth=1).save()
    return random_image(0, (40, 300, 3), np.float32)


def test_a_plan_is_the_commands(tilewise, image):
    np.save("in.npy", image)
    ours = tw.load_model("net.onnx")(tw.open("in.npy")).plan(workspace="300K", plot="time.svg")
    theirs = tilewise("plan net.onnx in.npy --workspace 300K")
    assert ours.keys() == theirs.keys()
    assert layers_of(ours) == layers_of(theirs)
    assert "<polyline" in Path("time.svg").read_text()


def test_a_plan_without_a_network(image):
    plan = tw.asarray(image).rotate(30).plan("turned.tif")
    assert plan["networks"] == []
    assert plan["predicted_seconds"] > plan["stage_seconds"]["transform"] > 0
    assert not Path("turned.tif").exists()


def test_tuning_and_tracing(image, timings, calibration):
    shutil.copytree(calibration, timings)
    result = tw.load_model("net.onnx")(image)
    assert tw.tune(result, policy="undivided") > 0
    assert result.plan(policy="undivided")["networks"][0]["timings"] == "measured"
    assert_exact(result.numpy(trace="run.json", policy="undivided"), whole_array(image))
    events = json.loads(Path("run.json").read_text())["traceEvents"]
    assert "Conv_0" in {event["name"] for event in events}


def test_a_batch_as_planes(image):
    batch = image.reshape(40, 15, 20, 3).swapaxes(0, 1)
    scores = tw.load_model("net.onnx")(tw.asarray(batch, axes="zyxc"), planes=True).numpy()
    assert_exact(scores, np.stack([whole_array(one) for one in batch]))
