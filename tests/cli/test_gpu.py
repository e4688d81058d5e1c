"""The commands with `--device cuda`, on the simulated GPU."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from networks import Net, assert_exact, unet, whole_array
from training import column, squares, write_config, write_table

pytestmark = pytest.mark.usefixtures("simulated_gpu")
GPU = "--device cuda"


@pytest.fixture
def image(tilewise):
    pixels = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
    np.save("in.npy", pixels)
    return pixels


@pytest.fixture
def network(image):
    net = Net(3)
    x = net("Relu", net.conv("x", 3, 8))
    net.conv(net("Mul", x, net("Sigmoid", net("GlobalAveragePool", x))), 8, 2)
    net.save(version="1", normalize="none")
    return whole_array(image)


@pytest.mark.usefixtures("image")
@pytest.mark.parametrize(
    "steps",
    [
        "--rotate 30 --expand",
        "--scale 0.4 --interp lanczos --step hue:0.1",
        "--step blur:2 --step gamma:2",
    ],
)
def test_transforms_give_the_same_bits(tilewise, steps):
    tilewise("transform in.npy cpu.npy", steps)
    report = tilewise("transform in.npy gpu.npy", steps, GPU, "--device-memory 64M")
    assert Path("gpu.npy").read_bytes() == Path("cpu.npy").read_bytes()
    assert 0 < report["device_peak_bytes"] <= report["device_memory_bytes"] == 64 << 20


def test_inference_runs_in_the_least_device_memory_that_it_names(tilewise, network):
    command = ("infer net.onnx in.npy out.npy", GPU)
    (least,) = re.findall(r"--device-memory (\d+M)", tilewise.fails(*command, "--device-memory 1M"))
    tilewise(*command, "--device-memory", least)
    assert_exact(np.load("out.npy"), network)


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_lower_precisions_are_near_and_not_exact(tilewise, network, precision):
    tilewise("infer net.onnx in.npy out.npy --precision", precision, GPU)
    assert 1e-5 < np.abs(np.load("out.npy") - network).max() / np.abs(network).max() < 0.03


@pytest.mark.parametrize(
    ("setting", "flags"),
    [
        ("", ""),
        ("", "--objective memory"),
        ("", "--window 32"),
        ("", "--crop 3,1,61,45 --workspace 200K"),
        ("unfused", ""),
        ("h100", ""),
    ],
)
@pytest.mark.usefixtures("image")
def test_a_unet_keeps_its_tensors_in_half_precision(tilewise, setting, flags):
    unet().save(version="1", normalize="unit")
    tilewise("infer net.onnx in.npy cpu.npy", flags)
    env = {"SIMULATED_GPU": setting}
    tilewise("infer net.onnx in.npy gpu.npy --precision fp16", flags, GPU, env=env)
    expected = np.load("cpu.npy")
    assert 1e-5 < np.abs(np.load("gpu.npy") - expected).max() / np.abs(expected).max() < 5e-3


def test_squares_stay_in_float32(tilewise, image):
    net = Net(3)
    x = net.conv("x", 3, 8)
    net.conv(net("Sqrt", net("Add", net("Mul", x, x), np.float32(1))), 8, 8)
    net.save(version="1", normalize="none")
    tilewise("infer net.onnx in.npy out.npy --precision fp16", GPU)
    expected = whole_array(image)
    assert np.abs(np.load("out.npy") - expected).max() < 5e-3 * np.abs(expected).max()


@pytest.mark.skipif("TILEWISE_TEST_GPU" in os.environ, reason="only the simulator counts")
def test_cudnn_needs_no_copies_between_convolutions(tilewise):
    """With the engines that the real cuDNN has for an H100."""
    unet(width=32).save(version="1", normalize="unit")
    np.save("in.npy", np.zeros((2048, 4096, 3), np.uint8))
    env = {"SIMULATED_GPU": "h100-dry", "SIMULATED_COUNTS": "counts.json"}
    tilewise("infer net.onnx in.npy out.npy --argmax --precision fp16", GPU, env=env)
    counts = json.loads(Path("counts.json").read_text())
    launches = counts["launches"]
    assert counts["downloaded_bytes"] == 2048 * 4096
    assert "cuDNN" not in launches
    assert launches.get("ApplyEpilogue", 0) <= launches["ArgMaxForward"] * 2  # The last layer's.
    assert sum(launches.values()) < 1000


@pytest.mark.skipif("TILEWISE_TEST_GPU" in os.environ, reason="a real cuDNN has engines")
def test_a_layer_that_cudnn_refuses_is_reported(tilewise, image):
    net = Net(3)
    net.conv("x", 3, 8, 5)
    net.save(version="1", normalize="none")
    report = tilewise("infer net.onnx in.npy out.npy", GPU, env={"SIMULATED_GPU": "no-engines"})
    assert any("cuDNN has no engine for Conv 5x5" in warning for warning in report["warnings"])
    assert_exact(np.load("out.npy"), whole_array(image))


@pytest.mark.usefixtures("network")
@pytest.mark.parametrize("flags", ["--window 32", "--tta", "--saliency 1", "--tissue --rotate 5"])
def test_other_ways_to_infer(tilewise, flags):
    tilewise("infer net.onnx in.npy cpu.npy", flags)
    tilewise("infer net.onnx in.npy gpu.npy", flags, GPU)
    assert_exact(np.load("gpu.npy"), np.load("cpu.npy"))


@pytest.mark.usefixtures("network")
def test_a_plan_names_the_libraries_algorithms(tilewise):
    net = Net(3)
    net.conv(net.conv("x", 3, 32), 32, 32)
    net.save(version="1", normalize="none")
    assert "cudnn-fp16" in tilewise.run("plan net.onnx in.npy out.npy --precision fp16", GPU).stdout


def test_windows_say_if_onnx_runtime_stays_on_the_cpu(tilewise, image):
    net = Net(3)
    net("Sin", "x")
    net.save(version="1", normalize="none")
    report = tilewise("infer net.onnx in.npy out.npy --window 32", GPU)
    assert any("has no CUDA provider" in warning for warning in report["warnings"])
    assert_exact(np.load("out.npy"), np.sin(image.astype(np.float32)))


def test_training_follows_the_cpu(tilewise):
    images, _, masks = squares(0, 4)
    write_table(images, masks, "mask")
    Path("augment.toml").write_text('[[step]]\nname = "rotate"\nangle = [-20, 20]\n')
    data = {"train": "train.csv", "normalize": "unit", "augment": "augment.toml"}
    model = {"name": "unet", "width": 4, "depth": 1, "outputs": 2}
    for device in ("cpu", "cuda"):
        optimizer = {"name": "sgd", "learning_rate": 0.05}
        write_config(
            output=device, epochs=2, batch_size=2, model=model, data=data, optimizer=optimizer
        )
        tilewise("train train.toml --device", device)
    for name in ("loss", "gradient_norm"):
        np.testing.assert_allclose(column(name, folder="cuda"), column(name, folder="cpu"), 1e-3)


@pytest.mark.parametrize("device_memory", ["256M", "least"])
def test_a_batchs_workers_share_the_gpu(tilewise, image, network, device_memory):
    Path("in").mkdir()
    for i in range(4):
        np.save(f"in/{i}.npy", image)
    if device_memory == "least":
        refusal = tilewise.fails("infer net.onnx in.npy out.npy --device-memory 1M", GPU)
        (device_memory,) = re.findall(r"--device-memory (\d+M)", refusal)
    report = tilewise(
        "batch infer net.onnx in out/{name}.npy --threads 2", GPU, "--device-memory", device_memory
    )
    assert report["workers"] == (2 if device_memory == "256M" else 1)
    for i in range(4):
        assert_exact(np.load(f"out/{i}.npy"), network)


@pytest.mark.usefixtures("network")
@pytest.mark.parametrize(
    ("setting", "flags", "status", "words"),
    [
        ("none", GPU, 1, "the driver finds no GPU"),
        ("old", GPU, 1, "has compute capability 7.0"),
        ("old-driver", GPU, 1, "the driver is for CUDA"),
        ("", "--device cuda:1", 1, "the driver finds 1 GPUs"),
        ("", "--device cuda:x", 2, "choose from cpu, cuda and cuda:N"),
        ("", "--precision tf32", 2, "this needs --device cuda"),
    ],
)
def test_what_is_missing_is_named(tilewise, setting, flags, status, words):
    command = ("infer net.onnx in.npy out.npy", flags)
    assert words in tilewise.fails(*command, env={"SIMULATED_GPU": setting}, status=status)


@pytest.mark.slow
def test_the_example_of_micro_batches_runs(tilewise):
    program = Path(tilewise.path).with_name("simulated_example")
    lines = subprocess.check_output([program, "1"], text=True).splitlines()
    assert lines[0].startswith("forward: 1 by algorithm")
    assert 0 < int(lines[-1].split()[0]) <= 64 << 20
