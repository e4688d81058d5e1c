"""Random pipelines."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from checks import steadily
from drawn import he_image
from reference import random_image
from scipy import ndimage, stats

import tilewise as tw
from tilewise import augment as aug

MOVES = [
    aug.Flip("x"),
    aug.Rotate(fill=200),
    aug.Zoom([(0.9, 1.3), (0.9, 1.3)], p=0.7),
    aug.OneOf([aug.Shear([(-15, 15), (-5, 5)]), aug.Turn(), aug.Pad((9, 4))], p=0.8),
    aug.Elastic((2, 12), grid=30),
    aug.Shift((-5, 5)),
    aug.Affine([[1, 0.1, 2], [0, 1, -3]], p=0.5),
    aug.Scale((0.9, 1.2)),
    aug.Crop(90),
]
COLOURS = [aug.StainJitter(), aug.Hue(), aug.Gamma(), aug.Blur(p=0.5), aug.Noise(p=0.5)]
EVERYTHING = aug.Compose(
    [aug.Macenko(), *MOVES, aug.Compose(COLOURS, p=0.9), aug.Normalize("imagenet")]
)


def test_a_draw_is_its_steps_applied_in_turn_and_replays_from_json_or_a_file():
    image = he_image(0, (120, 130))
    for index in range(6):
        sample = EVERYTHING(image, seed=3, epoch=1, index=index)
        by_hand = tw.asarray(image)
        for name, arguments in sample["draw"].steps:
            if name == "affine":
                arguments["matrix"] = np.reshape(arguments["matrix"], (2, 3))
            by_hand = getattr(by_hand, name)(**arguments)
        np.testing.assert_array_equal(steadily(sample["image"]), by_hand)

        replayed = aug.Draw(json.loads(json.dumps(sample["draw"].steps)))
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(replayed.image(image))), by_hand)
        replayed.save("draw.toml", overwrite=True)
        assert aug.load("draw.toml").draw(seed=99) == sample["draw"]


def test_draws_depend_on_seed_epoch_and_index_alone():
    keys = [(s, e, i) for s in (0, 1, 2**64 - 1) for e in range(3) for i in range(3)]
    draws = [repr(EVERYTHING.draw(*key)) for key in keys]
    assert len(set(draws)) == len(keys)
    EVERYTHING.save("pipeline.toml")
    for copy in (EVERYTHING, aug.load("pipeline.toml"), pickle.loads(pickle.dumps(EVERYTHING))):
        assert [repr(copy.draw(*key)) for key in reversed(keys)] == draws[::-1]


def test_a_saved_pipeline_of_version_1_keeps_its_draws():
    Path("old.toml").write_text('version = 1\n[[step]]\nname = "rotate"\nangle = [-180, 180]\n')
    assert aug.load("old.toml").draw(1, 2, 3).steps == [("rotate", {"angle": 82.90518649121634})]


def test_ranges_and_probabilities_are_honoured():
    choice = aug.OneOf([aug.Hue(p=0.2), aug.Gamma(p=0.6)], p=0.5)
    pipeline = aug.Compose(
        [aug.Shift((-2, 6)), aug.Zoom((1, 2)), aug.Turn(), aug.Flip("y", p=0.3), choice]
    )
    draws = [dict(pipeline.draw(0, 0, index).steps) for index in range(4000)]
    for name, share in {"shift": 1, "flip": 0.3, "hue": 0.125, "gamma": 0.375}.items():
        assert np.mean([name in draw for draw in draws]) == pytest.approx(share, abs=0.025)
    offsets = np.array([draw["shift"]["offset"] for draw in draws])
    assert stats.kstest(offsets.ravel(), "uniform", (-2, 8)).pvalue > 0.01
    zooms = [draw["zoom"]["factor"] for draw in draws]
    assert np.abs(np.corrcoef([*offsets.T, zooms]) - np.eye(4)).max() < 0.05
    turns = np.bincount([int(draw["turn"]["quarters"]) for draw in draws])
    np.testing.assert_allclose(turns, [1000] * 4, rtol=0.1)


def test_a_random_crop_reaches_every_position():
    ramp = np.arange(12, dtype=np.uint8).reshape(3, 4)
    corners = {aug.Crop(2)(ramp, seed=seed)["image"][0, 0] for seed in range(80)}
    assert corners == {0, 1, 2, 4, 5, 6}


def test_image_and_mask_have_separate_fills_and_the_mask_keeps_its_classes():
    mask = random_image(1, (64, 64)) % 3
    pipeline = aug.Compose(
        [aug.Rotate(45, fill=7, interp="cubic"), aug.Brightness(2), aug.Normalize("none")]
    )
    sample = pipeline(
        np.full((64, 64), 50, np.uint8), masks=[mask, mask > 0], mask_fill=255, seed=0
    )
    assert (sample["image"][0, 0], sample["image"][32, 32]) == (14, 100)
    assert np.unique(sample["masks"][0]).tolist() == [0, 1, 2, 255]
    assert np.unique(sample["masks"][1]).tolist() == [0, 1, 255]


def test_masks_take_the_images_spacing_and_axes_and_keep_fills_of_their_own():
    image = tw.asarray(random_image(3, (60, 80, 3)), source_mpp=0.5)
    classes = tw.asarray(np.ones((60, 80), np.uint8), source_mpp=9).as_labels(255)
    pipeline = aug.Compose([aug.Scale(mpp=1), aug.Pad(1)])
    masks = pipeline(image, masks=[classes, np.ones((60, 80, 6), bool)], seed=0)["masks"]
    assert [mask.shape for mask in masks] == [(32, 42), (32, 42, 6)]
    assert (masks[0][0, 0], masks[1][0, 0, 0]) == (255, 0)


def test_a_draw_does_not_depend_on_how_its_input_was_made():
    made = tw.asarray(random_image(4, (40, 40))).rotate(45, border="edge", interp="cubic")
    draw = aug.Rotate(-45).draw(0)
    np.testing.assert_array_equal(draw.image(made), draw.image(made.numpy()))
    np.testing.assert_array_equal(draw.mask(made, made), draw.mask(made.numpy(), made))


@pytest.mark.parametrize("then", [aug.Pad(20), aug.Rotate(45)])
def test_no_prediction_lands_on_what_a_crop_removed(then):
    image = np.zeros((100, 100), np.uint8)
    draw = aug.Compose([aug.Crop(40, 30), then]).draw(0)
    back = draw.invert(draw.image(image).brightness(0), image, fill=255, interp="nearest").numpy()
    assert back[50, 50] == 0
    back[30:70, 30:70] = 255
    assert (back == 255).all()


def test_a_saved_draw_has_no_seed_left_to_draw():
    aug.Draw([("noise", {"sigma": 0.1})]).save("draw.toml")
    assert aug.load("draw.toml").draw(1) == aug.load("draw.toml").draw(2)


def test_a_centred_box_turns_with_its_corners():
    image = np.zeros((100, 100), np.uint8)
    image[40:60, 20:80] = 1
    sample = aug.Rotate(90)(image, points=[(20, 40), (79, 59), (49.5, 49.5)], seed=0)
    np.testing.assert_array_equal(sample["points"], [(40, 79), (59, 20), (49.5, 49.5)])
    rows, columns = np.nonzero(sample["image"])
    assert (columns.min(), rows.max(), columns.max(), rows.min()) == (40, 79, 59, 20)


@pytest.mark.parametrize("seed", range(12))
def test_pixels_masks_and_points_move_alike_and_back(seed):
    sides = (40, 44, 48) if seed % 3 == 0 else (120, 130)
    moves = (
        MOVES
        if len(sides) == 2
        else [aug.Rotate(axis=(-1, 1)), aug.Elastic(6, grid=15), aug.Crop(30)]
    )
    pipeline = aug.Compose([*moves[:-2], aug.Brightness(1), *moves[-2:]])
    ramps = np.moveaxis(
        np.indices(sides, np.float32)[::-1], 0, -1
    )  # Each pixel holds its position.
    rng = np.random.default_rng(seed)
    points = np.array(sides[::-1]) / 2 + rng.uniform(-7, 7, (20, len(sides)))
    sample = pipeline(ramps, mask=ramps.astype(np.int16), points=points, seed=seed)
    draw = sample["draw"]

    at = sample["points"][:, ::-1].T
    inside = ((at > 0) & (np.array(sample["image"].shape[:-1]) - 1 > at.T).T).all(0)
    assert inside.sum() >= 5
    for key, within in (("image", 0.15), ("mask", 1.5)):
        planes = np.moveaxis(sample[key].numpy().astype(float), -1, 0)
        found = np.array([ndimage.map_coordinates(plane, at, order=1) for plane in planes]).T
        assert np.abs(found - points)[inside].max() < within
    np.testing.assert_allclose(draw.invert_points(sample["points"], ramps), points, atol=1e-5)

    restored = steadily(draw.invert(sample["image"].numpy(), ramps, fill=np.nan))
    assert restored.shape == ramps.shape
    middle = tuple(slice(side // 2 - 5, side // 2 + 5) for side in sides)
    inner = ~ndimage.binary_dilation(np.isnan(restored), iterations=2)
    assert np.abs(restored - ramps)[middle][inner[middle]].max() < 0.2
    assert np.isnan(restored).any()


def test_a_prediction_at_a_stride_maps_back():
    ramp = np.tile(np.arange(200, dtype=np.float32), (160, 1))
    draw = aug.Compose([aug.Rotate(20), aug.Flip("x", p=1)]).draw(0)
    coarse = draw.image(ramp).numpy().reshape(40, 4, 50, 4).mean((1, 3))
    np.testing.assert_allclose(
        draw.invert(coarse, ramp)[60:100, 80:120], ramp[60:100, 80:120], atol=1e-3
    )
    with pytest.raises(ValueError, match=r"prediction.*37 x 50"):
        draw.invert(coarse[:37], ramp)


def test_stains_are_fitted_once_to_the_image_that_the_pipeline_is_given(sparse_slide):
    slide = tw.open(sparse_slide[0])
    pipeline = aug.Compose([aug.Channels([0, 1, 2]), aug.Crop(100, (1300, 640)), aug.Macenko()])
    pipeline(slide, seed=0)["image"].numpy()
    patch = pipeline(slide, seed=1)["image"]
    assert patch.save("patch.npy").tiles_decoded == 1
    np.testing.assert_array_equal(patch, slide.macenko()[640:740, 1300:1400])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: aug.Rotate((30, -30)), ValueError, "angle 30,-30"),
        (lambda: aug.Rotate((1, 2, 3)), ValueError, "angle"),
        (lambda: aug.Rotate(p=2), ValueError, "p 2"),
        (lambda: aug.Brightness((-0.2, 0.2)), ValueError, "factor -0.2"),
        (lambda: aug.Turn((0, 1.5)), ValueError, "quarters 1.5"),
        (lambda: aug.Crop([(1, 2), (3, 4)]), ValueError, "size"),
        (lambda: aug.Affine(np.eye(3)[:, :2]), ValueError, "matrix"),
        (lambda: aug.Affine([[np.nan, 0], [0, 1]]), ValueError, "matrix"),
        (lambda: aug.Affine([[1, 1], [1, 1]]), ValueError, "matrix.*singular"),
        (lambda: aug.Elastic((1, 30), grid=(50, 100)), ValueError, "strength 30"),
        (lambda: aug.Scale(), ValueError, "one of factor"),
        (lambda: aug.Flip("horizontal"), ValueError, "axes"),
        (lambda: aug.Normalize("loud"), ValueError, "mode loud"),
        (lambda: aug.OneOf([]), ValueError, "one_of"),
        (lambda: aug.Compose([abs]), TypeError, "transforms"),
        (lambda: aug.Hue().draw(-1), ValueError, "seed -1"),
        (lambda: aug.Hue().draw(0, epoch=0.5), TypeError, "epoch"),
        (lambda: aug.Turn()(IMAGE, mask=IMAGE[:5], seed=0), ValueError, "mask.*5 x 9"),
        (lambda: aug.Turn()(IMAGE, mask=IMAGE * 1j, seed=0), TypeError, "mask.*complex"),
        (lambda: aug.Turn()(IMAGE, points=[(1, 2, 3)], seed=0), ValueError, r"points.*\(1, 3\)"),
    ],
)
def test_a_wrong_argument_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


IMAGE = random_image(2, (8, 9))
