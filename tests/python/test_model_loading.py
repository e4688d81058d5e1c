"""A model's large weights are read at their first use."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from networks import assert_exact, whole_array
from program import Program
from reference import random_image
from stored_weights import store_as, wide

import tilewise as tw

IMAGE = random_image(0, (6, 8, 3), np.float32)

REFUSED = """
import re, numpy as np, tilewise as tw
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
try:
    tw.load_model("net.onnx")(np.ones((6, 8, 3), "f")).numpy(memory="16M")
except MemoryError:
    print(peak() - before)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.skipif(not Program.measures_memory, reason="sanitizers take memory")
def test_a_refusal_adds_no_more_than_the_budget():
    wide(2304).save()
    assert int(subprocess.check_output([sys.executable, "-c", REFUSED])) < 16 * 1024


@pytest.mark.parametrize("storage", ["raw", "external"])
def test_the_files_may_be_removed_and_threads_may_come_first_together(storage):
    wide(1024).save()
    expected = whole_array(IMAGE)
    store_as(storage)
    model = tw.load_model("net.onnx")
    for path in Path().glob("net.onnx*"):
        path.unlink()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: model(IMAGE).numpy(memory="64M"), range(4)):
            assert_exact(result, expected)


def test_a_file_that_is_written_to_before_the_first_run_is_an_error():
    wide(1024).save()
    used, unused = tw.load_model("net.onnx"), tw.load_model("net.onnx")
    expected = used(IMAGE).numpy()
    wide(1024, lambda net, weights: net("Neg", weights)).save()
    assert np.array_equal(used(IMAGE).numpy(), expected)
    with pytest.raises(OSError, match="changed since the model was loaded"):
        unused(IMAGE).numpy()
