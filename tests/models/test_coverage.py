"""Each network of the zoo, from each export, at two other sizes, beside PyTorch in float64.

`./dev models -k coverage` leaves its table in build/zoo/coverage.csv.
"""

import copy
import json
import zlib

import numpy as np
import onnxruntime
import pytest
import torch
import zoo
from monai.inferers import sliding_window_inference

pytestmark = pytest.mark.filterwarnings("ignore")

TOLERANCE = 1e-4
LARGEST_STRIDE = 32
GROWTHS = {"even": (32, 64), "odd": (5, 43)}


class Reference:
    """What a network's source gives. Results are kept, as float64 is slow."""

    def __init__(self, name):
        self.name, self.module = name, None

    def built(self):
        self.module = self.module or zoo.build(self.name)
        return self.module

    def __call__(self, image, window, is_strict=True):
        """None where the source refuses the size. Unless it is strict, it does not check that."""
        key = f"{zlib.crc32(image.tobytes())}-{window}-{is_strict}"
        path = zoo.folder_of(self.name) / f"expected-{key}.npy"
        if not path.exists():
            np.save(path, self.compute(torch.from_numpy(image)[None].double(), window, is_strict))
        expected = np.load(path)
        return np.moveaxis(expected, 0, -1) if expected.size else None

    @torch.no_grad()
    def compute(self, image, window, is_strict):
        module = copy.deepcopy(self.built()).double()
        if not is_strict:
            module.module.requires_divisible_input_shape = False
        if window:
            return sliding_window_inference(image, window, 1, module, 0.5, "gaussian")[0].numpy()
        try:
            return module(image)[0].numpy()
        except RuntimeError:
            return np.empty(0)


def measure(tilewise, name, path, size, reference):
    """Returns how it ran, and its error."""
    image = np.random.default_rng(0).standard_normal((3, *size), np.float32)
    np.save("in.npy", image)
    flags = ""
    if name.startswith("MAnet") and "dynamic" in path.name:  # It has attention.
        flags = f"--window {zoo.exported_size(name)[0]} --overlap 0.5 --blend gaussian"
    done = tilewise.run("infer", path, "in.npy out.npy --axes cyx --overwrite --json", flags)
    if done.returncode:
        return f"refused: {done.stderr.strip()}", np.inf
    report, actual = json.loads(done.stdout), np.load("out.npy")
    window = zoo.exported_size(name) if "window" in report["applied"] else None
    how, expected = "windows" if window else "whole", reference(image, window)
    if report["padded"] and not window:
        padded = zip(report["padded"][::-1], size, strict=True)
        image = np.pad(image, [(0, 0), *((0, to - side) for to, side in padded)])
        assert expected is None, "the source takes the size as it is"
        how, expected = "padded", reference(image, None, is_strict=False)
    if name.startswith(("PSPNet", "UPerNet")) and path.stem == "dynamo-dynamic":
        (frozen,) = onnxruntime.InferenceSession(path).run(None, {"image": image[None]})
        how, expected = (
            "frozen by the exporter, so beside ONNX Runtime",
            frozen[0].transpose(1, 2, 0),
        )
    if expected is None and "dynamic" in path.stem:
        expected = reference(image, None, is_strict=False)
    if expected is None:
        lost = np.subtract(size, actual.shape[:2])
        covers = np.isfinite(actual).all() and lost.min() >= 0 and lost.max() < LARGEST_STRIDE
        return "undefined in the source", 0 if covers else np.inf
    if expected.ndim > 1:
        expected = expected[: size[0], : size[1]]
    if actual.shape != expected.shape:
        return f"{actual.shape} for {expected.shape}", np.inf
    return how, np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.fixture(scope="module", autouse=True)
def table():
    yield
    rows = sorted(row for path in zoo.CACHE.glob("*/*/rows.csv") for row in path.open())
    (zoo.CACHE / "coverage.csv").write_text("network,export,size,ran,error\n" + "".join(rows))


@pytest.mark.parametrize("name", zoo.NETWORKS)
def test_coverage(tilewise, name):
    reference, rows = Reference(name), []
    for kind in zoo.EXPORTS:
        path = zoo.exported(name, reference.built, kind)
        for label, growth in GROWTHS.items():
            size = tuple(np.add(zoo.exported_size(name), growth).tolist())
            found = measure(tilewise, name, path, size, reference) if path else ("no export", 0)
            rows.append((kind, label, *found))
    lines = [f'{name},{kind},{label},"{how}",{error:.1e}\n' for kind, label, how, error in rows]
    (zoo.folder_of(name) / "rows.csv").write_text("".join(lines))
    assert any(row[2] != "no export" for row in rows)
    assert not [row for row in rows if not row[-1] <= TOLERANCE]
