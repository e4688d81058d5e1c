from pathlib import Path

import numpy as np
import pytest
import tifffile
from networks import Net, assert_exact, unet, whole_array
from PIL import Image
from reference import random_image
from scipy import special


def infer(tilewise, image, *flags):
    np.save("in.npy", image)
    tilewise("infer net.onnx in.npy out.npy", *flags)
    return np.load("out.npy")


def save_identity(channels, **metadata):
    net = Net(channels)
    net("Identity", "x")
    net.save(**metadata)


def assert_argmax(labels, scores):
    """Each label's score is the best, within the promised error."""
    chosen = np.take_along_axis(scores, labels[..., None].astype(int), -1)[..., 0]
    assert np.all(scores.max(-1) - chosen <= 2e-4 * np.abs(scores).max())


def test_the_nuclei_model_gives_its_authors_output(tilewise, data):
    folder = data / "models" / "unet2d_nuclei"
    files = (folder / "weights.onnx", folder / "test_input.npy")
    report = tilewise("infer", *files, "out.npy --axes bcyx")
    assert report["applied"] == {  # From its bioimageio.yaml.
        "preprocess": "zero_mean_unit_variance:axes=xy",
        "activation": "sigmoid",
    }
    assert_exact(np.load("out.npy")[..., 0], np.load(folder / "test_output.npy")[0, 0])


def test_the_nuclei_model_on_a_larger_image_in_several_strips(tilewise, data):
    folder = data / "models" / "unet2d_nuclei"
    image = np.pad(np.load(folder / "test_input.npy")[0, 0], ((0, 256), (0, 1024)), "symmetric")
    np.save("in.npy", image)
    assert tilewise("infer", folder / "weights.onnx", "in.npy out.npy --memory 52M")["strips"] >= 2
    standard = (image - image.mean(dtype=float)) / image.std(dtype=float)
    scores = whole_array(standard[..., None], folder / "weights.onnx")
    assert_exact(np.load("out.npy"), 1 / (1 + np.exp(-scores)))


def test_the_main_job_equals_transform_then_the_whole_array_network(tilewise, data):
    unet(width=8).save()
    slide, geometry = (
        data / "slides" / "CMU-1-Small-Region.svs",
        "--crop 300,900,1600,700 --rotate 30",
    )
    tilewise("transform", slide, "turned.npy", geometry)
    scores = whole_array(np.load("turned.npy") / 255)
    for name in ("mask.tif", "mask.png"):
        command = ("infer net.onnx", slide, name, geometry, "--normalize unit --argmax")
        report = tilewise(*command, f"--memory {tilewise.least_mib(*command) + 4}M")
        assert report["strips"] > 1
        assert (report["axes"], report["dtype"]) == ("yx", "uint8")
        assert_argmax(np.asarray(Image.open(name)), scores)
    with tifffile.TiffFile("mask.tif") as tiff:
        np.testing.assert_array_equal(tiff.pages[2].asarray(), tiff.pages[0].asarray()[::4, ::4])
        assert tiff.pages[0].get_resolution("micrometer") == pytest.approx([1 / 0.499] * 2)


@pytest.mark.parametrize("side", [1, 127, 129])
def test_a_size_that_the_network_cannot_take_is_padded_and_cropped(tilewise, side):
    unet(size=(64, 64)).save()
    image = random_image(1, (side, 70, 3))
    padded = np.pad(image / 255 - 0.5, ((0, -side % 4), (0, 2), (0, 0)))
    result = infer(tilewise, image, "--normalize unit --mean 0.5")
    assert_exact(result, whole_array(padded)[:side, :70])


