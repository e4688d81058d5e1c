"""Times tilewise beside its peers. Nothing else may run meanwhile."""

import csv
import json
import os
from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np

from bench.gpu.recorder import PACK, PYTHON, Recorder

MIB = 2**20
Found = dict[str, Any]
TRAINING = """output = "resnet-run"
epochs = 3
precision = "{}"
[model]
name = "resnet"
outputs = 2
batch_norm = "frozen"
[data]
train = "resnet.csv"
normalize = "unit"
"""


def activity_of(rows: list[list[str]], begin: int, end: int) -> Found:
    """Sums up the records of activity.cpp between two times."""
    totals: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    kernels = []
    for kind, first, last, name in rows:
        if begin <= int(first) <= end:
            totals[kind][name][0] += 1
            totals[kind][name][1] += (int(last) - int(first)) / 1e9
            kernels += [(int(first), int(last))] if kind == "kernel" else []
    busy = 0
    for started, ended in sorted(kernels):
        busy += max(ended - max(started, begin), 0)
        begin = max(begin, ended)
    return {"busy_seconds": busy / 1e9, **totals}


def timed(recorder: Recorder, name: str, program: str, *arguments: object) -> Found:
    """The process prints JSON, with the `seconds` of each round. Empty after a failure."""
    output = recorder.run(name, program, *arguments)
    if output is None:
        return {}
    found: Found = json.loads(output.splitlines()[-1])
    found["best"] = min(found["seconds"])
    found["process_seconds"] = recorder.seconds_of(name)
    recorder.results["timings"][name] = found
    recorder.say(f"      {found['best']:.3g} s, and {found['seconds'][0]:.3g} s the first time")
    return found


def peer(recorder: Recorder, name: str, *arguments: object) -> Found:
    return timed(recorder, name, PYTHON, "-m", "bench.gpu.peers", *arguments)


def profile(recorder: Recorder, name: str, *arguments: object) -> None:
    """Runs gpu_speed under CUPTI, which slows it, and reports its last round."""
    library, records = PACK / "lib/libgpu_activity.so", recorder.scratch / "activity.csv"
    if not library.exists():
        return
    env = {"CUDA_INJECTION64_PATH": str(library), "GPU_ACTIVITY": str(records)}
    output = recorder.run(f"{name}, profiled", "gpu_speed", *arguments, env=env)
    if output is None or not records.exists():
        return
    begin, end = json.loads(output)["last_round"]
    with records.open() as file:
        found = activity_of(list(csv.reader(file)), begin, end)
    records.unlink()
    recorder.results["timings"][name]["activity"] = found
    count = sum(calls for calls, _ in found.get("kernel", {}).values())
    share = found["busy_seconds"] / (end - begin) * 1e9
    recorder.say(f"      {count:.0f} kernels, which run for {share:.0%} of the time")


def ours(recorder: Recorder, name: str, device_mib: int, *arguments: object) -> Found:
    found = timed(recorder, name, "gpu_speed", device_mib, *arguments)
    if found.get("device_peak_bytes", 0) > device_mib * MIB:
        recorder.fail(name, f"it took {found['device_peak_bytes'] / MIB:.0f} MiB of {device_mib}")
    return found


def write_inputs(recorder: Recorder, side: int) -> None:
    """Writes the U-Net, and a slide of blotches and grain that compresses as tissue does."""
    if (recorder.scratch / "slide.tif").exists():
        return
    from bench.unet_model import write_unet

    write_unet(recorder.scratch / "unet.onnx")
    random = np.random.default_rng(0)
    blotches = random.normal((200, 140, 180), 25, (250, 250, 3)).repeat(6, 0).repeat(6, 1)
    texture = (blotches + random.normal(0, 6, (1500, 1500, 1))).clip(0, 255).astype(np.uint8)
    np.save(recorder.scratch / "texture.npy", texture)
    flags = f"--crop 0,0,{side},{side} --border reflect --compression jpeg"
    recorder.run("the slide", "tilewise", "transform", "texture.npy", "slide.tif", *flags.split())


