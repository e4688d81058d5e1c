"""tritonclient as it comes, over HTTP and gRPC."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from served_models import COUNT, FOR_EVER, PAIR, same, scaled, store
from serving import MODULES, body_of, until
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

X = np.float32([[1, 3, 2], [-4, -6, -5]])
TYPES = {"bool": bool, "float16": np.float16, "float": np.float32, "double": np.float64} | {
    f"{sign}int{bits}": np.dtype(f"{sign}int{bits}")
    for sign in ("", "u")
    for bits in (8, 16, 32, 64)
}


def numbers(values):
    """gRPC's JSON has 64-bit numbers as strings."""
    return [int(value) for value in values]


def test_health_and_metadata(serve, protocol):
    store(PAIR, "pair/1/model.onnx", "max_batch_size: 8 instance_group [{ count: 2 }]")
    store(PAIR, "pair/7/model.onnx")
    client = serve().stock(protocol)
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("pair")
    assert client.is_model_ready("pair", "1")
    assert not client.is_model_ready("pair", "2")
    assert not client.is_model_ready("other")
    server = client.ask("server_metadata")
    assert server["name"] == "tilewise"
    assert "binary_tensor_data" in server["extensions"]
    model = client.ask("model_metadata", "pair")
    assert (model["name"], model["versions"]) == ("pair", ["1", "7"])
    ports = [(p["name"], p["datatype"], numbers(p["shape"])) for p in model["outputs"]]
    assert ports == [("total", "FP32", [-1, -1]), ("product", "FP32", [-1, -1])]
    config = client.ask("model_config", "pair")
    config = config.get("config", config)
    assert (config["max_batch_size"], config["instance_group"][0]["count"]) == (8, 2)
    assert (config["input"][0]["data_type"], numbers(config["input"][0]["dims"])) == (
        "TYPE_FP32",
        [-1],
    )


def test_every_type_comes_back_as_it_went(serve, protocol):
    arrays = {"string": np.array([[b"", "naïve".encode(), b"a\0\xff"]], object)}
    for name, kind in TYPES.items():
        is_whole = np.issubdtype(kind, np.integer)
        limits = [np.iinfo(kind).min, np.iinfo(kind).max] if is_whole else [0.1, -np.inf]
        arrays[name] = np.array([[0, 1], limits], kind)
    for name in arrays:
        store(same(name), f"{name}.onnx")
    client = serve().stock(protocol)
    for name, values in arrays.items():
        output = client.infer(name, client.inputs(x=values)).as_numpy("y")
        assert (output.dtype, output.tolist()) == (values.dtype, values.tolist())
    assert client.infer("float", client.inputs(x=X[:0])).as_numpy("y").shape == (0, 3)


def test_json_tensors_beside_binary_ones(serve):
    store(PAIR, "pair.onnx")
    store(same("string"), "words.onnx")
    client = serve().stock("http")
    wanted = client.module.InferRequestedOutput
    inputs = client.inputs(a=X, b=X / 3)
    inputs[1].set_data_from_numpy(X / 3, binary_data=False)
    result = client.infer("pair", inputs, outputs=[wanted("product", False), wanted("total")])
    assert "data" in result.get_output("product")
    assert "data" not in result.get_output("total")
    assert (result.as_numpy("product") == X * (X / 3)).all()
    assert (result.as_numpy("total") == X + X / 3).all()
    words = np.array([['"]},\\', "日本"]], object)
    inputs = [client.inputs(x=words)[0].set_data_from_numpy(words, binary_data=False)]
    result = client.infer("words", inputs, outputs=[wanted("y", False)])
    assert result.as_numpy("y").tolist() == words.tolist()


def test_typed_contents_as_kserve_sends_them(serve):
    store(scaled(2), "twice.onnx")
    request = service_pb2.ModelInferRequest(model_name="twice")
    request.inputs.add(name="x", datatype="FP32", shape=X.shape).contents.fp32_contents.extend(
        X.ravel()
    )
    client = serve().stock("grpc")
    result = client.module.InferResult(client._client_stub.ModelInfer(request))
    assert (result.as_numpy("y") == 2 * X).all()


@pytest.mark.parametrize("kind", ["gzip", "deflate"])
def test_compression(serve, protocol, kind):
    store(scaled(2), "twice.onnx")
    client = serve().stock(protocol)
    sides = ["request_", "response_"] if protocol == "http" else [""]
    options = {f"{side}compression_algorithm": kind for side in sides}
    many = np.tile(X, (50_000, 1))
    assert (client.infer("twice", client.inputs(x=many), **options).as_numpy("y") == 2 * many).all()


def test_answers_are_compressed_where_that_pays(serve):
    store(scaled(2), "twice.onnx")
    server, noise = serve(), np.random.default_rng(0).random((9000, 3), np.float32)
    for x, expected in [(0 * noise, "gzip"), (noise, None)]:
        body = body_of({"binary_data_output": True}, x=x)
        call = server.send("/v2/models/twice/infer", body, headers={"Accept-Encoding": "br, gzip"})
        content = call.answer()
        assert call.headers["content-encoding"] == expected
        assert (gzip.decompress(content) if expected else content).endswith((2 * x).tobytes())


