"""Runs rows of the benchmark, and saves each as build/bench/ROW.json."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from bench import (
    commands,
    detection,
    features,
    filters,
    formats,
    in_memory,
    objects,
    patches,
    planner,
    plot,
    precision,
    ranks,
    rotate,
    scaling,
    serving,
    small_images,
    training,
    unet,
    volumes,
    zoo,
)
from bench.measure import CORES, MIB, WORK, Result

ROWS: dict[str, Callable[[], Result]] = {
    "rotate": rotate.run,
    "unet": unet.run,
    "zoo": zoo.run,
    **{name: partial(zoo.run_on_image, name, side) for name, side in zoo.SIDES.items()},
    "nnunet3d": zoo.run_in_windows,
    "resnet18": partial(zoo.run_on_image, "resnet18"),
    "small-images": small_images.run,
    "many-cores": scaling.run,
    "unet3d": volumes.run_unet,
    "brainchop": volumes.run_brainchop,
    "components": objects.run_components,
    "watershed": objects.run_watershed,
    "stardist": objects.run_stardist,
    "cellpose": objects.run_cellpose,
    "objects-overhead": objects.run_overhead,
    "detect": detection.run,
    "train-resnet18": training.run_resnet,
    "train-lightstream": training.run_lightstream,
    "train-cosmoflow": training.run_cosmoflow,
    "train-batch-norm": training.run_batch_norm,
    "train-ties": training.run_ties,
    "ranks-scaling": ranks.run_scaling,
    "ranks-memory": ranks.run_memory,
    "ranks-wire": ranks.run_wire,
    "many-slides": ranks.run_batch,
    "serve-lenet": serving.run_lenet,
    "serve-dense": serving.run_dense,
    "serve-resnet18": serving.run_resnet,
    "serve-overload": serving.run_overload,
    "predictions": planner.run_predictions,
    "planning": planner.run_planning,
    "batch-alexnet": lambda: planner.run_micro_batches("alexnet"),
    "batch-resnet18": lambda: planner.run_micro_batches("resnet18"),
    "fast": precision.run_fast,
    "fast-avx2": precision.run_fast_on_avx2,
    "fast-accuracy": precision.run_accuracy,
    "int8": precision.run_int8,
    "array-16000": in_memory.run_16000,
    "array-40000": in_memory.run_40000,
    "array-types": in_memory.run_types,
    "features": features.run,
    "commands": commands.run,
    "filters": filters.run,
    "patches": patches.run,
    "svs": formats.run_svs,
    "tiff": formats.run_tiff,
    "zarr": formats.run_zarr,
    "hdf5": formats.run_hdf5,
}
FORMAT_VERSION = 1


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{CORES} cores of {model[1] if model else os.uname().machine}"


def show(result: Result) -> None:
    for side in result.contenders:
        memory = side.peak_bytes / MIB
        print(f"  {side.name:56}{side.median:8.2f} s{side.rate:9.2f} Mpx/s{memory:7.0f} MiB")
    for check in result.checks:
        bounds = (
            ("at least", check.least),
            ("at most", check.most),
            ("goal", check.goal),
            ("at the roofline", check.at_roofline),
        )
        required = ", ".join(f"{word} {bound:.3g}" for word, bound in bounds if bound is not None)
        verdict = "ok   " if check.passed else "SHORT"
        print(f"  {verdict} {check.name}: {check.value:.3g} ({required or 'reported only'})")


def save(row: str, result: Result) -> None:
    record = {
        "version": FORMAT_VERSION,
        "machine": describe_machine(),
        "contenders": [
            {"name": c.name, "pixels": c.pixels, "seconds": c.seconds, "peak_bytes": c.peak_bytes}
            for c in result.contenders
        ],
        "checks": [asdict(check) | {"passed": check.passed} for check in result.checks],
    }
    (WORK / f"{row}.json").write_text(json.dumps(record, indent=2) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("rows", nargs="*", choices=list(ROWS), help="default: all")
    parser.add_argument("--plot", action="store_true", help="only draw the summary in docs/")
    arguments = parser.parse_args()
    if arguments.plot:
        plot.draw()
        return 0
    WORK.mkdir(parents=True, exist_ok=True)
    passed = True
    for row in arguments.rows or [row for row in ROWS if row not in (*zoo.SIDES, "nnunet3d")]:
        # No row sees the timings that the user, or an earlier row, has measured.
        planner.use_cache("timings", fresh=True)
        print(f"{row}, on {describe_machine()}")
        result = ROWS[row]()
        show(result)
        save(row, result)
        passed = passed and all(check.passed for check in result.checks)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
