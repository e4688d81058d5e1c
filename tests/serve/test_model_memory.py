"""Loading a model keeps to the server's budget. The fixture checks each server's peak."""

import re
from pathlib import Path

import numpy as np
import pytest
from networks import assert_exact, whole_array
from reference import random_image
from stored_weights import store_as, wide

IMAGE = random_image(0, (4, 4, 3), np.float32)


@pytest.mark.parametrize("storage", ["raw", "half", "external"])
def test_a_model_that_does_not_fit_names_a_budget_that_works(serve, storage):
    net = wide(3072)
    net.shape[2:] = IMAGE.shape[:2]
    net.save("models/wide.onnx")
    expected = whole_array(IMAGE, "models/wide.onnx")
    store_as(storage, "models/wide.onnx")
    named = re.search(r"try --memory (\d+M)", serve("--memory 200M --threads 1").log())[1]
    server = serve(f"--memory {named} --threads 1")
    answer = server.infer("wide", x=np.moveaxis(IMAGE, -1, 0)[None]).output()
    assert_exact(np.moveaxis(answer[0], 0, -1), expected)


def test_a_jobs_model_keeps_to_the_memory_for_jobs(serve):
    wide(3072).save("models/wide.onnx")
    Path("data").mkdir()
    np.save("data/in.npy", IMAGE)
    server = serve("--memory 224M --job-memory 16M --threads 1 --data-root data")
    before = server.status()["memory"]["peak_bytes"]
    job = server.end_of(server.submit({"command": "infer", "model": "wide", "input": "in.npy"}))
    assert "too small" in job["error"]
    assert server.status()["memory"]["peak_bytes"] - before < 16 << 20
