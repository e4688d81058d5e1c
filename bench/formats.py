"""Whole images from files to memory and back, beside each format's usual library."""

import sys

import numpy as np

from bench.measure import WORK, Check, Contender, Result, alternate
from bench.slide import mirrored_slide

ROUNDS = 5
SIDE = 12000
VOLUME_SIDE = 512


def compare(
    action: str, peer: str, what: str, codec: str, required: float = 1, source: str = ""
) -> Result:
    label = f"{action} {what}, {codec}"
    pixels = VOLUME_SIDE**3 if what == "volume" else SIDE**2

    def contender(tool: str) -> Contender:
        given = [action, tool, peer, what, codec, str(WORK / f"{tool}.npy"), source]
        command = [sys.executable, "-m", "bench.move_file", *given]
        return Contender(f"{tool}, {label}", [*command], pixels, prints_seconds=True)

    theirs, ours = contender(peer), contender("tilewise")
    alternate([theirs, ours], ROUNDS)
    mine, other = (np.load(WORK / f"{tool}.npy") for tool in ("tilewise", peer))
    checks = [
        Check(f"{label}: speed, over {peer}", ours.rate / theirs.rate, least=required),
        Check(f"{label}: whether the pixels differ", float(mine[0] != other[0]), most=0),
    ]
    if action == "write":
        checks.append(
            Check(f"{label}: size, over that of {peer}", float(mine[1] / other[1]), most=1.25)
        )
    return Result([theirs, ours], checks)


def both_ways(peer: str, *cases: tuple[str, str]) -> Result:
    results = [compare(action, peer, *case) for case in cases for action in ("write", "read")]
    return Result(
        [side for result in results for side in result.contenders],
        [check for result in results for check in result.checks],
    )


def run_svs() -> Result:
    return compare("read", "openslide", "slide", "jpeg", 2, str(mirrored_slide(SIDE, "svs")))


def run_tiff() -> Result:
    return both_ways("tifffile", *(("slide", codec) for codec in ("deflate", "zstd", "none")))


def run_zarr() -> Result:
    return both_ways("zarr", ("slide", "zstd"), ("volume", "zstd"), ("volume", "deflate"))


def run_hdf5() -> Result:
    return both_ways("h5py", ("slide", "deflate"), ("volume", "deflate"), ("volume", "none"))
