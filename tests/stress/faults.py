"""Runs one command many times, with one call going wrong each time. See faults.cpp."""

import functools
import itertools
import os
import re
import select
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ALLOCATION, ALLOCATION_AND_RETRY, ARMED, THREAD, WRITE, KILL = "aAntwk"
TALLY = np.dtype(
    [
        ("armed", "i4"),
        ("process", "i4"),
        ("last_way", "i4"),
        ("ways", "i4", 1 << 18),
        ("calls", "i8"),
    ],
    align=True,
)
# These do not survive an exception from their allocations, and need the program's reserve.
NOT_EXCEPTION_SAFE = ("basic_json", "protobuf", "write_onnx", "directory_ite", "recursive_dir")
FRAME = re.compile(r"(.*)\((\w*)\+(\w+)\)")


@dataclass
class Outcome:
    status: int
    calls: int
    novel: list[int]
    errors: list[str]


@functools.cache
def name_of(file, symbol, offset):
    if not symbol and Path(file).name == "tilewise":
        found = subprocess.check_output(["addr2line", "-Cfe", file, offset], text=True)
        symbol = re.split("[(<\n]", found.replace("(anonymous", ""))[0].split("::")[-1]
    return symbol[:40] or Path(file).name


class Faults:
    def __init__(self, program, command, logs):
        self.logs = logs
        self.tally = np.memmap(logs / "tally", TALLY, "w+", shape=1)[0]
        library = Path(program.path).parent.parent / "tests" / "libfaults.so"
        environment = os.environ | {
            "LD_PRELOAD": str(library.resolve(strict=True)),
            "TILEWISE_FAULT_LOGS": str(logs),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
        self.process = subprocess.Popen(program.command(command), env=environment, **pipes)

    def run(self, kind, number=0):
        """Calls count from 1, so the default spoils none."""
        self.start(kind, number)
        return self.outcome()

    def start(self, kind, number=0):
        print(kind, number, file=self.process.stdin)

    def has_ended(self):
        return bool(select.select([self.process.stdout], [], [], 0)[0])

    def outcome(self):
        status, calls, *novel = map(int, self.process.stdout.readline().split())
        lines = (self.logs / "errors").read_text(errors="replace").splitlines()
        return Outcome(
            status, calls, sorted(novel), [line for line in lines if ": warning: " not in line]
        )

    def way(self):
        """The functions that led to the call which went wrong last, from the innermost."""
        frames = FRAME.findall((self.logs / "way").read_text())
        names = [name_of(*frame) for frame in frames if "libfaults" not in frame[0]]
        return " < ".join(name for name, _ in itertools.groupby(names))

    def close(self):
        self.process.communicate()
