"""Arrays keep their meaning in Python too."""

import operator
import pickle

import nibabel
import numpy as np
import pytest
import tifffile
from files import assert_same
from networks import Net
from PIL import Image
from reference import random_image

import tilewise as tw
from tilewise import augment as aug

RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("relation", RELATIONS)
@pytest.mark.parametrize("dtype", ["u1", "i4", "u8", "f4", "f8"])
def test_comparisons_are_lazy_and_numpys(relation, dtype):
    pixels = random_image(0, (30, 40), np.dtype(dtype))
    pixels[0, :2] = (np.nan, 0.1) if dtype.startswith("f") else (0, 1)
    for value in (pixels[5, 5].item(), 0.1, 1):
        assert_same(np.asarray(relation(tw.asarray(pixels), value)), relation(pixels, value))
    lazy = relation(tw.asarray(pixels), 1)
    assert isinstance(lazy, tw.Array)
    assert_same(pixels[2:9][lazy[2:9]], pixels[2:9][relation(pixels[2:9], 1)])
    assert_same(relation(tw.asarray(pixels), pixels[::-1]), relation(pixels, pixels[::-1]))
    with pytest.raises(ValueError, match=r"np\.any"):
        bool(lazy)


@pytest.mark.parametrize(
    "key",
    [(), 2, (slice(1, None), 3), (slice(None, None, -2), ..., 1), (slice(1, 2),), (..., 4, 5, 0)],
    ids=str,
)
def test_a_time_series_is_sliced_as_numpy_does(key):
    pixels = random_image(0, (4, 6, 20, 24, 2), np.uint16)
    tw.asarray(pixels, axes="tzyxc").save("in.ome.tif")
    series = pickle.loads(pickle.dumps(tw.open("in.ome.tif").flip("x")))
    assert (series.axes, series.shape) == ("tzyxc", pixels.shape)
    assert_same(np.asarray(series[key]), pixels[:, :, :, ::-1][key])


def test_tiles_cover_a_time_series():
    pixels = random_image(0, (3, 20, 24))
    whole = np.zeros_like(pixels)
    for where, tile in tw.asarray(pixels, axes="tyx").tiles(16):
        whole[where] = tile
    assert_same(whole, pixels)
    with pytest.raises(ValueError, match="3 time points"):
        tw.Loader([tw.asarray(pixels, axes="tyx")])


def test_a_palette_mask_is_indices_in_every_interface():
    indices = random_image(0, (32, 32)) % 3
    mask = Image.fromarray(indices)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.save("mask.png")
    image = np.zeros((32, 32, 3), np.uint8)
    assert_same(tw.open("mask.png")[4:].flip("x").as_labels().numpy(), indices[4:, ::-1])
    assert_same(aug.Compose([])(image, mask="mask.png", seed=0)["mask"].numpy(), indices)
    assert_same(tw.Loader([image], ["mask.png"])[0]["mask"], indices)


def test_a_mask_is_matched_by_position_or_else_by_extent():
    labels = random_image(0, (20, 22, 24)) % 5
    nibabel.Nifti1Image(labels, np.eye(4)).to_filename("image.nii")
    mirror = nibabel.affines.from_matvec(np.diag([-1.0, 1, 1]), [19, 0, 0])
    nibabel.Nifti1Image(labels[::-1], mirror).to_filename("mask.nii")
    sample = aug.Rotate(20, interp="nearest")("image.nii", mask="mask.nii", seed=0)
    assert_same(sample["mask"].numpy(), sample["image"].numpy())

    coarse = labels[0]
    sample = aug.Compose([])(np.zeros((88, 96), np.uint8), mask=coarse, seed=0)
    assert_same(sample["mask"].numpy(), coarse.repeat(4, 0).repeat(4, 1))
    for shape in ((88, 60), (23, 25)):
        with pytest.raises(ValueError, match="give them one extent"):
            aug.Compose([])(np.zeros(shape, np.uint8), mask=coarse, seed=0)


