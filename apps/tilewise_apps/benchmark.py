"""Loads a local server with each workload, for each batch size and count of instances.

An application's usual query is run once, to see which requests it makes. `tilewise load` then makes
those, as a client in Python would take more of the machine than the small models do.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewise_apps.basics import Problem, Record, note
from tilewise_apps.model_folder import Kind, ModelFolder
from tilewise_apps.program import tilewise
from tilewise_apps.service import Service, Tensors

FORMAT_VERSION = 1
LEAST_ROUNDS = 5
LONGEST_ROUND = 5
"""Seconds for a client to make each query once. Trials that would take longer are left out."""
SECONDS_ON_THE_CLIENT = 0.5
ROW = "{:10}{:>6}{:>10}{:>11}{:>18}{:>9}{:>9}"


@dataclass
class Grid:
    batches: list[int]
    instances: list[int]
    seconds: float


@dataclass
class Request:
    model: str
    shapes: dict[str, tuple[int, ...]]

    @property
    def rows(self) -> int:
        return next(iter(self.shapes.values()))[0]


@dataclass
class Query:
    requests: list[Request]
    client_seconds: float
    """Of a core, for all that the application does itself."""
    seconds: float


class Recorder(Service):
    def __init__(self, service: Service) -> None:
        super().__init__(service.url, service.token)
        self.requests: list[Request] = []

    def stream(self, model: str, requests: Iterable[Tensors]) -> Iterator[Tensors]:
        for inputs in (requests := list(requests)):
            self.requests.append(Request(model, {name: x.shape for name, x in inputs.items()}))
        return super().stream(model, requests)


def observed(kind: Kind, service: Service) -> Query:
    with TemporaryDirectory() as folder:
        ask = kind(recorder := Recorder(service)).usual_query(Path(folder))
        recorder.requests.clear()
        ask()
        requests, count = list(recorder.requests), 0
        worked, start = time.thread_time(), time.monotonic()
        while count == 0 or time.monotonic() < start + SECONDS_ON_THE_CLIENT:
            ask()
            count += 1
        return Query(
            requests, (time.thread_time() - worked) / count, (time.monotonic() - start) / count
        )


def configs_for(
    requests: Sequence[Request], joins: Mapping[str, bool], batch: int, instances: int
) -> dict[str, str]:
    def config(rows: int) -> str:
        batching = f"dynamic_batching {{ preferred_batch_size: {rows} }}" if rows else ""
        return f"max_batch_size: {rows} {batching} instance_group [{{ count: {instances} }}]"

    return {each.model: config(batch * each.rows * joins[each.model]) for each in requests}


def load(service: Service, requests: Sequence[Request], clients: int, seconds: float) -> Record:
    shapes = {name: shape for request in requests for name, shape in request.shapes.items()}
    flags = [f"--shape={name}={','.join(map(str, shape))}" for name, shape in shapes.items()]
    flags += [f"--concurrency={clients}", f"--seconds={seconds}"]
    models = [request.model for request in requests]
    trial: Record = tilewise("load", service.url, *models, *flags, token=service.token)["trials"][0]
    if trial["refused"] or trial["failed"] or not trial["per_second"]:
        raise Problem(f"the server did not keep up with {clients} clients; raise --memory")
    return trial


def mean_batch(service: Service) -> float:
    models = service.client.get_inference_statistics(headers=dict(service.headers))["model_stats"]
    answered = sum(model["inference_stats"]["success"]["count"] for model in models)
    return float(answered / sum(model["execution_count"] for model in models))


def summary_of(trial: Record, queries: Sequence[Query]) -> Record:
    """A query's latency is the sum of its requests'. A workload's is that of its slowest query."""
    parts = iter(trial["models"])
    by_query = [[next(parts) for _ in query.requests] for query in queries]
    latencies = {
        key: max(sum(part[key] for part in own) for own in by_query)
        for key in ("p50_seconds", "p99_seconds")
    }
    share = len(queries) / len(trial["models"])
    return {
        "per_second": trial["per_second"] * share,
        "queries": round(trial["answered"] * share),
        **latencies,
    }


def measure(
    folder: ModelFolder,
    name: str,
    queries: Mapping[Kind, Query],
    joins: Mapping[str, bool],
    grid: Grid,
) -> Record:
    requests = [request for query in queries.values() for request in query.requests]
    trials: list[Record] = []
    rate = len(queries) / sum(query.seconds for query in queries.values())
    for batch, instances in product(grid.batches, grid.instances):
        clients = batch * max(grid.instances)
        if (
            round_seconds := clients * len(queries) / rate
        ) > LONGEST_ROUND and batch > grid.batches[0]:
            note(f"{name}: {clients} clients would wait over {LONGEST_ROUND} s, and are left out")
            break
        with folder.serve(queries, configs_for(requests, joins, batch, instances)) as service:
            found = load(
                service, requests, clients, max(grid.seconds, LEAST_ROUNDS * round_seconds)
            )
            trial = {"batch": batch, "instances": instances, "mean_batch": mean_batch(service)}
        trials.append(trial := trial | summary_of(found, list(queries.values())))
        rate = max(rate, trial["per_second"])
        times = (f"{1000 * trial[key]:.1f}" for key in ("p50_seconds", "p99_seconds"))
        figures = f"{trial['mean_batch']:.1f}", f"{trial['per_second']:.1f}", *times
        print(ROW.format(name, batch, instances, *figures), flush=True)
    return {
        "client_seconds": sum(query.client_seconds for query in queries.values()) / len(queries),
        **{
            key: sum(part[key] for part in found["models"]) / len(queries)
            for key in ("request_bytes", "response_bytes")
        },
        "partial": not all(kind.is_timed_whole for kind in queries),
        "trials": trials,
    }


def save(workloads: Record, opening: Record, path: Path) -> None:
    threads = min(opening["threads"], len(os.sched_getaffinity(0)))
    measured = {"version": FORMAT_VERSION, "threads": threads, "devices": opening["devices"]}
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(measured | {"workloads": workloads}, indent=2) + "\n")
    partial.replace(path)


def run_benchmark(
    folder: ModelFolder, workloads: Mapping[str, Sequence[Kind]], grid: Grid, output: Path
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    queries, joins = {}, {}
    for kind in dict.fromkeys(kind for kinds in workloads.values() for kind in kinds):
        with folder.serve([kind]) as service:
            queries[kind] = observed(kind, service)
            for model in (request.model for request in queries[kind].requests):
                config = service.client.get_model_config(model, headers=dict(service.headers))
                joins[model] = "dynamic_batching" in config
    print(
        ROW.format(
            "Workload", "Batch", "Instances", "Mean batch", "Queries a second", "p50, ms", "p99, ms"
        )
    )
    measured = {}
    for name, kinds in workloads.items():
        measured[name] = measure(folder, name, {kind: queries[kind] for kind in kinds}, joins, grid)
        save(measured, folder.opening, output / "measured.json")
    if not (prices := output / "prices.toml").exists():
        prices.write_bytes(files("tilewise_apps").joinpath("prices.toml").read_bytes())
    print(
        f"Edit {prices}, and run: tilewise capacity {output / 'measured.json'} {prices} --queries N"
    )
