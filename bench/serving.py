"""`tilewise serve` on loopback, under `tilewise load`. The two share the machine's cores."""

import json
import os
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import rooflines
from bench.measure import MIB, ROOT, TILEWISE, WORK, Check, Result, difference
from bench.whole_array_peer import on_onnxruntime

MLSERVER = ROOT / ".env" / "mlserver" / "bin" / "mlserver"
HOST = "127.0.0.1"
NAME = "net"
SHAPES = {"lenet": (1, 28, 28), "dense": (440,), "resnet18": (3, 224, 224)}
CLIENTS = 64
ROUNDS = 5
SECONDS = 5
SECONDS_OF_OVERLOAD = 600
BUDGET_MIB = 1024

Server = Callable[[], AbstractContextManager[str]]
"""Starts a server, and gives its URL."""


@dataclass
class Speed:
    per_second: float
    p99: float


def exported(name: str) -> Path:
    from bench.torch_models import export_for_serving

    path = WORK / "served" / name / f"{NAME}.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    export_for_serving(name, SHAPES[name], path)
    return path


def fetch(url: str, body: object = None) -> Any:
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(url, data, {"content-type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.loads(response.read() or "null")


@contextmanager
def running(command: list[str | Path], **options: Any) -> Iterator[Any]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def tilewise(model: Path, *flags: str) -> Iterator[str]:
    usual = f"--http-port 0 --grpc-port 0 --memory {BUDGET_MIB}M --json".split()
    with running([TILEWISE, "serve", model.parent, *usual, *flags], stdout=subprocess.PIPE) as own:
        yield json.loads(own.stdout.readline())["url"]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def mlserver(model: Path, workers: int, batch: int, wait: float) -> Iterator[str]:
    """Without its logs, metrics and compression, which would slow it."""
    folder, port = WORK / "mlserver", free_port()
    folder.mkdir(exist_ok=True)
    server = {
        "host": HOST,
        "http_port": port,
        "grpc_port": free_port(),
        "parallel_workers": workers,
    }
    server |= {"debug": False, "metrics_endpoint": None, "gzip_enabled": False}
    settings = {
        "name": NAME,
        "implementation": "bench.mlserver_peer.OnnxModel",
        "parameters": {"uri": str(model)},
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, *SHAPES[model.parent.name]]}],
        "max_batch_size": batch,
        "max_batch_time": wait,
    }
    (folder / "settings.json").write_text(json.dumps(server))
    (folder / "model-settings.json").write_text(json.dumps(settings))
    url, environment = f"http://{HOST}:{port}", os.environ | {"PYTHONPATH": str(ROOT)}
    with (
        (folder / "log.txt").open("w") as log,
        running(
            [MLSERVER, "start", folder], cwd=folder, env=environment, stdout=log, stderr=log
        ) as own,
    ):
        while own.poll() is None and not is_ready(url):
            time.sleep(0.1)
        yield url


def is_ready(url: str) -> bool:
    with suppress(OSError):
        fetch(f"{url}/v2/models/{NAME}/ready")
        return True
    return False


def load(url: str, *flags: str, clients: int = CLIENTS, seconds: int = SECONDS) -> Any:
    sizes = f"--concurrency {clients} --seconds {seconds} --json".split()
    return json.loads(subprocess.check_output([TILEWISE, "load", url, NAME, *sizes, *flags]))[
        "trials"
    ][0]


def speed_of(server: Server, *flags: str) -> Speed:
    with server() as url:
        load(url, *flags, seconds=1)
        trial = load(url, *flags)
    if trial["failed"] or trial["refused"]:
        raise RuntimeError(f"not all requests were answered: {trial}")
    return Speed(trial["per_second"], trial["p99_seconds"])


def in_alternation(sides: Mapping[str, Callable[[], Speed]], rounds: int) -> dict[str, Speed]:
    found: dict[str, list[Speed]] = {name: [] for name in sides}
    for number in range(1, rounds + 1):
        for name, measure in sides.items():
            found[name].append(speed := measure())
            print(f"  round {number}: {name}, {speed.per_second:.1f} a second", flush=True)
    return {
        name: Speed(
            statistics.median(each.per_second for each in speeds),
            statistics.median(each.p99 for each in speeds),
        )
        for name, speeds in found.items()
    }


def fastest(sides: Mapping[str, Callable[[], Speed]]) -> dict[str, Callable[[], Speed]]:
    """The best three of one trial each are tried twice more."""
    first = in_alternation(sides, 1)
    leaders = sorted(first, key=lambda name: first[name].per_second)[-3:]
    speeds = in_alternation({name: sides[name] for name in leaders}, 2)
    best = max(speeds, key=lambda name: speeds[name].per_second)
    return {best: sides[best]}


def figures(speeds: dict[str, Speed]) -> list[Check]:
    return [
        check
        for name, speed in speeds.items()
        for check in (
            Check(f"{name}: answers a second", speed.per_second),
            Check(f"{name}: p99, ms", speed.p99 * 1000),
        )
    ]


