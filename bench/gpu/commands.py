"""Runs the commands on the GPU and on the CPU, and compares their results."""

import csv
import json
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.gpu.recorder import Recorder

DEVICES = ("cpu", "cuda")
EXACT = 1e-4
BOUNDS = {"fp32": EXACT, "tf32": 3e-2, "fp16": 1e-2, "bf16": 8e-2}
MODEL = "cpu-run/model.onnx"
CONFIG = """output = "{}-run"
epochs = 3
batch_size = 2
[model]
name = "unet"
width = 16
depth = 3
outputs = 2
[data]
train = "train.csv"
normalize = "unit"
[optimizer]
name = "sgd"
learning_rate = 0.05
"""


def compare(
    recorder: Recorder, name: str, found: NDArray[Any], expected: NDArray[Any], bound: float
) -> None:
    error = float(np.abs(found.astype(float) - expected).max() / np.abs(expected).max())
    if error <= bound:
        recorder.say(f"      {name} differs from the CPU by {error:.1e}")
    else:
        recorder.fail(name, f"it differs from the CPU by {error:.1e}, and may by {bound:g}")


def on_both(recorder: Recorder, name: str, command: str, flags: str, bound: float) -> None:
    """`flags` may end in a precision, which is for the GPU alone."""
    paths = [recorder.scratch / f"{'-'.join(name.split())}-{device}.npy" for device in DEVICES]
    for device, path in zip(DEVICES, paths, strict=True):
        own = flags if device == "cuda" else flags.partition("--precision")[0]
        words = (*command.split(), "image.npy", path, *own.split(), "--device", device)
        if recorder.run(f"{name} on {device}", "tilewise", *words) is None:
            return
    compare(recorder, name, np.load(paths[1]), np.load(paths[0]), bound)


def train(recorder: Recorder) -> None:
    random = np.random.default_rng(0)
    for i in range(4):
        image = random.integers(0, 256, (96, 128, 3), np.uint8)
        np.save(recorder.scratch / f"{i}.npy", image)
        np.save(recorder.scratch / f"{i}-mask.npy", (image[..., 0] > 127).astype(np.uint8))
    rows = "".join(f"{i}.npy,{i}-mask.npy\n" for i in range(4))
    (recorder.scratch / "train.csv").write_text(f"image,mask\n{rows}")
    losses = []
    for device in DEVICES:
        (recorder.scratch / "train.toml").write_text(CONFIG.format(device))
        words = ("train", "train.toml", "--device", device)
        if recorder.run(f"train on {device}", "tilewise", *words) is None:
            return
        with (recorder.scratch / f"{device}-run/steps.csv").open() as file:
            losses.append(np.array([float(row["loss"]) for row in csv.DictReader(file)]))
    compare(recorder, "the training loss", losses[1], losses[0], 1e-3)


def lines_of(recorder: Recorder, name: str) -> Iterator[str]:
    """Yields a running process's output so far, again and again until the timeout."""
    deadline = time.perf_counter() + recorder.timeout
    while time.perf_counter() < deadline:
        yield recorder.log(name, "out").read_text()
        time.sleep(0.1)


def served(recorder: Recorder, device: str, image: NDArray[np.float32]) -> NDArray[np.float32]:
    name = f"serve on {device}"
    flags = "--http-port 0 --grpc-port 0 --engine tilewise --json --device"
    with recorder.start(name, "tilewise", "serve", "models", *flags.split(), device) as server:
        try:
            ended = (text for text in lines_of(recorder, name) if "\n" in text or server.poll())
            url = f"http://127.0.0.1:{json.loads(next(ended, ''))['http_port']}/v2/models/unet"
            with urllib.request.urlopen(url, timeout=recorder.timeout) as response:
                (first,) = json.load(response)["inputs"]
            given = first | {"shape": image.shape, "data": image.ravel().tolist()}
            body = json.dumps({"inputs": [given]}).encode()
            with urllib.request.urlopen(f"{url}/infer", body, recorder.timeout) as response:
                return np.array(json.load(response)["outputs"][0]["data"], np.float32)
        finally:
            server.kill()


def serve(recorder: Recorder) -> None:
    (recorder.scratch / "models").mkdir()
    (recorder.scratch / "models/unet.onnx").write_bytes((recorder.scratch / MODEL).read_bytes())
    image = np.random.default_rng(0).random((2, 3, 64, 80), np.float32)
    on_cpu, on_gpu = (served(recorder, device, image) for device in DEVICES)
    compare(recorder, "serve", on_gpu, on_cpu, EXACT)


def check_commands(recorder: Recorder) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (611, 997, 3), np.uint8)
    np.save(recorder.scratch / "image.npy", pixels)
    train(recorder)
    infer = f"infer {MODEL}"
    cases = [
        ("a rotation", "transform", "--rotate 30", 0),
        ("windows", infer, "--window 128", EXACT),
        ("narrow strips", infer, "--objective memory --rotate 10", EXACT),
        ("narrow strips in fp16", infer, "--objective memory --precision fp16", BOUNDS["fp16"]),
        *((name, infer, f"--precision {name}", bound) for name, bound in BOUNDS.items()),
    ]
    with ThreadPoolExecutor(4) as pool:
        serving = pool.submit(serve, recorder)
        list(pool.map(lambda case: on_both(recorder, *case), cases))
        serving.result()
