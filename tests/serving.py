"""Starts a server on loopback, and talks to it."""

import http.client
import json
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

HOST = "127.0.0.1"
PATIENCE = 120
JOBS = "/tilewise/v1/jobs"
MODULES = {"http": tritonclient.http, "grpc": tritonclient.grpc}


def until(condition):
    """Waits for it to give something true, and returns that."""
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, "it never came true"
        time.sleep(0.005)
    return value


def described(name, values):
    return {
        "name": name,
        "datatype": np_to_triton_dtype(values.dtype),
        "shape": values.shape,
        "data": values.ravel().tolist(),
    }


def body_of(parameters=None, **inputs):
    return {"inputs": [described(*each) for each in inputs.items()], "parameters": parameters}


def values_of(output):
    return np.array(output["data"], triton_to_np_dtype(output["datatype"])).reshape(output["shape"])


def endless_job(root):
    """It would take many minutes. Its input is a sparse file."""
    np.lib.format.open_memmap(f"{root}/endless.npy", "w+", np.uint8, (400_000, 400_000))
    return {"command": "transform", "input": "endless.npy", "options": {"scale": 0.34}}


class Pending:
    """A request that has been sent. Closing it is how a caller leaves."""

    def __init__(self, connection):
        self.connection = connection
        self.close = connection.close

    def reply(self):
        """Its status, and its body, which is parsed if it is JSON."""
        with closing(self.connection):
            response = self.connection.getresponse()
            self.headers, body = response.headers, response.read()
        is_json = self.headers["content-type"] == "application/json"
        return response.status, json.loads(body) if is_json else body

    def answer(self):
        status, body = self.reply()
        assert status in (200, 202), body
        return body

    def output(self):
        return values_of(self.answer()["outputs"][0])

    def refusal(self, expected):
        status, body = self.reply()
        assert (status, list(body)) == (expected, ["error"]), body
        return body["error"]


class Stock:
    """One of tritonclient's clients."""

    def __init__(self, protocol, port, **options):
        self.module = MODULES[protocol]
        self.client = self.module.InferenceServerClient(f"{HOST}:{port}", **options)
        self.as_json = {"as_json": True} if protocol == "grpc" else {}

    def __getattr__(self, name):
        return getattr(self.client, name)

    def inputs(self, **arrays):
        return [
            self.module.InferInput(
                name, list(values.shape), np_to_triton_dtype(values.dtype)
            ).set_data_from_numpy(values)
            for name, values in arrays.items()
        ]

    def ask(self, question, *arguments):
        """The answer to get_QUESTION, as a dictionary."""
        return getattr(self.client, f"get_{question}")(*arguments, **self.as_json)


class Server:
    def __init__(self, program, *flags, headers=None, tls=None):
        self.program, self.headers, self.tls = program, headers or {}, tls
        self.errors = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            program.command("serve models --http-port 0 --grpc-port 0 --json", *flags),
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
        )
        line = self.process.stdout.readline()
        assert line, self.log()
        self.opening = json.loads(line)
        self.url, self.port = self.opening["url"], self.opening["http_port"]

    def log(self):
        self.errors.seek(0)
        return self.errors.read()

    def stock(self, protocol, **options):
        return Stock(protocol, self.opening[f"{protocol}_port"], **options)

    def connect(self):
        return socket.create_connection((HOST, self.port), PATIENCE)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def send(self, path, body=None, method=None, headers=None):
        if self.tls:
            connection = http.client.HTTPSConnection(HOST, self.port, context=self.tls)
        else:
            connection = http.client.HTTPConnection(HOST, self.port, PATIENCE)
        body = json.dumps(body) if isinstance(body, dict) else body
        method = method or ("GET" if body is None else "POST")
        connection.request(method, path, body, self.headers | (headers or {}))
        return Pending(connection)

    def get(self, path):
        return self.send(path).answer()

    def infer(self, model, parameters=None, **inputs):
        return self.send(f"/v2/models/{model}/infer", body_of(parameters, **inputs))

    def load(self, model):
        return self.send(f"/v2/repository/models/{model}/load", {})

    def status(self, model=None):
        """The server's, or that of a model's latest version."""
        status = self.get("/tilewise/v1/status")
        return [each for each in status["models"] if each["name"] == model][-1] if model else status

    def wait_for(self, model, **state):
        until(lambda: self.status(model).items() >= state.items())

    def batches(self, model):
        return {each["rows"]: each["count"] for each in self.status(model)["batches"]}

    def submit(self, job):
        return self.send(JOBS, job).answer()["id"]

    def end_of(self, job):
        until(lambda: self.get(f"{JOBS}/{job}")["state"] not in ("queued", "running"))
        return self.get(f"{JOBS}/{job}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """It must have kept its budget, and must end well."""
        if self.program.measures_memory:
            memory = self.status()["memory"]
            assert memory["peak_bytes"] <= memory["budget_bytes"]
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(PATIENCE) == 0, self.log()
