"""Slides that OpenSlide reads for us."""

import shutil
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile
from files import assert_same, read
from leica import SCAN, write_leica
from PIL import Image
from reference import assert_close, transform


def test_unscanned_areas_take_the_background_before_interpolation(tilewise):
    write_leica()
    assert tilewise("info in.scn")["format"] == "leica"
    slide = np.full((300, 1000, 3), 255, np.uint8)
    slide[100:228, 700:892] = SCAN
    assert_same(read(tilewise, "in.scn"), slide)
    assert_close(
        read(tilewise, "in.scn", "--rotate 5"), transform(slide[None], rotate=5, fill=255)[0]
    )


def test_a_level_is_the_same_whole_and_in_halves_and_its_soft_edges_are_not_dark(tilewise):
    write_leica()
    whole = read(tilewise, "in.scn", "--level 1")
    height, width = whole.shape[:2]
    halves = [f"--crop 0,0,251,{height}", f"--crop 251,0,{width - 251},{height}"]
    assert_same(np.hstack([read(tilewise, "in.scn", "--level 1", half) for half in halves]), whole)
    with openslide.OpenSlide("in.scn") as slide:
        region = slide.read_region((0, 0), 1, (width, height))
    shown = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region)
    assert_close(whole, np.asarray(shown, float)[..., :3])


def test_a_damaged_tile_leaves_the_rest_readable(tilewise):
    image = np.tile(SCAN, (1, 8, 1))
    options = {"description": "OverlapsXY=0 0;Background Color=E0F0FF", "software": "MedScan"}
    tifffile.imwrite("in.tif", image, tile=(64, 64), compression="zlib", metadata=None, **options)
    with tifffile.TiffFile("in.tif") as tiff:
        offset = tiff.pages[0].dataoffsets[10]
    with open("in.tif", "r+b") as file:
        file.seek(offset)
        file.write(bytes(20))
    assert "the tile at x 512, y 0" in tilewise.fails("transform in.tif out.npy")
    assert len(tilewise("transform in.tif out.npy --skip-damaged")["warnings"]) == 1
    image[:, 512:1024] = (0xE0, 0xF0, 0xFF)
    assert_same(np.load("out.npy"), image)


@pytest.mark.parametrize(("name", "fill"), [("fluorescence.ndpi", 0), ("dicom/jpeg.dicom", 255)])
def test_real_slides_under_any_name_and_in_the_least_budget(tilewise, data, name, fill):
    Path("földer").mkdir()
    shutil.copy(data / "slides" / name, path := Path("földer/a slide.PNG"))
    with openslide.OpenSlide(data / "slides" / name) as slide:
        expected = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]
        info = tilewise("info", path)
        assert info["mpp"][0] == pytest.approx(float(slide.properties["openslide.mpp-x"]))
        assert [tuple(level["shape"][1::-1]) for level in info["levels"]] == [
            *slide.level_dimensions
        ]
    least = tilewise.least_mib("transform", path, "out.npy")
    assert np.array_equal(read(tilewise, path, f"--memory {least}M"), expected)
    assert (read(tilewise, path, "--crop -9,-9,5,5") == fill).all()
    if "dicom" in name:
        assert_same(read(tilewise, "földer"), expected)
