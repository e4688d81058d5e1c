"""Each operator beside whole-array ONNX Runtime, in one strip and at the least budget."""

import numpy as np
import pytest
from networks import Net, assert_exact, check, layers_of, unet
from onnx.reference import ReferenceEvaluator
from reference import random_image
from scipy.special import expit


def integers(rng, low, high, count):
    return rng.integers(low, high, count, endpoint=True).tolist()


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(16))
def test_convolutions(tilewise, kind, seed):
    rng, rank = np.random.default_rng(seed), 3 if seed % 4 == 3 else 2
    group = int(rng.choice([1, 1, 2, 6]))
    ins, outs = (group * n for n in integers(rng, 1, 5, 2))
    attributes = {"strides": integers(rng, 1, 3, rank), "dilations": integers(rng, 1, 3, rank)}
    attributes["pads"] = integers(rng, 0, 4, 2 * rank)
    if kind == "ConvTranspose":
        attributes["output_padding"] = [int(rng.integers(s)) for s in attributes["strides"]]
    net = Net(ins, rank=rank, seed=seed)
    x = net.conv("x", ins, outs, integers(rng, 1, 4, rank), kind=kind, group=group, **attributes)
    net("LeakyRelu", net.batch_norm(x, outs), alpha=0.2)
    check(tilewise, net, (12, 13, 30) if rank == 3 else (45, 150))


@pytest.mark.parametrize(
    ("groups", "ins", "outs", "kernel", "stride"),
    [(37, 1, 1, k, s) for k in (3, 5, 7) for s in (1, 2)]
    + [(7, 1, 2, 3, 1), (9, 4, 4, 3, 2), (11, 3, 2, 2, 1), (2, 20, 70, 3, 1), (1, 70, 150, 1, 1)],
)
def test_groups_on_every_simd_target(tilewise, simd_targets, groups, ins, outs, kernel, stride):
    net = Net(groups * ins)
    layout = {"group": groups, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
    x, y = (net.conv("x", groups * ins, groups * outs, kernel, **layout) for _ in range(2))
    net("HardSwish", net("Add", net("Mul", x, net("Sigmoid", x)), y))
    for target in simd_targets:
        check(tilewise, net, (9, 75), env={"TILEWISE_SIMD": target})


def test_an_infinity_stays_in_its_group(tilewise):
    net = Net(24)
    net.conv("x", 24, 24, group=6)
    net.save()
    image = np.ones((9, 30, 24), np.float32)
    image[4, 15, 5] = np.inf
    np.save("in.npy", image)
    tilewise("infer net.onnx in.npy out.npy --axes yxc")
    expected = np.zeros(image.shape, bool)
    expected[3:6, 14:17, 4:8] = True
    assert (np.isfinite(np.load("out.npy")) != expected).all()


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding(tilewise, kind, mode):
    net = Net(2)
    net.conv("x", 2, 3, (3, 4), kind=kind, strides=[2, 2], auto_pad=mode)
    check(tilewise, net)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 4), (2, 5)])
def test_automatic_padding_is_never_negative(tilewise, kernel, stride):
    """ONNX Runtime crops here. The specification's own evaluator does not."""
    net = Net(1)
    net.conv("x", 1, 1, kernel, strides=[stride] * 2, auto_pad="SAME_UPPER")
    net.save()
    image = random_image(0, (20, 60), np.float32)
    np.save("in.npy", image)
    tilewise("infer net.onnx in.npy out.npy")
    (expected,) = ReferenceEvaluator("net.onnx").run(None, {"x": image[None, None]})
    assert_exact(np.load("out.npy")[..., 0], expected[0, 0])


@pytest.mark.parametrize(("mode", "pads"), [("SAME_UPPER", (1, 2)), ("SAME_LOWER", (2, 1))])
def test_automatic_padding_counts_in_an_average(tilewise, mode, pads):
    """ONNX Runtime counts it along x, but not all of it along y."""
    net = Net(1)
    window = {"kernel_shape": [4, 4], "strides": [2, 2], "auto_pad": mode}
    net("AveragePool", "x", ceil_mode=1, count_include_pad=1, **window)
    net.save()
    image = random_image(0, (9, 9), np.float32)
    np.save("in.npy", image)
    tilewise("infer net.onnx in.npy out.npy")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, pads), (4, 4))[::2, ::2]
    assert_exact(np.load("out.npy")[..., 0], windows.mean((2, 3)))