def test_sizes_baked_into_resize_follow_the_image(tilewise):
    def build(height, width):
        net = Net(2, size=(height, width))
        low = net.conv("x", 2, 2, 2, strides=[2, 2])
        sizes = [1, 2, height, width]
        context = net("Resize", net("GlobalAveragePool", low), "", "", sizes)
        net("Sum", "x", context, net("Resize", low, "", "", sizes, mode="linear"))
        net.save()

    image = random_image(2, (40, 300, 2), np.float32)
    build(40, 300)
    expected = whole_array(image)
    build(256, 256)
    assert_exact(infer(tilewise, image), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("free_sizes", [False, True])
def test_a_resnet_trunk_and_decoder_as_pytorch_exports_them(tilewise, free_sizes):
    import torch
    from torch import nn

    def unit(ins, outs, kernel, stride):
        return nn.Sequential(
            nn.Conv2d(ins, outs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outs)
        )

    class Segmenter(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(unit(3, 16, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
            self.branch = nn.Sequential(unit(16, 32, 3, 2), nn.ReLU6(), unit(32, 32, 3, 1))
            self.shortcut = unit(16, 32, 1, 2)
            self.head = nn.Conv2d(48, 2, 3, padding=1, padding_mode="reflect")

        def forward(self, x):
            fine = self.stem(x)
            coarse = nn.functional.silu(self.branch(fine) + self.shortcut(fine))
            coarse = nn.functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
            return self.head(torch.cat([fine, coarse], 1))

    torch.manual_seed(0)
    module = Segmenter().eval()
    axes = {"x": {2: "h", 3: "w"}} if free_sizes else None
    torch.onnx.export(
        module,
        torch.zeros(1, 3, 64, 64),
        "net.onnx",
        input_names=["x"],
        dynamic_axes=axes,
        dynamo=False,
    )
    image = random_image(3, (203, 331, 3) if free_sizes else (200, 336, 3), np.float32)
    expected = module(torch.from_numpy(image).permute(2, 0, 1)[None])[0].permute(1, 2, 0)
    assert_exact(infer(tilewise, image), expected.detach().numpy())
    assert tilewise("infer net.onnx in.npy out.tif --source-mpp 0.5")["mpp"] == [2, 2]


def test_an_infinity_spreads_no_further_than_in_direct_convolution(tilewise):
    net = Net(16)
    net.conv(net.conv("x", 16, 16), 16, 16)
    net.save()
    image = random_image(4, (60, 90, 16), np.float32)
    expected = whole_array(image)
    reached = np.zeros((60, 90), bool)
    for y, x in ((0, 0), (21, 34), (40, 47), (59, 88)):
        image[y, x, 5] = np.inf
        reached[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3] = True
    result = infer(tilewise, image, "--axes yxc")
    np.testing.assert_array_equal(~np.isfinite(result).all(-1), reached)
    assert_exact(result[~reached], expected[~reached])


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32])
def test_normalisation(tilewise, dtype):
    save_identity(3)
    image = random_image(5, (300, 400, 3), dtype)
    x = image.astype(float)
    unit = x / (1 if dtype == np.float32 else np.iinfo(dtype).max)
    low, high = np.percentile(x, [1, 99.8], axis=(0, 1))
    for flags, expected in {
        "none": x,
        "unit --mean 0.1,0.2,0.3 --std 2": (unit - [0.1, 0.2, 0.3]) / 2,
        "imagenet": (unit - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        "standard": (x - x.mean((0, 1))) / x.std((0, 1)),
        "percentile:1,99.8": (x - low) / (high - low),
    }.items():
        np.testing.assert_allclose(
            infer(tilewise, image, "--normalize", flags), expected, 1e-6, 1e-6
        )


def test_last_steps(tilewise):
    save_identity(300)
    image = random_image(6, (10, 20, 300), np.float32)
    assert_exact(
        infer(tilewise, image, "--axes yxc --activation softmax"), special.softmax(image, -1)
    )
    labels = infer(tilewise, image, "--axes yxc --argmax")
    np.testing.assert_array_equal(labels, image.argmax(-1).astype(np.uint16), strict=True)
    mask = infer(tilewise, image, "--axes yxc --activation sigmoid --threshold 0.5")
    np.testing.assert_array_equal(mask, (image > 0).astype(np.uint8), strict=True)


def test_defaults_come_from_the_models_metadata(tilewise):
    np.save("in.npy", np.full((40, 60), 51, np.uint8))
    save_identity(1)
    assert "--normalize" in tilewise.fails("infer net.onnx in.npy out.npy", status=2)

    save_identity(1, version="1", normalize="unit", mpp="2")
    done = tilewise.run("infer net.onnx in.npy out.npy --source-mpp 1 --border edge --overwrite")
    assert (done.stdout.splitlines()[0], done.stderr) == ("Applying --normalize unit --mpp 2", "")
    assert_exact(np.load("out.npy"), np.full((20, 30, 1), 0.2))
    assert "--source-mpp" in tilewise.fails("infer net.onnx in.npy new.npy", status=2)
    assert "--mpp" in tilewise.fails("infer net.onnx in.npy new.npy --source-mpp 85", status=2)
    tilewise("infer net.onnx in.npy out.npy --source-mpp 1 --scale 1 --normalize none")
    assert_exact(np.load("out.npy"), np.full((40, 60, 1), 51))


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_defaults_come_from_a_bioimageio_file(tilewise, encoding, newline):
    save_identity(2)
    description = """
weights: {onnx: {source: ./net.onnx}}
inputs:
  - axes:
      - {type: batch}
      - {type: channel, channel_names: [a, b]}
      - {type: space, id: y, scale: 500, unit: nanometer}
      - {type: space, id: x, scale: 0.25, unit: micrometer}
    preprocessing:
      - {id: scale_linear, kwargs: {gain: 2, offset: [1, 3], axis: channel}}
      - {id: fixed_zero_mean_unit_variance, kwargs: {mean: 5, std: [2, 4], axis: channel}}
"""
    image = np.full((8, 8, 2), 10, np.uint8)
    Path("bioimageio.yaml").write_text(description, encoding, newline=newline)
    assert_exact(
        infer(tilewise, image, "--source-mpp 0.5 --border edge"), np.full((8, 16, 2), [8, 4.5])
    )
    Path("bioimageio.yaml").write_text(description.replace("scale_linear", "custom"), encoding)
    assert "custom" in tilewise.fails("infer net.onnx in.npy new.npy --scale 1")
    assert_exact(infer(tilewise, image, "--normalize none --scale 1"), image)


def test_models_that_cannot_run_are_refused_by_node(tilewise):
    np.save("in.npy", random_image(7, (20, 20, 3)))
    for named, build in {
        "'LSTM_1' is a LSTM": lambda net: net("LSTM", net("Relu", "x")),
        "'Reshape_0'": lambda net: net("Reshape", "x", [1, 3, 30, 30]),
        "'Softmax_0'": lambda net: net("Softmax", "x", axis=3),
        "'Conv_0'": lambda net: net.conv("x", 4, 4),
        "'Add_0'": lambda net: net("Add", "x", "Add_0"),
        "'Mul_1'": lambda net: net("Mul", "x", net.conv("x", 3, 3, strides=[1, 1])),
    }.items():
        build(net := Net(3))
        net.save()
        assert named in tilewise.fails("infer net.onnx in.npy out.tif")


def test_other_mistakes(tilewise):
    np.save("in.npy", random_image(8, (20, 20, 3)))
    unet(classes=1).save()
    assert "--threshold" in tilewise.fails("infer net.onnx in.npy out.tif --argmax", status=2)
    assert "float32" in tilewise.fails("infer net.onnx in.npy out.png", status=2)
    assert "absent.onnx" in tilewise.fails("infer absent.onnx in.npy out.tif")
    assert "not an ONNX model" in tilewise.fails("infer in.npy in.npy out.tif")
    Path("cut.onnx").write_bytes(Path("net.onnx").read_bytes()[:5000])
    assert "truncated" in tilewise.fails("infer cut.onnx in.npy out.tif")
    unet(channels=1).save()
    assert "takes 1 channels, and the image has 3" in tilewise.fails(
        "infer net.onnx in.npy out.tif"
    )


def test_a_baked_return_to_the_images_size_still_overlays_it(tilewise):
    def build(side):
        net = Net(1, size=(side, side))
        low = net("MaxPool", "x", kernel_shape=[8, 8], strides=[8, 8])
        net("Resize", low, "", "", [1, 1, side, side], mode="linear")
        net.save()

    image = random_image(9, (300, 300, 1), np.float32)
    build(300)
    expected = whole_array(image)
    build(64)
    assert_exact(infer(tilewise, image), expected)


def test_a_size_baked_into_scales_ties_the_model_to_it(tilewise):
    net = Net(1, size=(64, 64), opset=10)
    net("Resize", "x", net("Div", [1.0, 1.0, 128.0, 128.0], net("Cast", net("Shape", "x"), to=1)))
    net.save()
    np.save("in.npy", np.zeros((30, 30), np.float32))
    assert "'Div_2'" in tilewise.fails("infer net.onnx in.npy out.npy --window whole")
    report = tilewise("infer net.onnx in.npy out.npy")
    assert (report["applied"]["window"], report["shape"]) == ("64,64", [60, 60, 1])


def test_a_batch_size_baked_into_reshape_does_no_harm(tilewise):
    net = Net(3, size=(8, 8))
    net.shape[0] = 2
    net("Reshape", net("GlobalAveragePool", "x"), [2, 3])
    net.save()
    image = random_image(10, (30, 30, 3), np.float32)
    assert_exact(infer(tilewise, image), image.mean((0, 1)))


def test_a_scaled_size_is_onnxs_float32_product(tilewise):
    net = Net(1)
    net("Resize", "x", "", [1.0, 1.0, 1.3, 1.3], mode="linear")
    net.save()
    image = random_image(11, (90, 20, 1), np.float32)
    assert_exact(infer(tilewise, image), whole_array(image))


def test_loading_a_large_tensor_stays_within_the_least_budget(tilewise):
    net = Net(1)
    net("Relu", "x")
    net.constant(np.zeros(12_000_000))
    net.save()
    np.save("in.npy", np.zeros((8, 8), np.float32))
    least = tilewise.least_mib("infer net.onnx in.npy out.npy")
    assert tilewise(f"infer net.onnx in.npy out.npy --memory {least}M")["shape"] == [8, 8, 1]


def test_a_model_that_rounds_its_sides_up_is_cropped_to_its_input(tilewise):
    """As MONAI's UNet does. This one takes 39 and 40 pixels, and makes 40 of both."""
    net = Net(3)
    halving = {"strides": [2, 2], "pads": [1] * 4}
    doubling = halving | {"kind": "ConvTranspose", "output_padding": [1, 1]}
    x = net.conv("x", 3, 4, **halving)
    x = net("Add", x, net.conv(net.conv(x, 4, 4, **halving), 4, 4, **doubling))
    net.conv(x, 4, 2, **doubling)
    net.save()
    np.save("in.npy", image := random_image(0, (39, 38, 3), np.float32))
    assert not tilewise("infer net.onnx in.npy out.npy")["warnings"]
    assert_exact(np.load("out.npy"), whole_array(np.pad(image, [(0, 0), (0, 1), (0, 0)]))[:39, :38])
    assert "before the image" in tilewise.fails("infer in.npy net.onnx other.npy")
    assert "this is a model" in tilewise.fails("transform net.onnx other.npy")


def test_a_model_that_enlarges_its_input_keeps_its_margin_where_it_was_padded(tilewise):
    net = Net(3)
    pooled = net("MaxPool", "x", kernel_shape=[2, 2], strides=[2, 2])
    x = net("Add", "x", net.conv(pooled, 3, 3, 2, kind="ConvTranspose", strides=[2, 2]))
    net.conv(x, 3, 2, pads=[3] * 4)
    net.save()
    np.save("in.npy", image := random_image(0, (30, 31, 3), np.float32))
    assert not tilewise("infer net.onnx in.npy out.npy")["warnings"]
    assert_exact(np.load("out.npy"), whole_array(np.pad(image, [(0, 0), (0, 1), (0, 0)]))[:, :35])
