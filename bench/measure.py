"""Runs commands in alternation, and records their time and peak memory."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
TILEWISE = ROOT / "build" / "bin" / "tilewise"
WORK = ROOT / "build" / "bench"
MIB = 2**20
CORES = len(os.sched_getaffinity(0))

# A child's peak memory counts what its parent held when it forked, so a small, fresh Python starts
# each command and reports on it.
LAUNCHER = """
import json, os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(json.dumps([time.perf_counter() - start, usage.ru_maxrss * 1024]))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Contender:
    """One side of a comparison."""

    name: str
    command: list[str | Path]
    pixels: int
    prints_seconds: bool = False
    """It prints its own time, so that its start-up does not count against it."""
    timer: Callable[[], float] | None = None
    """Tells the time from what the command left behind."""
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def run(self) -> None:
        done = subprocess.run(
            [sys.executable, "-S", "-c", LAUNCHER, *self.command],
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            cwd=ROOT,
        )
        lines = done.stdout.splitlines()
        seconds, peak_bytes = json.loads(lines[-1])
        if self.prints_seconds:
            seconds = float(lines[-2])
        self.seconds.append(self.timer() if self.timer else seconds)
        self.peak_bytes = max(self.peak_bytes, peak_bytes)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def rate(self) -> float:
        """Millions of pixels a second."""
        return self.pixels / self.median / 1e6


@dataclass
class Check:
    """A measured figure, and the range that it must lie in."""

    name: str
    value: float
    least: float | None = None
    most: float | None = None
    goal: float | None = None
    at_roofline: float | None = None
    """What a ratio of speeds would be if tilewise took only the roofline's time."""

    @property
    def passed(self) -> bool:
        above = self.least is None or self.value >= self.least
        return above and (self.most is None or self.value <= self.most)


@dataclass
class Result:
    contenders: list[Contender]
    checks: list[Check]


def speed_check(
    name: str, ours: Contender, peer: Contender, least: float, goal: float, roofline_rate: float
) -> Check:
    return Check(
        name, ours.rate / peer.rate, least, goal=goal, at_roofline=roofline_rate / peer.rate
    )


def alternate(contenders: list[Contender], rounds: int) -> None:
    """Takes turns, so that a slow spell of the machine falls on all sides."""
    for _ in range(rounds):
        for contender in contenders:
            contender.run()
            number, seconds = len(contender.seconds), contender.seconds[-1]
            print(f"  round {number}: {contender.name}, {seconds:.2f} s", flush=True)


def difference(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest, as a share of the largest expected magnitude."""
    return float(abs(actual - expected).max() / abs(expected).max())


def scaling_checks(whole: Contender, tenth: Contender, budget_mib: int) -> list[Check]:
    return [
        Check("peak memory, MiB", whole.peak_bytes / MIB, most=budget_mib),
        Check("peak memory on a tenth of the pixels, MiB", tenth.peak_bytes / MIB, most=budget_mib),
        Check("time per pixel, over that on a tenth", tenth.rate / whole.rate, 0.85, 1.15),
    ]