def test_a_vast_average_loses_no_digits(tilewise):
    net = Net(1)
    net("AveragePool", "x", kernel_shape=[1000, 1000])
    net.save()
    np.save("in.npy", np.full((1000, 1001), 0.7, np.float32))
    tilewise("infer net.onnx in.npy out.npy")
    assert_exact(np.load("out.npy"), np.full((1, 2, 1), 0.7))


@pytest.mark.parametrize(("ins", "outs"), [(8, 8), (19, 37), (64, 32), (150, 170)])
def test_winograd_on_every_simd_target(tilewise, simd_targets, ins, outs):
    net = Net(ins)
    joined = net("Concat", "x", net("Tanh", "x"), axis=1)
    x = net("Add", net.conv("x", ins, outs, 1), net.conv(joined, 2 * ins, outs))
    net.conv(net("Clip", x, -1.0, 2.0), outs, outs, pads=[0, 2, 1, 0])
    for target in simd_targets:
        check(tilewise, net, (41, 70), {"TILEWISE_SIMD": target})


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("seed", range(8))
def test_pools(tilewise, kind, seed):
    rng = np.random.default_rng(seed)
    kernel = integers(rng, 2, 5, 2)
    attributes = {"strides": integers(rng, 1, 3, 2), "ceil_mode": seed % 2, "kernel_shape": kernel}
    attributes["pads"] = [int(rng.integers(k // 2 + 1)) for k in kernel] * 2
    attributes |= (
        {"dilations": [2, 1]} if kind == "MaxPool" else {"count_include_pad": seed // 2 % 2}
    )
    net = Net(19, opset=19)
    net(kind, "x", **attributes)
    check(tilewise, net)


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("channels", "stride"), [(1, 1), (3, 2), (19, 1), (300, 3)])
def test_pools_with_wide_windows(tilewise, kind, channels, stride):
    net = Net(channels, opset=19)
    net(kind, "x", kernel_shape=[9, 21], pads=[4, 10, 3, 7], strides=[2, stride])
    check(tilewise, net, (23, 130))


@pytest.mark.parametrize("pads", [0, 1])
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_an_average_pool_after_a_pointwise_convolution(tilewise, pads, ceil_mode):
    net = Net(5)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [pads] * 4, "ceil_mode": ceil_mode}
    pooled = net("AveragePool", net.conv("x", 5, 9, 1), count_include_pad=1, **window)
    net("Relu", net.batch_norm(pooled, 9))
    check(tilewise, net, (46, 151))


def test_batch_norm_and_relu_of_a_concatenation_are_one_layer(tilewise):
    net = Net(5)
    joined = net("Concat", "x", net.conv("x", 5, 19), net.conv("x", 5, 16), axis=1)
    net.conv(net("Relu", net.batch_norm(joined, 40)), 40, 3, 1)
    check(tilewise, net)
    np.save("in.npy", random_image(0, (40, 50, 5), np.float32))
    plan = tilewise("plan net.onnx in.npy --axes yxc")
    operations = [layer["operation"] for layer in layers_of(plan)]
    assert "ChannelAffine, 5+19+16 to 40" in operations
    assert not any(operation.startswith(("Concat", "ReluClip")) for operation in operations)


def test_average_pool_with_ceil_mode_and_counted_padding(tilewise):
    net = Net(1)
    net(
        "AveragePool",
        "x",
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1] * 4,
        ceil_mode=1,
        count_include_pad=1,
    )
    net.save()
    np.save("in.npy", np.arange(1, 17, dtype=np.float32).reshape(4, 4))
    tilewise("infer net.onnx in.npy out.npy")
    expected = [[1.556, 3.333, 2], [6.333, 11, 6], [4.5, 7.5, 4]]
    np.testing.assert_allclose(np.load("out.npy")[..., 0], expected, atol=1e-3)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
)
def test_resize(tilewise, mode, coordinates):
    net = Net(3)
    # ONNX Runtime's floats can miss a tie, so these sizes and roundings have none that are inexact.
    rounding = "round_prefer_ceil" if coordinates == "align_corners" else "floor"
    options = {
        "mode": mode,
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": rounding,
    }
    x = net("Resize", "x", "", [1.0, 1.0, 2.0, 0.5], **options)
    net("Resize", x, "", [1.0, 1.0, 0.25, 4.0], **options)
    check(tilewise, net, (44, 148))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(tilewise, mode):
    net = Net(4)
    x = net("Pad", net.conv("x", 4, 4), [0, 0, 7, 2, 0, 0, 3, 40], 0.5, mode=mode)
    net.conv(x, 4, 2, strides=[1, 1])
    check(tilewise, net)


