"""From a picture of a digit to the form that MNIST's have."""

from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyvander2d
from PIL import Image
from scipy import ndimage

from tilewise_apps.basics import Array
from tilewise_apps.photos import open_photo

SIDE, INKED_SIDE = 28, 20
WORKING_SIDE = 280
FAINTEST_INK = 24
"""Grey levels from the paper."""
PAPER_SHARE = 0.25
"""Of the strongest ink. Fainter marks are shading."""
SPECK_SHARE = 0.05
"""Of the largest mark's ink."""


def paper_of(grey: Array) -> Array:
    """Its level at each pixel: that of the edge, and in a photo a smooth surface of light."""
    paper = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    if max(grey.shape) <= SIDE:
        return np.asarray(paper)
    y, x = np.indices(grey.shape) / max(grey.shape)
    terms = polyvander2d(y, x, [2, 2])
    for _ in range(3):
        misses = np.abs(grey - paper)
        is_paper = misses <= np.quantile(misses, 0.6)
        paper = terms @ np.linalg.lstsq(terms[is_paper], grey[is_paper])[0]
    return np.asarray(paper)


def without_lines_and_specks(ink: Array) -> Array:
    for axis in (1, 0):
        ink = ink - np.quantile(ink, 0.1, axis, keepdims=True).clip(0)
    marks, _ = ndimage.label(ink > PAPER_SHARE * ink.max(), np.ones((3, 3)))
    amounts = np.bincount(marks.ravel(), (ink * (marks > 0)).ravel())
    return np.where(amounts[marks] > SPECK_SHARE * amounts.max(), ink, 0)


def as_in_mnist(grey: Array) -> Array:
    """Ink from 0 to 1, fitted to 20 pixels, about its centre of mass. All 0 if there is none."""
    ink = grey - paper_of(grey)
    ink *= 1 if ink.max() > -ink.min() else -1
    ink = (without_lines_and_specks(ink) if max(ink.shape) > SIDE else ink).astype(np.float32)
    if ink.max() < FAINTEST_INK:
        return np.zeros((SIDE, SIDE), np.float32)
    marks = Image.fromarray(np.where(ink > PAPER_SHARE * ink.max(), ink, 0))
    marks = marks.crop(marks.getbbox())
    width, height = (max(round(side * INKED_SIDE / max(marks.size)), 1) for side in marks.size)
    ink = np.asarray(marks.resize((width, height), Image.Resampling.BILINEAR))
    left, top = (np.average(range(len(sums)), weights=sums) for sums in (ink.sum(0), ink.sum(1)))
    field = Image.new("F", (SIDE, SIDE))
    field.paste(Image.fromarray(ink / ink.max()), (round(SIDE / 2 - left), round(SIDE / 2 - top)))
    return np.asarray(field)


def ink_of(path: Path) -> Array:
    """White ink on a transparent ground shows only on black."""
    for ground in ("white", "black"):
        grey = open_photo(path, ground).convert("L")
        grey.thumbnail((WORKING_SIDE, WORKING_SIDE))
        if (ink := as_in_mnist(np.asarray(grey))).any():
            break
    return ink
