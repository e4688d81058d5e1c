"""Runs the check's processes, and keeps its folder of results up to date."""

import json
import lzma
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PACK = Path(__file__).absolute().parents[2]
PYTHON = sys.executable


def nvidia_wheels() -> list[str]:
    """The folders of NVIDIA's libraries, where pip installed them."""
    roots = [Path(folder, "nvidia") for folder in sys.path]
    return [str(folder) for root in roots for folder in sorted(root.glob("*/lib"))]


class Recorder:
    """Several threads may use it at once. Processes run in the scratch folder."""

    def __init__(self, folder: Path, scratch: Path, timeout: float) -> None:
        self.folder, self.scratch, self.timeout = folder.absolute(), scratch, timeout
        self.results: dict[str, Any] = {"version": 2, "finished": False, "failed": []}
        self.results |= {"processes": {}, "timings": {}, "targets": {}}
        self.lock = threading.RLock()
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        (folder / "summary.txt").write_text("")
        self.save()

    def save(self) -> None:
        with self.lock:
            partial = self.folder / "gpu.json.partial"
            partial.write_text(json.dumps(self.results, indent=1) + "\n")
            partial.replace(self.folder / "gpu.json")

    def say(self, line: str) -> None:
        with self.lock, (self.folder / "summary.txt").open("a") as summary:
            self.save()
            print(line, file=summary)
            print(line, flush=True)

    def fail(self, name: str, why: str) -> None:
        with self.lock:
            self.results["failed"].append(name)
            self.say(f"FAIL  {name}: {why}")

    def target(self, name: str, value: float, least: float = 0, most: float | None = None) -> None:
        met = least <= value and (most is None or value <= most)
        self.results["targets"][name] = {"value": value, "least": least, "most": most, "met": met}
        bound = f"at least {least:g}" if most is None else f"at most {most:g}"
        self.say(f"{'ok   ' if met else 'SHORT'} {name}: {value:.3g} ({bound})")

    def start(
        self, name: str, program: str, *arguments: object, env: Mapping[str, str] = {}
    ) -> subprocess.Popen[bytes]:
        """`program` is one of the pack's, or `PYTHON` for a peer."""
        folders = [os.environ.get("LD_LIBRARY_PATH"), str(PACK / "lib"), *nvidia_wheels()]
        ours = {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
            "TILEWISE_CACHE": tempfile.mkdtemp(dir=self.scratch),
        }
        modules = os.pathsep.join(filter(None, [str(PACK), os.environ.get("PYTHONPATH")]))
        own = {"PYTHONPATH": modules} if program == PYTHON else ours
        with self.log(name, "out").open("w") as stdout, self.log(name, "err").open("w") as stderr:
            return subprocess.Popen(
                [self.find(program), *map(str, arguments)],
                cwd=self.scratch,
                env=os.environ | own | dict(env),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    def run(
        self, name: str, program: str, *arguments: object, env: Mapping[str, str] = {}
    ) -> str | None:
        """Returns the standard output, or None after a failure. That of a peer is not ours."""
        self.find(program)
        begun = time.perf_counter()
        with self.start(name, program, *arguments, env=env) as process:
            try:
                status = process.wait(self.timeout)
                outcome = f"signal {-status}" if status < 0 else f"status {status}"
            except subprocess.TimeoutExpired:
                process.kill()
                status, outcome = 1, f"no end after {self.timeout:g} s"
        with self.lock:
            seconds = time.perf_counter() - begun
            self.results["processes"][name] = {"outcome": outcome, "seconds": seconds}
        if status == 0:
            self.say(f"ok    {name}")
            return self.log(name, "out").read_text(errors="replace")
        if program == PYTHON:
            self.say(f"      {name} did not run: {outcome}")
        else:
            self.fail(name, f"{outcome}; see {self.log(name, '*')}")
        return None

    def seconds_of(self, name: str) -> float:
        return float(self.results["processes"][name]["seconds"])

    def log(self, name: str, extension: str) -> Path:
        stem = "-".join(name.replace("/", " ").replace(",", "").split())
        return self.folder / "logs" / f"{stem}.{extension}"

    def find(self, program: str) -> Path:
        """The pack holds its own programs compressed."""
        packed, unpacked = PACK / f"{program}.xz", self.scratch / program
        if not packed.exists():
            return PACK / program
        with self.lock:
            if not unpacked.exists():
                unpacked.write_bytes(lzma.decompress(packed.read_bytes()))
                unpacked.chmod(0o700)
        return unpacked
