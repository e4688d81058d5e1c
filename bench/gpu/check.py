"""The GPU check: compares a GPU with the CPU, and times it beside PyTorch and CuPy.

Each test and timing is a process of its own, so one that fails, crashes or hangs costs no other.
The check fails for wrong results, and never for slow ones.
"""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.gpu import timings
from bench.gpu.commands import check_commands
from bench.gpu.recorder import PACK, Recorder

TESTS_AT_ONCE = 8


def run_tests(recorder: Recorder) -> None:
    suite, names = "", []
    listed = recorder.run("list of tests", "gpu_check", "--gtest_list_tests") or ""
    for line in listed.splitlines():
        name = line.split("#")[0].strip()
        if not line.startswith(" "):
            suite = name
        elif name:
            names.append(suite + name)
    with ThreadPoolExecutor(TESTS_AT_ONCE) as pool:
        list(
            pool.map(lambda name: recorder.run(name, "gpu_check", f"--gtest_filter={name}"), names)
        )


def main() -> int:
    parts: dict[str, Callable[[Recorder], None]] = {
        "tests": run_tests,
        "commands": check_commands,
        "rotation": lambda recorder: timings.time_rotation(recorder, given.rotated),
        "unet": lambda recorder: timings.time_unet(recorder, given.segmented),
        "slide": lambda recorder: timings.time_slide(recorder, given.segmented),
        "training": lambda recorder: timings.time_training(recorder, given.segmented),
        "cores": lambda recorder: timings.time_cores(recorder, given.segmented),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rotated", type=int, nargs="?", default=40000, help="a side; 0 skips it")
    parser.add_argument("segmented", type=int, nargs="?", default=16384, help="likewise")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="run these parts")
    parser.add_argument("--quick", action="store_true", help="time nothing")
    parser.add_argument("--out", type=Path, default=PACK, help="the folder for the results")
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each process")
    given = parser.parse_args()
    sides = dict.fromkeys(("unet", "slide", "training", "cores"), given.segmented)
    sides["rotation"] = given.rotated
    with tempfile.TemporaryDirectory() as scratch:
        recorder = Recorder(given.out, Path(scratch), given.timeout)
        for name in given.only:
            if name in sides and (given.quick or sides[name] == 0):
                continue
            try:
                parts[name](recorder)
            except (ImportError, LookupError, OSError, TypeError, ValueError) as error:
                recorder.fail(name, repr(error))
    failed = recorder.results["failed"]
    recorder.results["finished"] = True
    recorder.say(f"{len(failed)} failed. The results are in {given.out}.")
    return int(bool(failed))
