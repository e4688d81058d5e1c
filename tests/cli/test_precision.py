"""`--precision fast`, and `compare`."""

import numpy as np
import pytest
from networks import Net, layers_of, unet, whole_array
from reference import random_image
from scipy import ndimage

PROMISE = 5e-3
FILES = "net.onnx in.npy out.npy --axes yxc"


def error_of(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.fixture
def avx2(simd_targets):
    """Every x86 processor that tilewise supports has its int16 products."""
    if "AVX2" not in simd_targets:
        pytest.skip("this processor has no AVX2")
    return {"TILEWISE_SIMD": "AVX2"}


def test_fast_keeps_its_promise_at_any_budget_and_the_first_layers_exact(tilewise, avx2):
    unet(width=32).save()
    np.save("in.npy", image := random_image(0, (92, 148, 3), np.float32))
    expected, command = whole_array(image), f"infer {FILES} --precision fast"
    for env, budget in ((None, tilewise.least_mib(command)), (None, 512), (avx2, 512)):
        tilewise(command, f"--memory {budget}M", env=env)
        assert error_of(np.load("out.npy"), expected) < PROMISE
    assert error_of(np.load("out.npy"), expected) > 1e-5
    layers = layers_of(tilewise(f"plan {FILES} --precision fast", env=avx2))
    rounds = ["int16" in str(layer) for layer in layers if layer["operation"].startswith("Conv ")]
    assert any(rounds)
    assert not any(rounds[:4])


@pytest.mark.parametrize("bright", [30, 1e3, 1e8, np.nan])
def test_with_fast_a_bright_region_does_not_spoil_a_dark_one(tilewise, avx2, bright):
    net, x, depth = Net(2), "x", 7
    for ins in (2, *[48] * (depth - 1)):
        weights = net.rng.normal(0, (2 / 9 / ins) ** 0.5, (48, ins, 3, 3))
        x = net("LeakyRelu", net("Conv", x, weights, pads=[1] * 4))
    net.save()
    image = np.random.default_rng(0).random((70, 130, 2), np.float32)
    expected, is_bright = whole_array(image), np.zeros(image.shape[:2], bool)
    is_bright[21:34, 15:46] = is_bright[50, 101] = True
    image[is_bright] *= bright
    np.save("in.npy", image)
    apart = ~ndimage.maximum_filter(is_bright, 2 * depth + 1)
    for env in (None, avx2):
        tilewise(f"infer {FILES} --precision fast", env=env)
        assert error_of(np.load("out.npy")[apart], expected[apart]) < PROMISE


def test_compare_reports_what_each_way_gives(tilewise):
    unet(width=32).save()
    np.save("in.npy", random_image(1, (120, 200, 3), np.float32))
    sample = "--axes yxc --crop 8,4,160,112"
    report = tilewise("compare net.onnx in.npy --window 64", sample)
    assert report["crop"] == [8, 4, 160, 112]
    ways = {way["flags"]: way for way in report["ways"] if way["refusal"] is None}
    assert ways.keys() >= {"", "--precision fast", "--window 64"}
    tilewise("infer net.onnx in.npy exact.npy", sample)
    tilewise("infer net.onnx in.npy windows.npy --window 64", sample)
    exact, windows = np.load("exact.npy"), np.load("windows.npy")
    assert ways["--window 64"]["error"] == pytest.approx(error_of(windows, exact), rel=1e-2)
    changed = np.mean(windows.argmax(-1) != exact.argmax(-1))
    assert ways["--window 64"]["changed_share"] == pytest.approx(changed, abs=2e-4)
    assert ways["--precision fast"]["error"] < PROMISE
    assert all(way["seconds"] > 0 for way in ways.values())


def test_compare_samples_where_the_image_has_detail(tilewise):
    net = Net(1)
    net.conv("x", 1, 2)
    net.save()
    image = np.zeros((40, 9000), np.uint8)
    image[:, 7000:] = random_image(2, (40, 2000))
    np.save("in.npy", image)
    x, _, width, _ = tilewise("compare net.onnx in.npy --normalize unit")["crop"]
    assert width == 2048
    assert x + width // 2 > 7000