def test_classes_with_their_labels(serve, protocol):
    config = 'max_batch_size: 4 output [{ name: "y", dims: [3], label_filename: "labels.txt" }]'
    store(scaled(2), "twice/1/model.onnx", config)
    Path("models/twice/labels.txt").write_bytes("\ufeffcat\r\ndög\r\neel".encode())
    client = serve().stock(protocol)
    wanted = [client.module.InferRequestedOutput("y", class_count=2)]
    classes = client.infer("twice", client.inputs(x=X), outputs=wanted).as_numpy("y")
    assert [[each.decode() for each in row] for row in classes] == [
        ["6.000000:1:dög", "4.000000:2:eel"],
        ["-8.000000:0:cat", "-10.000000:2:eel"],
    ]


def test_versions_statistics_and_the_repository(serve, protocol):
    store(scaled(1), "m/1/model.onnx")
    store(scaled(10), "m/10/model.onnx")
    store(scaled(2), "m/2/model.onnx")
    client = serve().stock(protocol)
    for version, factor in [("", 10), ("1", 1), ("2", 2), ("2", 2)]:
        assert (client.infer("m", client.inputs(x=X), version).as_numpy("y") == factor * X).all()
    (counts,) = client.ask("inference_statistics", "m", "2")["model_stats"]
    assert numbers([counts["inference_count"], counts["execution_count"]]) == [4, 2]
    assert int(counts["inference_stats"]["success"]["count"]) == 2
    assert int(counts["batch_stats"][0]["batch_size"]) == 2
    assert len(client.ask("inference_statistics")["model_stats"]) == 3

    def states():
        index = client.ask("model_repository_index")
        return {(m["name"], m["state"]) for m in (index if protocol == "http" else index["models"])}

    store(scaled(3), "late.onnx")
    assert states() == {("m", "READY"), ("late", "UNAVAILABLE")}
    client.load_model("late")
    client.unload_model("m")
    assert states() == {("m", "UNAVAILABLE"), ("late", "READY")}
    assert (client.infer("late", client.inputs(x=X)).as_numpy("y") == 3 * X).all()
    with pytest.raises(InferenceServerException, match="unloaded"):
        client.infer("m", client.inputs(x=X))
    with pytest.raises(InferenceServerException, match="no model"):
        client.load_model("missing")
    with pytest.raises(InferenceServerException, match="model folder"):
        client.load_model("m", config="{}")


def test_errors_are_the_clients_own_exceptions(serve, protocol):
    store(scaled(2), "twice.onnx")
    client = serve().stock(protocol)
    wrong, missing = {"http": ("400", "404"), "grpc": ("INVALID_ARGUMENT", "NOT_FOUND")}[protocol]
    for model, inputs, status, words in [
        ("thrice", {"x": X}, missing, "no model 'thrice'"),
        ("twice", {"é": X}, wrong, "no input 'é'"),
        ("twice", {"x": X.astype(np.int32)}, wrong, "takes FP32"),
        ("twice", {"x": X.T.copy()}, wrong, "takes [-1,3]"),
    ]:
        with pytest.raises(InferenceServerException) as caught:
            client.infer(model, client.inputs(**inputs))
        assert status in caught.value.status()
        assert words in caught.value.message()


def test_a_timeout_in_the_queue(serve, protocol):
    store(COUNT, "count.onnx")
    server = serve("--instances 1 --queue-timeout 1000")
    client, long = server.stock(protocol), server.infer("count", x=FOR_EVER)
    server.wait_for("count", running=1)
    with pytest.raises(InferenceServerException, match=r"timeout expired.*0\.050 s"):
        client.infer("count", client.inputs(x=np.array(1)), timeout=50_000, priority=1)
    assert server.status("count")["running"] == 1
    long.close()
    assert client.infer("count", client.inputs(x=np.array(5))).as_numpy("y") == 5


def test_work_stops_when_a_grpc_call_is_cancelled(serve):
    store(COUNT, "count.onnx")
    server = serve()
    client, ends = server.stock("grpc"), []
    inputs = client.inputs(x=FOR_EVER)
    call = client.async_infer("count", inputs, lambda result, error: ends.append((result, error)))
    server.wait_for("count", running=1)
    call.cancel()
    server.wait_for("count", running=0)
    assert "CANCELLED" in until(lambda: ends)[0][1].status()


def test_a_body_past_the_limit_is_refused_and_the_client_goes_on(serve):
    store(scaled(2), "twice.onnx")
    server = serve("--max-request 1M")
    for client in map(server.stock, MODULES):
        with pytest.raises(InferenceServerException, match=r"limit of 1\.0 MiB"):
            client.infer("twice", client.inputs(x=np.zeros((1 << 20, 3), np.float32)))
        assert (client.infer("twice", client.inputs(x=X)).as_numpy("y") == 2 * X).all()
