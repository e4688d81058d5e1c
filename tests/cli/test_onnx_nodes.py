"""ONNX's own test of each operator, wherever its first input is one image or a batch of them."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node

MANUAL = (Path(__file__).parents[2] / "docs/networks.md").read_text()
LISTED = set(re.findall(r"\w+", re.sub(r"(?m)^\|[^|]*", "", MANUAL.split("## Operators")[1])))
# What the manual says is refused of those, by words of the refusal.
REFUSALS = [
    "not one value for each channel",
    "over all of the image's axes or none",
    "only along the channels",
    "exchanges the image's axes",
    "picks pixels by their number",
    "mirrors the image",
    "antialias",
    "aspect ratio",
    "tf_crop_and_resize",
    "training mode",
    "the batch or the channels",
    "only on shapes and constants",
    "only with a matrix of weights",
    "first largest of all channels",
    "its result is empty",
    "a scale for each channel",
]
# Here the specification spaces samples by a fractional size. ONNX Runtime, PyTorch and tilewise
# use the whole one.
DISPUTED = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}


def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        everything = node.collect_testcases(None)
    for case in everything:
        inputs, outputs = case.data_sets[0]
        arrays = all(isinstance(a, np.ndarray | np.generic) for a in [*inputs, *outputs])
        is_image = arrays and inputs and inputs[0].dtype == np.float32 and inputs[0].ndim in (4, 5)
        if is_image and len(case.model.graph.node) == 1 and inputs[0].size:
            yield case, inputs, outputs[0]


def save_with_constants(case, inputs):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value, array in zip(model.graph.input[1:], inputs[1:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(model, "net.onnx")


def test_node_tests(tilewise):
    passed = set()
    for case, inputs, expected in cases():
        if case.name in DISPUTED or expected.shape[:1] != inputs[0].shape[:1]:
            continue
        save_with_constants(case, inputs)
        np.save("in.npy", inputs[0][-1])
        flags = "--overwrite --window whole --axes c" + "zyx"[2 - inputs[0].ndim :]
        done = tilewise.run("infer net.onnx in.npy out.npy", flags)
        if done.returncode != 0:
            operator = case.model.graph.node[0].op_type
            excuses = REFUSALS if operator in LISTED else [operator]
            assert any(words in done.stderr for words in excuses), (case.name, done.stderr)
            continue
        actual = np.moveaxis(np.load("out.npy"), -1, 0).reshape(expected.shape[1:])
        np.testing.assert_allclose(actual, expected[-1], case.rtol, 1e-5, err_msg=case.name)
        passed.add(case.name)
    assert len(passed) >= 100
