"""Training steps, beside PyTorch on whole arrays and lightstream."""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import rooflines
from bench.measure import MIB, TILEWISE, WORK, Check, Contender, Result, alternate, speed_check
from bench.peers import image_of

BUDGET_MIB = 1024
PEER_SIDES = (256, 512, 1024, 2048)
LAYOUTS = ("contiguous", "channels_last")
LIGHTSTREAM_TILE = 3072  # Large, so that little of its work is overlap.
RUN = WORK / "training"
TRAINED = RUN / "model.onnx"
RESNET = 'file = "classifier.onnx"\nbatch_norm = "{}"'
MEANS = "optimizer.mean."
PROMISED_ERROR = 1e-2

Gradients = dict[str, NDArray[Any]]


def pixels_of(image: Path) -> int:
    return int(np.prod(np.load(image, mmap_mode="r").shape[:-1]))


def last_step_seconds() -> float:
    """From the log. A first step includes planning, and the first checkpoint."""
    with (RUN / "steps.csv").open() as file:
        ends = [0.0, *(float(row["seconds"]) for row in csv.DictReader(file))]
    return ends[-1] - ends[-2]


def trainer(name: str, model: str, image: Path, budget_mib: int, steps: int = 1) -> Contender:
    stem = name.replace(" ", "-")
    columns = "target_a,target_b,target_c,target_d\n{},0,0,0,0" if steps > 1 else "label\n{},1"
    (WORK / f"{stem}.csv").write_text("image," + columns.format(image.name))
    config = WORK / f"{stem}.toml"
    config.write_text(
        f'output = "{RUN.name}"\nepochs = {steps}\n[model]\n{model}\n'
        f'[data]\ntrain = "{stem}.csv"\nnormalize = "unit"\n'
    )
    options = f"--memory {budget_mib}M --overwrite --quiet".split()
    command: list[str | Path] = [TILEWISE, "train", config, *options]
    return Contender(name, command, pixels_of(image), timer=last_step_seconds)


def peer(name: str, image: Path, *arguments: str | Path) -> Contender:
    command = [sys.executable, "-m", "bench.training_peers", *arguments]
    return Contender(name, command, pixels_of(image), prints_seconds=True)


def best_pytorch(model: str, images: list[Path], seconds: int) -> Contender:
    def on(image: Path, layout: str, least: int) -> Contender:
        name = f"PyTorch, {np.load(image, mmap_mode='r').shape[0]}, {layout}"
        return peer(name, image, "whole", model, image, layout, str(least))

    trials = {(image, layout): on(image, layout, 1) for image in images for layout in LAYOUTS}
    alternate(list(trials.values()), 1)
    return on(*max(trials, key=lambda key: trials[key].rate), seconds)


def our_gradients(image: Path, batch_norm: str) -> Gradients:
    """Adam's first mean is a tenth of the gradient. This budget forces strips on a large image."""
    trainer("check", RESNET.format(batch_norm), image, 512).run()
    content = (RUN / "checkpoint.safetensors").read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8:end]), memoryview(content)[end:]
    return {
        key.removeprefix(MEANS): 10 * np.frombuffer(data[slice(*entry["data_offsets"])], "<f4")
        for key, entry in header.items()
        if key.startswith(MEANS)
    }


def worst_errors(image: Path, batch_norm: str) -> tuple[float, float]:
    """Ours, and that of PyTorch in float32, against PyTorch in float64."""
    from bench.torch_models import classifier_gradients

    pixels, trains = np.load(image) / 255, batch_norm == "train"
    expected = classifier_gradients(pixels, trains)
    norms = {name: float(np.linalg.norm(wanted)) for name, wanted in expected.items()}
    floor = max(norms.values()) / 1000

    def worst(found: Gradients) -> float:
        return max(
            float(np.linalg.norm(found[name].ravel() - wanted.ravel())) / max(norms[name], floor)
            for name, wanted in expected.items()
        )

    single = classifier_gradients(pixels.astype(np.float32), trains)
    return worst(our_gradients(image, batch_norm)), worst(single)


