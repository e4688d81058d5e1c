"""Rotation by 30 degrees from memory to memory, beside OpenCV, libvips, SciPy and PyTorch."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import rooflines
from bench.measure import MIB, WORK, Check, Contender, Result, alternate, speed_check

ROUNDS = 5
# A peer that is this many times slower than the fastest peer in the first round is not run again.
HOPELESS = 3
SHARE_READ = 0.8  # A little under what stays within the frame, of a square or a cube.


@dataclass
class Case:
    label: str
    side: int
    peers: tuple[str, ...]
    required: float
    goal: float
    rank: int = 2
    dtype: str = "uint8"
    interp: str = "linear"

    def record(self, tool: str) -> Path:
        return WORK / f"rotated-by-{tool}.npz"

    def contender(self, tool: str) -> Contender:
        given = [tool, str(self.side), str(self.rank), self.dtype, self.interp]
        command = [sys.executable, "-m", "bench.rotate_array", *given, str(self.record(tool))]
        name = f"{tool}, {self.label}"
        return Contender(name, [*command], self.side**self.rank, prints_seconds=True)

    def run(self) -> Result:
        ours = self.contender("tilewise")
        peers = {tool: self.contender(tool) for tool in self.peers}
        alternate([*peers.values(), ours], 1)
        quickest = min(peer.median for peer in peers.values())
        rivals = [peer for peer in peers.values() if peer.median < HOPELESS * quickest]
        alternate([*rivals, ours], ROUNDS - 1)

        best = max(peers, key=lambda tool: peers[tool].rate)
        mine, theirs = (np.load(self.record(tool)) for tool in ("tilewise", best))
        # The peers' weights are coarser, and their cubic is another one.
        difference = float(np.abs(mine["levels"] - theirs["levels"]).mean())
        pixel_bytes = np.dtype(self.dtype).itemsize * (3 if self.rank == 2 else 1)
        roofline = rooflines.copy_rate(pixel_bytes * (1 + SHARE_READ) / 2)
        name = f"{self.label}: speed, over {best}"
        ratio = speed_check(name, ours, peers[best], self.required, self.goal, roofline)
        return Result(
            [*peers.values(), ours],
            [
                ratio,
                Check(f"{self.label}: mean difference, of 255", difference, most=1.5),
                Check(
                    f"{self.label}: MiB beyond both arrays", int(mine["extra_bytes"]) / MIB, most=64
                ),
            ],
        )


def run_16000() -> Result:
    return Case("16000", 16000, ("opencv", "libvips", "scipy"), 5, 8).run()


def run_40000() -> Result:
    return Case("40000", 40000, ("libvips",), 6, 10).run()


def run_types() -> Result:
    flat = ("opencv", "scipy", "pytorch")
    cases = [
        Case("uint16", 8000, flat, 2, 4, dtype="uint16"),
        Case("float32", 8000, flat, 2, 4, dtype="float32"),
        Case("cubic", 8000, flat, 2, 4, interp="cubic"),
        Case("volume", 512, ("scipy", "pytorch"), 2, 4, rank=3, dtype="float32"),
    ]
    results = [case.run() for case in cases]
    return Result(
        [side for result in results for side in result.contenders],
        [check for result in results for check in result.checks],
    )