UNARY = """Relu LeakyRelu Elu Selu HardSigmoid HardSwish Sigmoid Tanh Softplus Mish Gelu Erf Exp Abs
Neg Identity Dropout"""


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [(kind, {}) for kind in UNARY.split()]
    + [("Gelu", {"approximate": "tanh"}), ("Softmax", {"axis": 1}), ("LogSoftmax", {"axis": 1})],
)
def test_activations(tilewise, kind, attributes):
    net = Net(5)
    net(kind, "x", **attributes)
    check(tilewise, net, (9, 40))


def test_saturating_activations_take_huge_values(tilewise):
    net = Net(1)
    kinds = ("Sigmoid", "Tanh", "Erf", "Elu", "Softplus", "Gelu", "Mish")
    net("Concat", *(net(kind, "x") for kind in kinds), axis=1)
    net.save()
    np.save("in.npy", np.array([[-1e30, -200, 200, 1e30]], np.float32))
    tilewise("infer net.onnx in.npy out.npy")
    low = [0, -1, -1, -1, 0, 0, 0]
    np.testing.assert_allclose(
        np.load("out.npy")[0], [low, low, [1] * 3 + [200] * 4, [1] * 3 + [1e30] * 4], 1e-6, 1e-6
    )


def test_silu_keeps_its_bound_over_all_floats(tilewise, simd_targets):
    net = Net(1)
    net("Mul", "x", net("Sigmoid", "x"))
    net.save()
    far = np.geomspace(1e-30, 3e38, 5000)
    x = np.float32([[*np.linspace(-100, 100, 50_001), *far, *-far, np.inf, np.nan]])
    np.save("in.npy", x)
    expected = x * expit(np.float64(x))
    for target in simd_targets:
        tilewise("infer net.onnx in.npy out.npy", env={"TILEWISE_SIMD": target})
        found = np.load("out.npy").reshape(x.shape)
        assert (abs(found[0, :-2] - expected[0, :-2]) <= 3e-7 * abs(x[0, :-2])).all()
        np.testing.assert_array_equal(found[0, -2:], [np.inf, np.nan])
        assert abs(found[x < -90]).max() == 0


@pytest.mark.parametrize("kind", ["Add", "Sub", "Mul", "Div", "Max", "Min"])
def test_arithmetic_and_broadcasting(tilewise, kind):
    net = Net(5)
    positive = net("Sqrt", net("Add", 1.0, net("Abs", net.conv("x", 5, 5))))
    gate = net("Add", net("Sigmoid", net.conv("x", 5, 1)), 0.5)
    slopes = net.rng.uniform(0.5, 2, (5, 1, 1))
    others = [
        positive,
        gate,
        net("GlobalAveragePool", positive),
        0.7 if kind in ("Max", "Min") else slopes,
    ]
    results = [net(kind, "x", other) for other in others]
    net("Concat", *results, net("Sub", slopes, "x"), net("PRelu", "x", slopes), axis=1)
    check(tilewise, net)


def test_squeeze_and_excitation_and_a_classifier_head(tilewise):
    net = Net(3)
    x = net("Relu", net.conv("x", 3, 16, strides=[2, 2]))
    for pool in ("GlobalAveragePool", "GlobalMaxPool"):
        gate = net("Sigmoid", net.conv(net(pool, x), 16, 16, 1))
        x = net.conv(net("Mul", x, gate), 16, 16)
    x = net("Flatten", net("ReduceMean", x, [-1, -2]))
    x = net("Gemm", x, net.rng.normal(size=(7, 16)), net.rng.normal(size=7), transB=1)
    net("Softmax", net("MatMul", x, net.rng.normal(0, 0.1, (7, 4))))
    check(tilewise, net, (90, 400))


def test_a_volume(tilewise):
    check(tilewise, unet(2, 8, 1, rank=3), (20, 36, 44))
