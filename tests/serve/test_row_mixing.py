"""Without a config's word, requests are joined only if the graph proves their rows independent."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from row_graphs import SAMPLE, RowGraph
from torch import nn
from torch.nn import functional

# It waits for a full batch, and says nothing of the rows.
WAITS = "dynamic_batching { preferred_batch_size: 6 max_queue_delay_microseconds: 50000000 }"
HEADER = '<ir_version: 9, opset_import: ["" : 20, "own" : 1]>'
NUMBERS = """
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1},
    int64[1] end = {9999999999}, int64 i0 = {0}, int64 i1 = {1}, int64 i3 = {3}, bool yes = {1},
    float half = {0.5}, float[4] four = {1, 2, 3, 4}, int64[2] by2 = {-1, 2},
    int64[2] by4 = {-1, 4}, int64[2] by8 = {-1, 8}, int64[3] cube = {0, 2, 2},
    float[2, 1] column = {1, 2}, int64 i4 = {4}, int64[2] within = {3, 0}, int64[2] past = {4, 0}
"""
FUNCTIONS = """
    <domain: "own", opset_import: ["" : 20]> Soft <along> (a) => (b) {
        b = Softmax<axis: int = @along>(a)
    }
"""
ROW_NUMBERS = "s = Shape(x) n = Gather(s, i0) r = Range(i0, n, i1)"
FLAT = f"{ROW_NUMBERS} flat = Reshape(x, last) m = Mul(r, i4) starts = Unsqueeze(m, one)"


def branches(condition, first, second):
    return f"""{condition} y = If(c) <then_branch = a () => (float[n, 4] p) {{ p = {first} }},
                                     else_branch = b () => (float[n, 4] q) {{ q = {second} }}>"""


def loop(step, condition="on = Identity(go)"):
    return f"""y = Loop(i3, yes, x) <body = b (int64 i, bool go, float[n, 4] a)
                                        => (bool on, float[n, 4] z) {{ {condition} z = {step} }}>"""


SHARED = "t = ReduceSum<keepdims = 0>(four) c = Greater(t, half)"
INDEPENDENT = [
    "y = Relu(t) t = Add(x, four)",
    "y = Slice(x, zero, end, zero)",
    "t = Reshape(x, by2) u = Softmax(t) y = Reshape(u, by4)",
    "t = Transpose(x) u = Softmax<axis = 0>(t) y = Transpose(u)",
    "s = Shape(x) o = ConstantOfShape(s) y = Add(x, o)",
    "q = QuantizeLinear(x, half) y = DequantizeLinear(q, half)",
    "q, s, z = DynamicQuantizeLinear(four) w = DequantizeLinear(q, s, z) y = Mul(x, w)",
    'y = Einsum<equation = "ni,j->nj">(x, four)',
    "v, i = TopK(x, two) y = GatherElements<axis = 1>(x, i)",
    "t = Reshape(x, cube) p = MaxPool<kernel_shape = [2]>(t) y = Flatten(p)",
    f"{ROW_NUMBERS} y = Gather(x, r)",
    f"{ROW_NUMBERS} u = Unsqueeze(r, one) y = GatherND(x, u)",
    f"{FLAT} k = Add(starts, within) y = Gather(flat, k)",
    "y = Pad(x, within, , one)",
    "y = own.Soft<along = 1>(x)",
    branches(SHARED, "Relu(x)", "Neg(x)"),
    loop("Add(a, x)"),
]
MIXING = [
    "y = Softmax<axis = -2>(x)",
    "y = Relu(t) t = CumSum(x, i0)",
    "y = Add(x, column)",
    "y = Slice(x, zero, two, zero)",
    "t = Reshape(x, by8) u = Softmax(t) y = Reshape(u, by4)",
    "t = Transpose(x) y = Reshape(t, by4)",
    "t = Gemm<transA = 1>(x, x) y = MatMul(x, t)",
    "y = Gemm<transB = 1>(x, x)",
    "s = Size(x) t = Cast<to = 1>(s) y = Div(x, t)",
    "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
    'y = Einsum<equation = "ni,mi->ni">(x, x)',
    "t = Squeeze(x) y = Reshape(t, by4)",
    "t = Reshape(x, cube) p, i = MaxPool<kernel_shape = [2]>(t) f = Flatten(i) y = Cast<to = 1>(f)",
    "y, m, v = BatchNormalization<training_mode = 1>(x, four, four, four, four)",
    "y = Dropout(x, half, yes)",
    "y = RandomUniformLike(x)",
    "y = Trilu(x)",
    "i = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(x, i)",
    f"{ROW_NUMBERS} m = Mul(r, i0) y = Gather(x, m)",
    f"{ROW_NUMBERS} u = Unsqueeze(r, one) f = Cast<to = 1>(u) y = Add(x, f)",
    f"{FLAT} k = Add(starts, past) y = Gather(flat, k)",
    f"{FLAT} j = Add(starts, within) k = Add(j, one) y = Gather(flat, k)",
    "y = Pad(x, within, , zero)",
    "y = own.Soft<along = 0>(x)",
    branches(SHARED, "Relu(x)", "Softmax<axis = 0>(x)"),
    branches("s = Shape<end = 1>(x) c = Equal(s, one)", "Relu(x)", "Neg(x)"),
    loop("CumSum(a, i0)"),
    loop("Neg(a)", "m = ReduceMax<keepdims = 0>(a) on = Less(m, half)"),
]


def save(model, name):
    Path(f"models/{name}/1").mkdir(parents=True)
    Path(f"models/{name}/config.pbtxt").write_text(WAITS)
    onnx.save(model, f"models/{name}/1/model.onnx")


def is_batched(server, name, inputs):
    """Sends them at once, and checks each answer against its request alone."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(f"models/{name}/1/model.onnx", options)
    for call, x in [(server.infer(name, x=x), x) for x in inputs]:
        expected = session.run(None, {"x": x})[0]
        tolerance = 1e-4 * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(call.output(), expected, 0, tolerance, err_msg=name, strict=True)
    (statistics,) = server.get(f"/v2/models/{name}/stats")["model_stats"]
    return statistics["execution_count"] == 1