def gradient_checks(side: int, batch_norm: str) -> list[Check]:
    ours, single = worst_errors(image_of(side), batch_norm)
    return [
        Check("worst gradient error against PyTorch in float64", ours, most=PROMISED_ERROR),
        Check("the same for PyTorch in float32", single),
    ]


def export_classifier() -> None:
    from bench.torch_models import classifier, export_module

    export_module(classifier(), (1, 3, 224, 224), WORK / "classifier.onnx", folds=False)


def within_budget(ours: Contender) -> Check:
    return Check(f"peak memory of {ours.name}, MiB", ours.peak_bytes / MIB, most=BUDGET_MIB)


def run_resnet() -> Result:
    export_classifier()
    exact = gradient_checks(1536, "frozen")
    whole = best_pytorch("resnet18", [image_of(side) for side in PEER_SIDES], 20)
    ours = trainer("tilewise", RESNET.format("frozen"), image_of(16384), BUDGET_MIB)
    alternate([whole, ours], 1)
    ratio = speed_check(
        "pixel rate, over PyTorch's", ours, whole, 2, 3, rooflines.training_rate(TRAINED)
    )
    return Result([whole, ours], [ratio, *exact, within_budget(ours)])


def run_lightstream() -> Result:
    """Our budget is what lightstream's process took."""
    export_classifier()
    image = image_of(8192)
    theirs = peer("lightstream", image, "lightstream", image, str(LIGHTSTREAM_TILE))
    alternate([theirs], 1)
    mib = theirs.peak_bytes // MIB
    ours = trainer(f"tilewise at {mib}M", RESNET.format("frozen"), image, mib)
    wrapped = peer("Streamed at 768M", image, "streamed", image, "768M")
    alternate([ours, wrapped], 1)
    checks, roofline = [], rooflines.training_rate(TRAINED)
    for side in (ours, wrapped):
        ratio = speed_check(f"speed of {side.name}, over theirs", side, theirs, 2, 3, roofline)
        checks += [
            ratio,
            Check("its peak memory, over theirs", side.peak_bytes / theirs.peak_bytes, most=1),
        ]
    return Result([theirs, ours, wrapped], checks)


def run_cosmoflow() -> Result:
    volume = WORK / "universe.npy"
    np.save(volume, np.random.default_rng(0).integers(0, 256, (256, 256, 256, 4), np.uint8))
    whole = best_pytorch("cosmoflow", [volume], 5)
    ours = trainer("tilewise", 'name = "cosmoflow"', volume, BUDGET_MIB, steps=2)
    alternate([whole, ours], 3)
    roofline = rooflines.training_rate(TRAINED, (256,) * 3)
    ratio = speed_check("speed, over PyTorch's", ours, whole, 1, 1.5, roofline)
    return Result([whole, ours], [ratio, within_budget(ours)])


def run_batch_norm() -> Result:
    export_classifier()
    exact = gradient_checks(1024, "train")
    image = image_of(4096)
    frozen, live = (
        trainer(f"tilewise {mode}", RESNET.format(mode), image, BUDGET_MIB)
        for mode in ("frozen", "train")
    )
    alternate([frozen, live], 1)
    ratio = Check("time in training mode, over frozen", live.median / frozen.median)
    return Result([frozen, live], [ratio, *exact, within_budget(live)])


def run_ties() -> Result:
    """How far rounding moves a gradient through norms in training mode, over many images."""
    crops, side, whole = 32, 448, np.load(image_of(2048))
    export_classifier()
    crop, errors = WORK / "crop.npy", []
    for y, x in np.random.default_rng(0).integers(0, len(whole) - side, (crops, 2)):
        np.save(crop, whole[y : y + side, x : x + side])
        errors.append(worst_errors(crop, "train"))
    checks = []
    for name, own in zip(("tilewise", "PyTorch in float32"), np.transpose(errors), strict=True):
        checks += [
            Check(f"median error of {name}", float(np.median(own))),
            Check("its largest", float(own.max())),
            Check(f"its count past {PROMISED_ERROR}, of {crops}", int(sum(own > PROMISED_ERROR))),
        ]
    return Result([], checks)
