"""`Streamed` as a PyTorch user meets it."""

import copy
import pickle

import numpy as np
import pytest
import torch
from test_process import in_fresh_python
from torch import nn
from torch.nn import functional as f
from torch_networks import (
    Lambda,
    assert_gradients,
    assert_results,
    attention_pool,
    randomized,
    reference_of,
    results_of,
)

import tilewise as tw
from tilewise.torch import Streamed


def trunk():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.Tanh()]
    return randomized(nn.Sequential(*layers, nn.Conv2d(6, 6, 4, 2, 1), nn.SiLU()))


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(2))


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}


def test_twenty_steps_with_a_head_track_pytorch():
    images, labels = noise(4, 3, 20, 50), torch.tensor([0, 1, 1, 0])
    plain = nn.Sequential(nn.Sequential(trunk(), attention_pool(2, 6)), nn.Linear(6, 2))
    twin = copy.deepcopy(plain)
    twin[0] = Streamed(twin[0], objective="memory")

    def losses(model, images):
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(20):
            optimizer.zero_grad()
            loss = f.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            yield loss.item()
        yield f.cross_entropy(model.eval()(images), labels).item()

    expected = list(losses(plain.double(), images.double()))
    assert expected[19] < 0.9 * expected[0]
    np.testing.assert_allclose(list(losses(twin, images)), expected, rtol=1e-3)


def test_frozen_batch_norm_acts_as_in_eval_mode_and_still_learns():
    module, image = trunk(), noise(2, 3, 20, 50)
    expected = reference_of(copy.deepcopy(module).eval(), image)
    assert_results(
        results_of(module, image, Streamed(module, freeze_batch_norm=True)), expected, True
    )
    assert module[1].training


@pytest.mark.parametrize(
    "last",
    [
        lambda x: x.mean((2, 3)),
        lambda x: f.interpolate(x, (x.shape[2] + 3, x.shape[3])),
        lambda x: f.avg_pool2d(x, (150, 130)),
        lambda x: f.avg_pool2d(x, 2) if x.shape[2] > 140 else x,
    ],
)
def test_large_images(last):
    module, image = nn.Sequential(trunk().eval(), Lambda(last)), noise(1, 3, 301, 522)
    assert_results(results_of(module, image, Streamed(module)), reference_of(module, image), True)


def without_gradient(x):
    with torch.no_grad():
        gate = x.tanh()
    return x * gate


@pytest.mark.parametrize(
    "last",
    [
        lambda x: x.permute(0, 2, 3, 1),
        lambda x: x.mean((2, 3)).view(-1, 2, 3),
        lambda x: x.mean((2, 3), keepdim=True).view(x.size(0), -1),
        lambda x: x.mean((2, 3), keepdim=True).view(len(x), -1) / len(x),
        lambda x: x.flatten(2),
        lambda x: x / x.shape[0],
        lambda x: x * x.detach(),
        without_gradient,
        nn.BatchNorm2d(6, track_running_stats=False),
        nn.InstanceNorm2d(6, track_running_stats=True).eval(),
    ],
)
def test_endings_that_a_trace_could_lose(last):
    module, image = nn.Sequential(trunk().eval(), Lambda(last)), noise(3, 3, 12, 20)
    assert_results(results_of(module, image, Streamed(module)), reference_of(module, image), True)


def test_a_detached_trunk_gets_no_gradient():
    module = nn.Sequential(trunk(), Lambda(torch.detach), nn.Conv2d(6, 2, 1), Lambda(torch.mean))
    output = Streamed(module)(noise(1, 3, 9, 9))
    output.backward()
    assert output.shape == ()
    assert [name for name, value in gradients(module).items() if value is not None] == [
        "2.weight",
        "2.bias",
    ]


@pytest.mark.parametrize(
    "last",
    [
        lambda x: x - x.mean((0, 2, 3), keepdim=True),
        lambda x: x.softmax(0),
        lambda x: x[:1],
        lambda x: torch.cat([x, x]),
        torch.mean,
    ],
)
def test_work_across_the_batch_is_refused(last):
    with pytest.raises(Exception, match="across the samples"):
        Streamed(Lambda(last))(noise(2, 3, 9, 9))


def test_channel_dropout_follows_its_share():
    torch.manual_seed(0)
    layer, image = nn.Dropout2d(0.5), noise(2, 200, 3, 4)
    streamed = Streamed(layer)
    for layer.p in (0.5, 0.1):
        output = streamed(image)
        kept = output[..., :1, :1] != 0
        assert kept.double().mean() == pytest.approx(1 - layer.p, abs=0.1)
        torch.testing.assert_close(output, image * kept / (1 - layer.p))


