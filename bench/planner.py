"""How well the planner predicts, how fast it plans, and what its micro-batches gain."""

import json
import os
import shutil
import statistics
import subprocess
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import MIB, TILEWISE, WORK, Check, Contender, Result, alternate
from bench.peers import image_of
from bench.slide import public_file
from bench.unet import MODEL
from bench.unet_model import write_unet
from bench.volumes import scaled_scan

ROUNDS = 3
WORKSPACE = 8 * MIB
BATCH_PIXELS = 64 * 224 * 224
# Plans that are the same differ by this much between runs.
NOISE = 0.03


def exported(name: str) -> Path:
    from bench.torch_models import export

    export(name, WORK / f"{name}.onnx")
    return WORK / f"{name}.onnx"


def use_cache(name: str, *, fresh: bool = False) -> None:
    os.environ["TILEWISE_CACHE"] = str(WORK / name)
    if fresh:
        shutil.rmtree(WORK / name, ignore_errors=True)


def ask(*words: str | Path) -> Any:
    return json.loads(subprocess.check_output([TILEWISE, *words, "--json"], stderr=subprocess.PIPE))


@dataclass
class Work:
    model: Path
    image: Path
    budgets_mib: tuple[int, ...]
    output: str = "result.npy"
    flags: str = "--normalize unit"

    def words(self, budget_mib: int, *, output: bool = True) -> list[str | Path]:
        files = [self.model, self.image, WORK / self.output][: 2 + output]
        return [*files, *self.flags.split(), "--memory", f"{budget_mib}M"]


def works() -> list[Work]:
    write_unet(MODEL)
    np.save(WORK / "corner.npy", np.load(scaled_scan())[:64, :128, :128])
    brainchop = public_file("models/brainchop_3d/model.onnx")
    slide = public_file("slides/CMU-1-Small-Region.svs")
    nuclei = public_file("models/unet2d_nuclei/weights.onnx")
    turned = "--rotate 30 --step grey --normalize standard --threshold 0.5"
    return [
        Work(exported("resnet18"), image_of(4096), (160, 320, 1024)),
        Work(exported("resnet50"), image_of(2048), (288, 448, 1024)),
        Work(exported("mobilenet_v3_large"), image_of(4096), (128, 320, 1024)),
        Work(MODEL, image_of(1536), (160, 320, 1024)),
        Work(exported("unet3d"), WORK / "corner.npy", (256, 512, 2048), flags="--axes zyxc"),
        Work(brainchop, WORK / "scan.npy", (128, 256, 512), flags="--axes zyxc"),
        Work(nuclei, slide, (64, 128, 512), "result.tif", turned),
    ]


def errors_of(work: Work, budget_mib: int, rounds: int) -> tuple[Contender, float, float]:
    """The runs, and the errors of the predicted time and peak as shares of theirs."""
    plan = ask("plan", *work.words(budget_mib))
    command = [TILEWISE, "infer", *work.words(budget_mib), "--overwrite", "--json"]
    timings = plan["networks"][0]["timings"]
    runs = Contender(f"{work.model.stem}, {budget_mib}M, {timings}", command, 0)
    for _ in range(rounds):
        runs.run()
    time = plan["predicted_seconds"] / runs.median - 1
    peak = plan["predicted_peak_bytes"] / runs.peak_bytes - 1
    print(f"  {runs.name}: {runs.median:.2f} s {time:+.1%}, peak {peak:+.1%}", flush=True)
    return runs, time, peak


def run_predictions() -> Result:
    times: dict[str, list[float]] = {"calibrated": [], "tuned": []}
    peaks, shares, slowdowns = [], [], []
    for work in works():
        use_cache("timings", fresh=True)  # The first plan calibrates.
        for state, errors in times.items():
            for budget in work.budgets_mib:
                if state == "tuned":
                    ask("tune", *work.words(budget, output=False))
                runs, time, peak = errors_of(work, budget, ROUNDS if state == "tuned" else 1)
                errors.append(abs(time))
                peaks.append(abs(peak))
                shares.append(runs.peak_bytes / MIB / budget)
        ladder = np.geomspace(work.budgets_mib[0], 2 * work.budgets_mib[-1], 12).astype(int)
        seconds = [ask("plan", *work.words(budget))["predicted_seconds"] for budget in ladder]
        slowdowns += [later / earlier for earlier, later in pairwise(seconds)]
    return Result(
        [],
        [
            Check("median error of time, tuned", statistics.median(times["tuned"]), most=0.1),
            Check(
                "the same, with no tune",
                statistics.median(times["calibrated"]),
                most=0.15,
                goal=0.05,
            ),
            Check("largest error of time", max(times["tuned"] + times["calibrated"])),
            Check("median error of peak memory", statistics.median(peaks)),
            Check("largest error of peak memory", max(peaks), most=0.1),
            Check("largest peak, over its budget", max(shares), most=1),
            Check("most that more budget slows a plan", round(max(slowdowns), 9), most=1),
        ],
    )


def run_planning() -> Result:
    """The whole command, less one that only reads the model and then refuses the input."""
    work = Work(exported("resnet50"), image_of(8192), ())
    np.save(WORK / "grey.npy", np.zeros((8, 8), np.float32))
    refused = f"! {TILEWISE} plan {work.model} {WORK / 'grey.npy'} 2>/dev/null"
    loading = Contender("reading the model", ["sh", "-c", refused], 0)
    empty, warm = (
        Contender(name, [TILEWISE, "plan", *work.words(1024), "--json"], 0)
        for name in ("calibrated", "tuned")
    )
    use_cache("timings", fresh=True)
    ask("tune")
    alternate([empty], 9)
    ask("tune", *work.words(1024, output=False))
    alternate([loading, warm], 9)
    return Result(
        [loading, empty, warm],
        [
            Check("seconds to plan, tuned", warm.median - loading.median, most=0.2),
            Check("seconds of the whole command, calibrated", empty.median, most=1),
        ],
    )


def run_micro_batches(name: str) -> Result:
    use_cache("timings", fresh=True)
    ask("tune")
    program = TILEWISE.with_name("micro_batches")
    printed = subprocess.check_output([program, exported(name), str(WORKSPACE), "11"])
    seconds: dict[str, list[float]] = json.loads(printed)

    def gain(slow: str, fast: str) -> float:
        return statistics.median(a / b for a, b in zip(seconds[slow], seconds[fast], strict=True))

    return Result(
        [Contender(kind, [], BATCH_PIXELS, seconds=times) for kind, times in seconds.items()],
        [
            Check("gain from micro-batches", gain("undivided", "divided"), least=1 - NOISE),
            Check(
                "the same, with growing workspaces only",
                gain("undivided, growing", "divided, growing"),
                least=1 + NOISE,
            ),
            Check("gain from per-layer steps, over the batch", gain("undivided", "own steps")),
            Check("the same, over the best single step", gain("one step", "own steps")),
        ],
    )
