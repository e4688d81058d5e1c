"""The popular networks of the coverage table, and their exports, which are kept in build/zoo/."""

import os
import warnings
from functools import partial
from pathlib import Path

import segmentation_models_pytorch as smp
import timm
import torch
from torchvision import models

CACHE = Path(os.environ.get("TILEWISE_ZOO", Path(__file__).parents[2] / "build" / "zoo"))
EXPORTS = ["torchscript-fixed", "torchscript-dynamic", "dynamo-fixed", "dynamo-dynamic"]

DECODERS = (
    "Unet UnetPlusPlus MAnet Linknet FPN PSPNet DeepLabV3 DeepLabV3Plus PAN UPerNet Segformer"
)
ENCODERS = ["resnet18", "efficientnet-b0", "mobilenet_v2", "tu-convnext_atto"]
TORCHVISION = (
    "fcn_resnet50 deeplabv3_resnet50 deeplabv3_mobilenet_v3_large lraspp_mobilenet_v3_large"
)
TIMM = """
    resnet18d resnetv2_50 resnext26ts seresnext26d_32x4d ecaresnet26t resnest14d res2net50_26w_4s
    skresnet18 resnetblur18 tresnet_m regnetx_002 regnety_002 densenet121 dla34 dpn68 darknet17
    ese_vovnet19b_dw hrnet_w18_small inception_v3 xception41 inception_next_atto convnext_atto
    convnextv2_atto convmixer_768_32 efficientnet_b0 tf_efficientnet_b0 tf_efficientnetv2_b0
    tf_mixnet_s mnasnet_100 mobilenetv2_100 tf_mobilenetv3_small_100 mobilenetv4_conv_small
    mobileone_s0 ghostnet_050 rexnet_100 repvgg_a0 hardcorenas_a lcnet_050 nf_regnet_b0 gernet_s
    selecsls42b hgnetv2_b0 fasternet_t0 starnet_s050
"""

NETWORKS = {
    f"{decoder}-{encoder}": partial(getattr(smp, decoder), encoder, encoder_weights=None, classes=3)
    for decoder in DECODERS.split()
    for encoder in ENCODERS
}
NETWORKS |= {
    name: partial(models.get_model, name, weights_backbone=None, num_classes=3)
    for name in TORCHVISION.split()
}
NETWORKS |= {name: partial(timm.create_model, name, num_classes=10) for name in TIMM.split()}


class FirstOutput(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, image):
        result = self.module(image)
        return result["out"] if isinstance(result, dict) else result


def exported_size(name):
    """The older exporter takes adaptive pooling only where the bins divide the tensor."""
    return (192, 192) if name.startswith(("PSPNet", "UPerNet")) else (128, 128)


def build(name):
    """Untrained, but with statistics and layer scales that keep every branch's signal alive.

    Residual branches are damped, as training leaves them. Otherwise a deep network is so
    ill-conditioned that PyTorch's own float32 misses the tolerance.
    """
    torch.manual_seed(0)
    module = NETWORKS[name]()
    for key, values in module.named_parameters():
        if values.ndim == 1 and not key.endswith("bias") and values.abs().max() < 1e-3:
            torch.nn.init.constant_(values, 0.3)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum, layer.eps = 1, 1e-2
        if isinstance(layer, models.resnet.Bottleneck):
            torch.nn.init.constant_(layer.bn3.weight, 0.3)
    with torch.no_grad():
        module.train()(torch.randn(4, 3, *exported_size(name)))
    return FirstOutput(module).eval()


def export(name, module, kind, path):
    example = (torch.randn(1, 3, *exported_size(name)),)
    options = {"input_names": ["image"], "dynamo": kind.startswith("dynamo"), "verbose": False}
    if kind == "torchscript-dynamic":
        options["dynamic_axes"] = {"image": {2: "y", 3: "x"}}
    if kind == "dynamo-dynamic":
        options["dynamic_shapes"] = [dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, path, **options)


def folder_of(name):
    return CACHE / f"torch-{torch.__version__}" / name


def exported(name, built, kind):
    """The file, or None if PyTorch cannot write it. `built` gives the module."""
    folder = folder_of(name)
    path, done = folder / f"{kind}.onnx", folder / f"{kind}.txt"
    if not done.exists():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            export(name, built(), kind, path)
            done.write_text("")
        except (RuntimeError, torch.onnx.OnnxExporterError) as error:
            done.write_text(str(error))
    return None if done.read_text() else path
