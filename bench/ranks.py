"""Training among MPI ranks of one core each, and a batch of slides."""

import csv
import gzip
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from bench import rooflines
from bench.measure import (
    ROOT,
    TILEWISE,
    WORK,
    Check,
    Contender,
    Result,
    alternate,
    difference,
    speed_check,
)
from bench.planner import exported, use_cache
from bench.slide import mirrored_slide, public_file

MPIRUN = ROOT / ".env" / "build" / "bin" / "mpirun"
LOCAL = "--allow-run-as-root --use-hwthread-cpus --mca pml ob1 --mca btl self,sm --mca osc sm"
RUN = WORK / "ranks"
SIDE = 128
SLIDES = 100
ROUNDS = 5


def among(ranks: int, *words: str | Path) -> list[str | Path]:
    binding = "--bind-to hwthread" if ranks <= 2 else "--oversubscribe --bind-to none"
    launcher = f"{LOCAL} {binding} -n {ranks}".split()
    return [MPIRUN, *launcher, TILEWISE, *words, "--threads", "1", "--json"]


def ask(ranks: int, *words: str | Path) -> Any:
    return json.loads(subprocess.check_output(among(ranks, *words)))


def write_config(settings: str) -> Path:
    config = WORK / "ranks.toml"
    config.write_text(f'output = "{RUN.name}"\n{settings}')
    return config


def cosmoflow(steps: int, cluster: str = "") -> Path:
    volume = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, SIDE, 4), np.uint8)
    np.save(WORK / "cube.npy", volume)
    (WORK / "cube.csv").write_text("image,target_a,target_b,target_c,target_d\ncube.npy,0,0,0,0")
    data = '[data]\ntrain = "cube.csv"\nnormalize = "unit"'
    return write_config(
        f'epochs = {steps}\n[model]\nname = "cosmoflow"\n{data}\n[cluster]\n{cluster}'
    )


def step_times(run: Path = RUN) -> list[float]:
    """From the log, less the first step, which plans."""
    with (run / "steps.csv").open() as file:
        return [float(x) for x in np.diff([float(row["seconds"]) for row in csv.DictReader(file)])]


def steps_side_by_side(config: Path) -> list[float]:
    """The slower of two separate runs at each step, which is what the machine allows two ranks."""
    twin = WORK / "twin.toml"
    twin.write_text(config.read_text().replace(RUN.name, twin.stem))
    flags = ["--overwrite", "--quiet", "--threads", "1"]
    with subprocess.Popen([TILEWISE, "train", twin, *flags]):
        subprocess.run([TILEWISE, "train", config, *flags], check=True)
    return list(map(max, step_times(), step_times(WORK / twin.stem)))


def run_scaling() -> Result:
    use_cache("timings", fresh=True)
    ask(2, "tune")
    config = cosmoflow(12)
    steps: dict[int, list[float]] = {1: [], 2: []}
    apart: list[float] = []
    for _ in range(ROUNDS):
        apart += steps_side_by_side(config)
        for ranks, times in steps.items():
            ask(ranks, "train", config, "--overwrite")
            times += step_times()
    one, two = (Contender(f"on {ranks}", [], SIDE**3, seconds=steps[ranks]) for ranks in steps)
    two_runs_rate = 2 * SIDE**3 / statistics.median(apart) / 1e6
    checks = [
        speed_check("speed of 2 ranks, over 1", two, one, 1.7, 1.9, two_runs_rate),
        Check("the same for the fastest steps", min(one.seconds) / min(two.seconds)),
    ]
    for ranks, side in enumerate((one, two), 1):
        predicted = ask(1, "plan", config, "--ranks", str(ranks))["step_seconds"]
        error = abs(predicted / side.median - 1)
        checks += [
            Check(f"error of the predicted step {side.name}", error, most=0.15, goal=0.05),
            Check("the same for the fastest step", predicted / min(side.seconds) - 1),
        ]
    return Result([one, two], checks)


def run_memory() -> Result:
    config = cosmoflow(1, 'halos = "exchange"')
    one, four = (ask(ranks, "train", config, "--overwrite") for ranks in (1, 4))
    share = max(four["activation_bytes"]) / one["activation_bytes"][0]
    whole = four["peak_bytes"] / one["peak_bytes"]
    return Result(
        [],
        [
            Check("activation memory on 4 ranks, over 1", share, most=0.35, goal=0.28),
            Check("the same for the whole process", whole),
        ],
    )


def run_wire() -> Result:
    """MNIST's test set, of which a fifth is held out."""
    for kind, header, shape in [("images-idx3", 16, (-1, 28, 28)), ("labels-idx1", 8, (-1,))]:
        content = gzip.decompress(public_file(f"tonic/digits/t10k-{kind}-ubyte.gz").read_bytes())
        np.save(WORK / kind, np.frombuffer(content, np.uint8, offset=header).reshape(shape))

    def train(wire: str, seed: int) -> Any:
        config = write_config(
            f'seed = {seed}\nepochs = 6\nbatch_size = 64\n[model]\nname = "lenet"\n'
            '[data]\ntrain = "images-idx3.npy"\ntrain_targets = "labels-idx1.npy"\n'
            'validation_share = 0.2\nnormalize = "unit"\n'
            f'[optimizer]\nlearning_rate = 0.003\ndecay = "cosine"\n[cluster]\nwire = "{wire}"'
        )
        return ask(2, "train", config, "--overwrite", "--grid", "2x1x1x1")

    runs = [[train(wire, seed) for seed in range(3)] for wire in ("fp32", "fp8")]
    full, small = (
        statistics.mean(100 * run["validation"]["accuracy"] for run in own) for own in runs
    )
    sent = [sum(own[0]["gradient_bytes_sent"]) for own in runs]
    return Result(
        [],
        [
            Check("bytes sent in fp8, over fp32", sent[1] / sent[0], most=0.255),
            Check("accuracy in fp32, per cent", full),
            Check("points gained in fp8", small - full, -0.5, 0.5),
        ],
    )


def run_batch() -> Result:
    slides, ours_to, theirs_to = (WORK / name for name in ("slides", "features", "peer-features"))
    for folder in (slides, theirs_to):
        folder.mkdir(exist_ok=True)
    sides = np.random.default_rng(0).choice([768, 1024, 1280, 1536], SLIDES)
    for i, side in enumerate(sides):
        shutil.copy(mirrored_slide(int(side), "svs"), slides / f"{i}.svs")
    model, pixels = exported("resnet18"), int((sides**2).sum())
    peer: list[str | Path] = [sys.executable, "-m", "bench.slide_loop", model, slides, theirs_to]
    theirs = Contender("OpenSlide and ONNX Runtime", peer, pixels, prints_seconds=True)
    words: list[str | Path] = [TILEWISE, "batch", "infer", model, slides, ours_to / "{name}.npy"]
    ours = Contender(
        "tilewise", [*words, "--normalize", "unit", "--memory", "1G", "--quiet"], pixels
    )
    for _ in range(3):
        shutil.rmtree(ours_to, ignore_errors=True)
        alternate([theirs, ours], 1)
    error = max(
        difference(np.load(ours_to / path.name), np.load(path)) for path in theirs_to.iterdir()
    )
    return Result(
        [theirs, ours],
        [
            speed_check(
                "speed, over the loop's", ours, theirs, 1.6, 2.5, rooflines.network_rate(model)
            ),
            Check("largest difference from the loop", error, most=1e-4),
            Check("peak memory, GiB", ours.peak_bytes / 2**30, most=1),
        ],
    )
