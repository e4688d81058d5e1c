"""Each allocation of a server fails in turn, once for each way to it, from its start to its end."""

import http.client
import itertools
import json
import os
import signal
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from faults import ARMED, NOT_EXCEPTION_SAFE, Faults
from networks import assert_exact
from program import Program
from reference import random_image
from served_models import alone, classifier, store
from serving import JOBS, Server, endless_job, until, values_of
from tritonclient.utils import InferenceServerException

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Program.measures_memory, reason="sanitizers replace malloc"),
]

ONCE, WITH_ITS_RETRY = 1, 2
MOST_TOLD = 20
TRIES_TO_COME_THE_SAME_WAY = 200
COMMAND = "serve models --http-port 0 --grpc-port 0 --data-root root --threads 1 --json"
IMAGE = random_image(0, (2, 3, 8, 8)).astype(np.float32) / 255
WAITS_FOR_A_BATCH = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 50000 }"
HUNG_UP = (ConnectionError, http.client.IncompleteRead, http.client.RemoteDisconnected)


class LackOfMemory(Exception):
    """The server said so."""


class FaultyServer(Server):
    def __init__(self, program, engine, logs):
        self.faults = Faults(program, f"{COMMAND} --engine {engine}", logs)
        self.tally, self.logs = self.faults.tally, logs
        self.program, self.headers, self.tls = program, {}, None
        self.is_running = False
        self.numbers = itertools.count()

    def start(self):
        (output := self.logs / "output").write_text("")
        self.faults.start(ARMED, 1)
        self.is_running = True
        until(lambda: output.read_text().endswith("\n") or self.faults.has_ended())
        if output.read_text():
            self.opening = json.loads(output.read_text())
            self.port = self.opening["http_port"]

    def tell(self, how):
        assert self.tally["process"] > 0  # 0 would be the whole group.
        with suppress(ProcessLookupError):
            os.kill(self.tally["process"], how)

    def end(self, how=signal.SIGTERM):
        self.tell(how)
        until(self.faults.has_ended)
        self.is_running = False
        return self.faults.outcome()

    def close(self):
        if self.is_running:
            self.end(signal.SIGKILL)
        self.faults.close()

    def is_idle(self):
        status = self.status()
        (requests,) = (pool for pool in status["memory"]["pools"] if pool["name"] == "requests")
        counts = [model.get(key, 0) for model in status["models"] for key in ("queued", "running")]
        return requests["used_bytes"] == 0 and not any(counts)

    def retry_with_the_reserve(self, trial):
        before = self.tally["calls"]
        for _ in range(TRIES_TO_COME_THE_SAME_WAY):
            if (wrong := trial(ONCE)) or self.tally["calls"] > before:
                return wrong
        return "it crashed, and did not come that way again"

    def sweep(self, trial):
        """`trial` gets how often to fail, and tells what was wrong."""
        wrongs = []
        while len(wrongs) < MOST_TOLD:
            before = self.tally["calls"]
            wrong = trial(WITH_ITS_RETRY)
            if self.tally["calls"] == before:
                assert not wrong
                break
            way = self.faults.way() if wrong else ""
            if wrong and any(
                name in way + wrong for name in (*NOT_EXCEPTION_SAFE, "libonnxruntime")
            ):
                wrong = self.retry_with_the_reserve(trial)
            wrongs += [f"{wrong}, after {way}"] if wrong else []
        print(f"{self.tally['calls']} allocations")
        assert not wrongs, "\n".join(wrongs)
        assert self.tally["calls"] > 20


