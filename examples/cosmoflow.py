"""Trains CosmoFlow to read four parameters from random fields: whole, and cut into sub-cubes.

Both runs see the same voxels, in as many steps. A sub-cube lacks the longest waves, so whole
volumes give the smaller error, as Oyama et al. (2021) found on simulated universes.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

PARAMETERS = 4
CUTS = {"whole": 1, "sub-cubes": 2}  # Along each axis.

CONFIG = """\
output = "{name}"
epochs = {epochs}
batch_size = {batch_size}

[model]
name = "cosmoflow"
width = 8
dropout = 0
batch_norm = "{batch_norm}"

[data]
train = "{name}_train.npy"
train_targets = "{name}_train_targets.npy"
validation = "{name}_held_out.npy"
validation_targets = "{name}_held_out_targets.npy"
mean = 128
std = 32
augment = "augment.toml"

[optimizer]
learning_rate = 0.0005
warmup = 20
decay = "cosine"
clip = 1
"""
AUGMENT = "".join(f'[[step]]\nname = "flip"\naxes = "{axis}"\np = 0.5\n' for axis in "xyz")


def draw_field(
    rng: np.random.Generator, side: int, target: NDArray[np.float32]
) -> NDArray[np.uint8]:
    """Each parameter, from -1 to 1, shapes the power spectrum at another scale."""
    amplitude, slope, long_waves, bump = target
    waves = np.fft.fftfreq(side, 1 / side)
    k = np.sqrt(sum(axis**2 for axis in np.ix_(waves, waves, waves[: side // 2 + 1])))
    k[0, 0, 0] = np.inf
    spectrum = np.exp(0.25 * amplitude) * (k / (side / 4)) ** (0.25 * slope - 1)
    spectrum *= np.exp(0.8 * long_waves * np.exp(-((k / 3) ** 2)))
    spectrum *= np.exp(0.6 * bump * np.exp(-(((k - side / 8) / 2) ** 2)))
    field = np.fft.irfftn(np.fft.rfftn(rng.standard_normal((side,) * 3)) * spectrum)
    return np.asarray(np.clip(128 + 24 * field, 0, 255), np.uint8)


def write_fields(folder: Path, split: str, count: int, side: int, seed: int) -> float:
    """Returns the mean squared error of always guessing the middle."""
    rng = np.random.default_rng(seed)
    targets = rng.uniform(-1, 1, (count, PARAMETERS)).astype(np.float32)
    fields = np.stack([draw_field(rng, side, target) for target in targets])
    for name, cuts in CUTS.items():
        parts = fields.reshape(count, *(cuts, side // cuts) * 3).transpose(0, 1, 3, 5, 2, 4, 6)
        np.save(folder / f"{name}_{split}.npy", parts.reshape(-1, *parts.shape[4:]))
        np.save(folder / f"{name}_{split}_targets.npy", targets.repeat(cuts**3, 0))
    return float(np.mean(targets**2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch-norm", choices=["none", "frozen", "train"], default="train")
    parser.add_argument("--fields", type=int, default=1200, help="a quarter as many are held out")
    parser.add_argument("--side", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()

    folder: Path = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    write_fields(folder, "train", options.fields, options.side, seed=0)
    guess = write_fields(folder, "held_out", options.fields // 4, options.side, seed=1)
    (folder / "augment.toml").write_text(AUGMENT)
    print(f"Mean squared error on held-out fields\n  guessing: {guess:.4f}", flush=True)
    for name, cuts in CUTS.items():
        config = folder / f"{name}.toml"
        config.write_text(CONFIG.format(name=name, batch_size=8 * cuts**3, **vars(options)))
        command = ["tilewise", "train", str(config), "--memory", "512M", "--overwrite", "--json"]
        report = json.loads(subprocess.check_output(command))
        loss, seconds = report["validation"]["loss"], report["seconds"]
        print(f"  {name}: {loss:.4f}, after {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
