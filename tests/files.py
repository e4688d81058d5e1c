"""What the tests of formats share."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import ImageCms

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def read(tilewise, path, *flags):
    tilewise("transform", Path(path), "out.npy", *flags)
    return np.load("out.npy")


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def halved(image):
    """The next level of a yxc image."""
    padded = np.pad(image, [(0, n % 2) for n in image.shape[:2]] + [(0, 0)], mode="edge")
    padded = padded.astype(float)
    mean = (padded[::2, ::2] + padded[1::2, ::2] + padded[::2, 1::2] + padded[1::2, 1::2]) / 4
    return (mean if image.dtype == np.float32 else np.floor(mean + 0.5)).astype(image.dtype)


def tool(command):
    """Runs a program of the test environment."""
    name, *arguments = command.split()
    program = Path(sys.executable).with_name(name)
    subprocess.run([program, *arguments], check=True, capture_output=True)


def write_tiff(path, strip, size, tags, order="<"):
    """A TIFF of one strip. Each tag is a number or a list of them, and is written as LONG."""
    tags = {256: size[1], 257: size[0], 262: 1, 273: 8, 279: len(strip)} | tags
    body, entries = strip + bytes(len(strip) % 2), b""
    for tag, value in sorted(tags.items()):
        values = np.atleast_1d(value).astype(order + "u4")
        held = values.tobytes() if len(values) == 1 else struct.pack(order + "I", 8 + len(body))
        body += values.tobytes()
        entries += struct.pack(order + "HHI", tag, 4, len(values)) + held
    header = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(body))
    Path(path).write_bytes(header + body + struct.pack(order + "H", len(tags)) + entries + bytes(4))
