"""Readiness, gRPC's health service, raw binary requests, and names that are not UTF-8."""

import json
import os
import signal
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from served_models import PAIR, same, scaled, store
from serving import HOST, PATIENCE

X = np.float32([[1, 2, 3]])
# Encoded HealthCheckResponses.
SERVING, NOT_SERVING, SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x02", b"\x08\x03"


class Health:
    def __init__(self, server):
        self.channel = grpc.insecure_channel(f"{HOST}:{server.opening['grpc_port']}")

    def call(self, kind, method, service):
        request = b"\x0a%c%s" % (len(service), service)
        return kind(f"/grpc.health.v1.Health/{method}")(request, timeout=PATIENCE)

    def check(self, service=b""):
        return self.call(self.channel.unary_unary, "Check", service)

    def watch(self, service=b""):
        return self.call(self.channel.unary_stream, "Watch", service)


def test_the_server_is_ready_only_if_all_models_are(serve, protocol):
    store(scaled(2), "good.onnx")
    for name in ("mended", "removed"):
        Path(f"models/{name}.onnx").write_text("cut short")
    server = serve()
    client = server.stock(protocol)
    assert client.is_server_live()
    assert "cannot be loaded" in server.send("/v2/health/ready").refusal(400)
    assert (server.infer("good", x=X).output() == 2 * X).all()
    store(scaled(3), "mended.onnx")
    client.load_model("mended")
    assert not client.is_server_ready()
    Path("models/removed.onnx").unlink()
    client.unload_model("removed")
    assert client.is_server_ready()
    Path("models/good.onnx").write_text("cut short")
    server.load("good").refusal(400)
    assert client.is_server_ready()  # The old version is still served.


def test_grpc_health_check_needs_no_token(serve):
    Path("token").write_text("sesame")
    Path("models/m.onnx").write_text("cut short")
    server = serve("--token-file token", headers={"authorization": "Bearer sesame"})
    health = Health(server)
    assert health.check() == NOT_SERVING
    store(scaled(2), "m.onnx")
    server.load("m").answer()
    assert health.check() == health.check(b"inference.GRPCInferenceService") == SERVING
    with pytest.raises(grpc.RpcError) as caught:
        health.check(b"other")
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND


def test_grpc_health_watch_sends_each_change_until_the_server_stops(serve):
    server = serve("--client-timeout 1")
    health = Health(server)
    whole, other, left = health.watch(), health.watch(b"other"), health.watch()
    assert (next(whole), next(other), next(left)) == (SERVING, SERVICE_UNKNOWN, SERVING)
    left.cancel()
    Path("models/m.onnx").write_text("cut short")
    server.load("m").refusal(400)
    assert next(whole) == NOT_SERVING
    with server.connect() as silent:
        silent.recv(1)  # A watch outlasts the time that this client is given.
    store(scaled(2), "m.onnx")
    server.load("m").answer()
    assert next(whole) == SERVING
    server.process.send_signal(signal.SIGTERM)
    assert (list(whole), list(other)) == ([NOT_SERVING], [])
    assert server.process.wait(PATIENCE) == 0


def test_raw_binary_requests(serve):
    def send(model, body):
        headers = {"Inference-Header-Content-Length": "0"}
        return server.send(f"/v2/models/{model}/infer", body, headers=headers)

    def identity(port):
        return f"m ({port} x) => ({port} y) {{ y = Identity(x) }}"

    values = np.arange(6, dtype=np.float32).tobytes()
    shapes = {"6": [6], "n, 3": [2, 3], "n, w": [1, 6], "2, w": [2, 3], "n, 2, w": [1, 2, 3]}
    for number, sides in enumerate(shapes):
        store(identity(f"float[{sides}]"), f"m{number}.onnx")
    store(identity("float[n, h, w]"), "free.onnx")
    store(identity("string[n, 1]"), "word.onnx")
    store(same("string"), "words.onnx")
    store(PAIR, "pair.onnx")
    server = serve()
    cases = [(f"m{i}", values, shape, values) for i, shape in enumerate(shapes.values())]
    for model, body, shape, expected in [*cases, ("word", b"a\xff", [1, 1], b"\2\0\0\0a\xff")]:
        answer = (call := send(model, body)).answer()
        length = int(call.headers["Inference-Header-Content-Length"])
        assert json.loads(answer[:length])["outputs"][0]["shape"] == shape
        assert answer[length:] == expected
    for model, words in [("free", "shape"), ("words", "shape"), ("pair", "one input")]:
        assert words in send(model, values).refusal(400)
    for model in ("m0", "m1"):
        assert "23 bytes" in send(model, values[:-1]).refusal(400)


def test_names_that_are_not_utf8(serve, protocol):
    for name in (b"caf\xe9", b"caf\xe8"):
        store(scaled(2), os.fsdecode(name + b".onnx"))
    store(same("float").replace(" y", " out"), "port.onnx")
    file = Path("models/port.onnx")
    file.write_bytes(onnx.load(file).SerializeToString().replace(b"out", b"ou\xff"))
    server = serve()
    page = server.get("/metrics").decode()
    samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
    assert {s.labels["model"] for s in samples if "model" in s.labels} == {"caf%E8", "caf%E9"}
    assert (server.infer("caf%E9", x=X).output() == 2 * X).all()
    assert "UTF-8" in server.status("port")["reason"]

    client = server.stock(protocol)
    assert client.ask("model_metadata", "caf%E9")["name"] == "caf%E9"
    assert "caf%E9" in str(client.ask("model_config", "caf%E9"))
    assert "caf%E9" in str(client.ask("inference_statistics"))
    assert "caf%E9" in str(client.ask("model_repository_index"))
    assert (client.infer("caf%E9", client.inputs(x=X)).as_numpy("y") == 2 * X).all()