def test_a_mask_of_a_part_of_a_slide_lies_on_that_part():
    slide = tw.asarray(np.zeros((64, 64), np.uint8), source_mpp=0.5)
    slide[16:48, 32:].scale(mpp="2um").threshold(-1).save("mask.tif")
    expected = np.full((64, 64), 9, np.uint8)
    expected[16:48, 32:] = 1
    sample = aug.Compose([])(slide, mask="mask.tif", mask_fill=9, seed=0)
    assert_same(sample["mask"].numpy(), expected)


def test_a_loader_fills_invalid_pixels_and_ignores_their_labels():
    image = random_image(0, (16, 16), np.float32)
    image[:4] = np.nan
    sample = tw.Loader([image], [np.ones((16, 16), np.uint8)], mask_fill=255)[0]
    np.testing.assert_allclose(
        sample["image"], np.nan_to_num(image, nan=np.nanmean(image)), atol=1e-6
    )
    assert_same(sample["mask"], np.where(np.isnan(image), 255, 1).astype(np.uint8))


def test_a_model_settles_the_axes_of_an_array():
    net = Net(3)
    net("Identity", "x")
    net.save()
    pixels = random_image(0, (3, 20, 24), np.float32)
    assert_same(tw.load_model("net.onnx")(pixels).numpy(), np.moveaxis(pixels, 0, -1))
    with pytest.raises(ValueError, match="zyx or cyx; name its axes with axes"):
        tw.asarray(pixels).scale(0.5)


def test_info_and_units():
    scan = tw.asarray(np.zeros((20, 20, 20), np.int16), source_mpp="1,1,3mm")
    assert scan.scale(mpp="1.5mm").mpp == (1500, 1500, 1500)
    assert scan[2:].info["bounds"][2] == [4500, 58500]


def save_with_no_data(pixels, no_data):
    tifffile.imwrite("in.tif", pixels, extratags=[(42113, "s", 0, str(no_data))])
    return tw.open("in.tif")


def test_a_comparison_keeps_no_data_apart():
    pixels = np.uint8([[0, 1, 255]] * 2)
    labels = save_with_no_data(pixels, 255)
    assert_same((labels > 0).numpy(), pixels == 1)
    assert_same((labels == 255).numpy(), pixels == 255)
    (labels > 0).save("out.tif")
    assert_same(tifffile.imread("out.tif"), pixels)
    assert tw.open("out.tif").info["no_data"] == 255


def test_a_loader_asks_for_the_label_of_no_data():
    with pytest.raises(ValueError, match="mask_fill"):
        tw.Loader([save_with_no_data(np.eye(8, dtype="u2"), 0)], [np.ones((8, 8), np.uint8)])


def test_a_mask_without_an_origin_lies_on_a_flipped_image_as_it_is_shown():
    pixels = random_image(0, (8, 12))
    tw.asarray(pixels, source_mpp=0.5).flip("x").save("in.ome.tif")
    sample = tw.Loader(["in.ome.tif"], [tw.asarray(pixels[:, ::-1], source_mpp=0.5)])[0]
    assert_same(sample["mask"], sample["image"])


def test_a_masked_array_has_invalid_pixels():
    values = np.ma.masked_equal([[-9999, 1], [3, -9999]], -9999)
    found = tw.asarray(values).normalize("standard").numpy()
    np.testing.assert_array_equal(found, [[np.nan, -1], [1, np.nan]])


def test_a_threshold_of_int32_is_exact():
    values = np.int32([[2**24, 2**24 + 1]] * 2)
    assert_same(tw.asarray(values).threshold(2**24).numpy(), np.uint8([[0, 1]] * 2))


def test_each_plane_has_its_own_mean():
    net = Net(1)
    net("AveragePool", "x", kernel_shape=[3, 3], pads=[1] * 4)
    net.save()
    planes = np.float32([0, 1000])[:, None, None] * np.ones((9, 9), np.float32)
    planes[:, :3] = np.nan
    found = tw.load_model("net.onnx")(tw.asarray(planes, axes="zyx"), planes=True).numpy()
    np.testing.assert_allclose(found[..., 0], planes, atol=0.01)
