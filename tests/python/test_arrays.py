"""The array: memory in and out, slices, tiles, files, models and notebooks."""

import gc
import inspect
import io
import pickle
import subprocess
import sys
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from checks import DTYPES, least_memory, steadily
from networks import Net, whole_array
from PIL import Image
from reference import random_image

import tilewise as tw
from tilewise import _native, _options, augment

LAYOUTS = {
    "reversed": lambda a: a[::-1, ::-1, ::-1],
    "every other": lambda a: a[::2, 1::3],
    "fortran": np.asfortranarray,
    "planar": lambda a: np.moveaxis(np.moveaxis(a, -1, 0).copy(), 0, -1),
    "window": lambda a: a[5:-3, 2:-9],
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "misaligned": lambda a: np.frombuffer(b"?" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_layout_reads_like_a_plain_one(layout, dtype):
    given = LAYOUTS[layout](random_image(0, (300, 330, 3), dtype))
    given.flags.writeable = False
    plain = np.array(given, dtype, order="C")
    for step in (lambda x: x.rotate(7), lambda x: x.zoom(3), lambda x: x.contrast(2)):
        np.testing.assert_array_equal(step(tw.asarray(given)), step(tw.asarray(plain)))


def test_memory_is_shared_both_ways_and_kept_alive():
    tensor = torch.zeros(3, 20, 30)
    flipped = tw.asarray(tensor, axes="cyx").flip("x")
    tensor[1, 2, 0] = 5
    assert flipped.numpy()[2, 29].tolist() == [0, 5, 0]

    pixels = random_image(1, (20, 30))
    lazy, alive = tw.asarray(pixels), weakref.ref(pixels)
    assert np.shares_memory(np.asarray(lazy, copy=False), pixels)
    assert torch.from_dlpack(lazy).data_ptr() == pixels.ctypes.data
    assert not np.shares_memory(np.array(lazy), pixels)
    np.testing.assert_array_equal(torch.from_dlpack(tw.asarray(pixels[::-1])), pixels[::-1])
    turned, expected = lazy.turn(), np.rot90(pixels).copy()
    del pixels, lazy
    np.testing.assert_array_equal(torch.from_dlpack(turned), expected)
    del turned
    gc.collect()
    assert alive() is None


def test_out_takes_arrays_and_tensors_of_any_layout():
    turned = tw.asarray(random_image(2, (300, 280, 3))).rotate(20)
    expected = turned.numpy()
    canvas = np.zeros((320, 300, 3), np.uint8)
    for out in (
        canvas[10:-10, 10:-10],
        np.zeros((300, 280, 3), np.uint8)[::-1],
        np.zeros((300, 280, 3), np.uint8, order="F"),
        torch.zeros(3, 300, 280, dtype=torch.uint8).permute(1, 2, 0),
    ):
        assert np.shares_memory(turned.numpy(out=out), np.asarray(out))
        np.testing.assert_array_equal(out, expected)
    assert canvas.sum() == expected.sum()


def test_a_chain_may_be_longer_than_the_stack_is_deep():
    pixels = random_image(2, (3, 4))
    lazy = tw.asarray(pixels)
    for _ in range(1200):
        lazy = lazy.flip("x")
    np.testing.assert_array_equal(lazy, pixels)


def test_wrong_arrays_are_named():
    pixels = random_image(3, (8, 9, 3))
    turned = tw.asarray(pixels).rotate(3)
    for call, error, words in [
        (lambda: tw.asarray(np.zeros((4, 4), complex)), TypeError, "array.*complex"),
        (lambda: tw.asarray(np.zeros(4, np.uint8)), ValueError, r"array.*\(4\)"),
        (lambda: tw.asarray(np.zeros((0, 4), np.uint8)), ValueError, "array.*no pixels"),
        (lambda: tw.asarray(pixels, axes="yx"), ValueError, "axes='yx'"),
        (lambda: tw.asarray(torch.zeros(4, 4, requires_grad=True)), TypeError, "array"),
        (lambda: turned.numpy(np.zeros((8, 9, 3))), TypeError, "out.*float64"),
        (lambda: turned.numpy(np.zeros((9, 8, 3), np.uint8)), ValueError, r"out.*\(9, 8, 3\)"),
        (
            lambda: turned.numpy(np.broadcast_to(np.uint8(0), (8, 9, 3))),
            ValueError,
            "out.*read-only",
        ),
        (lambda: turned.numpy(pixels[::-1]), ValueError, "out.*shares memory"),
        (lambda: turned.numpy([0]), TypeError, "out"),
        (lambda: turned.numpy(memory="lots"), ValueError, "memory='lots'"),
        (lambda: turned.numpy(memory="1M"), MemoryError, r"memory='\d+M' or more"),
        (lambda: turned.numpy(threads=0), ValueError, "threads=0"),
        (lambda: turned.numpy(rotate=3), TypeError, "rotate"),
        (lambda: tw.asarray(pixels).numpy(memry=3), TypeError, "memry"),
        (lambda: np.asarray(turned, copy=False), ValueError, "copy"),
    ]:
        with pytest.raises(error, match=words):
            call()


def random_key(rng, shape):
    def item(side):
        if rng.random() < 0.2:
            return int(rng.integers(-side, side))
        ends = [rng.choice([None, *range(-side - 2, side + 2)]) for _ in range(2)]
        return slice(
            *(ends if rng.random() < 0.5 else (None, None)), rng.choice([None, 1, 2, -1, -3])
        )

    key = [item(side) for side in shape]
    first, last = sorted(rng.integers(0, len(shape) + 1, 2))
    return (*key[:first], ..., *key[last:]) if rng.random() < 0.3 else tuple(key[: last or None])


@pytest.mark.parametrize("shape", [(9, 12), (9, 12, 3), (7, 9, 12), (7, 9, 12, 2)])
def test_slices_are_numpys(shape):
    rng = np.random.default_rng(len(shape) + shape[-1])
    lazy = tw.asarray(random_image(4, shape)).rotate(20)
    whole = lazy.numpy()
    for _ in range(150):
        key = random_key(rng, shape)
        assert lazy[key].shape == whole[key].shape, key
        np.testing.assert_array_equal(lazy[key], whole[key])
    for key in (99, (0,) * 5, None, [1, 2], 1.0, (..., ...)):
        with pytest.raises(IndexError):
            lazy[key]


def test_a_slice_reads_only_its_tiles_and_keeps_the_pyramid(sparse_slide):
    path, pixels = sparse_slide
    slide = tw.open(path)
    assert (slide.shape, slide.axes, slide.dtype, slide.mpp) == (
        pixels.shape,
        "yxc",
        np.uint8,
        (0.5, 0.5),
    )
    assert slide.levels[1] == ((256, 384, 3), 8)
    assert slide[130:250, 130:380].save("part.png").tiles_decoded == 2
    np.testing.assert_array_equal(Image.open("part.png"), pixels[130:250, 130:380])
    small = slide[:1030, :2000][6:, 976:].scale(1 / 8)
    assert small.save("small.npy").tiles_decoded <= 4
    np.testing.assert_array_equal(small, slide[6:1030, 976:2000].scale(1 / 8))
    assert slide[::2, ::4].mpp == (2, 1)


def test_tiles_cover_the_image_once_from_a_source_in_rows():
    pixels = random_image(5, (70, 100, 3))
    Image.fromarray(pixels).save("rows.png")
    tiles = list(tw.open("rows.png").tiles((32, 50)))
    assert sorted(tile.shape[:2] for _, tile in tiles) == sorted(
        (h, w) for h in (50, 20) for w in (32, 32, 32, 4)
    )
    for where, tile in tiles:
        np.testing.assert_array_equal(tile, pixels[where])


def test_files_fail_with_ordinary_exceptions(sparse_slide):
    lazy = tw.asarray(random_image(6, (8, 8)))
    lazy.save("old.tif")
    Path("junk.tif").write_text("junk")
    for call, error, words in [
        (lambda: tw.open("missing.svs"), FileNotFoundError, "missing.svs"),
        (lambda: tw.open("junk.tif"), OSError, "junk.tif"),
        (lambda: tw.open(3), TypeError, "path"),
        (lambda: tw.open("old.tif\0.png"), ValueError, "path"),
        (lambda: lazy.save("old.tif"), FileExistsError, "overwrite=True"),
        (lambda: lazy.save("new.bmp"), ValueError, "new.bmp"),
        (lambda: lazy.save("new.tif", quality=50), ValueError, "quality"),
        (lambda: tw.open("old.tif").flip("x").save("old.tif", overwrite=True), ValueError, "input"),
        (lambda: tw.open(sparse_slide[0]).level(2), ValueError, "level=2"),
        (lambda: tw.load_model("junk.tif"), OSError, "junk.tif"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert sorted(p.name for p in Path().iterdir()) == ["junk.tif", "old.tif"]


@pytest.mark.parametrize("name", ["a, b --memory é.tif", "\udcff.tif"])
def test_odd_names_are_kept(name):
    pixels = random_image(7, (8, 8))
    tw.asarray(pixels).save(Path(name), preview=name + ".png", compression="zstd")
    np.testing.assert_array_equal(tifffile.imread(name), pixels)
    np.testing.assert_array_equal(tw.open(name), pixels)
    with pytest.raises(FileExistsError) as caught:
        tw.asarray(pixels).save(name)
    assert name in caught.value.strerror


def test_models_give_the_whole_array_result_in_slices_and_tiles():
    net = Net(3)
    net.conv(net("Relu", net.conv("x", 3, 16)), 16, 5)
    net.save()
    model = tw.load_model("net.onnx")
    turned = tw.asarray(random_image(9, (150, 1500, 3))).rotate(30)
    expected = whole_array(turned.numpy() / 255)
    scores = model(turned, normalize="unit")
    close = {"atol": 1e-4 * np.abs(expected).max(), "rtol": 0}
    np.testing.assert_allclose(scores[20:90, 700:, 1], expected[20:90, 700:, 1], **close)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(scores)), expected, **close)
    pieced = np.full_like(expected, np.nan)
    with warnings.catch_warnings(action="ignore"):  # The budget forces narrow strips.
        for where, tile in scores.tiles(64, memory=int(least_memory(scores)[:-1]) + 1 << 20):
            pieced[where] = tile
    np.testing.assert_allclose(pieced, expected, **close)

    assert scores.argmax().save("labels.npy", memory="48M").scratch_bytes == 0
    assert (np.load("labels.npy") != expected.argmax(-1)).mean() < 1e-4
    assert (scores[:99].argmax().numpy() != expected[:99].argmax(-1)).mean() < 1e-4
    odds = model(turned, normalize="unit", activation="sigmoid").threshold(0.5)
    assert (odds.numpy() != (expected > 0)).mean() < 1e-4
    with pytest.raises(ValueError, match=r"no normalisation for uint8.* as normalize"):
        model(turned)[:4, :4].numpy()


def test_a_pickle_holds_the_steps_and_not_the_slide(sparse_slide, monkeypatch):
    monkeypatch.chdir(sparse_slide[0].parent)
    lazy = tw.open("sparse.tif", source_mpp=2).level(1)[10:, ::-1].elastic(5).macenko()[..., 0]
    packed = pickle.dumps(lazy)
    monkeypatch.chdir("/")
    assert len(packed) < 2000
    np.testing.assert_array_equal(steadily(pickle.loads(packed)), lazy)
    assert pickle.loads(packed).mpp == (16, 16)


def test_notebooks_get_a_thumbnail(sparse_slide):
    thumbnail = Image.open(io.BytesIO(tw.open(sparse_slide[0]).flip("x").gamma(2)._repr_png_()))
    assert thumbnail.size == (512, 341)
    assert thumbnail.getpixel((5, 5))[1] == pytest.approx(240**2 / 255, abs=2)
    assert thumbnail.getpixel((245, 140))[1] < 150
    volume = np.zeros((5, 8, 9), np.float32)
    volume[2, 0, 0] = 1e-3
    assert Image.open(io.BytesIO(tw.asarray(volume)._repr_png_())).getpixel((0, 0)) == (255,) * 3


def test_the_command_runs_from_the_package():
    np.save("in.npy", random_image(10, (4, 5)))
    done = subprocess.run([sys.executable, "-m", "tilewise", "info", "in.npy"], capture_output=True)
    assert (done.returncode, b"4 x 5 uint8" in done.stdout) == (0, True)


def test_every_step_of_the_engine_is_a_method_and_a_class_with_its_arguments():
    def arguments(function):
        names = list(inspect.signature(function).parameters)[1:]
        sampling = ["interp", "border", "fill", "antialias"] * ("sampling" in names)
        return [name for name in names if name not in ("sampling", "p")] + sampling

    for name, parameters in _native.parameters().items():
        method = getattr(tw.Array, name)
        assert arguments(method) == parameters
        assert method.__doc__
        if name not in ("argmax", "threshold", "skip_glass", "deconvolve"):  # No augmentations.
            assert arguments(getattr(augment, name.title().replace("_", "")).__init__) == parameters


def test_every_option_of_the_engine_is_a_keyword_where_its_topic_belongs():
    topics = {name.replace("-", "_"): topic for name, topic in _native.option_topics().items()}

    def beside(*names):
        return {name for name, topic in topics.items() if topic in map(topics.get, names)}

    def keywords(function):
        parameters = inspect.signature(function).parameters.values()
        return {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}

    assert keywords(tw.open) == beside("axes")
    assert keywords(tw.Array.save) == beside("compression", "resume", "trace")
    assert set(_options.Resources.__annotations__) == beside("memory")
    as_methods, renamed = {"argmax", "threshold", "input"}, {"inputs", "rescale"}
    assert (
        keywords(tw.Model.__call__) - renamed == beside("window", "tissue", "objects") - as_methods
    )


def test_the_stub_lists_what_the_native_module_has():
    def public(space):
        return {name for name in space if not name.startswith("_")}

    exec(
        Path(_native.__file__).with_name("_native.pyi").read_text(),
        stub := {"Image": 0, "Pipeline": 0},
    )
    declared = public(stub) - {"Mapping", "Sequence", "Any", "NDArray", "TypeAlias"} | public(
        stub["__annotations__"]
    )
    assert declared == public(dir(_native))
    for name in declared - set(stub["__annotations__"]):
        if inspect.isclass(stub[name]):
            assert public(vars(stub[name])) == public(vars(getattr(_native, name)))


def test_an_error_names_keywords_and_leaves_a_path_that_looks_like_a_flag():
    np.save("scan --axes.npy", np.zeros((2, 3, 4, 5, 6, 7), np.uint8))
    with pytest.raises(OSError, match=r"scan --axes\.npy: .*name them with axes$"):
        tw.open("scan --axes.npy")


def test_an_error_has_its_parts_and_spells_options_as_python_does():
    image = tw.asarray(np.zeros((8, 8), np.uint8))
    with pytest.raises(ValueError, match="does not hold labels") as caught:
        image.save("out.tif", outlines="out.geojson")
    assert caught.value.problem == "the result does not hold labels"
    assert caught.value.hint == "add .argmax(), .threshold(T) or .as_labels()"
    with pytest.raises(ValueError, match=r"^axes='qq': "):
        tw.asarray(np.zeros((8, 8), np.uint8), axes="qq")
