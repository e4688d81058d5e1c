import numpy as np
import pytest
from checks import steadily
from drawn import he_image
from scipy import ndimage

import tilewise as tw


def test_tissue_is_found_from_the_coarse_level(sparse_slide):
    mask = tw.open(sparse_slide[0]).tissue()
    assert (mask.shape, mask.mpp) == ((128, 192), (8, 8))
    assert mask.save("mask.npy").tiles_decoded == 2 * 3
    truth = np.zeros(mask.shape, bool)
    truth[600 // 16 + 1 : 1100 // 16, 1300 // 16 + 1 : 1900 // 16] = True
    found = steadily(mask) == 1
    assert found[truth].all()
    assert not found[~ndimage.binary_dilation(truth, np.ones((5, 5)))].any()


@pytest.mark.parametrize("glass", [(255, 255, 255), (200, 198, 203), (240, 235, 222), (0, 0, 0)])
def test_dim_tinted_and_unscanned_glass_is_not_tissue(glass):
    image = np.empty((320, 320, 3), np.uint8)
    image[:] = glass
    image[:, :160] = he_image(0, (320, 160)) * 0.8
    found = tw.asarray(image).tissue().numpy()
    assert found[:, :10].all()
    assert not found[:, 11:].any()


def test_skipped_glass_is_not_decoded_and_tissue_is_untouched(sparse_slide):
    path, pixels = sparse_slide
    skipped = tw.open(path).skip_glass()
    assert skipped.save("skipped.npy").tiles_decoded <= 2 * 3 + 6 * 7
    result = steadily(skipped[500:1200, 1200:2000])
    kept = np.kron(
        ndimage.binary_dilation(tw.open(path).tissue(), np.ones((3, 3))), np.ones((16, 16))
    )
    expected = np.where(kept[..., None] > 0, pixels, 255)
    np.testing.assert_array_equal(np.load("skipped.npy"), expected)
    np.testing.assert_array_equal(result, expected[500:1200, 1200:2000])
    assert skipped.scale(1 / 8).numpy()[0, 0].tolist() == [255] * 3


@pytest.mark.parametrize(
    "steps",
    [
        lambda x: x.rotate(30, fill=255).gamma(2).brightness(0.5).blur(2).pad(300),
        lambda x: x.rotate(30, fill=0).elastic(9, border="reflect").noise(0.1),
    ],
)
def test_short_cuts_over_glass_change_no_pixel(sparse_slide, steps):
    skipped = tw.open(sparse_slide[0]).skip_glass()
    np.testing.assert_array_equal(
        steps(skipped), steps(tw.asarray(skipped.numpy()).pad(0, fill=255))
    )


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "tcga-cr-7395-01a-01-ts1.svs"])
def test_real_slides_lose_no_stained_pixels(data, name):
    slide = tw.open(data / "slides" / name)
    pixels, skipped = slide.scale(0.25).numpy(), slide.skip_glass().scale(0.25).numpy()
    stained = pixels.min(-1) < 180
    lost = stained & (skipped == 255).all(-1)
    assert lost.sum() < 0.001 * stained.sum()
    assert slide.tissue().numpy().mean() < 2 * stained.mean()


def test_only_brightfield_images_have_tissue():
    with pytest.raises(ValueError, match="grey or RGB"):
        tw.asarray(np.zeros((8, 8, 8), np.uint8)).tissue()
    with pytest.raises(ValueError, match="threshold 2"):
        tw.asarray(np.zeros((8, 8), np.uint8)).tissue(2)