def time_rotation(recorder: Recorder, side: int) -> None:
    if found := ours(recorder, "rotation", 256, "rotate", side):
        pinned = found["best"] / found["pinned_copy_seconds"]
        recorder.target("rotation, over a pinned copy up and down", pinned, most=1.5)
        recorder.say(f"      {found['best'] / found['copy_seconds']:.3g} times a pageable copy")
        profile(recorder, "rotation", 256, "rotate", side)
        peer(recorder, "CuPy's rotation", "rotate", side)


def time_unet(recorder: Recorder, side: int) -> None:
    write_inputs(recorder, side)
    for precision in ("fp16", "tf32", "fp32"):
        name = f"U-Net in {precision}"
        arguments = ("infer", "unet.onnx", "slide.tif", precision)
        found = ours(recorder, name, 8192, *arguments)
        if found:
            profile(recorder, name, 8192, *arguments)
        other = peer(recorder, f"PyTorch's {name}", "infer", "slide.tif", precision)
        if found and other:
            speed = other["best"] / found["best"]
            recorder.target(f"{name}, over PyTorch", speed, 1.2 if precision == "fp16" else 1)


def time_slide(recorder: Recorder, side: int) -> None:
    write_inputs(recorder, side)
    name = "slide to mask"
    found = ours(recorder, name, 8192, "infer", "unet.onnx", "slide.tif", "fp16", "mask.tif")
    other = peer(recorder, f"PyTorch's {name}", "infer", "slide.tif", "fp16", "peer.tif")
    if found and other:
        recorder.target(f"{name}, over PyTorch", other["best"] / found["best"], 2)
    flags = "--argmax --normalize unit --precision fp16 --device cuda --overwrite"
    words = ("infer", "unet.onnx", "slide.tif", "mask.tif", *flags.split())
    if recorder.run(f"{name} by the command", "tilewise", *words) is not None:
        recorder.say(f"      {recorder.seconds_of(f'{name} by the command'):.3g} s, from its start")


def time_training(recorder: Recorder, side: int) -> None:
    write_inputs(recorder, side)
    (recorder.scratch / "resnet.csv").write_text("image,label\nslide.tif,1\n")
    for precision in ("tf32", "fp32"):
        name = f"ResNet-18 training in {precision}"
        (recorder.scratch / "resnet.toml").write_text(TRAINING.format(precision))
        words = ("train", "resnet.toml", "--device", "cuda", "--overwrite")
        if recorder.run(name, "tilewise", *words) is None:
            continue
        with (recorder.scratch / "resnet-run/steps.csv").open() as file:
            ends = [0.0, *(float(row["seconds"]) for row in csv.DictReader(file))]
        seconds = [later - earlier for earlier, later in pairwise(ends)]
        recorder.results["timings"][name] = {"seconds": seconds}
        recorder.say(f"      {min(seconds):.3g} s for a training step")
        if other := peer(recorder, f"PyTorch's {name}", "train", precision):
            speed = side**2 / min(seconds) / (other["pixels"] / other["best"])
            recorder.target(f"{name}, over PyTorch", speed, 0.6)


def time_cores(recorder: Recorder, side: int) -> None:
    """The U-Net on the CPU, with an eighth of the slide's pixels, or fewer for fewer threads."""
    write_inputs(recorder, side)
    cores = len(os.sched_getaffinity(0))
    rates = {}
    for threads in sorted({1, max(cores // 4, 1), max(cores // 2, 1), cores}):
        rows, columns = max(side * threads // cores // 4, side // 32), side // 2
        name = f"U-Net on {threads} threads"
        flags = f"--crop 0,0,{columns},{rows} --argmax --normalize unit --threads {threads}"
        words = ("infer", "unet.onnx", "slide.tif", "cpu.tif", "--overwrite", *flags.split())
        if recorder.run(name, "tilewise", *words) is None:
            return
        rates[threads] = rows * columns / recorder.seconds_of(name)
        recorder.say(f"      {rates[threads] / 1e6:.3g} million pixels a second")
    recorder.results["timings"]["pixel rates on the CPU"] = rates
    recorder.target(f"efficiency on {cores} threads", rates[cores] / rates[1] / cores, 0.85)
    if other := peer(recorder, "ONNX Runtime's U-Net on the CPU", "on_cpu", "unet.onnx"):
        speed = rates[cores] / (other["pixels"] / other["best"])
        recorder.target(f"U-Net on {cores} threads, over ONNX Runtime", speed, 2)
