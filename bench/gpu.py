"""The GPU check: compares a GPU with the CPU, and times it beside any CuPy and PyTorch.

It stands alone, and runs the programs in its own folder. Each step is a process of its own, so one
that fails, crashes or hangs costs no other. It fails for wrong results, and never for slow ones.
"""

import argparse
import contextlib
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).absolute().parent
MIB = 2**20
ROUNDS = 3
WIDTHS = (32, 64, 128, 256, 512)


class Recorder:
    """Runs steps, and keeps the folder of results up to date after each."""

    def __init__(self, folder: Path, scratch: Path, timeout: float) -> None:
        self.folder, self.scratch, self.timeout = folder, scratch, timeout
        self.results: dict[str, Any] = {"finished": False, "steps": {}, "failed": [], "targets": {}}
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        (folder / "summary.txt").write_text("")
        self.save()

    def save(self) -> None:
        partial = self.folder / "gpu.json.partial"
        partial.write_text(json.dumps(self.results, indent=1) + "\n")
        partial.replace(self.folder / "gpu.json")

    def say(self, line: str) -> None:
        self.save()
        with (self.folder / "summary.txt").open("a") as summary:
            print(line, file=summary)
        print(line, flush=True)

    def fail(self, name: str, why: str) -> None:
        self.results["failed"].append(name)
        self.say(f"FAIL  {name}: {why}")

    def run(self, name: str, program: str, *arguments: str, is_peer: bool = False) -> str | None:
        """Returns the standard output, or None if the step has failed, which a peer may."""
        log = self.folder / "logs" / name.replace("/", "-").replace(" ", "-")
        out, err = Path(f"{log}.out"), Path(f"{log}.err")
        start = time.perf_counter()
        with out.open("w") as stdout, err.open("w") as stderr:
            try:
                status = subprocess.call(
                    [program if is_peer else self.find(program), *arguments],
                    env=None if is_peer else self.environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    timeout=self.timeout,
                )
                outcome = f"signal {-status}" if status < 0 else f"status {status}"
            except subprocess.TimeoutExpired:
                status, outcome = 1, f"no end after {self.timeout:g} s"
            except OSError as error:
                status, outcome = 1, str(error)
        self.results["steps"][name] = {"outcome": outcome, "seconds": time.perf_counter() - start}
        if status == 0:
            self.say(f"ok    {name}")
            return out.read_text(errors="replace")
        if is_peer:
            self.say(f"      {name}: {outcome}")
        else:
            self.fail(name, f"{outcome}; see {log}.*")
        return None

    def find(self, program: str) -> Path:
        """The pack may hold it gzipped."""
        packed, unpacked = HERE / f"{program}.gz", self.scratch / program
        if (HERE / program).exists() or not packed.exists():
            return HERE / program
        if not unpacked.exists():
            unpacked.write_bytes(gzip.decompress(packed.read_bytes()))
            unpacked.chmod(0o700)
        return unpacked

    def environment(self) -> dict[str, str]:
        folders = [os.environ.get("LD_LIBRARY_PATH"), str(HERE / "lib"), *nvidia_wheels()]
        path = os.pathsep.join(filter(None, folders))
        timings = tempfile.mkdtemp(dir=self.scratch)
        return os.environ | {"LD_LIBRARY_PATH": path, "TILEWISE_CACHE": timings}

    def target(self, name: str, value: float, most: float) -> None:
        self.results["targets"][name] = {"value": value, "most": most, "met": value <= most}
        self.say(
            f"{'ok   ' if value <= most else 'SHORT'} {name}: {value:.3g} (at most {most:.4g})"
        )

    def budget(self, name: str, found: dict[str, Any], most_mib: int) -> None:
        if (mib := found["device_peak_bytes"] / MIB) > most_mib:
            self.fail(f"{name}'s device memory", f"{mib:.0f} MiB of {most_mib}")

    def peer(self, function: str, *arguments: int) -> float | None:
        """Calls a function of this file."""
        call = f"print(runpy.run_path({__file__!r})[{function!r}](*{arguments}) or 0)"
        words = self.run(function, sys.executable, "-c", f"import runpy; {call}", is_peer=True)
        self.results[function] = value = (float(words.split()[-1]) if words else 0) or None
        return value


def least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def nvidia_wheels() -> list[str]:
    """The folders of NVIDIA's libraries, where pip installed them."""
    roots = [Path(folder, "nvidia") for folder in sys.path]
    return [str(folder) for root in roots for folder in sorted(root.glob("*/lib"))]


def cupy_rotation_seconds(side: int) -> float | None:
    """From host memory to host memory, with both whole images on the GPU."""
    try:
        import cupy
        import numpy as np
        from cupyx.scipy import ndimage
    except ImportError:
        return None
    image = np.ones((side, side, 3), np.uint8)

    def rotate() -> None:
        ndimage.rotate(cupy.asarray(image), 30, reshape=False, order=1).get(out=image)

    try:
        return least_seconds(rotate)
    except (MemoryError, RuntimeError):
        return None
    finally:
        cupy.get_default_memory_pool().free_all_blocks()


def pytorch_unet(torch: Any) -> Callable[[Any], Any]:
    """As gpu_speed has it."""
    nn = torch.nn

    def pair(ins: int, width: int) -> Any:
        layers = [nn.Conv2d(count, width, 3, padding=1) for count in (ins, width)]
        return nn.Sequential(layers[0], nn.ReLU(True), layers[1], nn.ReLU(True)).cuda()

    down = [pair(ins, width) for ins, width in zip((3, *WIDTHS), WIDTHS, strict=False)]
    up = [(nn.ConvTranspose2d(2 * w, w, 2, 2).cuda(), pair(2 * w, w)) for w in WIDTHS[:-1]]
    head = nn.Conv2d(WIDTHS[0], 2, 1).cuda()

    def level(x: Any, depth: int) -> Any:
        x = down[depth](x)
        if depth == len(up):
            return x
        high = up[depth][0](level(nn.functional.max_pool2d(x, 2), depth + 1))
        return up[depth][1](torch.cat([x, high], 1))

    return lambda image: head(level(image, 0))


