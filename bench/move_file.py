"""Reads or writes one file with one tool, and prints the seconds that it took.

Both sides use the same chunks, codec and level, and all cores where they can. Both read the file
that the peer wrote, from the page cache, into an array whose pages are mapped. tilewise always
writes a pyramid to TIFF and Zarr and syncs it, so the peer writes the same levels, which it is
given ready-made, and syncs too.
"""

import argparse
import json
import os
import shutil
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numcodecs
import numpy as np
import openslide
import tifffile
import zarr

import tilewise as tw
from bench.formats import SIDE, VOLUME_SIDE
from bench.measure import CORES, WORK
from bench.rotate_array import Pixels, make_input

EXTENSIONS = {"tifffile": "tif", "zarr": "zarr", "h5py": "h5", "openslide": "svs"}
REGION = 1024


def make_volume() -> Pixels:
    """12 bits, with noise in the lowest 4, as from a camera."""
    volume: Pixels = make_input(VOLUME_SIDE, 3, "uint16") >> 8 << 4
    volume |= np.random.default_rng(0).integers(0, 16, volume.shape, np.uint16)
    return volume


def pyramid(image: Pixels, smallest: int) -> list[Pixels]:
    """Channels first, if there are any."""
    levels = [image]
    while max(levels[-1].shape[-2:]) > smallest:
        odd = [(0, 0), *((0, side % 2) for side in levels[-1].shape[1:])]
        even = np.pad(levels[-1], odd, "edge")
        quarters = [even[:, y::2, x::2] for y in (0, 1) for x in (0, 1)]
        levels.append(((sum(quarters, np.uint32(2))) // 4).astype(image.dtype))
    return levels


def prepare(peer: str, image: Pixels) -> list[Pixels]:
    """The arrays that the peer writes, in the layout that suits it."""
    planes = np.moveaxis(image, -1, 0) if image.shape[-1] == 3 else image
    if peer == "tifffile":
        return [np.ascontiguousarray(np.moveaxis(level, 0, -1)) for level in pyramid(planes, 256)]
    if peer == "zarr":
        return pyramid(np.ascontiguousarray(planes), 512 if len(planes) == 3 else 128)
    return [image]


def write_with_peer(peer: str, path: Path, levels: list[Pixels], codec: str) -> None:
    flat = 3 in levels[0].shape
    options: dict[str, Any] = {}
    if peer == "tifffile":
        if codec != "none":
            effort = {"level": 2 if codec == "deflate" else 3}
            options = {"compression": codec, "compressionargs": effort, "predictor": True}
        with tifffile.TiffWriter(path) as tiff:
            for i, level in enumerate(levels):
                tiff.write(level, tile=(256, 256), subfiletype=i > 0, maxworkers=CORES, **options)
    elif peer == "zarr":
        group = zarr.open_group(path, zarr_format=2)
        coder = numcodecs.Blosc("zstd", 1) if codec == "zstd" else numcodecs.Zlib(1)
        chunks = (1, 512, 512) if flat else (32, 128, 128)
        for i, level in enumerate(levels):
            group.create_array(str(i), data=level, chunks=chunks, compressors=coder)
    else:
        if codec != "none":
            options = {"compression": "gzip", "compression_opts": 1, "shuffle": not flat}
        with h5py.File(path, "w") as file:
            chunks = (256, 256, 3) if flat else (32, 64, 128)
            file.create_dataset("data", data=levels[0], chunks=chunks, **options)
    os.sync()


def read_with_openslide(path: Path, out: Pixels) -> None:
    """Through its C interface, as its Python binding would spend longer on converting."""
    slide = openslide.lowlevel.open(path)

    def read(corner: tuple[int, int]) -> None:
        y, x = corner
        part = out[y : y + REGION, x : x + REGION]
        argb = np.empty(part.shape, np.uint32)
        buffer = np.ctypeslib.as_ctypes(argb.ravel())
        openslide.lowlevel._read_region(slide, buffer, x, y, 0, *argb.shape[::-1])
        part[...] = argb

    starts = range(0, SIDE, REGION)
    with ThreadPoolExecutor(CORES) as threads:
        list(threads.map(read, [(y, x) for y in starts for x in starts]))


def read_with_peer(peer: str, path: Path, out: Pixels) -> None:
    if peer == "tifffile":
        tifffile.imread(path, key=0, out=out, maxworkers=CORES)
    elif peer == "zarr":
        target = zarr.core.buffer.cpu.NDBuffer.from_numpy_array(out)
        zarr.open_array(path / "0", mode="r").get_basic_selection(out=target)
    elif peer == "h5py":
        with h5py.File(path) as file:
            file["data"].read_direct(out)
    else:
        read_with_openslide(path, out)


def room_for(peer: str, image: Pixels) -> tuple[Pixels, Pixels]:
    """An array in the peer's own layout, and a view of it in the image's."""
    if peer == "openslide":
        argb = np.ones(image.shape[:2], np.uint32)
        return argb, argb[..., None].view(np.uint8)[..., 2::-1]
    if peer == "zarr" and image.shape[-1] == 3:
        planes = np.ones((3, *image.shape[:2]), image.dtype)
        return planes, np.moveaxis(planes, 0, -1)
    return (same := np.ones_like(image)), same


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    os.sync()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("action", "tool", "peer", "what", "codec", "record", "source"):
        parser.add_argument(name)
    given = parser.parse_args()
    flat, ours = given.what == "slide", given.tool == "tilewise"
    image = make_input(SIDE, 2, "uint8") if flat else make_volume()
    writer = given.tool if given.action == "write" else given.peer
    path = Path(given.source or WORK / f"written-by-{writer}.{EXTENSIONS[given.peer]}")
    out, result = room_for(given.peer if given.action == "write" else given.tool, image)
    if given.action == "write":
        remove(path)
    levels = prepare(given.peer, image) if given.action == "write" and not ours else []

    start = time.perf_counter()
    if given.action == "write" and ours:
        tw.asarray(image).save(path, compression=given.codec)
    elif given.action == "write":
        write_with_peer(given.peer, path, levels, given.codec)
    elif ours and given.peer == "zarr":
        tw.open(path / "0", axes="cyx" if flat else "zyx").numpy(out)
    elif ours:
        tw.open(path).numpy(out)
    else:
        read_with_peer(given.peer, path, out)
    seconds = time.perf_counter() - start

    if given.action == "write":
        read_with_peer(given.peer, path, out)
    size = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
    np.save(given.record, [zlib.crc32(np.ascontiguousarray(result).data), size])
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
