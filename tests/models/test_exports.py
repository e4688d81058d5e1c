"""Real architectures from both of PyTorch's exporters, beside PyTorch. Run by `./dev models`."""

import numpy as np
import pytest
import timm
import torch
from monai.inferers import sliding_window_inference
from monai.networks import nets
from networks import assert_exact
from torchvision import models

pytestmark = pytest.mark.filterwarnings("ignore")

VOLUME = {"spatial_dims": 3, "in_channels": 1, "out_channels": 3}
STRIDES = [1, 2, 2]
NETWORKS = {
    "resnet18": models.resnet18,
    "resnet50": models.resnet50,
    "vgg11": models.vgg11,
    "densenet121": models.densenet121,
    "mobilenet_v3": models.mobilenet_v3_small,
    "efficientnet_b0": models.efficientnet_b0,
    "convnext": models.convnext_tiny,
    "shufflenet": models.shufflenet_v2_x0_5,
    "deeplabv3": lambda: models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None),
    "timm_resnet18": lambda: timm.create_model("resnet18.a1_in1k", pretrained=True),
    "monai_unet": lambda: nets.UNet(
        **VOLUME, channels=(8, 16, 32), strides=(2, 2), num_res_units=2
    ),
    "monai_dynunet": lambda: nets.DynUNet(
        **VOLUME, kernel_size=[3] * 3, strides=STRIDES, upsample_kernel_size=STRIDES[1:]
    ),
    "monai_segresnet": lambda: nets.SegResNet(**VOLUME),
}


def lively(module, example):
    """With fresh statistics, an untrained network's signal dies out, and any output would pass."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        module.train()(torch.randn(2, *example.shape[1:]))
    return module


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_exported_at_one_size_and_run_at_another(tilewise, name, dynamo):
    torch.manual_seed(0)
    shapes = (
        [(1, 32, 32, 32), (1, 24, 40, 48)] if "monai" in name else [(3, 224, 224), (3, 192, 320)]
    )
    example, image = (torch.randn(1, *shape) for shape in shapes)
    if name == "vgg11":  # Its dense layers take one size.
        image = example
    module = NETWORKS[name]()
    module = (module if "timm" in name else lively(module, example)).eval()
    torch.onnx.export(module, (example,), "net.onnx", dynamo=dynamo, verbose=False)

    np.save("in.npy", image[0].numpy())
    # MONAI's have instance or group norm, so a fixed size would run in windows.
    whole = "--window whole" if "monai" in name else ""
    tilewise("infer net.onnx in.npy out.npy --axes c" + "zyx"[2 - image.ndim :], whole)
    with torch.no_grad():
        expected = module.double()(image.double())
    expected = expected["out"] if isinstance(expected, dict) else expected
    assert_exact(np.load("out.npy"), np.moveaxis(expected[0].numpy(), 0, -1))


@pytest.mark.parametrize("blend", ["constant", "gaussian"])
@pytest.mark.parametrize("shape", [(40, 50, 33), (10, 61, 16)])
def test_windows_are_monais(tilewise, blend, shape):
    torch.manual_seed(0)
    module, image = NETWORKS["monai_dynunet"]().eval(), torch.randn(1, 1, *shape)
    torch.onnx.export(module, (torch.randn(1, 1, 16, 24, 16),), "net.onnx", dynamo=False)
    np.save("in.npy", image[0].numpy())
    tilewise(
        "infer net.onnx in.npy out.npy --axes czyx --window 16,24,16 --overlap 0.4 --blend", blend
    )
    with torch.no_grad():
        expected = sliding_window_inference(image, (16, 24, 16), 1, module, 0.4, blend)
    assert_exact(np.load("out.npy"), np.moveaxis(expected[0].numpy(), 0, -1))


def test_a_transformer_gives_an_embedding_for_each_window(tilewise):
    torch.manual_seed(0)
    module = timm.create_model("vit_tiny_patch16_224", num_classes=0).eval()
    image = torch.randn(1, 3, 448, 672)
    torch.onnx.export(module, (image[..., :224, :224],), "net.onnx", dynamo=False)
    np.save("in.npy", image[0].numpy())
    command = "infer net.onnx in.npy out.npy --axes cyx"
    tilewise(command, f"--memory {tilewise.least_mib(command)}M")
    assert np.load("out.npy").shape == (2, 3, 192)
    with torch.no_grad():
        assert_exact(np.load("out.npy")[1, 2], module(image[..., 224:, 448:])[0].numpy())
