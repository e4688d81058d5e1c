"""`--window`, beside a plain loop over patches. `./dev models` compares it with MONAI itself."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from networks import Net, assert_exact, unet, whole_array
from onnx import numpy_helper
from reference import random_image


def starts(size, window, overlap, stride):
    step = max(int(window * (1 - overlap)), 1) // stride * stride
    last = (size - window) // stride * stride
    return [*range(0, last, step), last]


def blended(image, window, overlap, gaussian=False, zoom=1, run=whole_array):
    sums = weights = None
    bells = [np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / (n / 8)) ** 2) for n in window]
    weight = np.prod(np.meshgrid(*bells, indexing="ij"), 0).clip(1e-3)[..., None]
    stride = max(round(1 / zoom), 1)
    along = [starts(n, side, overlap, stride) for n, side in zip(image.shape, window, strict=False)]
    for corner in itertools.product(*along):
        patch = run(image[tuple(slice(c, c + n) for c, n in zip(corner, window, strict=True))])
        if sums is None:
            sums = np.zeros([int(n * zoom) for n in image.shape[:-1]] + [patch.shape[-1]])
            weights = np.zeros_like(sums)
        place = tuple(
            slice(int(c * zoom), int(c * zoom) + n)
            for c, n in zip(corner, patch.shape[:-1], strict=True)
        )
        sums[place] += patch * (weight if gaussian else 1)
        weights[place] += weight if gaussian else 1
    return sums / weights


def normed(rank=2, foreign=False):
    """A patch's own statistics matter to it. Only ONNX Runtime has Sin."""
    net = Net(3, rank=rank)
    x = net("InstanceNormalization", net.conv("x", 3, 8), np.ones(8), np.zeros(8))
    net.conv(net("Sin" if foreign else "Relu", x), 8, 5)
    net.save()


def at_both_budgets(tilewise, image, flags):
    np.save("in.npy", image)
    command = f"infer net.onnx in.npy out.npy {flags}"
    for budget in (1024, tilewise.least_mib(command)):
        report = tilewise(command, f"--memory {budget}M")
        yield report, np.load("out.npy")


@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.parametrize("blend", ["constant", "gaussian"])
@pytest.mark.parametrize(
    ("shape", "window", "overlap"), [((70, 901), (32, 100), 0.25), ((21, 30, 33), (8, 16, 12), 0.5)]
)
def test_blending(tilewise, shape, window, overlap, blend, foreign):
    normed(len(shape), foreign)
    image = random_image(0, (*shape, 3), np.float32)
    expected = blended(image, window, overlap, blend == "gaussian")
    flags = f"--window {','.join(map(str, window[::-1]))} --overlap {overlap} --blend {blend}"
    for report, out in at_both_budgets(tilewise, image, flags):
        assert_exact(out, expected)
        assert ["ONNX Runtime" in warning for warning in report["warnings"]] == [True] * foreign


@pytest.mark.parametrize(("shape", "window"), [((100, 424), (64, 64)), ((20, 40, 88), (16,) * 3)])
def test_windows_run_side_by_side_in_streams(tilewise, shape, window):
    normed(len(shape))
    image = random_image(0, (*shape, 3), np.float32)
    np.save("in.npy", image)
    flags = f"--axes {'zyxc'[-image.ndim :]} --window {window[0]} --threads 3"
    assert tilewise("plan net.onnx in.npy", flags)["networks"][0]["streams"] == 3
    tilewise("infer net.onnx in.npy out.npy", flags)
    assert_exact(np.load("out.npy"), blended(image, window, 0.25))


def test_strips_change_no_label(tilewise):
    net = Net(3)
    net.conv("x", 3, 60)
    net.save()
    image = random_image(1, (100, 2000, 3), np.float32)
    (_, wide), (report, narrow) = at_both_budgets(tilewise, image, "--window 64 --argmax")
    assert report["strips"] > 3
    scores = blended(image, (64, 64), 0.25)
    for labels in (wide, narrow):
        assert_exact(np.take_along_axis(scores, labels[..., None], -1)[..., 0], scores.max(-1))


@pytest.mark.parametrize("zoom", [0.25, 2])
def test_an_output_of_another_scale(tilewise, zoom):
    net = Net(3)
    net("Resize", net.conv("x", 3, 2), "", [1.0, 1.0, zoom, zoom], mode="linear")
    net.save()
    np.save("in.npy", image := random_image(2, (75, 103, 3), np.float32))
    report = tilewise("infer net.onnx in.npy out.npy --window 32 --overlap 0.3 --source-mpp 1")
    assert report["mpp"] == [1 / zoom] * 2
    assert_exact(np.load("out.npy"), blended(image, (32, 32), 0.3, zoom=zoom))


def test_windows_of_a_network_that_crops_leave_no_gap(tilewise):
    net = Net(3)
    net.conv("x", 3, 2, 9, strides=[1, 1])
    net.save()
    np.save("in.npy", image := random_image(2, (75, 103, 3), np.float32))
    tilewise("infer net.onnx in.npy out.npy --window 24 --overlap 0")
    assert_exact(np.load("out.npy"), whole_array(image))


def test_a_small_image_lies_in_the_middle_of_its_window(tilewise):
    normed()
    np.save("in.npy", image := random_image(3, (21, 50, 3), np.float32))
    tilewise("infer net.onnx in.npy out.npy --window 32")
    padded = np.pad(image, ((5, 6), (0, 0), (0, 0)))
    assert_exact(np.load("out.npy"), blended(padded, (32, 32), 0.25)[5:26])


