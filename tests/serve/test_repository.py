"""The model folder, and its configs."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from networks import assert_exact, unet
from served_models import COUNT, FOR_EVER, LOOKUP, alone, classifier, in_batches_of, scaled, store
from serving import until, values_of

X = np.float32([[1, 1, 1]])
TRITON = """\ufeff# As Triton's users write it.
name: "m"
platform: "onnxruntime_onnx"
max_batch_size : 4
default_model_filename: "net.onnx"
input [ { name: "x" data_type: TYPE_FP32 dims: [ 3 ] } ]
output [ { name: "y", data_type: TYPE_FP32, dims: 3 } ]
dynamic_batching { preferred_batch_size: [ 2, 4 ] preserve_ordering: true }
instance_group [ { count: 2 kind: KIND_CPU }, { count: 1 } ]
version_policy: { latest { num_versions: 1 } }
optimization { graph: { level: 1 } }
model_warmup  # It isn't run.
[ { name: "a \\" b [" batch_size: 1 inputs [ { key: "x" value: { dims: [ -1 ] } } ] } ]
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }
"""


def test_a_config_is_followed_and_its_ignored_keys_are_named(serve):
    store(scaled(1), "m/1/net.onnx", TRITON.replace("\n", "\r\n"))
    store(scaled(2), "m/2/net.onnx")
    server = serve()
    ignored = ["preserve_ordering", "optimization", "model_warmup"]
    assert server.status("m")["ignored_keys"] == [*ignored, "parameters.intra_op_thread_count"]
    assert all(key in server.log() for key in ignored)
    assert server.status("m")["placements"][0]["instances"] == 3
    assert server.get("/v2/models/m")["versions"] == ["2"]
    assert "1 to 4" in server.infer("m", x=X.repeat(5, 0)).refusal(400)
    assert (server.infer("m", x=X.repeat(4, 0)).output() == 2).all()


def test_a_config_may_reshape_and_choose_outputs(serve):
    fixed = "m (float[1, 2, w] x) => (float[1, 2, w] y, float[1, 2, w] z) { y = Neg(x) z = Abs(x) }"
    ports = '[{ name: "?" dims: [2, -1] reshape { shape: [1, 2, -1] } }]'
    store(fixed, "fixed/1/model.onnx/model.onnx")
    Path("models/fixed/config.pbtxt").write_text(
        f"input {ports.replace('?', 'x')} output {ports.replace('?', 'z')}"
    )
    scalars = '[{ name: "?" dims: [1] reshape { shape: [] } }]'
    optional = 'input { name: "table" optional: true }'
    config = f"input {scalars.replace('?', 'x')} output {scalars.replace('?', 'y')} {optional}"
    store(LOOKUP, "lookup/1/model.onnx", f"{in_batches_of(3)} {config}")
    server, x = serve(), np.float32([[1, -2, 3], [-4, 5, 6]])
    assert [port["shape"] for port in server.get("/v2/models/fixed")["outputs"]] == [[2, -1]]
    (output,) = server.infer("fixed", x=x).answer()["outputs"]
    np.testing.assert_array_equal(values_of(output), abs(x), strict=True)
    calls = [server.infer("lookup", x=np.int64(rows)) for rows in ([[2]], [[0], [1]])]
    assert [call.output().tolist() for call in calls] == [[[30]], [[10], [20]]]


def test_broken_models_do_not_stop_the_others(serve):
    reasons = {
        "max_batch_size: many": "line 1",
        "max_batch_size: -1": "0 or more",
        'name: "other"': "its folder",
        'backend: "pytorch"': "only ONNX",
        'input [{ name: "z" }]': "lacks",
        'input [{ name: "x" dims: [-1, 4] }]': "[-1,3]",
        'input [{ name: "x" data_type: TYPE_INT8 }]': "FP32",
        'default_model_filename: "../../good.onnx"': "beside it",
        "instance_group [{ kind: KIND_GPU }]": "KIND_CPU",
        "instance_group [{ count: 1000 }]": "1 to 64",
        'parameters { key: "engine" value { string_value: "tilewise" } }': "images",
    }
    for number, config in enumerate(reasons):
        store(scaled(1), f"m{number}/1/model.onnx", config)
    store(scaled(2), "good.onnx")
    store("odd (float[1] x) => (float[1] y) { y = Unheard(x) }", "odd.onnx")
    Path("models/cut.onnx").write_bytes(Path("models/good.onnx").read_bytes()[:50])
    Path("models/empty").mkdir()
    Path("models/notes.txt").write_text("no model")
    server = serve()
    expected = {f"m{number}": words for number, words in enumerate(reasons.values())}
    for name, words in (
        expected | {"odd": "Unheard", "cut": "ONNX", "empty": "no version"}
    ).items():
        assert words in server.infer(name, x=X).refusal(404)
        assert f"'{name}'" in server.log()
    assert (server.infer("good", x=X).output() == 2).all()
    assert server.opening["models"] == 1


def test_new_versions_drop_no_request(serve):
    policy = "version_policy { latest { num_versions: 1 } }"
    store(scaled(1), "m/1/model.onnx", policy)
    server, done, seen = serve(), threading.Event(), [[] for _ in range(4)]

    def call(factors):
        while not done.is_set():
            factors.append(server.infer("m", x=X).output()[0, 0])

    with ThreadPoolExecutor(len(seen)) as pool:
        callers = [pool.submit(call, factors) for factors in seen]
        try:
            for factor, version in [(2, 2), (3, 2), (4, 3), (5, 3)]:
                store(scaled(factor), f"m/{version}/model.onnx")
                server.load("m").answer()
                until(
                    lambda k=factor: all(
                        k in s or c.done() for s, c in zip(seen, callers, strict=True)
                    )
                )
        finally:
            done.set()
    for caller, factors in zip(callers, seen, strict=True):
        caller.result()
        assert factors == sorted(factors)
        assert factors[-1] == 5


def test_a_version_that_is_replaced_answers_what_it_accepted(serve):
    store(COUNT, "m.onnx")
    server = serve("--instances 1")
    long = server.infer("m", x=FOR_EVER)
    server.wait_for("m", running=1)
    waiting = server.infer("m", x=np.array(3))
    server.wait_for("m", queued=1)
    store(COUNT.replace("{1}", "{10}"), "m.onnx")
    server.load("m").answer()
    assert server.infer("m", x=np.array(3)).output() == 30
    long.close()
    assert waiting.output() == 3


def test_a_failed_load_leaves_the_old_version_serving(serve):
    store(scaled(2), "m/1/model.onnx")
    server = serve()
    Path("models/m/2").mkdir()
    Path("models/m/2/model.onnx").write_text("half copied")
    assert "version 2" in server.load("m").refusal(400)
    Path("models/m/config.pbtxt").write_text("{")
    assert "config.pbtxt" in server.load("m").refusal(400)
    assert (server.infer("m", x=X).output() == 2).all()


def test_only_the_folders_own_models_load(serve):
    store(scaled(2), "../outside.onnx")
    store(scaled(3), "a b%é.onnx")
    server = serve()
    for name in ("..%2Foutside", "..", "%00"):
        assert "no model" in server.load(name).refusal(404)
    assert (server.infer("a%20b%25%C3%A9", x=X).output() == 3).all()


def test_weights_in_a_file_of_their_own(serve):
    store(classifier(), "whole.onnx")
    options = {"save_as_external_data": True, "location": "net.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load("models/whole.onnx"), "models/net.onnx", **options)
    x = np.ones((1, 3, 8, 8), np.float32)
    for engine in ("tilewise", "onnxruntime"):
        assert_exact(serve("--engine", engine).infer("net", x=x).output(), alone("whole.onnx", x=x))


def test_the_server_takes_a_precision(serve):
    unet(width=32).save("models/net.onnx")
    x = np.random.default_rng(0).random((1, 3, 64, 64), np.float32)
    expected = alone("net.onnx", x=x)
    actual = serve("--engine tilewise --precision fast").infer("net", x=x).output()
    assert np.abs(actual - expected).max() < 5e-3 * np.abs(expected).max()


def test_copying_new_weights_over_a_model_changes_nothing_until_it_is_loaded(serve):
    store("m (int64[n] x) => (float[n] y) { y = Gather(table, x) }", "m.onnx")
    model = onnx.load("models/m.onnx")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.ones(99999, np.float32), "table")
    )
    onnx.save(model, "models/m.onnx", save_as_external_data=True, location="m.onnx.data")
    server = serve()
    for content in (b"", np.full(99999, 2, np.float32).tobytes()):
        Path("models/m.onnx.data").write_bytes(content)
        assert server.infer("m", x=np.int64([99998])).output() == 1
    server.load("m").answer()
    assert server.infer("m", x=np.int64([99998])).output() == 2


def test_constants_that_a_model_computes_count_against_the_budget(serve):
    huge = """m (float[n, 3] x) => (float[n, 3] y) <int64[2] sides = {9000, 9000}> {
        z = ConstantOfShape(sides) t = Trilu(z) m = ReduceSum(t) y = Add(x, m)
    }"""
    store(huge, "m.onnx")
    assert "--memory" in serve("--memory 200M --threads 2").infer("m", x=X).refusal(503)


def test_a_resized_table_of_positions_as_vision_transformers_have(serve):
    nodes = """t = Transpose<perm = [0, 3, 1, 2]>(table) r = Resize<mode = "cubic">(t, , , sides)
        p = Transpose<perm = [0, 2, 3, 1]>(r) y = Add(x, p)"""
    table = ", ".join(map(str, range(32)))
    constants = f"float[1, 4, 4, 2] table = {{{table}}}, int64[4] sides = {{1, 2, 3, 3}}"
    store(f"m (float[n, 3, 3, 2] x) => (float[n, 3, 3, 2] y) <{constants}> {{ {nodes} }}", "m.onnx")
    x = np.ones((1, 3, 3, 2), np.float32)
    assert_exact(serve().infer("m", x=x).output(), alone("m.onnx", x=x))


def test_models_come_and_go_within_the_budget(serve):
    store(classifier(size=[8, 8], width=600), "m0.onnx")  # 13 MB.
    for number in range(1, 8):
        shutil.copy("models/m0.onnx", f"models/m{number}.onnx")
    server = serve("--memory 256M --threads 2 --engine onnxruntime")
    assert server.status("m0")["ready"]
    assert "--memory" in server.status("m7")["reason"]
    advised = server.status("m7")["reason"].split("--memory ")[1]
    assert (
        serve("--threads 2 --engine onnxruntime --memory", advised).opening["models"]
        > server.opening["models"]
    )
    for number in range(7):
        server.send(f"/v2/repository/models/m{number}/unload", {}).answer()
    server.load("m7").answer()
    x = np.ones((1, 3, 8, 8), np.float32)
    assert_exact(server.infer("m7", x=x).output(), alone("m0.onnx", x=x))


def test_a_folder_that_is_missing_or_a_port_that_is_taken(tilewise, serve):
    assert "nowhere" in tilewise.fails("serve nowhere")
    port = serve().port
    assert f"port {port}" in tilewise.fails("serve models --grpc-port 0 --http-port", port)


def test_the_server_says_what_each_model_takes_and_gives(tilewise):
    store(scaled(2), "twice.onnx")
    command = tilewise.command("serve models --http-port 0 --grpc-port 0")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(2)]
        process.terminate()
    assert lines[1] == "  twice, version 1: takes x FP32 [-1,3]; gives y FP32 [-1,3]\n"
