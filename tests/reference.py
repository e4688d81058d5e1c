"""Geometry in float64, written from docs/geometry.md and sharing no code with the product."""

import math

import numpy as np


def random_image(seed, shape, dtype=np.uint8):
    rng = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.floating):
        return rng.uniform(-1, 1, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def catmull_rom(t):
    return np.where(t < 1, 1.5 * t**3 - 2.5 * t**2 + 1, (t < 2) * -0.5 * (t - 1) * (t - 2) ** 2)


FILTERS = {
    "linear": (1, lambda t: np.maximum(1 - t, 0)),
    "cubic": (2, catmull_rom),
    "lanczos": (3, lambda t: (t < 3) * np.sinc(t) * np.sinc(t / 3)),
}


def fetch(image, indices, border, fill):
    """The pixels of a zyxc image at integer positions, which may lie outside it."""
    inside, mapped = True, []
    for index, size in zip(indices, image.shape, strict=False):
        inside = inside & (index >= 0) & (index < size)
        if border == "reflect":
            index = np.minimum(index % (2 * size), (-1 - index) % (2 * size))
        mapped.append(index % size if border == "wrap" else np.clip(index, 0, size - 1))
    pixels = image[tuple(mapped)].astype(np.float64)
    return np.where(inside[..., None], pixels, fill) if border == "constant" else pixels


def taps(position, interp, widening):
    if interp == "nearest" or (widening == 1 and np.all(position == np.round(position))):
        return [(np.floor(position + 0.5 + 1e-9).astype(int), np.ones_like(position))]
    radius, kernel = FILTERS[interp]
    reach = math.ceil(radius * widening)
    indices = [np.floor(position).astype(int) + k for k in range(1 - reach, reach + 1)]
    weights = [kernel(np.abs(index - position) / widening) for index in indices]
    return [(index, weight / sum(weights)) for index, weight in zip(indices, weights, strict=True)]


def transform(
    image,
    *,
    crop=None,
    scale=(1, 1, 1),
    flip="",
    rotate=0,
    expand=False,
    interp="linear",
    border="constant",
    fill=0,
    rows=slice(None),
):
    """Transforms a zyxc image. `crop` is (origin, size); it and `scale` go z, y, x."""
    if crop:
        grid = np.meshgrid(
            *(np.arange(o, o + n) for o, n in zip(*crop, strict=True)), indexing="ij"
        )
        image = fetch(image, grid, border, fill)
    sides = [max(1, math.floor(n * f + 0.5)) for n, f in zip(image.shape, scale, strict=False)]
    sin, cos = math.sin(math.radians(rotate)), math.cos(math.radians(rotate))
    depth, height, width = sides
    if expand:
        height = math.ceil(abs(cos) * sides[1] + abs(sin) * sides[2] - 1e-6)
        width = math.ceil(abs(cos) * sides[2] + abs(sin) * sides[1] - 1e-6)

    z, y, x = np.meshgrid(
        np.arange(depth), np.arange(height)[rows], np.arange(width), indexing="ij"
    )
    dy, dx = y - (height - 1) / 2, x - (width - 1) / 2
    position = [
        z,
        cos * dy + sin * dx + (sides[1] - 1) / 2,
        cos * dx - sin * dy + (sides[2] - 1) / 2,
    ]
    along = []
    for p, name, side, factor in zip(position, "zyx", sides, scale, strict=True):
        p = side - 1 - p if name in flip else p
        along.append(taps((p + 0.5) / factor - 0.5, interp, max(1, 1 / factor)))
    return sum(
        (wz * wy * wx)[..., None] * fetch(image, (iz, iy, ix), border, fill)
        for iz, wz in along[0]
        for iy, wy in along[1]
        for ix, wx in along[2]
    )


def assert_close(actual, expected):
    """Within 1 level, or for floats within 1e-5 of the range, of unrounded float64 values."""
    assert actual.shape == expected.shape
    if actual.dtype == np.float32:
        assert np.abs(actual - expected).max() <= 1e-5 * max(np.ptp(expected), 1)
    else:
        limits = np.iinfo(actual.dtype)
        assert np.abs(actual - np.clip(expected, limits.min, limits.max)).max() <= 1
