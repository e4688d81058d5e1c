"""Writes maps, and reads their positions, with rasterio."""

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from reference import random_image

GRID = rasterio.Affine(10, 0, 500000, 0, -10, 4000000)
UTM = {"crs": "EPSG:32633", "transform": GRID}
PIXELS = random_image(1, (1, 48, 64))
WORLD_FILE = "0.2\n0\n0\n-0.2\n400000.1\n5799999.9\n"
CARRIERS = ["b.zarr", "b.h5", "b.nii", "b.png", "b.jpg", "b.ome.tif"]
LAEA = "+proj=laea +lat_0=40 +lon_0=10 +x_0=100 +ellps=GRS80 +units=us-ft"
MOVES = ["--crop 5,7,40,30", "--scale 0.5", "--flip x", "--rotate 90", "--rotate 30 --scale 1.5"]


def write(path, pixels=PIXELS, mask=None, overviews=(), **profile):
    count, height, width = pixels.shape
    size = {"count": count, "height": height, "width": width, "dtype": pixels.dtype}
    with rasterio.open(path, "w", **size, **profile) as file:
        file.write(pixels)
        if mask is not None:
            file.write_mask(mask)
        if overviews:
            file.build_overviews(overviews)


def points(side=4):
    """On a curved grid."""
    grid = [(y, x) for y in np.linspace(0, 48, side) for x in np.linspace(0, 64, side)]
    return [
        GroundControlPoint(y, x, 10 + x / 1e3 + y * y / 1e6, 50 - y / 1e3 + x * y / 1e6, x + y)
        for y, x in grid
    ]


def sensor(shares_denominator=False):
    noise = np.random.default_rng(2).normal(0, 0.003, (4, 20))
    noise[0, 2], noise[1, 1], noise[2:, 0] = -1, 1, 1
    return RPC(
        **{"height_off": 100, "height_scale": 500, "lat_off": 50, "lat_scale": 0.01},
        **{"long_off": 10, "long_scale": 0.02, "line_off": 24, "line_scale": 24},
        **{"samp_off": 32, "samp_scale": 32},
        line_num_coeff=list(noise[0]),
        samp_num_coeff=list(noise[1]),
        line_den_coeff=list(noise[2]),
        samp_den_coeff=list(noise[2 if shares_denominator else 3]),
    )


def position(path):
    with rasterio.open(path) as file:
        gcps, crs = file.gcps
        table = np.array([(p.col, p.row, p.x, p.y, p.z) for p in gcps])
        return np.array(file.transform), crs or file.crs, table


def assert_placed_alike(path, reference):
    (grid, crs, gcps), (wanted_grid, wanted_crs, wanted_gcps) = position(path), position(reference)
    np.testing.assert_allclose(grid, wanted_grid, rtol=1e-14, atol=1e-9)
    np.testing.assert_allclose(gcps, wanted_gcps, rtol=1e-14, atol=1e-9)
    assert crs == wanted_crs