def requests(seed, *sample):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(rows, *sample)).astype(np.float32) for rows in (2, 1, 3)]


def test_no_answer_of_a_random_graph_differs_from_the_requests_alone(serve):
    seeds = range(200)
    for seed in seeds:
        save(RowGraph(seed).model(), f"g{seed}")
    server = serve("--engine onnxruntime --threads 1 --memory 1G")
    batched = [is_batched(server, f"g{seed}", requests(seed, *SAMPLE)) for seed in seeds]
    assert 0.3 < np.mean(batched) < 0.8


def test_what_is_proved_and_what_is_not(serve):
    for number, nodes in enumerate(INDEPENDENT + MIXING):
        graph = f"m (float[n, 4] x) => (float[n, w] y) <{NUMBERS}> {{ {nodes} }}"
        save(onnx.parser.parse_model(HEADER + graph + FUNCTIONS), f"m{number}")
    server = serve("--engine onnxruntime --threads 1")
    for number, nodes in enumerate(INDEPENDENT):
        assert is_batched(server, f"m{number}", requests(number, 4)), nodes
    for number, nodes in enumerate(MIXING, len(INDEPENDENT)):
        assert "dynamic_batching" not in server.get(f"/v2/models/m{number}/config"), nodes
    assert f"m{len(INDEPENDENT)}: each request runs by itself, as Softmax 'y'" in server.log()


def test_indices_in_external_data_are_read(serve):
    for name, last in [("within", 39), ("past", 40)]:
        nodes = f"{FLAT} k = Add(starts, offsets) y = Gather(flat, k)".replace("i4", "i40")
        graph = (
            f"m (float[n, 40] x) => (float[n, w] y) <{NUMBERS}, int64 i40 = {{40}}> {{ {nodes} }}"
        )
        model = onnx.parser.parse_model(HEADER + graph)
        offsets = onnx.numpy_helper.from_array(np.arange(last, -1, -1), "offsets")
        model.graph.initializer.append(offsets)
        onnx.save(model, f"models/{name}.onnx", save_as_external_data=True, size_threshold=0)
    server = serve()
    assert "dynamic_batching" in server.get("/v2/models/within/config")
    assert "dynamic_batching" not in server.get("/v2/models/past/config")


class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 4, 5), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3))
        self.scores = nn.Linear(16, 3)

    def forward(self, x):
        return self.scores(self.features(x).view(-1, 16)).log_softmax(1)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.norm = nn.Conv2d(2, 4, 3, 2), nn.GroupNorm(2, 4)

    def forward(self, x):
        low = self.norm(self.down(functional.pad(x, (0, 1, 0, 1), "reflect")))
        up = functional.interpolate(low, x.shape[2:], mode="bilinear")
        return torch.cat([x, torch.stack(up.chunk(2, 1)).sum(0)], 1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent = nn.LSTM(12, 8, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def forward(self, x):
        return self.encoder(self.recurrent(x.flatten(1, 2))[0])[:, -1]


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_exports_are_batched(serve):
    torch.manual_seed(0)
    kinds = {LeNet: [0], Decoder: [0, 2, 3], Attention: [0]}
    for kind, free in kinds.items():
        axes = {"x": {axis: f"side{axis}" for axis in free}}
        example = torch.zeros(2, 2, 12, 12)
        torch.onnx.export(
            kind().eval(), example, "m.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False
        )
        save(onnx.load("m.onnx"), kind.__name__)
    server = serve("--threads 1")
    for kind in kinds:
        assert is_batched(server, kind.__name__, requests(0, 2, 12, 12)), server.log()
