"""Colour steps, against float64 arithmetic written from docs/steps.md."""

import colorsys

import numpy as np
import pytest
from checks import steadily
from drawn import EOSIN, HAEMATOXYLIN, he_image
from reference import assert_close, random_image
from scipy import ndimage, stats

import tilewise as tw

LUMA = np.array([0.299, 0.587, 0.114])
CONES = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
OPPONENTS = np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]]) / np.sqrt([[3], [6], [2]])


def white_of(dtype):
    return 1 if dtype == np.float32 else np.iinfo(dtype).max


def picture(seed, dtype, shape=(31, 45, 3)):
    image = random_image(seed, shape, dtype)
    image[0, :4] = np.array([0, 1, 0.5, 0.5])[:, None] * white_of(dtype) // 1  # Greys have no hue.
    return np.abs(image) if dtype == np.float32 else image


def turn_hue(shares, turns):
    def turned(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((hue + turns) % 1, saturation, value)

    return np.apply_along_axis(turned, -1, shares)


def jitter(shares, gain, bias, darkest):
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
    stains = np.vstack([stains, np.cross(*stains)])
    stains /= np.linalg.norm(stains, axis=1, keepdims=True)
    amounts = -np.log(np.maximum(shares, darkest)) @ np.linalg.inv(stains)
    return np.exp(-(amounts * gain + bias) @ stains)


def random_steps(rng, dtype):
    """Names, arguments, and the same on shares of white."""
    f, c, t = rng.uniform(0.5, 1.5), rng.uniform(0.3, 0.7), rng.uniform(-1, 1)
    gain, bias = rng.uniform(0.8, 1.2, 3), rng.uniform(-0.1, 0.1, 3)
    darkest = 1 / 255 if dtype == np.uint8 else 1 / 65535
    return [
        ("brightness", {"factor": f}, lambda v: v * f),
        ("contrast", {"factor": f, "centre": c}, lambda v: (v - c) * f + c),
        ("gamma", {"exponent": f}, lambda v: np.sign(v) * np.abs(v) ** f),
        ("saturation", {"factor": f}, lambda v: f * v + (1 - f) * (v @ LUMA)[..., None]),
        ("hue", {"turns": t}, lambda v: turn_hue(v, t)),
        ("stain_jitter", {"gain": gain, "bias": bias}, lambda v: jitter(v, gain, bias, darkest)),
    ]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("seed", range(3))
def test_each_step_matches_float64(seed, dtype):
    image, white = picture(seed, dtype), white_of(dtype)
    for name, arguments, expected in random_steps(np.random.default_rng(seed), dtype):
        result = steadily(getattr(tw.asarray(image), name)(**arguments))
        assert result.dtype == dtype
        assert_close(result, expected(image.astype(np.float64) / white) * white)


@pytest.mark.parametrize("seed", range(6))
def test_fused_steps_clip_after_each_and_round_once(seed):
    rng, image = np.random.default_rng(seed), picture(seed, np.uint8)
    lazy, shares = tw.asarray(image), image / 255
    steps = random_steps(rng, np.uint8)
    for i in rng.permutation(len(steps)):
        name, arguments, expected = steps[i]
        lazy, shares = getattr(lazy, name)(**arguments), np.clip(expected(shares), 0, 1)
    assert np.abs(steadily(lazy) - shares * 255).max() < 0.55
    np.testing.assert_array_equal(lazy.normalize("none"), lazy.numpy())


@pytest.mark.parametrize(("dtype", "shape"), [(np.float32, (5, 6, 7)), (np.uint8, (3, 9, 300))])
def test_intensity_steps_take_volumes_signs_and_many_channels(dtype, shape):
    image, white = random_image(1, shape, dtype), white_of(dtype)
    lazy = tw.asarray(image, axes="zyx" if dtype == np.float32 else "yxc")
    for name, arguments, expected in random_steps(np.random.default_rng(1), dtype)[:3]:
        assert_close(steadily(getattr(lazy, name)(**arguments)), expected(image / white) * white)


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
def test_a_table_of_gamma_gives_the_values_of_the_arithmetic(channels):
    image = tw.asarray(random_image(4, (40, 300, channels)), axes="yxc")
    looked_up = image.contrast(1.3, centre=0.4).gamma(0.6)
    # Noise depends on the position, so no table can hold it.
    np.testing.assert_array_equal(looked_up, looked_up.noise(1e-30))


def test_nan_stays_in_its_pixel():
    image = picture(2, np.float32)
    image[7, 8, 1] = np.nan
    for name, arguments, _ in random_steps(np.random.default_rng(2), np.float32):
        spoilt = np.isnan(getattr(tw.asarray(image), name)(**arguments).numpy()).any(-1)
        assert np.argwhere(spoilt).tolist() == [[7, 8]]


def test_opacity_is_left_alone():
    from PIL import Image

    image = random_image(3, (9, 9, 4))
    Image.fromarray(image).save("rgba.png")
    result = tw.open("rgba.png").hue(0.2).gamma(2).noise(0.1).numpy()
    np.testing.assert_array_equal(result[..., 3], image[..., 3])
    np.testing.assert_array_equal(
        result[..., :3], tw.asarray(image[..., :3]).hue(0.2).gamma(2).noise(0.1)
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_channels_grey_argmax_and_threshold(dtype):
    image = random_image(4, (20, 21, 4), dtype)
    lazy = tw.asarray(image)
    np.testing.assert_array_equal(steadily(lazy.channels([3, -4, 3])), image[..., [3, 0, 3]])
    np.testing.assert_array_equal(lazy.channels([2, 1]).channels(1), image[..., [1]])
    np.testing.assert_array_equal(lazy.argmax(), image.argmax(-1))
    np.testing.assert_array_equal(lazy.threshold(0.5), image > 0.5)
    if dtype != np.float32:
        level = float(image.max()) - 1e-6
        np.testing.assert_array_equal(lazy.threshold(level), image > level)
    if dtype != np.int32:
        assert_close(steadily(lazy[..., :3].grey()), image[..., :3] @ LUMA)


@pytest.mark.parametrize("seed", range(12))
def test_blur_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.uint8, np.uint16, np.float32][seed % 3]
    sides = (12, 70, 33) if seed % 2 else (300, 41)
    image = random_image(seed, (*sides, rng.integers(1, 4)), dtype)
    sigma = rng.choice([0, 0.4, 1.3, 6], len(sides))
    border, mode = [(None, "reflect"), ("edge", "nearest"), ("wrap", "wrap"), ("constant",) * 2][
        seed // 3
    ]
    expected = ndimage.gaussian_filter(image.astype(np.float64), (*sigma[::-1], 0), mode=mode)
    assert_close(steadily(tw.asarray(image).blur(sigma, border=border)), expected)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_a_blur_wider_than_the_volume_needs_little_memory(mode):
    volume = random_image(0, (20, 21, 22), np.float32)
    result = tw.asarray(volume).blur((256, 9, 60), border=mode).numpy(memory="12M")
    assert_close(result, ndimage.gaussian_filter(volume.astype(float), (60, 9, 256), mode=mode))


def test_noise_is_gaussian_independent_and_tied_to_positions():
    flat = tw.asarray(np.zeros((4, 200, 300, 2), np.float32))
    noise = steadily(flat.noise(0.1, seed=5)) / 0.1
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    others = [np.roll(noise, 1, axis) for axis in range(4)] + [flat.noise(0.1, seed=6).numpy()]
    for other in others:
        assert abs(np.corrcoef(noise.ravel(), other.ravel())[0, 1]) < 0.01
    np.testing.assert_array_equal(
        flat.noise(0.1, seed=5)[1:, 50:, 7:].numpy() / 0.1, noise[1:, 50:, 7:]
    )
    grey = tw.asarray(np.full((300, 300), 30000, np.uint16)).noise(0.02).numpy()
    assert grey.std() == pytest.approx(0.02 * 65535, rel=0.01)


def test_normalisation_uses_the_whole_image_whatever_part_is_read():
    image = random_image(5, (60, 70, 3), np.uint16)
    image[:30] = 60000
    exact, lazy = image.astype(np.float64), tw.asarray(image)
    low, high = np.percentile(exact, (2, 90), axis=(0, 1))
    for result, expected in [
        (lazy.normalize(mean=(0.1, 0.2, 0.3), std=2), (exact / 65535 - (0.1, 0.2, 0.3)) / 2),
        (lazy.normalize("standard"), (exact - exact.mean((0, 1))) / exact.std((0, 1))),
        (lazy.normalize("percentile:2,90"), (exact - low) / (high - low)),
    ]:
        assert_close(result[:10, :10].numpy(), expected[:10, :10])
        assert_close(steadily(result), expected)


def test_large_integers_keep_their_digits_when_standardised():
    values = np.random.default_rng(6).integers(0, 50, (30, 30)).astype(np.int32) + 2_000_000_000
    expected = (values - values.mean()) / values.std()
    assert_close(tw.asarray(values).normalize("standard").numpy(), expected)


def tissue_of(shares):
    return shares[(shares.min(-1) <= 0.78) & (shares.max(-1) >= 0.02)]


def sparing_glass(shares, changed):
    weight = np.clip((0.86 - shares.min(-1, keepdims=True)) / 0.08, 0, 1)
    return shares + weight * (changed - shares)


def macenko(shares, target, darkest):
    density = -np.log(np.maximum(tissue_of(shares), darkest))
    plane = np.linalg.eigh(np.cov(density.T))[1][:, 1:]
    flat = density @ plane @ (1, 1j)
    middle = flat.mean() / abs(flat.mean())
    edges = middle * np.exp(1j * np.percentile(np.angle(flat / middle), (1, 99)))
    stains = np.c_[edges.real, edges.imag] @ plane.T
    stains = stains[np.argsort(-stains[:, 0])]
    highest = np.percentile(density @ np.linalg.pinv(stains), 99, axis=0)
    amounts = -np.log(np.maximum(shares, darkest)) @ np.linalg.pinv(stains) / highest
    return np.exp(-amounts * target[6:] @ np.reshape(target[:6], (2, 3)))


def reinhard(shares, target, darkest):
    def opponents(values):
        return np.log(255 * np.maximum(values @ CONES.T, darkest)) @ OPPONENTS.T

    tissue = opponents(tissue_of(shares))
    matched = (opponents(shares) - tissue.mean(0)) / tissue.std(0) * target[3:] + target[:3]
    return np.exp(matched @ OPPONENTS) / 255 @ np.linalg.inv(CONES).T


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("method", [macenko, reinhard])
def test_stain_normalisation_matches_float64(method, dtype):
    image = np.pad(he_image(1, (90, 110)), ((0, 30), (0, 0), (0, 0)), constant_values=210)
    white = white_of(dtype)
    image = (image * (white / 255)).astype(dtype)
    other = tw.asarray(he_image(2, (80, 80), ((0.5, 0.8, 0.33), (0.25, 0.85, 0.46)), 1.3))
    target = np.array(other.fit_stain(method.__name__))
    shares = image.astype(np.float64) / white
    changed = method(shares, target, 1 / 255 if dtype == np.uint8 else 1 / 65535)
    result = getattr(tw.asarray(image), method.__name__)(other)
    np.testing.assert_array_equal(
        getattr(tw.asarray(image), method.__name__)(other.numpy()), result
    )
    assert_close(steadily(result), sparing_glass(shares, changed) * white)


def test_macenko_finds_the_stains_and_brings_two_labs_together():
    found = tw.asarray(he_image(3, (200, 200))).fit_stain("macenko")
    np.testing.assert_allclose(found[:6], [*HAEMATOXYLIN, *EOSIN], atol=0.02)
    ours, theirs = he_image(4, (99, 99)), he_image(4, (99, 99), ((0.5, 0.8, 0.33), EOSIN), 1.4)
    for method in ("macenko", "reinhard"):
        a, b = (getattr(tw.asarray(x), method)().numpy().astype(int) for x in (ours, theirs))
        assert np.abs(a - b).mean() < np.abs(ours.astype(int) - theirs).mean() / 4


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
def test_a_mostly_blank_slide_is_fitted_once_and_its_glass_passes_through(sparse_slide, method):
    path, pixels = sparse_slide
    restained = getattr(tw.open(path), method)()
    corner = restained[:128, :128]
    assert corner.save("first.npy").tiles_decoded >= 16 * 24
    assert corner.save("second.npy").tiles_decoded == 1
    whole = restained.numpy()
    block = np.s_[600:1100, 1300:1900]
    alone = getattr(tw.asarray(pixels[block]), method)().numpy()
    assert (
        np.abs(whole[block].astype(int) - alone).mean()
        < 1
        < np.abs(alone - pixels[block].astype(int)).mean()
    )
    whole[block] = pixels[block]
    np.testing.assert_array_equal(whole, pixels)


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
@pytest.mark.parametrize("value", [245, 100, 0])
def test_an_image_without_stains_passes_through_with_a_warning(method, value):
    blank = np.full((40, 40, 3), value, np.uint8)
    with pytest.warns(UserWarning, match="too little stained tissue"):
        np.testing.assert_array_equal(getattr(tw.asarray(blank), method)(), blank)
    with pytest.raises(ValueError, match="target"):
        tw.asarray(blank).fit_stain(method)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda x: x.brightness(-1), "factor -1"),
        (lambda x: x.gamma(0), "exponent 0"),
        (lambda x: x.blur(1000), "sigma 1000"),
        (lambda x: x.channels(3), "indices 3"),
        (lambda x: x.channels([]), "indices"),
        (lambda x: x.grey().hue(0.1), r"hue.*8 x 9 \(yx\).*axes"),
        (lambda x: x.as_labels().noise(0.1), "labels"),
        (lambda x: x.stain_jitter((1, 1)), "gain 1,1"),
        (lambda x: x.macenko([1, 2]), "target 1,2"),
        (lambda x: x.normalize("loud"), "mode loud"),
        (lambda x: x.normalize(std=0), "std=0"),
        (lambda x: x.normalize(mean=(1, 2)), "mean 1,2"),
    ],
)
def test_a_wrong_argument_is_named(step, words):
    with pytest.raises(ValueError, match=words):
        step(tw.asarray(random_image(7, (8, 9, 3))))