def pytorch_pixel_rate() -> float | None:
    """On images that are on the GPU already, at the best of the sizes that fit."""
    try:
        import torch
    except ImportError:
        return None
    if not torch.cuda.is_available():
        return None
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    rates = []

    def rate_at(network: Callable[[Any], Any], side: int) -> float:
        image = torch.rand(1, 3, side, side, device="cuda")
        return side**2 / least_seconds(lambda: (network(image), torch.cuda.synchronize()))

    with torch.no_grad(), contextlib.suppress(RuntimeError):
        network = pytorch_unet(torch)
        for side in (512, 1024, 2048, 4096):
            rates.append(rate_at(network, side))
    return max(rates, default=None)


def run_tests(recorder: Recorder) -> None:
    suite = ""
    for line in (
        recorder.run("list of tests", "gpu_check", "--gtest_list_tests") or ""
    ).splitlines():
        name = line.split("#")[0].strip()
        if not line.startswith(" "):
            suite = name
        elif name:
            recorder.run(suite + name, "gpu_check", f"--gtest_filter={suite}{name}")


def run_program(recorder: Recorder) -> None:
    """A rotation gives the same bits on both devices."""
    side = 600
    image = recorder.scratch / "noise.ppm"
    image.write_bytes(f"P6 {side} {side} 255\n".encode() + random.Random(0).randbytes(3 * side**2))
    outputs = [recorder.scratch / f"{device}.npy" for device in ("cpu", "cuda")]
    for output in outputs:
        flags = ("--rotate", "30", "--device", output.stem, "--json")
        name = f"tilewise on {output.stem}"
        if recorder.run(name, "tilewise", "transform", str(image), str(output), *flags) is None:
            return
    if outputs[0].read_bytes() != outputs[1].read_bytes():
        recorder.fail("tilewise", "its rotations differ between the devices")


def measure(recorder: Recorder, name: str, rotated: int, segmented: int) -> Any:
    report = recorder.run(name, "gpu_speed", str(rotated), str(segmented))
    if report is None:
        return None
    found = json.loads(report)
    recorder.results |= {key: found[key] for key in ("gpu", "context_bytes", name)}
    recorder.say(f"{found['gpu']}, whose context takes {found['context_bytes'] / MIB:.0f} MiB")
    return found[name]


def time_rotation(recorder: Recorder, side: int) -> None:
    if not side or not (found := measure(recorder, "rotation", side, 0)):
        return
    seconds = found["seconds"]
    pinned = seconds / found["pinned_copy_seconds"]
    recorder.say(f"Rotation: {seconds:.3g} s, or {pinned:.3g} times a copy of pinned memory")
    recorder.target("rotation, over a copy up and down", seconds / found["copy_seconds"], 1.5)
    recorder.budget("rotation", found, 256)


def time_unet(recorder: Recorder, side: int) -> None:
    if not side or not (found := measure(recorder, "unet", 0, side)):
        return
    recorder.say(f"U-Net: {side**2 / found['seconds'] / 1e6:.3g} million pixels a second")
    recorder.budget("U-Net", found, 2048)
    if activity := found["activity"]:
        idle = activity["idle_seconds"] / activity["seconds"]
        recorder.say(f"      no layer runs for {idle:.1%} of the time")
        recorder.target("gaps of over 10 us between layers", activity["gaps"], 0)


def time_peers(recorder: Recorder) -> None:
    if unet := recorder.results.get("unet"):
        rate = recorder.peer("pytorch_pixel_rate")
        recorder.say(
            f"PyTorch: {f'{rate / 1e6:.3g} million pixels a second' if rate else 'not run'}"
        )
        if rate:
            ours = unet["side"] ** 2 / unet["seconds"]
            recorder.target("time for a pixel, over PyTorch's", rate / ours, 1 / 0.9)
    if rotation := recorder.results.get("rotation"):
        seconds = recorder.peer("cupy_rotation_seconds", rotation["side"])
        recorder.say(f"CuPy: {f'{seconds:.3g} s' if seconds else 'not run'}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rotated", type=int, nargs="?", default=40000, help="a side; 0 skips it")
    parser.add_argument("segmented", type=int, nargs="?", default=16384, help="likewise")
    parser.add_argument("--out", type=Path, default=HERE, help="the folder for the results")
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each step")
    given = parser.parse_args()
    parts: dict[str, Callable[[Recorder], None]] = {
        "program": run_program,
        "tests": run_tests,
        "rotation": lambda recorder: time_rotation(recorder, given.rotated),
        "unet": lambda recorder: time_unet(recorder, given.segmented),
        "peers": time_peers,
    }
    with tempfile.TemporaryDirectory() as scratch:
        recorder = Recorder(given.out, Path(scratch), given.timeout)
        for name, part in parts.items():
            try:
                part(recorder)
            except (ArithmeticError, LookupError, OSError, TypeError, ValueError) as error:
                recorder.fail(name, f"its report cannot be read: {error!r}")
    failed = recorder.results["failed"]
    recorder.results["finished"] = True
    recorder.say(f"{len(failed)} failed. The results are in {given.out}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
