"""Work that must not grow with the length of a chain, or with how a file is chunked."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from networks import Net, assert_exact, whole_array
from reference import assert_close, random_image
from scipy import ndimage

PAIR = "--step rotate:30 --step blur:1"


def blurs_in_trace():
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    return sum(event["name"] == "blur" for event in events)


@pytest.mark.parametrize("objective", ["speed", "memory"])
def test_a_long_chain_of_filters_takes_work_in_proportion(tilewise, objective):
    np.save("in.npy", random_image(0, (1100, 1300, 3)))
    flags = f"--overwrite --trace trace.json --objective {objective}"
    calls = []
    for pairs in (6, 12):
        tilewise("transform in.npy out.npy", *[PAIR] * pairs, flags)
        calls.append(blurs_in_trace())
    assert 0 < calls[1] < 4 * calls[0]


def test_a_long_chain_equals_its_steps_one_by_one(tilewise):
    np.save("in.npy", random_image(0, (500, 600, 3)))
    tilewise("transform in.npy whole.npy", *[PAIR] * 5)
    for step in range(5):
        tilewise(f"transform {step - 1 if step else 'in'}.npy {step}.npy", PAIR)
    np.testing.assert_array_equal(np.load("whole.npy"), np.load("4.npy"))


@pytest.mark.parametrize(("shape", "sigma"), [((150, 90, 140), 9), ((700, 1100), 70)])
def test_a_wide_blur_is_computed_in_large_tiles(tilewise, shape, sigma):
    np.save("in.npy", image := random_image(0, shape, np.float32))
    tilewise(f"transform in.npy out.npy --step blur:{sigma} --trace trace.json")
    assert_close(np.load("out.npy"), ndimage.gaussian_filter(image.astype(float), sigma))
    assert 0 < blurs_in_trace() <= 8


def test_chunks_that_the_cache_cannot_hold_are_decoded_only_a_few_times(tilewise):
    image = random_image(0, (2048, 6144)) // 64
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("d", data=image, chunks=(2048, 2048), compression="gzip")
    net = Net(1)
    net.conv("x", 1, 1)
    net.save()
    flags = "--normalize none --threads 1"
    memory = tilewise.least_mib("infer net.onnx in.h5 out.npy", flags) + 2
    report = tilewise("infer net.onnx in.h5 out.npy", flags, f"--memory {memory}M")
    assert report["tiles_decoded"] <= 3 * 3 + 1
    assert_exact(np.load("out.npy").squeeze(), whole_array(image[..., None]).squeeze())


@pytest.mark.parametrize("spare", [0, 4])
def test_the_planners_search_stays_within_the_budget(tilewise, spare):
    """Each squeeze-and-excitation adds a pass, and each pass has candidates of its own."""
    net = Net(3)
    x = net.conv("x", 3, 32)
    for _ in range(14):
        x = net("Relu", net.conv(net.conv(x, 32, 32), 32, 32, 1))
        x = net("Mul", x, net("Sigmoid", net.conv(net("GlobalAveragePool", x), 32, 32, 1)))
    net.save(version="1", normalize="unit")
    np.save("in.npy", random_image(0, (96, 1024, 3)))
    memory = tilewise.least_mib("infer net.onnx in.npy out.npy") + spare
    report = tilewise(f"infer net.onnx in.npy out.npy --memory {memory}M")
    assert report["peak_bytes"] <= memory << 20 or not tilewise.measures_memory
