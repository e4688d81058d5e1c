"""Each operation of bioimage.io beside bioimageio.core. Run by `./dev models`."""

import numpy as np
import pytest
from bioimageio.core import create_prediction_pipeline, load_model_description
from bioimageio.core.digest_spec import create_sample_for_model
from networks import Net, assert_exact
from packages import write_package

pytestmark = pytest.mark.filterwarnings("ignore")

PLANE = ["y", "x"]
SPACE = ["z", *PLANE]
FLOATS = ("ensure_dtype", {"dtype": "float32"})
BEFORE = [
    [("binarize", {"threshold": 0.2}), FLOATS],
    [("clip", {"min": -1.0, "max": 2.0})],
    [("clip", {"min_percentile": 10.0, "max_percentile": 80.0, "axes": SPACE})],
    [("scale_linear", {"gain": 9.0}), ("ensure_dtype", {"dtype": "int16"}), FLOATS],
    [("fixed_zero_mean_unit_variance", {"mean": 1.0, "std": 3.0})],
    [("fixed_zero_mean_unit_variance", {"mean": [1, 2], "std": [3, 4], "axis": "channel"})],
    [("scale_linear", {"gain": [1, 2, 3], "offset": [3, 2, 1], "axis": "z"})],
    [("scale_range", {"axes": SPACE, "min_percentile": 5.0, "max_percentile": 99.8})],
    [("scale_range", {"axes": PLANE}), ("clip", {"min": 0.1, "max": 0.9})],
    [("scale_range", {"axes": ["channel", *SPACE], "max_percentile": 90.0})],
    [("sigmoid", {})],
    [("softmax", {})],
    [("zero_mean_unit_variance", {})],
    [("zero_mean_unit_variance", {"axes": ["channel", *PLANE]})],
    [("scale_linear", {"gain": 2.0}), ("zero_mean_unit_variance", {"axes": SPACE})],
]
AFTER = [
    [("sigmoid", {}), ("binarize", {"threshold": 0.6})],
    [("softmax", {}), ("scale_linear", {"gain": 200.0}), ("ensure_dtype", {"dtype": "uint8"})],
    [("clip", {"min": 0.0}), ("fixed_zero_mean_unit_variance", {"mean": 1.0, "std": 2.0})],
]


@pytest.mark.parametrize(
    ("before", "after"),
    [(steps, []) for steps in BEFORE] + [([], steps) for steps in AFTER],
    ids=str,
)
@pytest.mark.parametrize("axes", ["bczyx", "bcxyz"])
def test_operations(tilewise, axes, before, after):
    net = Net(2, rank=3)
    net.conv("x", 2, 2, (1, 3, 3))
    net.save()
    image = np.random.default_rng(0).normal([[[[0]]], [[[1]]]], 2, (2, 3, 20, 24)).astype("f4")
    tensor = np.einsum(f"bczyx->{axes}", image[None])
    model = load_model_description(
        write_package(axes, tensor, before, after), perform_io_checks=False
    )
    sample = create_sample_for_model(model, inputs={"raw": tensor})
    pipeline = create_prediction_pipeline(model, weight_format="onnx")
    expected = pipeline.predict_sample_without_blocking(sample).members["out"].data.values
    np.save("in.npy", image)
    tilewise("infer bioimageio.yaml in.npy out.npy --axes czyx")
    assert_exact(np.load("out.npy").astype("f4"), np.einsum(f"{axes}->zyxc", expected.astype("f4")))
