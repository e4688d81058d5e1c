"""Rotates one array in memory with one tool, and prints the seconds that it took.

Every tool may use all cores, and writes into an array whose pages are already mapped.
"""

import argparse
import json
import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bench.measure import CORES
from bench.slide import real_slide

Pixels: TypeAlias = NDArray[Any]
Rotation: TypeAlias = Callable[[Pixels, str, Pixels], None]

DEGREES = 30
TILTED_AXIS = (1, 2, 3)  # As x, y, z.
KEPT_SIDE = 96


def make_input(side: int, rank: int, dtype: str) -> Pixels:
    """The real slide, mirrored to fill. A volume's planes are its green, ever further along."""
    slide: Pixels = real_slide()
    if dtype != "uint8":
        slide = (slide * (257.0 if dtype == "uint16" else 1 / 255)).astype(dtype)
    if rank == 3:
        return np.stack([slide[z + 900 :][:side, 800 : 800 + side, 1] for z in range(side)])
    rows, columns = (np.pad(np.arange(n), (0, side), "symmetric")[:side] for n in slide.shape[:2])
    return slide.take(columns, axis=1).take(rows, axis=0)


def backward_map(image: Pixels) -> tuple[Pixels, Pixels]:
    """The matrix and the offset from output to input, in the order of the array's axes."""
    rank = 2 if image.shape[-1] == 3 else 3
    x, y, z = np.array(TILTED_AXIS if rank == 3 else (0, 0, 1), float)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) / math.hypot(x, y, z)
    angle = math.radians(DEGREES)
    matrix = np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
    matrix = matrix[:rank, :rank][::-1, ::-1]
    centre = (np.array(image.shape[:rank]) - 1) / 2
    return matrix, centre - matrix @ centre


def tilewise() -> Rotation:
    import tilewise as tw

    def rotate(image: Pixels, interp: Any, out: Pixels) -> None:
        lazy = tw.asarray(image)
        axis = TILTED_AXIS if lazy.axes == "zyx" else None
        lazy.rotate(DEGREES, axis=axis, interp=interp).numpy(out)

    return rotate


def opencv() -> Rotation:
    import cv2

    def rotate(image: Pixels, interp: str, out: Pixels) -> None:
        matrix, offset = backward_map(image)
        mode = cv2.INTER_CUBIC if interp == "cubic" else cv2.INTER_LINEAR
        rows = np.c_[matrix[::-1, ::-1], offset[::-1]]
        cv2.warpAffine(image, rows, image.shape[1::-1], out, mode | cv2.WARP_INVERSE_MAP)

    return rotate


def libvips() -> Rotation:
    import pyvips

    def rotate(image: Pixels, _: str, out: Pixels) -> None:
        height, width, channels = image.shape
        matrix, offset = backward_map(image)
        forward = np.linalg.inv(matrix[::-1, ::-1])
        x, y = -forward @ offset[::-1]
        source, target = (
            pyvips.Image.new_from_memory(array.data, width, height, channels, "uchar")
            for array in (image, out)
        )
        area = [0, 0, width, height]
        source.affine(forward.ravel().tolist(), oarea=area, odx=x, ody=y).write(target)

    return rotate


def scipy() -> Rotation:
    from scipy import ndimage

    def rotate(image: Pixels, interp: str, out: Pixels) -> None:
        matrix, offset = backward_map(image)
        planes = [np.s_[..., c] for c in range(3)] if len(offset) == 2 else [np.s_[...]]
        order = 3 if interp == "cubic" else 1
        for at in planes:
            ndimage.affine_transform(image[at], matrix, offset, output=out[at], order=order)

    return rotate


def pytorch() -> Rotation:
    import torch
    from torch.nn import functional

    torch.set_num_threads(CORES)

    def rotate(image: Pixels, interp: str, out: Pixels) -> None:
        matrix, offset = backward_map(image)
        flat = len(offset) == 2
        source = torch.from_numpy(image).float()
        source = (source.permute(2, 0, 1) if flat else source[None])[None]
        rows = torch.tensor(np.c_[matrix[::-1, ::-1], 0 * offset], dtype=torch.float32)
        grid = functional.affine_grid(rows[None], list(source.shape), align_corners=False)
        mode = "bicubic" if interp == "cubic" else "bilinear"
        turned = functional.grid_sample(source, grid, mode, align_corners=False)[0]
        out[...] = (turned.permute(1, 2, 0) if flat else turned[0]).numpy()

    return rotate


TOOLS = {tool.__name__: tool for tool in (tilewise, opencv, libvips, scipy, pytorch)}


def memory(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tool", "side", "rank", "dtype", "interp", "record"):
        parser.add_argument(name)
    given = parser.parse_args()
    rotate = TOOLS[given.tool]()
    side, rank = int(given.side), int(given.rank)
    image = make_input(side, rank, given.dtype)
    out = np.ones_like(image)

    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = memory("VmRSS")
    start = time.perf_counter()
    rotate(image, given.interp, out)
    seconds = time.perf_counter() - start
    extra = memory("VmHWM") - before

    kept = out[(slice(side // 3, side // 3 + KEPT_SIDE),) * rank].astype(float)
    white = 1 if given.dtype == "float32" else np.iinfo(given.dtype).max
    np.savez(given.record, levels=kept * 255 / white, extra_bytes=extra)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
