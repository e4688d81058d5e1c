"""Models that ONNX Runtime's static quantiser wrote, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from networks import Net, layers_of, unet, whole_array
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from reference import random_image

FILES = "net.onnx in.npy out.npy --axes yxc"


def quantize(net, image, **options):
    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": image.transpose(2, 0, 1)[None]}])

        def get_next(self):
            return next(self.batches, None)

    net.save("float.onnx")
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load("float.onnx")), "float.onnx")
    quantization.quantize_static("float.onnx", "net.onnx", Reader(), **options)
    np.save("in.npy", image)


def steps_off(image):
    """How far each value is from ONNX Runtime's, in steps of the output's grid."""
    graph = onnx.load("net.onnx").graph
    last = next(node for node in graph.node if graph.output[0].name in node.output)
    step = next(numpy_helper.to_array(t) for t in graph.initializer if t.name == last.input[1])
    return np.abs(np.load("out.npy") - whole_array(image)) / step


def inverted_residual():
    net = Net(3)
    x = net("Relu", net.conv("x", 3, 24, strides=[2, 2], pads=[1] * 4))
    wide = net("Clip", net.conv(x, 24, 72, 1), 0.0, 6.0)
    wide = net("LeakyRelu", net.conv(wide, 72, 72, group=72))
    x = net("Add", x, net.conv(wide, 72, 24, 1))
    net("Mul", x, net("Sigmoid", net.conv(net("GlobalAveragePool", x), 24, 24, 1)))
    return net


# ONNX Runtime's products of uint8 and int8 saturate without VNNI, unless the range is reduced.
FORMS = [
    {"activation_type": QuantType.QInt8, "per_channel": True},
    {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    {
        "quant_format": QuantFormat.QOperator,
        "activation_type": QuantType.QUInt8,
        "per_channel": True,
        "reduce_range": True,
    },
]


@pytest.mark.parametrize("form", FORMS)
def test_one_layer_is_within_one_step(tilewise, simd_targets, form):
    net, image = Net(40), random_image(0, (37, 61, 40), np.float32) - 0.3
    net("Relu", net.conv("x", 40, 50))
    quantize(net, image, **form)
    for target in simd_targets:
        tilewise("infer", FILES, env={"TILEWISE_SIMD": target})
        off = steps_off(image)
        assert off.max() < 1.01
        assert np.mean(off > 0.01) < 1e-3


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("build", [unet, inverted_residual])
def test_a_quantised_network_streams_over_the_whole_image(tilewise, build, form):
    image = random_image(1, (76, 200, 3), np.float32)
    quantize(build(), image, **form)
    for budget in (1024, tilewise.least_mib("infer", FILES)):
        tilewise("infer", FILES, f"--memory {budget}M")
        off = steps_off(image)  # A tie that rounds the other way moves what follows it.
        assert off.max() < 6
        assert off.mean() < 0.1


def test_int8_kernels_run_where_the_processor_has_them(tilewise):
    net, image = Net(256), random_image(2, (96, 96, 256), np.float32)
    net.conv("x", 256, 256, 1)
    quantize(net, image, per_channel=True)
    with open("/proc/cpuinfo") as file:
        has_vnni = "avx512_vnni" in file.read()
    assert ("gemm-int8" in str(layers_of(tilewise("plan", FILES)))) == has_vnni


def test_other_widths_are_refused_by_name(tilewise):
    net, image = Net(3, opset=21), random_image(3, (16, 16, 3), np.float32)
    net.conv("x", 3, 4)
    quantize(net, image, activation_type=QuantType.QUInt16)
    assert "UINT16" in tilewise.fails("infer", FILES)
