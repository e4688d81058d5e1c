import numpy as np
import pytest
from files import assert_same, read
from reference import random_image


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        (">u2", "u2"),
        ("?", "u1"),
        ("i1", "i1"),
        (">i8", "i8"),
        (">f4", "f4"),
        ("f2", "f2"),
        (">f8", "f8"),
    ],
)
def test_reads_npy(tilewise, order, stored, dtype):
    image = (random_image(7, (30, 40, 3)) % 100).astype(stored, order=order)
    np.save("in.npy", image)
    assert_same(read(tilewise, "in.npy", "--crop 3,4,20,10"), image[4:14, 3:23].astype(dtype))


def test_npy_axes(tilewise):
    for shape, axes in {
        (5, 6): "yx",
        (5, 6, 4): "yxc",
        (5, 6, 5): "zyx",
        (2, 5, 6, 9): "zyxc",
    }.items():
        np.save("in.npy", random_image(8, shape))
        assert tilewise("info in.npy")["axes"] == axes
        assert_same(read(tilewise, "in.npy"), np.load("in.npy"))
    np.save("in.npy", image := random_image(8, (1, 3, 20, 30)))
    assert_same(read(tilewise, "in.npy", "--axes bcyx"), image[0].transpose(1, 2, 0))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_time_axis(tilewise, order):
    np.save("in.npy", movie := random_image(9, (3, 2, 20, 30)).copy(order))
    assert_same(read(tilewise, "in.npy", "--axes tcyx --time 2"), movie[2].transpose(1, 2, 0))
    assert "0 only" in tilewise.fails("info in.npy --time 1", status=2)
