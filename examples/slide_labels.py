"""Trains an attention-pooled ResNet on whole slides, from one label for each.

The slides are drawn. Half of them have a focus of large nuclei, in about 2% of their area. Nothing
says where it is, and the stain varies from slide to slide by more than the focus changes it.
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tilewise as tw

GLASS, STROMA, NUCLEUS = np.array([(243, 243, 243), (228, 150, 195), (88, 48, 138)], np.float32)
PIXELS_PER_NUCLEUS = 900

CONFIG = """\
output = "{batch_norm}"
epochs = {epochs}
accumulate = 2

[model]
name = "resnet"
depth = 10
width = 8
pool = "attention"
batch_norm = "{batch_norm}"

[data]
train = "train.csv"
validation = "held_out.csv"
normalize = "imagenet"
tissue = true
augment = "augment.toml"

[optimizer]
learning_rate = 0.002
warmup = 20
decay = "cosine"
clip = 1
"""
AUGMENT = """\
[[step]]
name = "flip"
axes = "x"
p = 0.5

[[step]]
name = "turn"
quarters = [0, 3]
"""


def draw_slide(rng: np.random.Generator, side: int, has_tumour: bool) -> NDArray[np.uint8]:
    y, x = np.ix_(*[np.linspace(-1, 1, side)] * 2)
    lobes = sum(np.sin(k * np.arctan2(y, x) + rng.uniform(0, 7)) for k in (2, 3, 5))
    tissue = np.hypot(y, x) < 0.7 + 0.06 * lobes
    pixels = np.where(tissue[..., None], STROMA + rng.normal(0, 8, 3), GLASS)

    focus, tint = side * rng.uniform(0.35, 0.65, 2), NUCLEUS + rng.normal(0, 10, 3)
    for centre in rng.integers(12, side - 12, (side * side // PIXELS_PER_NUCLEUS, 2)):
        if not tissue[*centre]:
            continue
        is_large = has_tumour and np.linalg.norm(centre - focus) < 0.08 * side
        radius = rng.uniform(7, 11) if is_large else rng.uniform(3, 5)
        disc = np.hypot(*np.mgrid[-12:13, -12:13]) < radius
        row, column = centre.tolist()
        pixels[row - 12 : row + 13, column - 12 : column + 13][disc] = tint
    return np.asarray(np.clip(pixels + rng.normal(0, 3, (side, side, 1)), 0, 255), np.uint8)


def write_slides(table: Path, count: int, side: int, seed: int) -> None:
    rng, rows = np.random.default_rng(seed), ["image,label"]
    for i in range(count):
        path = table.with_name(f"{table.stem}_{i}.tif")
        slide = tw.asarray(draw_slide(rng, side, i % 2 == 1), source_mpp=1)
        slide.save(path, compression="jpeg", overwrite=True)
        rows.append(f"{path.name},{'tumour' if i % 2 else 'normal'}")
    table.write_text("\n".join(rows) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch-norm", choices=["frozen", "train"], default="frozen")
    parser.add_argument("--slides", type=int, default=60, help="to train on, and as many held out")
    parser.add_argument("--side", type=int, default=1536)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()

    folder: Path = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate(["train.csv", "held_out.csv"]):
        write_slides(folder / name, options.slides, options.side, seed)
    (folder / "augment.toml").write_text(AUGMENT)
    config = folder / f"{options.batch_norm}.toml"
    config.write_text(CONFIG.format(**vars(options)))
    subprocess.run(["tilewise", "train", config, "--memory", "256M", "--overwrite"], check=True)


if __name__ == "__main__":
    main()
