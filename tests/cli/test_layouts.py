"""Models that reshape and transpose, and the statistics that they take, beside ONNX Runtime."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from networks import Net, assert_exact, check, unet, whole_array
from onnx import numpy_helper
from reference import random_image


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_to_space_and_back(tilewise, mode):
    net = Net(3)
    x = net("DepthToSpace", net.conv("x", 3, 18), blocksize=3, mode=mode)
    net.conv(net("SpaceToDepth", net.conv(x, 2, 2), blocksize=2), 8, 2)
    check(tilewise, net, (44, 150))


@pytest.mark.parametrize("baked", [False, True])
def test_pixel_and_channel_shuffles_as_reshapes(tilewise, baked):
    def build(h, w, size=None):
        net = Net(3, size=size)
        x = net.conv("x", 3, 12)
        x = net("Transpose", net("Reshape", x, [1, 2, 6, h, w]), perm=[0, 2, 1, 3, 4])
        x = net("Transpose", net("Reshape", x, [1, 3, 2, 2, h, w]), perm=[0, 1, 4, 2, 5, 3])
        net.conv(net("Reshape", x, [1, 3, 2 * h, 2 * w]), 3, 2)
        return net

    build(45, 150).save("whole.onnx")
    build(*(size := (16, 16) if baked else (45, 150)), size).save()
    np.save("in.npy", image := random_image(1, (45, 150, 3), np.float32))
    tilewise("infer net.onnx in.npy out.npy")
    assert_exact(np.load("out.npy"), whole_array(image, "whole.onnx"))
    build(16, 16).save()
    assert "'Reshape_1'" in tilewise.fails("infer net.onnx in.npy new.npy")


@pytest.mark.parametrize("shape", [(1, 7), (7, 1), (1, 1)])
def test_blocks_on_an_axis_of_one(tilewise, shape):
    net = Net(4)
    x = net.conv(net("DepthToSpace", "x", blocksize=2), 1, 2)
    net.conv(net("SpaceToDepth", x, blocksize=2), 8, 2)
    check(tilewise, net, shape)


@pytest.mark.parametrize("shape", [(1, 5, 6), (3, 1, 6), (3, 5, 1)])
def test_a_shuffle_of_a_flat_volume(tilewise, shape):
    net = Net(8, rank=3)
    sides = net("Slice", net("Shape", "x"), [2], [5])
    x = net("Reshape", "x", net("Concat", [1, 1, 2, 2, 2], sides, axis=0))
    x = net("Transpose", x, perm=[0, 1, 5, 2, 6, 3, 7, 4])
    net.conv(net("Reshape", x, net("Concat", [1, 1], net("Mul", sides, [2]), axis=0)), 1, 2)
    check(tilewise, net, shape)


@pytest.mark.parametrize("kind", ["Max", "Average"])
def test_a_pool_over_all_of_the_export_stays_global(tilewise, kind):
    def gated(net, pooled):
        net("Mul", "x", net("Sigmoid", pooled))
        return net

    frozen, free = Net(3, size=(16, 12)), Net(3)
    gated(frozen, frozen(kind + "Pool", "x", kernel_shape=[16, 12], strides=[16, 12])).save()
    gated(free, free(f"Global{kind}Pool", "x")).save("whole.onnx")
    for shape in ((16, 12), (31, 50), (5, 7)):
        np.save("in.npy", image := random_image(1, (*shape, 3), np.float32))
        tilewise("infer net.onnx in.npy out.npy")
        assert_exact(np.load("out.npy"), whole_array(image, "whole.onnx"))


def second_output(net):
    net.nodes.append(onnx.helper.make_node("MaxPool", ["x"], ["y", "at"], kernel_shape=[2, 2]))
    net("Cast", "at", to=1)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        (second_output, "only its first output"),
        (lambda net: net("Cast", net("ArgMax", "x", axis=1), to=9), "floating point"),
        (lambda net: net("Div", net("ArgMax", "x", axis=1), 2), "divides integers"),
        (lambda net: net("Celu", "x", alpha=-1.0), "alpha"),
        (lambda net: net("Add", "x", net("ConstantOfShape", net("Shape", "x"))), "too large"),
    ],
)
def test_what_would_come_out_wrong_is_refused(tilewise, layers, words):
    layers(net := Net(3))
    net.save()
    np.save("in.npy", np.zeros((200, 200, 3), np.float32))
    line = tilewise.fails("infer net.onnx in.npy out.npy")
    assert words in line
    assert "--window" in line


def test_splits_slices_and_gathers_of_channels(tilewise):
    net = Net(10)
    net.nodes.append(
        onnx.helper.make_node("Split", ["x", net.constant([3, 7])], ["a", "b"], axis=1)
    )
    turned = net("Slice", "b", [-1], [0], [1], [-2])
    one = net("Unsqueeze", net("Gather", "x", 8, axis=1), [1])
    net("Concat", net("Mul", "a", turned), one, net("Gather", "x", [9, 0, 0], axis=1), axis=1)
    check(tilewise, net)


def test_crops_and_strided_slices(tilewise):
    net = Net(2)
    deep = net.conv(net.conv("x", 2, 4, 5, strides=[1, 1]), 4, 4, strides=[1, 1])
    joined = net("Concat", net("Slice", "x", [3, 3], [-3, -3], [2, 3]), deep, axis=1)
    net("Slice", joined, [1, 0], [2**31, 2**31], [-1, -2], [3, 2])
    check(tilewise, net)


def test_a_crop_that_was_baked_in_keeps_its_distance_from_the_nearer_edge(tilewise):
    net = Net(1, size=(20, 20))
    net("Slice", "x", [4, 2], [16, 8], [2, 3])
    net.save()
    np.save("in.npy", image := random_image(2, (50, 61), np.float32))
    tilewise("infer net.onnx in.npy out.npy")
    assert np.array_equal(np.load("out.npy")[..., 0], image[4:-4, 2:8])


@pytest.mark.parametrize("fused", [True, False])
def test_a_convnext_block(tilewise, fused):
    net = Net(12)
    x = net("Transpose", net.conv("x", 12, 12, 7, group=12), perm=[0, 2, 3, 1])
    gain, bias = net.rng.normal(size=(2, 12))
    if fused:
        x = net("LayerNormalization", x, gain, bias, epsilon=1e-6)
    else:
        x = net("Sub", x, net("ReduceMean", x, [-1]))
        spread = net("Sqrt", net("Add", net("ReduceMean", net("Pow", x, 2.0), [-1]), 1e-6))
        x = net("Add", net("Mul", net("Div", x, spread), gain), bias)
    x = net(
        "Gelu", net("Add", net.rng.normal(size=20), net("MatMul", x, net.rng.normal(size=(12, 20))))
    )
    x = net("Transpose", net("MatMul", x, net.rng.normal(size=(20, 12))), perm=[0, 3, 1, 2])
    net("Add", "x", net("Mul", net.rng.normal(size=(12, 1, 1)), x))
    check(tilewise, net)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("form", ["instance", "group", "reshaped", "by hand"])
def test_norms_do_not_depend_on_the_tiling(tilewise, rank, form):
    net = Net(2, rank=rank, opset=21)
    x = "x"
    for ins in (2, 12):
        x = net("Add", net.conv(x, ins, 12), 5.0)
        gain, bias = net.rng.normal(size=(2, 12))
        grouped = net("Reshape", x, [0, 3, -1])
        if form == "instance":
            x = net("InstanceNormalization", x, gain, bias)
        elif form == "group":
            x = net("GroupNormalization", x, gain, bias, num_groups=3)
        elif form == "reshaped":
            normal = net("InstanceNormalization", grouped, np.ones(3), np.zeros(3))
            x = net("Mul", net("Reshape", normal, net("Shape", x)), gain.reshape(-1, *[1] * rank))
        else:
            centred = net("Sub", grouped, net("ReduceMean", grouped, [2]))
            spread = net("Sqrt", net("ReduceMean", net("Mul", centred, centred), [2]))
            x = net("Reshape", net("Div", centred, spread), net("Shape", x))
        x = net("LeakyRelu", x)
    check(tilewise, net, (12, 20, 30) if rank == 3 else (45, 150))


def test_statistics_are_summed_in_float64(tilewise):
    net = Net(1)
    net("InstanceNormalization", "x", [1.0], [0.0])
    net.save()
    np.save("in.npy", image := 1000 + random_image(3, (2000, 2000), np.float32))
    tilewise("infer net.onnx in.npy out.npy")
    exact = image.astype(float)
    assert_exact(np.load("out.npy")[..., 0], (exact - exact.mean()) / np.sqrt(exact.var() + 1e-5))


@pytest.mark.parametrize("kind", ["Mean", "Max", "Min", "Sum", "SumSquare", "L1", "L2"])
@pytest.mark.parametrize("axes", [[1], [2, 3], [1, 2, 3]])
def test_reductions(tilewise, kind, axes):
    net = Net(11)
    net("Mul", "x", net("Reduce" + kind, net("Add", "x", 1.0), axes))
    check(tilewise, net, (20, 40))


@pytest.mark.parametrize(
    "layers",
    [
        lambda net: net("LRN", "x", size=5, alpha=0.3, beta=0.6, bias=2.0),
        lambda net: net("Div", "x", net("Expand", net("ReduceL2", "x", [1]), net("Shape", "x"))),
        lambda net: net("Pad", "x", [0, 2, 1, 0, 0, 3, 0, 1], 0.5),
        lambda net: net("Max", "x", net.rng.normal(size=(8, 1, 1))),
        lambda net: net("Where", net("Greater", "x", 0.5), net("Log", "x"), net("Exp", "x")),
        lambda net: net("Where", net("Less", 0.5, "x"), 2.0, net("Softplus", "x")),
        lambda net: net(
            "Conv",
            "x",
            net("Div", w := net.rng.normal(size=(4, 8, 3, 3)), net("ReduceL2", w, [1, 2, 3])),
        ),
        lambda net: net("Softsign", net("Celu", "x", alpha=2.0)),
        lambda net: net("Log", net("Pow", net("Abs", "x"), 1.5)),
        lambda net: net("Div", 2.0, net("Add", net("Pow", "x", 3.0), 30.0)),
        lambda net: net("Mean", "x", net("ThresholdedRelu", "x"), net("Neg", net("Exp", "x"))),
        lambda net: net("Mul", y := net.conv("x", 8, 9), net("Sigmoid", y)),
        lambda net: net(
            "Mul", net("HardSigmoid", y := net.conv("x", 8, 8, group=8), alpha=1 / 6), y
        ),
        lambda net: net("Tanh", net.conv("x", 8, 3, 2, kind="ConvTranspose", strides=[2, 2])),
        lambda net: net("Sub", net("ReduceMax", "x", [1]), net.rng.normal(size=(1, 3, 1, 1))),
        lambda net: net(
            "Concat", "x", net("Expand", net("GlobalMaxPool", "x"), net("Shape", "x")), axis=1
        ),
        lambda net: net(
            "Reshape", net("Softmax", net("Reshape", "x", [0, 0, -1])), net("Shape", "x")
        ),
        lambda net: net(
            "Reshape",
            net("LogSoftmax", net("Reshape", "x", [0, 2, 4, -1]), axis=1),
            net("Shape", "x"),
        ),
    ],
)
def test_further_layers(tilewise, layers):
    layers(net := Net(8))
    check(tilewise, net, (21, 50))


def test_a_channels_last_model(tilewise):
    net = Net(3)
    net.shape = ["n", "h", "w", 3]
    x = net("Pad", net("Mul", "x", [0.5, 1.0, 2.0]), [0, 1, 2, 0, 0, 0, 1, 0], mode="reflect")
    x = net("Transpose", net.conv(net("Transpose", x, perm=[0, 3, 1, 2]), 3, 5), perm=[0, 2, 3, 1])
    x = net("Mul", x, net("ReduceMean", x, [1, 2]))
    net("Softmax", net("Concat", x, net("Relu", x), axis=3))
    net.save()
    np.save("in.npy", image := random_image(4, (30, 70, 3), np.float32))
    tilewise("infer net.onnx in.npy out.npy")
    session = onnxruntime.InferenceSession("net.onnx")
    assert_exact(np.load("out.npy"), session.run(None, {"x": image[None]})[0][0])


@pytest.mark.parametrize("dilation", [1, 2])
def test_winograd_in_a_volume(tilewise, simd_targets, dilation):
    net = Net(9, rank=3)
    x = net.conv(net("Concat", "x", net("Tanh", "x"), axis=1), 18, 16)
    options = {
        "dilations": [dilation, 1, 1],
        "strides": [dilation, 1, 1],
        "pads": [2, 1, 0, 0, 1, 2],
    }
    net("Elu", net.conv(net("Relu", x), 16, 10, (4, 3, 3), **options))
    for target in simd_targets:
        check(tilewise, net, (9, 21, 30), {"TILEWISE_SIMD": target})


def test_half_weights_in_another_file(tilewise):
    net = unet(depth=1)
    for weight in net.weights:
        weight.CopyFrom(
            numpy_helper.from_array(
                numpy_helper.to_array(weight).astype("f2").astype("f4"), weight.name
            )
        )
    net.save("whole.onnx")
    model = onnx.load("whole.onnx")
    for weight in model.graph.initializer:
        weight.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(weight).astype("f2"), weight.name)
        )
    os.mkdir("model")
    onnx.save(
        model,
        "model/net.onnx",
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    np.save("in.npy", image := random_image(5, (20, 30, 3), np.float32))
    tilewise("infer model/net.onnx in.npy out.npy")
    assert_exact(np.load("out.npy"), whole_array(image, "whole.onnx"))

    command = "infer model/net.onnx in.npy new.npy"
    os.rename("model/weights.bin", "weights.bin")
    os.symlink("../weights.bin", "model/weights.bin")
    assert "outside the model's folder" in tilewise.fails(command)
    os.unlink("model/weights.bin")
    Path("model/weights.bin").write_bytes(bytes(99))
    assert "truncated" in tilewise.fails(command)
    content = Path("model/net.onnx").read_bytes()
    Path("model/net.onnx").write_bytes(content.replace(b"weights.bin", b"../ghts.bin"))
    assert "outside the model's folder" in tilewise.fails(command)


def test_an_output_is_chosen_by_name(tilewise):
    net = Net(2)
    wanted = net("Relu", "x")
    net("Sin", "x")
    net.save()
    model = onnx.load("net.onnx")
    model.graph.output.append(
        onnx.helper.make_tensor_value_info(wanted, onnx.TensorProto.FLOAT, None)
    )
    onnx.save(model, "net.onnx")
    np.save("in.npy", image := random_image(6, (20, 30, 2), np.float32))
    assert not tilewise("infer net.onnx in.npy out.npy --output", wanted)["warnings"]
    assert np.array_equal(np.load("out.npy"), image.clip(0))
    assert "is a Sin" in tilewise.fails("infer net.onnx in.npy new.npy")
    assert wanted in tilewise.fails("infer net.onnx in.npy new.npy --output z", status=2)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 3, 1]])
def test_a_dense_layer_over_all_pixels_takes_one_size(tilewise, order):
    net = Net(1, size=(8, 10))
    x = net("Flatten", net("Transpose", net.conv("x", 1, 3, 2, strides=[2, 2]), perm=order))
    net("MatMul", x, net.rng.normal(size=(60, 4)))
    net.save()
    np.save("in.npy", image := random_image(7, (8, 10, 1), np.float32))
    assert_exact(np.array(tilewise("infer net.onnx in.npy")["values"]), whole_array(image))
    assert "one size" in tilewise.fails("infer net.onnx in.npy out.npy --scale 2 --window whole")
    assert tilewise("infer net.onnx in.npy out.npy --scale 2")["shape"] == [2, 2, 4]


def test_scores_print_or_go_to_a_file(tilewise):
    names = ["=1+1", 'a "b"', "tumour"]
    net = Net(3)
    net("Flatten", net("Sqrt", net("GlobalAveragePool", "x")))
    net.save(classes=",".join(names))
    np.save("in.npy", np.full((20, 30, 3), [0.0625, -1, 49], np.float32))
    shown = tilewise.run("infer net.onnx in.npy --normalize none").stdout
    assert shown.splitlines()[1].split() == ["2", "7", "tumour"]
    tilewise("infer net.onnx in.npy out.json")
    expected = {"version": 1, "values": [0.25, None, 7], "names": names}
    assert json.loads(Path("out.json").read_text()) == expected
    tilewise("infer net.onnx in.npy out.csv")
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    assert rows[1:] == [["0", "'=1+1", "0.25"], ["1", 'a "b"', "nan"], ["2", "tumour", "7"]]
    report = tilewise("infer net.onnx in.npy --argmax")
    assert (report["values"], report["names"]) == ([2], ["tumour"])

    unet().save()
    assert "OUT" in tilewise.fails("infer net.onnx in.npy", status=2)
    assert "--objects" in tilewise.fails("infer net.onnx in.npy new.csv", status=2)
    Path("net.pt").write_bytes(b"PK\x03\x04")
    assert "tilewise.torch.export" in tilewise.fails("infer net.pt in.npy")
