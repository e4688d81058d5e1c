import os

import numpy as np
import pytest
import tifffile
from drawn import he_image

# Python itself would have to be built with the sanitizers.
if os.environ.get("TILEWISE_PRESET", "release") != "release":
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def sparse_slide(tmp_path_factory):
    """The path and the pixels of a 2048 x 3072 pyramid at 0.5 µm, all glass but for one block."""
    pixels = np.random.default_rng(0).integers(238, 243, (2048, 3072, 3), np.uint8)
    pixels[600:1100, 1300:1900] = he_image(1, (500, 600))
    path = tmp_path_factory.mktemp("slides") / "sparse.tif"
    options = {"tile": (128, 128), "photometric": "rgb", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, resolution=(20000, 20000), resolutionunit="centimeter", **options)
        eighth = pixels.reshape(256, 8, 384, 8, 3).mean((1, 3)).round().astype(np.uint8)
        file.write(eighth, subfiletype=1, **options)
    return path, pixels