def accuracy(name: str, server: Server, model: Path) -> Check:
    """Of requests that are sent at once, beside ONNX Runtime on each alone."""
    inputs = np.random.default_rng(0).random((16, 1, *SHAPES[model.parent.name]), np.float32)

    def error_for(x: Any) -> float:
        tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
        (output,) = fetch(f"{url}/v2/models/{NAME}/infer", {"inputs": [tensor]})["outputs"]
        return difference(
            np.reshape(output["data"], output["shape"]), on_onnxruntime(str(model), x)()
        )

    with server() as url, ThreadPoolExecutor(8) as pool:
        return Check(f"{name}: error, of the largest", max(pool.map(error_for, inputs)), most=1e-4)


def gain_check(name: str, model: Path, own: Speed, peer: Speed, least: float, goal: float) -> Check:
    roofline = rooflines.sample_rate(model, SHAPES[model.parent.name][1:])
    ratio = own.per_second / peer.per_second
    return Check(name, ratio, least, goal=goal, at_roofline=roofline / peer.per_second)


def run_lenet() -> Result:
    """Both get JSON, as MLServer takes no binary tensors over HTTP."""
    model = exported("lenet")
    ours = partial(tilewise, model)
    peers = {
        f"MLServer, {workers} workers, batches of {batch} within {wait} s": partial(
            speed_of, partial(mlserver, model, workers, batch, wait), "--send-json"
        )
        for workers in (0, 1, 2)
        for batch, wait in ((8, 0.001), (32, 0.005), (64, 0.02))
    }
    own = {"tilewise": partial(speed_of, ours, "--send-json"), "in binary": partial(speed_of, ours)}
    speeds = in_alternation(fastest(peers) | own, ROUNDS)
    peer, same, _ = speeds.values()
    checks = [
        gain_check("throughput, over MLServer's", model, same, peer, 5, 10),
        Check("p99, over MLServer's", same.p99 / peer.p99, most=1),
        accuracy("tilewise", ours, model),
        accuracy("MLServer", partial(mlserver, model, 0, 32, 0.005), model),
    ]
    return Result([], figures(speeds) + checks)


def run_dense() -> Result:
    model = exported("dense")
    on, off = partial(tilewise, model), partial(tilewise, model, "--no-batching")
    sides = {"batching": partial(speed_of, on), "no batching": partial(speed_of, off)}
    speeds = in_alternation(sides, ROUNDS)
    gain = gain_check("gain from batching", model, speeds["batching"], speeds["no batching"], 4, 8)
    checks = [gain, accuracy("tilewise", on, model)]
    return Result([], figures(speeds) + checks)


def in_process(model: Path, batch: int) -> Speed:
    images = np.random.default_rng(0).random((batch, *SHAPES[model.parent.name]), np.float32)
    call, times = on_onnxruntime(str(model), images), list[float]()
    for _ in range(2):  # Its memory plan settles on the second call.
        call()
    while sum(times) < SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return Speed(batch / statistics.mean(times), float(np.quantile(times, 0.99)))


def run_resnet() -> Result:
    model = exported("resnet18")
    ours = partial(tilewise, model)
    peer = fastest(
        {
            f"ONNX Runtime, batches of {n}": partial(in_process, model, n)
            for n in (1, 2, 4, 8, 16, 32)
        }
    )
    speeds = in_alternation(peer | {"tilewise": partial(speed_of, ours)}, ROUNDS)
    theirs, own = speeds.values()
    checks = [
        gain_check("throughput, over ONNX Runtime's in-process", model, own, theirs, 1, 1.6),
        accuracy("tilewise", ours, model),
    ]
    return Result([], figures(speeds) + checks)


def run_overload() -> Result:
    """ResNet-18, with enough clients that none is ever lacking."""
    with tilewise(exported("resnet18")) as url, ThreadPoolExecutor(1) as pool:
        rate = 2 * load(url, seconds=20)["per_second"]
        loading = pool.submit(
            load, url, "--rate", str(rate), clients=400, seconds=SECONDS_OF_OVERLOAD
        )
        memory = []
        while not loading.done():
            memory.append(fetch(f"{url}/tilewise/v1/status")["memory"])
            time.sleep(1)
        trial = loading.result()
    tenths = np.array_split([each["resident_bytes"] / MIB for each in memory], 10)
    early, late = (float(np.median(tenths[i])) for i in (1, -1))
    checks = [
        Check("requests a second", rate),
        Check("answers a second, over the capacity", 2 * trial["per_second"] / rate, least=0.6),
        Check("answered", trial["answered"]),
        Check("refused with 429 or 503", trial["refused"], least=1),
        Check("neither, or not sent", trial["failed"] + trial["not_sent"], most=0),
        Check("p99 of a refusal, ms", trial["refusal_p99_seconds"] * 1000),
        Check("memory in the second minute, MiB", early),
        Check("memory in the last, over that", late / early, most=1.02),
        Check("peak memory, MiB", memory[-1]["peak_bytes"] / MIB, most=BUDGET_MIB),
    ]
    return Result([], checks)