@pytest.mark.parametrize("foreign", [False, True])
def test_tta_flips_each_window(tilewise, foreign):
    def run(patch):
        flips = [(), 0, 1, (0, 1)]
        return np.mean([np.flip(whole_array(np.flip(patch, f)), f) for f in flips], 0)

    normed(foreign=foreign)
    np.save("in.npy", image := random_image(4, (30, 45, 3), np.float32))
    tilewise("infer net.onnx in.npy out.npy --window 20 --tta")
    assert_exact(np.load("out.npy"), blended(image, (20, 20), 0.25, run=run))


def on_runtime(net, x):
    """The same values, by a node that only ONNX Runtime has."""
    return net("Add", x, net("Mul", net("Sin", x), 0.0))


def channels_last_input(net, finish):
    net.shape = [1, "h", "w", 3]
    finish(net.conv(net("Transpose", "x", perm=[0, 3, 1, 2]), 3, 4, 1))


def batch_of_two(net, finish):
    net.shape[0] = 2
    finish(net.conv("x", 3, 4))


@pytest.mark.parametrize(
    "layers",
    [
        channels_last_input,
        batch_of_two,
        lambda net, finish: net("Transpose", finish(net.conv("x", 3, 4)), perm=[0, 2, 3, 1]),
        lambda net, finish: finish(net.conv("x", 3, 4, 9, pads=[0] * 4)),
        lambda net, finish: finish(net.conv("x", 3, 4, 3, strides=[4, 4], pads=[1] * 4)),
        lambda net, finish: net("Squeeze", finish(net.conv("x", 3, 1, 2, strides=[2, 2])), [1]),
    ],
)
@pytest.mark.parametrize("window", ["32", "45,33"])
def test_onnx_runtimes_output_lies_where_our_own_does(tilewise, layers, window):
    np.save("in.npy", random_image(8, (100, 120, 3), np.float32))
    for name in ("ours", "theirs"):
        net = Net(3)
        layers(net, lambda x, net=net, name=name: x if name == "ours" else on_runtime(net, x))
        net.save()
        tilewise(f"infer net.onnx in.npy {name}.npy --window", window)
    assert_exact(np.load("theirs.npy"), np.load("ours.npy"))


def test_a_models_own_labels_are_not_averaged(tilewise):
    net = Net(3)
    net("Cast", net("ArgMax", net.conv("x", 3, 6), axis=1), to=1)
    net.save()
    np.save("in.npy", image := random_image(9, (60, 70, 3), np.float32))
    for flags in ("", "--window 16"):
        assert tilewise("infer net.onnx in.npy out.npy", flags)["dtype"] == "uint8"
        assert np.array_equal(np.load("out.npy"), whole_array(image))
    assert "ArgMax" in tilewise.fails("infer net.onnx in.npy new.npy --tta", status=2)


def test_a_classifier_gives_a_heat_map(tilewise, data):
    model = data / "models/mnist/mnist.onnx"
    np.save("in.npy", image := random_image(5, (60, 84, 1), np.float32))
    assert "'Times212'" in tilewise.fails("infer", model, "in.npy out.npy --window whole")
    assert tilewise("infer", model, "in.npy out.npy --source-mpp 1")["mpp"] == [28, 28]
    image = np.pad(image, [(0, 24), (0, 0), (0, 0)])
    patches = [[image[y : y + 28, x : x + 28] for x in (0, 28, 56)] for y in (0, 28, 56)]
    expected = [[whole_array(patch, model) for patch in row] for row in patches]
    assert_exact(np.load("out.npy"), np.array(expected))


def test_a_quantised_model_gives_its_authors_output(tilewise, data):
    folder = data / "models/shufflenet_int8"
    given, expected = (
        numpy_helper.to_array(onnx.load_tensor(folder / f"{end}_0.pb"))[0]
        for end in ("input", "output")
    )
    np.save("in.npy", np.tile(given, (1, 2, 3)))
    command = ("infer", folder / "shufflenet-v2-12-int8.onnx", "in.npy out.npy --axes cyx")
    command += ("--window 224",)
    tilewise(*command, f"--memory {tilewise.least_mib(*command)}M")
    assert np.load("out.npy").shape == (2, 3, 1000)
    # Processors round 8-bit products differently.
    assert np.corrcoef(np.load("out.npy")[1, 2], expected)[0, 1] > 0.9


def test_onnx_runtime_is_given_no_data_outside_the_folder(tilewise):
    normed(foreign=True)
    onnx.save(
        onnx.load("net.onnx"),
        "net.onnx",
        save_as_external_data=True,
        location="sub.bin",
        size_threshold=0,
    )
    np.save("in.npy", random_image(6, (20, 20, 3), np.float32))
    tilewise("infer net.onnx in.npy out.npy --window 16")
    Path("net.onnx").write_bytes(Path("net.onnx").read_bytes().replace(b"sub.bin", b"../.bin"))
    assert "outside the model's folder" in tilewise.fails("infer net.onnx in.npy o.npy --window 16")


@pytest.mark.parametrize(
    "flags",
    ["--window 0", "--window 8,8,8", "--window 99999999", "--overlap 0.5", "--blend gaussian"]
    + [f"--overlap {share} --window 8" for share in ("1", "-0.1", "nan")],
)
def test_mistakes_name_their_flag(tilewise, flags):
    unet().save()
    np.save("in.npy", random_image(7, (20, 20, 3), np.float32))
    assert flags.split()[0] in tilewise.fails("infer net.onnx in.npy out.npy", flags, status=2)
