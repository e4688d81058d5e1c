import numpy as np
import pytest
import tifffile
from reference import assert_close, random_image, transform
from scipy import ndimage

DTYPES = [np.uint8, np.uint16, np.int16, np.int32, np.float32]
INTERPOLATORS = ["nearest", "linear", "cubic", "lanczos"]
BORDERS = {
    "constant": "grid-constant",
    "edge": "nearest",
    "reflect": "reflect",
    "wrap": "grid-wrap",
}


def transformed(tilewise, image, *flags, **options):
    np.save("in.npy", image)
    tilewise("transform in.npy out.npy", *flags, **options)
    return np.load("out.npy")


def listed(values):
    return ",".join(str(value) for value in values)


@pytest.mark.parametrize("seed", range(100))
def test_random_geometry_matches_float64_on_every_simd_target(tilewise, simd_targets, seed):
    rng = np.random.default_rng(seed)
    rank = 3 if seed % 4 == 0 else 2
    shape = (
        [rng.integers(1, 9), *rng.integers(1, 20, 2)] if rank == 3 else [1, *rng.integers(1, 90, 2)]
    )
    image = random_image(
        seed, (*shape, rng.integers(1, 7)), DTYPES[seed % 5] if seed < 70 else np.uint8
    )
    steps = {
        "interp": rng.choice(INTERPOLATORS) if seed < 70 else "linear",
        "border": rng.choice(list(BORDERS)),
        "rotate": rng.uniform(-400, 400),
        "flip": rng.choice(["", "x", "y", "xy", "z" if rank == 3 else ""]),
        "expand": rng.random() < 0.5,
        "fill": rng.integers(0, 200, image.shape[-1]),
    }
    flags = [
        f"--{name} {steps[name]}" for name in ("interp", "border", "rotate", "flip") if steps[name]
    ]
    flags += [f"--fill {listed(steps['fill'])}", "--expand" * steps["expand"]]
    if rng.random() < 0.5:
        origin, size = rng.integers(-15, 10, rank), rng.integers(1, 12 if rank == 3 else 80, rank)
        steps["crop"] = ([0, *origin][-3:], [1, *size][-3:])
        flags.append(f"--crop {listed([*origin[::-1], *size[::-1]])}")
    if rng.random() < 0.6:
        factors = rng.uniform(0.6 if rank == 3 else 0.3, 2, rank)
        steps["scale"] = [1, *factors][-3:]
        flags.append(f"--scale {listed(factors[::-1])}")

    given, expected = image, transform(image, **steps)
    if rank == 2:
        given, expected = image[0], expected[0]
    flags.append("--axes " + "zyxc"[-given.ndim :])
    results = [transformed(tilewise, given, *flags, env={"TILEWISE_SIMD": t}) for t in simd_targets]
    assert results[0].dtype == image.dtype
    assert_close(results[0], expected)
    for other in results[1:]:
        np.testing.assert_array_equal(other, results[0])


@pytest.mark.parametrize("border", BORDERS)
def test_rotation_follows_scipy(tilewise, border):
    image = random_image(1, (61, 84), np.float32)
    expected = ndimage.rotate(
        image.astype(float), 30, reshape=False, order=1, mode=BORDERS[border], cval=0.5
    )
    assert_close(
        transformed(tilewise, image, f"--rotate 30 --border {border} --fill 0.5"), expected
    )


@pytest.mark.parametrize("interp", INTERPOLATORS)
@pytest.mark.parametrize("shape", [(46, 70), (45, 70), (45, 71), (46, 71)])
def test_flips_and_quarter_turns_are_permutations(tilewise, interp, shape):
    image = random_image(2, (*shape, 3))
    for flags, expected in {
        "--rotate 180": np.rot90(image, 2),
        "--rotate 90 --expand": np.rot90(image),
        "--rotate 270 --expand": np.rot90(image, 3),
        "--rotate -450 --expand --flip x": np.rot90(image[:, ::-1], 3),
        "--flip x --flip y": image[::-1, ::-1],
    }.items():
        np.testing.assert_array_equal(
            transformed(tilewise, image, flags, "--interp", interp), expected
        )


def test_a_quarter_turn_of_sides_of_equal_parity_is_exact(tilewise):
    image = random_image(3, (46, 70), np.uint16)
    turned = transformed(tilewise, image, "--rotate 90 --interp lanczos")
    np.testing.assert_array_equal(turned[:, 12:58], np.rot90(image)[12:58])


def test_nearest_picks_the_same_pixels_in_int16_and_uint16(tilewise):
    image = random_image(4, (50, 60), np.uint16)
    flags = "--rotate 30 --scale 1.5 --interp nearest"
    signed = transformed(tilewise, image.view(np.int16), flags)
    np.testing.assert_array_equal(signed.view(np.uint16), transformed(tilewise, image, flags))


