import numpy as np
import onnxruntime
import pytest
import torch
from networks import assert_exact
from reference import random_image
from scipy import special
from torch import nn

import tilewise as tw


@pytest.mark.parametrize("convolution", [nn.Conv2d, nn.Conv3d])
def test_the_export_has_free_sizes_and_its_defaults(tmp_path, convolution):
    torch.manual_seed(0)
    module = nn.Sequential(
        convolution(2, 8, 3), nn.GroupNorm(2, 8), nn.Dropout(), convolution(8, 2, 1)
    )
    tw.torch.export(
        module, path := tmp_path / "net.onnx", mpp=2, normalize="unit", classes=["a", "b, c"]
    )
    assert module.training
    image = random_image(1, (9, 21, 30, 2)[convolution is nn.Conv2d :])
    result = tw.load_model(path)(tw.asarray(image, source_mpp=2))
    expected = module.eval()(torch.from_numpy(np.moveaxis(image, -1, 0)[None] / np.float32(255)))
    assert_exact(result.numpy(), np.moveaxis(expected[0].detach().numpy(), 0, -1))
    assert result.channel_names == ("a", "b, c")
    assert tw.load_model(path)(tw.asarray(image, source_mpp=1)).mpp[0] == 2
    with pytest.raises(FileExistsError):
        tw.torch.export(module, path)


@pytest.mark.parametrize("finish", [lambda y: y[:, 0], lambda y: y.argmax(1)])
def test_an_output_without_channels(finish):
    class Finished(nn.Conv2d):
        def forward(self, x):
            return finish(super().forward(x))

    tw.torch.export(Finished(1, 3, 3), "net.onnx")
    assert tw.load_model("net.onnx")(np.zeros((9, 12), np.float32)).shape == (7, 10, 1)


class Frozen(nn.Module):
    def forward(self, x):
        return x / int(x.shape[-1])


def test_what_the_export_gets_wrong_leaves_no_file(tmp_path):
    first = nn.Conv2d(1, 1, 1)
    with pytest.raises(ValueError, match="frozen"):
        tw.torch.export(nn.Sequential(first, Frozen()), tmp_path / "net.onnx")
    with pytest.raises(ValueError, match="normalize"):
        tw.torch.export(first, tmp_path / "net.onnx", normalize="units")
    assert not list(tmp_path.iterdir())


def test_a_model_is_tuned_from_a_data_loader_and_exported_as_it_is(tmp_path):
    torch.manual_seed(0)
    trunk = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    model = nn.Sequential(tw.torch.Streamed(trunk), nn.Flatten(), nn.Linear(4, 2))
    image = tw.asarray(random_image(0, (40, 50, 3)))
    ((batch, labels),) = torch.utils.data.DataLoader([(image.normalize("unit"), 1)] * 2, 2)
    nn.functional.cross_entropy(scores := model(batch), labels).backward()
    assert trunk[0].weight.grad.any()
    tw.torch.export(model, path := tmp_path / "net.onnx", normalize="unit")
    assert_exact(tw.load_model(path)(image).numpy(), scores[0].detach().numpy())
    assert isinstance(model[0], tw.torch.Streamed)
    with pytest.warns(UserWarning, match="raw uint8"):
        model(image)
    with pytest.raises(TypeError, match="export"):
        tw.load_model(model)


