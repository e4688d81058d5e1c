"""What holds for every format."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from files import assert_same, read, write_tiff
from reference import random_image
from samples import SAMPLES, files_of


@pytest.fixture(params=SAMPLES)
def sample(request, tilewise):
    SAMPLES[request.param](path := Path(request.param))
    return path


def test_content_tells_the_format_and_any_name_will_do(tilewise, sample):
    expected = read(tilewise, sample, "--time 0")
    Path("földer: 1").mkdir()
    shutil.move(sample, name := Path('földer: 1/my "slide" é.MRXS'))
    assert_same(read(tilewise, name, "--time 0"), expected)


@pytest.mark.parametrize(
    "extension", ["TIF", "OME.TIFF", "Zarr", "HDF5", "NII", "NII.GZ", "PNG", "NPY"]
)
def test_any_name_will_do_for_an_output(tilewise, extension):
    np.save("in.npy", image := random_image(1, (20, 30)))
    name = Path(f"résult: 1.{extension}")
    assert tilewise("transform in.npy", name)["output"] == str(name)
    assert_same(read(tilewise, name), image)


def test_a_truncated_file_is_refused_unless_all_of_its_pixels_are_there(tilewise, sample):
    expected = read(tilewise, sample, "--time 0")
    file = max(files_of(sample), key=lambda path: path.stat().st_size)
    whole = file.read_bytes()
    for length in (9, 60, len(whole) // 2, len(whole) * 9 // 10):
        file.write_bytes(whole[:length])
        if tilewise.run("transform", sample, "out.npy --overwrite --time 0").returncode == 0:
            assert_same(np.load("out.npy"), expected)
        else:
            assert str(sample) in tilewise.fails("transform", sample, "new.tif --rotate 5 --time 0")


def test_damage_never_crashes(tilewise, sample):
    rng = np.random.default_rng(3)
    for _ in range(20):
        file = rng.choice(files_of(sample))
        whole = file.read_bytes()
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(-200, 400, 2) % len(whole)] = rng.integers(0, 256, 2)
        damaged.tofile(file)
        done = tilewise.run("transform", sample, "out.npy --step crop:9 --memory 100M --overwrite")
        assert done.returncode in (0, 1, 2), done.stderr
        assert done.stderr.count("tilewise: error") == min(done.returncode, 1)
        assert "internal" not in done.stderr
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({322: 2**16, 323: 2**16, 324: 8, 325: 9}, "limit is 2.0 GiB"),
        ({256: 2**31, 257: 2**31, 322: 16, 323: 16, 324: 8, 325: 9}, "damaged"),
        ({339: 6, 258: 64}, "complex samples"),
        ({259: 9999}, "compression 9999"),
    ],
)
def test_a_tiff_past_the_limits(tilewise, tags, reason):
    write_tiff("in.tif", bytes(81), (9, 9), {258: 8} | tags)
    assert reason in tilewise.fails("info in.tif")


def test_a_tiff_with_too_many_directories_or_too_much_xml(tilewise):
    tifffile.imwrite("in.tif", np.zeros((9, 9), np.uint8))
    with tifffile.TiffFile("in.tif") as tiff:
        pointer = tiff.pages.next_page_offset
    content = bytearray(Path("in.tif").read_bytes())
    struct.pack_into("<I", content, pointer, len(content))
    chain = np.zeros(1_000_001, [("entries", "<u2"), ("next", "<u4")])
    chain["next"][:-1] = len(content) + 6 * np.arange(1, len(chain))
    Path("in.tif").write_bytes(content + chain.tobytes())
    assert "1000000 directories" in tilewise.fails("info in.tif")

    text = '<OME xmlns="http://www.openmicroscopy.org">' + " " * 2**26
    tifffile.imwrite(
        "in.tif", np.zeros((9, 9), np.uint8), description=text + "</OME>", metadata=None
    )
    assert "64 MiB" in tilewise.fails("info in.tif")