def test_nearest_rounds_exact_ties_up(tilewise):
    row = np.arange(3000, dtype=np.uint16)[None]
    wider = transformed(tilewise, row, "--scale 1.5,1 --interp nearest")
    np.testing.assert_array_equal(wider[0], (2 * np.arange(4500) + 1) // 3)


def test_a_nan_spreads_only_where_it_has_most_of_the_weight(tilewise):
    image = np.ones((20, 20), np.float32)
    image[8, 8] = np.nan
    assert np.isnan(transformed(tilewise, image, "--scale 3")).sum() == 5


def test_shrinking_a_lot_averages(tilewise):
    image = random_image(5, (900, 1200, 3))
    expected = transform(image[None], scale=(1, 0.02, 0.02), border="edge")[0]
    assert_close(transformed(tilewise, image, "--scale 0.02 --border edge"), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_columns_past_32767(tilewise, dtype):
    image = np.tile(random_image(6, (300, 33000), dtype), (10, 1))
    expected = transform(image[None, ..., None], rotate=3, rows=slice(None, None, 150))[0, ..., 0]
    assert_close(transformed(tilewise, image, "--rotate 3")[::150], expected)
    shifted = transformed(tilewise, image, "--crop 32700,5,400,50")
    np.testing.assert_array_equal(shifted, np.pad(image[5:55, 32700:], ((0, 0), (0, 100))))


@pytest.mark.slow
def test_elements_past_2_to_the_31(tilewise):
    side, patch = 47000, random_image(7, (200, 200))
    sparse = np.lib.format.open_memmap("in.npy", "w+", np.uint8, (side, side))
    sparse[-200:, -200:] = patch
    sparse.flush()
    tilewise(f"transform in.npy out.npy --crop {side - 200},{side - 200},200,200 --rotate 30")
    assert_close(np.load("out.npy"), transform(patch[None, ..., None], rotate=30)[0, ..., 0])

    tilewise("transform in.npy out.tif --flip x --memory 128M")
    tilewise(f"transform out.tif corner.npy --crop 0,{side - 200},200,200")
    np.testing.assert_array_equal(np.load("corner.npy"), patch[:, ::-1])


def test_labels_stay_labels_through_nested_transforms_and_every_level(tilewise):
    colours = np.array([[0, 0, 0], [250, 10, 10], [10, 250, 10], [7, 7, 200]], np.uint8)
    np.save("in.npy", colours[random_image(8, (700, 900)) % 4])
    tilewise("transform in.npy a.tif --labels --rotate 17 --scale 0.8 --expand --fill 255")
    tilewise("transform a.tif b.tif --rotate -40 --scale 1.3")  # The file remembers both flags.
    with tifffile.TiffFile("b.tif") as tiff:
        assert len(tiff.pages) == 4
        for page in tiff.pages:
            found = np.unique(page.asarray().reshape(-1, 3), axis=0).tolist()
            assert found == sorted([*colours.tolist(), [255, 255, 255]])


def test_an_image_and_its_mask_have_separate_fills(tilewise):
    image = transformed(tilewise, np.full((64, 64), 100, np.uint8), "--rotate 45 --fill 7")
    mask = transformed(tilewise, np.zeros((64, 64), np.uint8), "--rotate 45 --labels --fill 255")
    assert set(np.unique(mask)) == {0, 255}
    assert (image[0, 0], mask[0, 0], image[32, 32], mask[32, 32]) == (7, 255, 100, 0)
    assert np.all(mask[image == 7] == 255)
    assert np.all(mask[image == 100] == 0)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--scale 0", "--scale 0"),
        ("--scale 1,2,3", "--scale 1,2,3"),
        ("--scale 1e300", "--scale"),
        ("--scale 2 --mpp 1", "--mpp"),
        ("--mpp 0.5", "--source-mpp"),
        ("--rotate nan", "--rotate nan"),
        ("--rotate 30deg", "--rotate 30deg"),
        ("--crop 1,2,3", "X,Y,W,H"),
        ("--crop 0,0,0,5", "--crop 0,0,0,5"),
        ("--flip z", "--flip z"),
        ("--fill 256", "uint8"),
        ("--fill 1,2", "3 channels"),
        ("--level 1", "--level 1"),
        ("--labels --interp cubic", "nearest"),
        ("--interp best", "lanczos"),
        ("--memory lots", "512M"),
        ("--threads 0", "--threads 0"),
        ("--axes yx", "--axes yx"),
        ("--quality 90", "--compression jpeg"),
        ("--compression jpeg --labels", "labels"),
        ("--preview p.jpg", ".png"),
        ("--unheard-of", "--unheard-of"),
    ],
)
def test_wrong_flags_are_usage_errors(tilewise, flags, named):
    np.save("in.npy", random_image(9, (8, 8, 3)))
    assert named in tilewise.fails("transform in.npy out.tif", flags, status=2)
