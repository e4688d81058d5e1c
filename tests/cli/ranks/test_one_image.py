"""`transform` and `infer` of one image under mpirun, beside one process and whole arrays."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from drawn import he_image
from files import assert_same, read
from networks import Net, assert_exact, random_network, unet, whole_array
from reference import random_image


@pytest.mark.parametrize(
    ("ranks", "output", "flags"),
    [
        (1, "out.tif", "--rotate 30"),
        (2, "out.tif", "--rotate 30 --expand --interp cubic"),
        (3, "out.png", "--scale 0.7"),
        (4, "out.zarr", "--flip x --scale 1.3"),
        (8, "turned.npy", "--rotate 200"),
        (3, "out.h5", "--crop 5,5,2,1"),
    ],
)
def test_a_transform_has_the_bits_of_one_process(tilewise, ranks, output, flags):
    tifffile.imwrite("in.tif", random_image(0, (1000, 1500, 3)), tile=(256, 256))
    tilewise("transform in.tif alone.npy", flags)
    assert tilewise.among(ranks)("transform in.tif", output, flags)["ranks"] == ranks
    assert_same(read(tilewise, output), np.load("alone.npy"))


@pytest.mark.parametrize(("ranks", "seed", "rank"), [(2, 0, 2), (3, 1, 3), (4, 2, 2), (8, 3, 3)])
def test_random_networks_give_the_whole_array_result(tilewise, ranks, seed, rank):
    net, shape = random_network(seed, rank)
    net.save()
    image = 3 * random_image(seed, (*shape, 8), np.float32)
    np.save("in.npy", image)
    command = "infer net.onnx in.npy out.npy --axes " + "zyxc"[-image.ndim :]
    program = tilewise.among(ranks)
    program(command, f"--memory {program.least_mib(command) if ranks < 4 else 256}M")
    assert_exact(np.load("out.npy"), whole_array(image))


@pytest.mark.parametrize("normalize", ["standard", "percentile:5,90"])
def test_statistics_are_those_of_the_whole_image(tilewise, normalize):
    net = Net(3)
    features = net("Relu", net.conv("x", 3, 8, strides=[2, 2]))
    pools = [net(kind, features) for kind in ("GlobalAveragePool", "GlobalMaxPool")]
    net("Flatten", net("Concat", *pools, axis=1))
    net.save()
    ramp = np.linspace(0, 1, 300)[:, None, None] * np.linspace(0.2, 1, 400)[:, None]
    image = (random_image(0, (300, 400, 3)) * ramp).astype(np.uint8)
    np.save("in.npy", image)
    command = f"infer net.onnx in.npy --normalize {normalize}"
    assert_exact(*(np.array(p(command)["values"]) for p in (tilewise.among(3), tilewise)))


@pytest.mark.parametrize("flags", ["--tissue --tta", "--window 64 --blend gaussian --rotate 20"])
def test_tissue_flips_and_windows(tilewise, flags):
    unet(width=4, depth=1).save()
    slide = np.full((300, 500, 3), 242, np.uint8)
    slide[30:170, 40:300] = he_image(0, (140, 260))
    np.save("in.npy", slide)
    tilewise("infer net.onnx in.npy alone.npy --normalize unit", flags)
    tilewise.among(4)("infer net.onnx in.npy out.npy --normalize unit", flags)
    assert_exact(np.load("out.npy"), np.load("alone.npy"))


@pytest.mark.parametrize(("tile", "ending"), [(0, ""), (-1, " (rank 3)")])
def test_a_bad_tile_on_one_rank_ends_all(tilewise, tile, ending):
    image = random_image(0, (1024, 1024, 3))
    tifffile.imwrite("in.tif", image, tile=(256, 256), compression="zlib")
    with tifffile.TiffFile("in.tif") as file:
        offset = file.pages[0].dataoffsets[tile]
    content = bytearray(Path("in.tif").read_bytes())
    content[offset : offset + 64] = bytes(64)
    Path("in.tif").write_bytes(content)
    alone = tilewise.fails("transform in.tif out.tif")
    assert tilewise.among(4).fails("transform in.tif out.tif") == alone + ending


def test_a_fault_of_all_ranks_is_told_once(tilewise):
    np.save("in.npy", random_image(0, (64, 64)))
    for command in ("transform in.npy out.npy --rotate x", "transform in.npy in.npy --overwrite"):
        assert tilewise.among(3).fails(command, status=2) == tilewise.fails(command, status=2)
