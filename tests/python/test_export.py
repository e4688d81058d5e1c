import numpy as np
import pytest
import torch
from networks import assert_exact
from reference import random_image
from torch import nn

import tilewise as tw


@pytest.mark.filterwarnings("ignore:the model normalises")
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