@pytest.fixture
def server(tilewise, engine, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("serving.PATIENCE", 10)  # A hang must not hold up the sweep for long.
    store(classifier((8, 8)), "net.onnx")
    Path("root").mkdir()
    np.save("root/in.npy", IMAGE[0, 0])
    with closing(FaultyServer(tilewise, engine, tmp_path_factory.mktemp("logs"))) as made:
        made.expected = alone("net.onnx", x=IMAGE)
        yield made


def unclear(outcome):
    """Tells how it ended, unless that was well, or with one line about memory."""
    is_clear = outcome.status == 1 and len(outcome.errors) == 1 and "memory" in outcome.errors[0]
    return outcome.status != 0 and not is_clear and f"status {outcome.status}: {outcome.errors}"


def answer_to(pending):
    status, body = pending.reply()
    if status >= 400 and "memory" in body["error"]:
        raise LackOfMemory
    assert status < 300, body
    return body


def infer_by_http(server):
    """Together, so that they may share a batch."""
    sent = [server.infer("net", x=image[None]) for image in IMAGE]
    scores = [values_of(answer_to(pending)["outputs"][0]) for pending in sent]
    assert_exact(np.concatenate(scores), server.expected)


def infer_by_grpc(server):
    afresh = [("grpc.use_local_subchannel_pool", 1)]  # Or it would wait after a failure.
    with closing(server.stock("grpc", channel_args=afresh)) as client:
        try:
            result = client.infer("net", client.inputs(x=IMAGE), client_timeout=20)
        except InferenceServerException as error:
            if "memory" in error.message():
                raise LackOfMemory from error
            if error.status() == "StatusCode.UNAVAILABLE":
                raise ConnectionError from error
            raise
    (output,) = result.get_response().outputs
    assert_exact(result.as_numpy(output.name), server.expected)


def ask_questions(server):
    assert answer_to(server.send("/v2/models/net"))["name"] == "net"
    assert answer_to(server.send("/tilewise/v1/status"))["models"][0]["ready"]
    assert b"pool_used_bytes" in answer_to(server.send("/metrics"))


def load_a_model_again(server):
    answer_to(server.send("/v2/repository/models/net/unload", {}))
    answer_to(server.load("net"))
    infer_by_http(server)


def run_a_job(server):
    name = f"out-{next(server.numbers)}.npy"
    order = {"command": "transform", "input": "in.npy", "output": name, "options": {"flip": "x"}}
    try:
        job = f"{JOBS}/{answer_to(server.send(JOBS, order))['id']}"
    except LackOfMemory:
        assert name not in str(server.get(JOBS))
        raise
    until(lambda: answer_to(server.send(job))["state"] not in ("queued", "running"))
    error = answer_to(server.send(job))["error"]
    result = None if error else answer_to(server.send(f"{job}/result"))
    answer_to(server.send(job, method="DELETE"))
    if error:
        assert "memory" in error, error
        raise LackOfMemory
    assert result.endswith(IMAGE[0, 0, :, ::-1].tobytes())


USES = (infer_by_http, infer_by_grpc, ask_questions, load_a_model_again, run_a_job)


@pytest.mark.parametrize(
    ("engine", "use"), [*(("tilewise", use) for use in USES), ("onnxruntime", infer_by_http)]
)
def test_a_caller_gets_an_answer_or_a_refusal_and_the_server_goes_on(server, use):
    endings = Counter()

    def trial(failures):
        if not server.is_running:
            server.start()
        try:
            server.tally["armed"] = failures
            try:
                use(server)
            except (LackOfMemory, *HUNG_UP) as error:
                endings["refused" if isinstance(error, LackOfMemory) else "hung up"] += 1
            server.tally["armed"] = 0
            use(server)
            until(server.is_idle)
        except Exception as error:
            server.tally["armed"] = 0
            outcome = server.end(signal.SIGKILL)
            return f"{error!r}, status {outcome.status}: {outcome.errors}"

    server.sweep(trial)
    print(dict(endings))
    assert endings["refused"] > endings["hung up"]
    assert server.end().status == 0


@pytest.mark.parametrize("engine", ["tilewise"])
def test_it_starts_and_stops_or_says_why_not(server):
    def trial(failures):
        server.tally["armed"] = failures
        server.start()
        return unclear(server.end())

    server.sweep(trial)


@pytest.mark.parametrize("engine", ["tilewise"])
def test_callers_who_are_there_when_it_ends_get_an_answer_or_a_refusal(server):
    store(classifier((8, 8)), "slow/1/model.onnx", WAITS_FOR_A_BATCH)
    answers = []

    def trial(failures):
        server.start()
        with server.connect(), server.connect() as unfinished, closing(server.stock("grpc")) as rpc:
            assert rpc.is_server_live()
            unfinished.sendall(b"POST /v2/models/net/infer HTTP/1.1\r\nHost: localhost\r\nCon")
            pending = server.infer("slow", x=IMAGE)
            until(lambda: (model := server.status("slow"))["queued"] or model["batches"])
            server.tally["armed"] = failures
            server.tell(signal.SIGTERM)
            until(lambda: not server.is_listening())
            unfinished.close()
            wrong = unclear(server.end())
        server.tally["armed"] = 0
        with suppress(LackOfMemory, *HUNG_UP):
            answers.append(values_of(answer_to(pending)["outputs"][0]))
            assert_exact(answers[-1], server.expected)
        return wrong

    server.sweep(trial)
    assert answers


@pytest.mark.parametrize("engine", ["tilewise"])
def test_a_job_that_runs_when_it_ends_is_taken_up_again_or_says_why_not(server):
    states = Counter()

    def trial(failures):
        server.start()
        job = server.submit(endless_job("root"))
        until(lambda: server.get(f"{JOBS}/{job}")["progress"] > 0)
        server.tally["armed"] = failures
        wrong = unclear(server.end())
        server.tally["armed"] = 0
        np.save("root/endless.npy", IMAGE[0, 0])
        later = Server(server.program, "--data-root root")
        try:
            record = later.end_of(job)
            later.send(f"{JOBS}/{job}", method="DELETE").answer()
        finally:
            later.kill()
        states[record["state"]] += 1
        assert record["state"] == "done" or "memory" in record["error"], record
        return wrong

    server.sweep(trial)
    assert states["done"] > states["failed"]