class Pyramid(nn.Module):
    """Two inputs, two outputs, and bins that do not divide the image."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Conv2d(3, 4, 3, padding=1)

    def forward(self, image, prior):
        x = self.first(image) * prior
        pooled = nn.functional.adaptive_avg_pool2d(x, (3, 5))
        return {"context": nn.functional.interpolate(pooled, x.shape[2:]) + x, "pooled": pooled}


def test_adaptive_pooling_and_several_inputs_and_outputs():
    module, shape = Pyramid(), {"image": (3, 32, 32), "prior": (1, 32, 32)}
    with pytest.raises(ValueError, match="image, prior"):
        tw.torch.export(module, "net.onnx")
    tw.torch.export(
        module, "net.onnx", shape=shape, mean={"prior": 1}, activation={"context": "sigmoid"}
    )
    image, prior = torch.randn(1, 3, 47, 53), torch.randn(1, 1, 47, 53)
    expected = {
        name: tensor[0].detach().numpy() for name, tensor in module(image, prior - 1).items()
    }
    model = tw.load_model("net.onnx")
    assert "mean=[1.0]" in repr(model)
    found = model(tw.asarray(image[0], axes="cyx"), inputs={"prior": prior[0, 0]}).numpy()
    assert_exact(np.moveaxis(found, -1, 0), special.expit(expected["context"]))
    feeds = {"image": image.numpy(), "prior": prior.numpy() - 1}
    (pooled,) = onnxruntime.InferenceSession("net.onnx").run(["pooled"], feeds)
    assert_exact(pooled[0], expected["pooled"])


@pytest.mark.parametrize("is_lazy", [False, True])
def test_streamed_takes_adaptive_pooling_and_several_inputs(is_lazy):
    module, inputs = Pyramid(), [torch.randn(2, 3, 47, 53), torch.randn(2, 1, 47, 53)]
    expected = module(*inputs)["context"]
    (wanted,) = torch.autograd.grad(expected.square().sum(), module.first.weight)
    if is_lazy:
        inputs = [[tw.asarray(sample, axes="cyx") for sample in batch] for batch in inputs]
    found = tw.torch.Streamed(module)(inputs[0], inputs=inputs[1:])
    found.square().sum().backward()
    assert_exact(found.detach().numpy(), expected.detach().numpy())
    assert_exact(module.first.weight.grad.numpy(), wanted.numpy())


def test_inputs_are_bound_by_the_names_of_the_arguments():
    module, shape = Pyramid(), {"prior": (1, 32, 32), "image": (3, 32, 32)}
    tw.torch.export(module, "net.onnx", shape=shape)
    image, prior = torch.randn(2, 3, 20, 30), torch.randn(2, 1, 20, 30)
    feeds = {"image": image.numpy(), "prior": prior.numpy()}
    (found,) = onnxruntime.InferenceSession("net.onnx").run(["context"], feeds)
    assert_exact(found, module(image, prior)["context"].detach().numpy())
    with pytest.raises(ValueError, match="image, prior"):
        tw.torch.export(module, "new.onnx", shape={"prior": (3, 32, 32), "other": (1, 32, 32)})


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: nn.functional.interpolate(x, (3, 5), mode="area"),
        nn.AdaptiveMaxPool2d((3, 5)),
        nn.AdaptiveMaxPool2d((2, None)),
        nn.AdaptiveAvgPool2d((None, 1)),
    ],
)
def test_each_kind_of_adaptive_pooling(pool):
    class Pooling(nn.Conv2d):
        def forward(self, x):
            return pool(super().forward(x))

    torch.manual_seed(0)
    module, image = Pooling(2, 3, 3), torch.randn(1, 2, 25, 33)
    expected = module(image)
    tw.torch.export(module, "net.onnx")
    found = tw.load_model("net.onnx")(tw.asarray(image[0], axes="cyx")).numpy()
    assert_exact(np.moveaxis(found, -1, 0), expected[0].detach().numpy())
    (found,) = onnxruntime.InferenceSession("net.onnx").run(None, {"image": image.numpy()})
    assert_exact(found, expected.detach().numpy())
    (wanted,) = torch.autograd.grad(expected.square().sum(), module.weight)
    tw.torch.Streamed(module)(image).square().sum().backward()
    assert_exact(module.weight.grad.numpy(), wanted.numpy())


def test_a_trace_that_is_wrong_at_odd_sizes_is_refused():
    class Padding(nn.Conv2d):
        def forward(self, x):
            y = nn.functional.interpolate(super().forward(x), scale_factor=2)
            for axis, pads in ((3, (0, 1, 0, 0)), (2, (0, 0, 0, 1))):
                if y.shape[axis] != x.shape[axis]:
                    y = nn.functional.pad(y, pads, "replicate")
            return x + y

    module = Padding(1, 1, 2, 2)
    with pytest.raises(ValueError, match="window"):
        tw.torch.export(module, "net.onnx")
    tw.torch.export(module, "net.onnx", window="whole")
    image = torch.randn(1, 1, 20, 30)
    found = tw.load_model("net.onnx")(image[0, 0]).numpy()
    assert_exact(found[..., 0], module(image)[0, 0].detach().numpy())


@pytest.mark.filterwarnings("ignore:.*ONNX Runtime")
def test_a_module_with_attention_is_exported_with_its_window():
    class Attending(nn.Conv2d):
        def forward(self, x):
            x = super().forward(x)
            return (x @ x.transpose(2, 3)).softmax(-1) @ x

    module = Attending(1, 2, 1)
    with pytest.raises(ValueError, match="window"):
        tw.torch.export(module, "net.onnx")
    tw.torch.export(module, "net.onnx", window=(24, 16), overlap=0)
    model, image = tw.load_model("net.onnx"), torch.randn(32, 48)
    assert model.info["window"] == [24, 16]
    expected = module(image[None, None, 16:, 24:])[0].detach().numpy()
    assert_exact(np.moveaxis(model(image).numpy()[16:, 24:], -1, 0), expected)
