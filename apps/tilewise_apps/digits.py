import gzip
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tilewise_apps.application import Application, Workbench
from tilewise_apps.basics import Array, Problem, Record, blaming
from tilewise_apps.downloads import download
from tilewise_apps.photos import open_photo, photos_by_name
from tilewise_apps.program import tilewise

MNIST = (
    "kelas/mnist",
    "283b387221ab46655e600cfcc25d843bb14292b9",
    ["t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"],
)
SIDE, INKED_SIDE = 28, 20
FAINTEST_INK = 24
"""Grey levels from the paper."""
PAPER_SHARE = 0.25
"""Of the strongest ink. Fainter marks are shading."""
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


def as_in_mnist(grey: Array) -> Array:
    """Ink from 0 to 1, fitted to 20 pixels, about its centre of mass. All 0 if there is none."""
    paper = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    ink = grey.astype(np.float32) - np.float32(paper)
    ink *= 1 if ink.max() > -ink.min() else -1
    if ink.max() < FAINTEST_INK:
        return np.zeros((SIDE, SIDE), np.float32)
    marks = Image.fromarray(np.where(ink > PAPER_SHARE * ink.max(), ink, 0))
    marks = marks.crop(marks.getbbox())
    width, height = (max(round(side * INKED_SIDE / max(marks.size)), 1) for side in marks.size)
    ink = np.asarray(marks.resize((width, height), Image.Resampling.BILINEAR))
    left, top = (np.average(range(len(sums)), weights=sums) for sums in (ink.sum(0), ink.sum(1)))
    field = Image.new("F", (SIDE, SIDE))
    field.paste(Image.fromarray(ink / ink.max()), (round(SIDE / 2 - left), round(SIDE / 2 - top)))
    return np.asarray(field)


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


def ink_of(path: Path) -> Array:
    return as_in_mnist(np.asarray(open_photo(path).convert("L")))


def count_to_train_on(labels: Array) -> int:
    if len(labels) < HELD_OUT_PART:
        raise Problem(f"there are {len(labels)} digits; give {HELD_OUT_PART} or more")
    return len(labels) - len(labels) // HELD_OUT_PART


class Digits(Application):
    """Read one handwritten digit"""

    name = "digits"
    models = ("digits",)
    takes = "IMAGE"
    source_help = "a folder with MNIST's IDX files, or with a folder of images for each digit"
    score_help = "the same folder, whose last fifth was held out"

    @classmethod
    def prepare(cls, bench: Workbench) -> Record:
        folder = bench.folder
        images, labels = read_examples(Path(bench.source or download(*MNIST, folder, "--source")))
        count = count_to_train_on(labels)
        np.save(folder / "images.npy", images[:count])
        np.save(folder / "labels.npy", labels[:count])
        (folder / "moves.toml").write_text(MOVES)
        (folder / "digits.toml").write_text(CONFIG)
        tilewise("train", folder / "digits.toml")
        (folder / "run" / "model.onnx").rename(folder / "digits.onnx")
        return {}

    def chances(self, images: Array) -> Array:
        at_once = 64
        requests = (
            {"image": images[i : i + at_once, None]} for i in range(0, len(images), at_once)
        )
        answers = self.service.stream("digits", requests)
        scores = np.concatenate([each for answer in answers for each in answer.values()])
        return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True)))

    def __call__(self, given: Path) -> list[Record]:
        if not (ink := ink_of(given)).any():
            return []
        (chances,) = self.chances(ink[None])
        return [{"digit": int(chances.argmax()), "probability": float(chances.max())}]

    def describe(self, findings: list[Record]) -> str:
        return "".join(f"{f['digit']} ({f['probability']:.1%})" for f in findings) or "no digit"

    def score(self, data: Path) -> dict[str, float]:
        images, labels = read_examples(data)
        first = count_to_train_on(labels)
        are_right = self.chances(images[first:]).argmax(1) == labels[first:]
        return {"digits": len(are_right), "accuracy": float(are_right.mean())}

    def usual_query(self, folder: Path) -> Callable[[], object]:
        image = Image.new("L", (SIDE, SIDE))
        ImageDraw.Draw(image).line([(8, 6), (20, 6), (12, 22)], 255, 2)
        image.save(path := folder / "digit.png")
        return lambda: self(path)
