"""Other servers than an application's own, downloads, and the benchmark."""

import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from serving import HOST, Server
from small_applications import classifier_of_colours, gazetteer, listener_to_tones

from tilewise_apps import benchmark, catalogue, downloads, tag


def test_a_server_that_is_given(apps, tilewise, monkeypatch):
    gazetteer()
    Path("token").write_text("sesame")
    server = Server(tilewise, "--token-file token")
    try:
        assert "token" in apps.fails("entities", "Oslo", "--server", server.url)
        monkeypatch.setenv("TILEWISE_TOKEN", "sesame")
        assert apps.spans("entities", "Oslo", "--server", server.url) == [("Oslo", "LOC")]
        assert "prepare tag" in apps.fails("tag", "a", "--server", server.url)
    finally:
        server.kill()
    assert "check that the server runs" in apps.fails("entities", "Oslo", "--server", server.url)
    assert "address" in apps.fails("entities", "Oslo", "--server", f"{HOST}:port")
    assert "--memory" in apps.fails("tag", "", "--server", server.url, "--memory", "1G", status=2)


@pytest.mark.parametrize(("status", "body"), [(200, b"<html>"), (200, b"{}"), (404, b"no\nsuch")])
def test_a_server_of_another_kind(apps, status, body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers["content-length"] or 0))
            self.wfile.write(
                b"HTTP/1.0 %d X\r\ncontent-length: %d\r\n\r\n" % (status, len(body)) + body
            )

        do_POST = do_GET

    with HTTPServer((HOST, 0), Handler) as other:
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        address = f"{HOST}:{other.server_port}"
        assert apps.fails("tag", "a", "--server", address).startswith(
            f"tilewise-apps: error: {address}"
        )
        other.shutdown()


def test_a_workloads_figures_from_those_of_its_requests():
    parts = [{"p50_seconds": x, "p99_seconds": y} for x, y in [(1, 9), (2, 3), (2, 4)]]
    queries = [benchmark.Query([None] * count, 0, 0) for count in (1, 2)]
    summary = benchmark.summary_of({"models": parts, "per_second": 30, "answered": 90}, queries)
    assert summary == {"per_second": 20, "queries": 60, "p50_seconds": 4, "p99_seconds": 9}


def test_a_local_server_that_cannot_work_says_why(apps):
    gazetteer()
    assert "use --memory" in apps.fails("entities", "Oslo", "--memory", "1M")
    Path("models/entities.onnx").write_text("cut")
    assert "damaged" in apps.fails("entities", "Oslo")


def test_the_first_use_downloads_and_trains(apps, monkeypatch):
    with HTTPServer((HOST, 0), partial(SimpleHTTPRequestHandler, directory="site")) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(downloads, "REPOSITORIES", f"http://{HOST}:{site.server_port}")
        assert "--source" in apps.fails("tag", "a")
        assert not any(Path("models").iterdir())
        (folder := Path("site", *tag.EWT[:2])).mkdir(parents=True)
        (folder / tag.EWT_FILE).write_text("cats N\nsleep V\n\n" * 64)
        assert apps.spans("tag", "cats sleep") == [("cats", "N"), ("sleep", "V")]
        site.shutdown()
    assert apps("tag", "cats") == "N\tcats\n"


def test_the_benchmark_feeds_capacity(apps, tilewise, monkeypatch):
    for write in (classifier_of_colours, listener_to_tones, gazetteer):
        write()
    kinds = [catalogue.APPLICATIONS[name] for name in ("classify", "speech", "entities")]
    monkeypatch.setitem(catalogue.WORKLOADS, "mixed", kinds)
    flags = "benchmark out --workload mixed --batches 1,4 --instances 2 --seconds 0.5 --threads 1"
    assert len(apps(*flags.split()).splitlines()) == 4
    mixed = json.loads(Path("out/measured.json").read_text())["workloads"]["mixed"]
    assert [(t["batch"], t["instances"]) for t in mixed["trials"]] == [(1, 2), (4, 2)]
    assert mixed["trials"][0]["mean_batch"] == 1
    tensors = 4 * 3 * 8 * 8 + 4 * 4 * 3000 + 2 * 8 * 32
    assert mixed["request_bytes"] == pytest.approx(tensors / 3 + 400, abs=150)
    report = tilewise("capacity out/measured.json out/prices.toml --queries 1000")
    best = max(trial["per_second"] for trial in mixed["trials"])
    assert report["query"]["network_seconds"] == {"value": 1 / best, "assumed": True}
    assert "--overwrite" in apps.fails(*flags.split())
