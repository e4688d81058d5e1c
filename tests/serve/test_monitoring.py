"""The metrics, the status page in a browser, and the load generator."""

import shutil
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from reference import random_image
from served_models import LOOKUP, PAIR, classifier, in_batches_of, scaled, store
from serving import HOST, PATIENCE, endless_job

X = np.float32([[1, 2, 3]])
MARKUP = '<img src=x onerror="window.ran=1">\\'


@pytest.fixture
def page():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as driver:
        no_names = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"
        browser = driver.chromium.launch(
            executable_path=program, args=[no_names, "--no-proxy-server"]
        )
        yield browser.new_page()
        browser.close()


def test_metrics(serve):
    store(scaled(2), f"{MARKUP}.onnx")
    server = serve("--memory 300M")
    for rows in (1, 3, 3):
        server.infer(quote(MARKUP), x=X.repeat(rows, 0)).answer()
    server.infer(quote(MARKUP), z=X).refusal(400)
    values = {
        (sample.name.removeprefix("tilewise_"), sample.labels.get("le")): sample.value
        for family in text_string_to_metric_families(server.get("/metrics").decode())
        for sample in family.samples
        if sample.labels.get("model", MARKUP) == MARKUP
    }
    assert [values[f"{name}_total", None] for name in ("requests", "request_failures")] == [3, 1]
    assert [values["batch_rows_bucket", bound] for bound in ("1", "2", "4", "+Inf")] == [1, 1, 3, 3]
    assert values["request_seconds_bucket", "+Inf"] == 3
    assert values["memory_budget_bytes", None] == 300 << 20


def test_the_status_page(serve, page, monkeypatch):
    store(scaled(2), f"{MARKUP}.onnx")
    store(scaled(2), "broken/1/model.onnx", 'backend: "<b>bold</b>"')
    Path("root").mkdir()
    np.save(f"root/{MARKUP}.npy", random_image(0, (30, 40, 3)))
    monkeypatch.setenv("TILEWISE_TOKEN", "sesame")
    server = serve("--data-root root --memory 512M", headers={"authorization": "Bearer sesame"})
    server.infer(quote(MARKUP), x=X.repeat(4, 0)).answer()
    server.submit({"command": "transform", "input": f"{MARKUP}.npy"})
    long = server.submit(endless_job("root"))
    errors = []
    page.on("pageerror", errors.append)
    page.goto(server.url)
    page.get_by_label("Token").fill("sesame")
    page.get_by_role("button", name="Show").click()

    cells = page.locator("#models tr").first.locator("td")
    expect(cells.first).to_have_text(MARKUP)
    expect(cells.nth(7)).to_have_text("1")
    expect(page.get_by_title("1 of up to 4 rows")).to_be_attached()
    expect(page.locator("#models")).to_contain_text("<b>bold</b>")
    expect(page.locator("#memory")).to_contain_text("of 512 MiB")
    expect(page.get_by_alt_text(f"Preview of {MARKUP}")).to_have_js_property("naturalWidth", 40)
    running = page.locator("#jobs tr").first
    expect(running.locator("progress")).not_to_have_js_property("value", 0)
    running.get_by_role("button", name="Cancel").click()
    expect(running).to_contain_text("cancelled")
    assert server.end_of(long)["state"] == "cancelled"
    assert page.evaluate("[window.ran, document.images.length]") == [None, 1]
    assert not errors


@pytest.mark.parametrize("flags", ["", "--send-json"])
def test_load_counts_what_the_server_answered(tilewise, serve, flags):
    store(classifier(size=[8, 8]), "net.onnx")
    server = serve()
    report = tilewise(
        "load", server.url, "net --concurrency 1,4 --seconds 0.5 --plot load.svg", flags
    )
    trials = report["trials"]
    assert [(t["clients"], t["failed"], t["refused"]) for t in trials] == [(1, 0, 0), (4, 0, 0)]
    assert sum(t["answered"] for t in trials) + 1 == server.status("net")["answered"]
    assert all(0 < t["p50_seconds"] <= t["p99_seconds"] for t in trials)
    words = set(ElementTree.parse("load.svg").getroot().itertext())
    assert words >= {"net: answers a second", "p50", "p99"}


def test_load_calls_several_models_in_turn(tilewise, serve):
    store(PAIR, "pair.onnx")
    store(LOOKUP, "lookup.onnx")
    server = serve()
    flags = "--shape a=1,500 --shape b=1,500 --concurrency 3 --seconds 0.3"
    (trial,) = tilewise("load", server.url, "pair lookup lookup", flags)["trials"]
    assert [part["response_bytes"] // 1000 for part in trial["models"]] == [4, 0, 0]
    assert abs(server.status("lookup")["answered"] - 2 * server.status("pair")["answered"]) <= 6


def test_load_at_a_set_rate_counts_refusals(tilewise, serve):
    policy = "default_queue_policy { default_timeout_microseconds: 20000 } }"
    store(LOOKUP, "lookup/1/model.onnx", in_batches_of(2).replace("50000000 }", f"5000 {policy}"))
    server = serve("--max-queue 1")
    (trial,) = tilewise("load", server.url, "lookup --concurrency 50 --rate 1000 --seconds 0.5")[
        "trials"
    ]
    assert trial["refused"] == server.status()["refused"] > 0 == trial["failed"]
    assert trial["answered"] + trial["refused"] + trial["not_sent"] <= 500


def test_load_says_what_is_wrong(tilewise, serve):
    store(PAIR, "pair.onnx")
    server = serve()
    assert "no model 'other'" in tilewise.fails("load", server.url, "other")
    assert "--shape a=1,-1" in tilewise.fails("load", server.url, "pair", status=2)
    assert "broadcast" in tilewise.fails("load", server.url, "pair --shape a=1,2 --shape b=1,3")
    server.stop()
    assert "check that the server runs" in tilewise.fails("load", server.url, "pair")