def test_a_mask_that_divides_the_image_has_equal_cells():
    output = Streamed(nn.Tanh())(torch.ones(1, 1, 100, 100), np.eye(4))
    np.testing.assert_array_equal(output[0, 0] != 0, np.kron(np.eye(4), np.ones((25, 25))))


def test_lazy_arrays_give_what_their_pixels_give():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 60, 90, 3), np.uint8)
    arrays = [tw.asarray(sample).rotate(20).normalize("unit") for sample in pixels]
    module = trunk()
    twin = copy.deepcopy(module).double()
    Streamed(module)(arrays).square().sum().backward()
    images = torch.tensor(np.stack([array.numpy() for array in arrays])).movedim(-1, 1)
    twin(images.double()).square().sum().backward()
    assert_gradients(gradients(module), gradients(twin), True)


@pytest.mark.parametrize("kind", ["mean", "max", "attention"])
def test_a_mask_keeps_pixels_out_of_the_pool(kind):
    pools = {
        "mean": nn.AdaptiveAvgPool2d(1),
        "max": nn.AdaptiveMaxPool2d(1),
        "attention": attention_pool(2, 6),
    }
    module, image = nn.Sequential(trunk().eval(), pools[kind]), noise(1, 3, 48, 160)
    cells = np.random.default_rng(0).random((6, 20)) < 0.3
    kept = torch.tensor(cells.repeat(4, 0).repeat(4, 1))
    expected = reference_of(module, image, lambda m, x: m[1](m[0](x)[..., kept][..., None]))
    streamed = Streamed(module, objective="memory")
    assert_results(results_of(module, image, lambda x: streamed(x, cells)), expected, True)


def test_dropout_drops_the_same_values_in_both_directions():
    image = noise(2, 3, 40, 200).requires_grad_()
    streamed = Streamed(nn.Dropout(0.25), objective="memory")
    torch.manual_seed(3)
    output = streamed(image)
    output.sum().backward()
    kept = output != 0
    assert kept.double().mean() == pytest.approx(0.75, abs=0.01)
    torch.testing.assert_close(output, image * kept / 0.75)
    torch.testing.assert_close(image.grad, kept / 0.75)
    assert not torch.equal(kept[0], kept[1])
    assert not torch.equal(streamed(image), output)
    torch.manual_seed(3)
    assert torch.equal(Streamed(nn.Dropout(0.25))(image), output)
    assert torch.equal(streamed.eval()(image), image)


def test_a_used_wrapper_can_be_pickled():
    streamed, image = Streamed(trunk().eval()), noise(1, 3, 9, 9)
    expected = streamed(image)
    assert torch.equal(pickle.loads(pickle.dumps(streamed))(image), expected)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Streamed(len), TypeError, "give a torch.nn.Module"),
        (lambda: Streamed(trunk(), memory="much"), ValueError, "much"),
        (
            lambda: Streamed(trunk())(noise(3, 9, 9)),
            ValueError,
            r"give \(N, C, H, W\) or \(N, C, D, H, W\)",
        ),
        (lambda: Streamed(trunk())(np.zeros((9, 9, 3))), TypeError, "not ndarray"),
        (lambda: Streamed(trunk())(noise(1, 3, 9, 9), np.ones((2, 9))), ValueError, "mask: its"),
        (lambda: Streamed(trunk())(noise(1, 2, 900, 900)), ValueError, "3 channels"),
        (lambda: Streamed(nn.BatchNorm2d(3))(noise(1, 3, 1, 1)), ValueError, "one value"),
        (lambda: Streamed(trunk(), memory="1K")(noise(1, 3, 9, 9)), MemoryError, "memory"),
        (lambda: Streamed(Lambda(lambda x: x.cumsum(3)))(noise(1, 3, 9, 9)), Exception, "CumSum"),
    ],
)
def test_misuse_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_step_stays_within_its_budget():
    """PyTorch would hold a gigabyte of activations."""
    added = in_fresh_python("""
        from torch import nn
        from tilewise.torch import Streamed
        layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3)]
        module = Streamed(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1)), memory="32M")
        image = tw.asarray(np.random.default_rng(0).random((300, 300, 3), np.float32))
        module(image[:9, :9]).sum().backward()  # PyTorch loads its exporter.
        peak = from_now()
        module(image.pad(1000, border="reflect")).sum().backward()
        print(peak())
    """)
    assert float(added) < 32
