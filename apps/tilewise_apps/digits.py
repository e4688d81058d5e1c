import gzip
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.special import softmax

from tilewise_apps.application import Application, Workbench
from tilewise_apps.basics import Array, Problem, Record, blaming, fingerprint
from tilewise_apps.downloads import download
from tilewise_apps.ink import SIDE, as_in_mnist, ink_of
from tilewise_apps.photos import photos_by_name
from tilewise_apps.program import tilewise

MNIST = (
    "kelas/mnist",
    "283b387221ab46655e600cfcc25d843bb14292b9",
    ["t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"],
)
HELD_OUT_PART = 5
CONFIG = """
output = "run"
epochs = 12
batch_size = 32
[model]
name = "lenet"
width = 12
outputs = 10
[data]
train = "images.npy"
train_targets = "labels.npy"
normalize = "none"
augment = "moves.toml"
[optimizer]
name = "adamw"
learning_rate = 0.002
decay = "cosine"
"""
MOVES = """step = [
    {name = "rotate", angle = [-12, 12]},
    {name = "zoom", factor = [[0.85, 1.1], [0.9, 1.1]]},
    {name = "shift", offset = [-1.5, 1.5]},
]"""


def read_idx(path: Path) -> Array:
    with blaming(path, "give an IDX file of bytes", ValueError, OSError, EOFError, zlib.error):
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        if len(content) < 4 or not content.startswith(b"\0\0\x08"):
            raise ValueError("this is of another kind")
        shape = np.frombuffer(content, ">u4", content[3], 4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def read_examples(folder: Path) -> tuple[Array, Array]:
    """In an order whose last fifth is fit to hold out."""
    if files := sorted(folder.glob("*images?idx3*")):
        path = max(files, key=lambda file: file.stat().st_size)
        label_name = path.name.replace("images", "labels").replace("idx3", "idx1")
        greys, labels = read_idx(path), read_idx(path.with_name(label_name))
        if greys.ndim != 3 or labels.shape != greys.shape[:1] or (labels > 9).any():
            raise Problem(f"{path}: its labels are not one digit for each image")
        return np.array([as_in_mnist(grey) for grey in greys]), labels
    photos = photos_by_name(folder)
    if others := photos.keys() - set("0123456789"):
        raise Problem(f"{folder / min(others)}: name each folder for its digit, 0 to 9")
    pairs = [(ink_of(path), int(name)) for name, paths in photos.items() for path in paths]
    pairs = [pairs[i] for i in np.random.default_rng(0).permutation(len(pairs))]
    return np.array([ink for ink, _ in pairs]), np.array([label for _, label in pairs])


class Digits(Application):
    """Read one handwritten digit"""

    name = "digits"
    models = ("digits",)
    takes = "IMAGE"
    source_help = "a folder with MNIST's IDX files, or with a folder of images for each digit"
    score_help = "such a folder, less the images that were trained on"

    @classmethod
    def prepare(cls, bench: Workbench) -> Record:
        folder = bench.folder
        images, labels = read_examples(Path(bench.source or download(*MNIST, folder, "--source")))
        count = len(labels) - len(labels) // HELD_OUT_PART
        np.save(folder / "images.npy", images[:count])
        np.save(folder / "labels.npy", labels[:count])
        (folder / "moves.toml").write_text(MOVES)
        (folder / "digits.toml").write_text(CONFIG)
        tilewise("train", folder / "digits.toml", *bench.flags)
        (folder / "run" / "model.onnx").rename(folder / "digits.onnx")
        return {"trained_on": [fingerprint(image.tobytes()) for image in images[:count]]}

    def chances(self, images: Array) -> Array:
        at_once = 64
        requests = (
            {"image": images[i : i + at_once, None]} for i in range(0, len(images), at_once)
        )
        answers = self.service.stream("digits", requests)
        scores = np.concatenate([each for answer in answers for each in answer.values()])
        return np.asarray(softmax(scores, 1))

    def __call__(self, given: Path) -> list[Record]:
        if not (ink := ink_of(given)).any():
            return []
        (chances,) = self.chances(ink[None])
        return [{"digit": int(chances.argmax()), "probability": float(chances.max())}]

    def describe(self, findings: list[Record]) -> str:
        return "".join(f"{f['digit']} ({f['probability']:.1%})" for f in findings) or "no digit"

    def score(self, data: Path) -> dict[str, float]:
        images, labels = read_examples(data)
        seen = set(self.about["trained_on"])
        if not any(are_new := [fingerprint(image.tobytes()) not in seen for image in images]):
            raise Problem(f"{data}: digits was trained on all of these; give other images")
        are_right = self.chances(images[are_new]).argmax(1) == labels[are_new]
        return {"digits": len(are_right), "accuracy": float(are_right.mean())}

    def usual_query(self, folder: Path) -> Callable[[], object]:
        image = Image.new("L", (SIDE, SIDE))
        ImageDraw.Draw(image).line([(8, 6), (20, 6), (12, 22)], 255, 2)
        image.save(path := folder / "digit.png")
        return lambda: self(path)
