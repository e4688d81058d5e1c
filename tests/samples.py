"""A small, sound file of each kind. Tests damage them, and the fuzzer starts from them."""

import sys
from pathlib import Path

import h5py
import nibabel
import numpy as np
import tifffile
import zarr
from dialects import write_imaris, write_lsm, write_netcdf, write_stk
from files import write_tiff
from PIL import Image
from reference import random_image

RGB = random_image(1, (34, 40, 3)) // 64 * 64
STACK = random_image(2, (2, 2, 2, 18, 20), np.uint16) % 7
QPI = "<{0}><ImageType>FullResolution</ImageType></{0}>".format("PerkinElmer-QPI-ImageDescription")
GEO = [
    (33550, "d", 3, (2, 2, 0)),
    (33922, "d", 6, (0,) * 6),
    (34735, "H", 8, (1, 1, 0, 1, 3076, 0, 1, 9001)),
]


def tiff(data, **options):
    return lambda path: tifffile.imwrite(path, data, **options)


def masked_map(path):
    ties = (0, 0, 0, 5, 9, 0, 40, 0, 0, 6, 9, 0, 0, 34, 0, 5, 8, 0)
    scale = '<GDALMetadata><Item sample="0" role="scale">2</Item></GDALMetadata>'
    tags = [(33922, "d", len(ties), ties), GEO[2], (42112, "s", 0, scale)]
    with tifffile.TiffWriter(path) as file:
        file.write(RGB, extratags=tags, metadata=None)
        file.write(RGB[..., 0] > 0, photometric="mask", subfiletype=4, metadata=None)


def picture(mode="RGB", **options):
    exif = Image.Exif()
    exif[274] = 6
    return lambda path: Image.fromarray(RGB).convert(mode).save(path, exif=exif, **options)


def nifti(kind, data):
    return lambda path: kind(data.T, np.diag([1, 2, 3, 1])).to_filename(path)


def hdf5(**options):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=RGB, **options).attrs["element_size_um"] = [1, 2, 3]

    return write


def ome_zarr(version, **options):
    def write(path):
        group = zarr.open_group(path, zarr_format=version)
        group.create_array("0", data=STACK, chunks=(1, 2, 1, 9, 20), **options)
        steps = [{"type": "scale", "scale": [1, 1, 2, 3, 3]}]
        axes = [{"name": name, "unit": "micrometer"} for name in "tczyx"]
        datasets = [{"path": "0", "coordinateTransformations": steps}] * 2
        group.attrs["multiscales"] = [{"axes": axes, "datasets": datasets}]
        world = {"kind": "map", "affine": np.eye(3, 4).tolist(), "geo_keys": [1]}
        group.attrs["tilewise"] = {"tilewise": 1, "background": [1], "world": world}

    return write


SAMPLES = {
    "tiles.tif": tiff(RGB, tile=(16, 16), compression="jpeg"),
    "wavelets.svs": tiff(RGB, tile=(16, 16), compression=33005, description="Aperio|MPP = 1"),
    "planes.tif": tiff(STACK[0, 0], planarconfig="separate", rowsperstrip=5, bigtiff=True),
    "palette.tif": picture("P", compression="tiff_lzw"),
    "twelve.tif": lambda path: write_tiff(path, RGB.tobytes(), (34, 80), {258: 12, 262: 0}, ">"),
    "ycbcr.tif": lambda path: write_tiff(path, RGB.tobytes(), (34, 80), {258: 8, 262: 6, 277: 3}),
    "ome.tif": tiff(STACK, ome=True, compression="zlib", metadata={"axes": "TZCYX"}),
    "imagej.tif": tiff(STACK, imagej=True, truncate=True, metadata={"unit": "um"}),
    "shaped.tif": tiff(STACK, metadata={"axes": "TZCYX"}),
    "akoya.qptiff": tiff(RGB, description=QPI, metadata=None),
    "zeiss.lsm": lambda path: write_lsm(path, STACK[None, :1], compression="lzw"),
    "metamorph.stk": lambda path: write_stk(path, STACK[0, 0]),
    "map.tif": tiff(RGB, extratags=[*GEO, (42113, "s", 0, "-1")]),
    "masked.tif": masked_map,
    "a.png": picture(),
    "a.jpg": picture(progressive=True),
    "a.ppm": picture(),
    "text.pgm": lambda path: Path(path).write_text("P2 # c\n9 9 999\n" + "123 45 6 " * 27),
    "a.npy": lambda path: np.save(path, RGB),
    "a.nii": nifti(nibabel.Nifti2Image, STACK[0]),
    "a.nii.gz": nifti(nibabel.Nifti1Image, STACK),
    "plain.h5": hdf5(),
    "lzf.h5": hdf5(compression="lzf", shuffle=True, fletcher32=True),
    "imaris.ims": lambda path: write_imaris(path, STACK[:1]),
    "grid.nc": lambda path: write_netcdf(path, STACK[0, 0, :1]),
    "two.zarr": ome_zarr(2),
    "three.zarr": ome_zarr(3, shards=(2, 2, 2, 18, 20)),
}


def files_of(path):
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def write_seeds(folder):
    """A folder becomes one file, as tests/fuzz/open_fuzzer.cpp unpacks it."""
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for name, write in SAMPLES.items():
        if not (path := folder / name).exists():
            write(path)
        seed = b"".join(
            b"@FILE@%s\n" % bytes(file.relative_to(path)) * path.is_dir() + file.read_bytes()
            for file in files_of(path)
        )
        (folder / "corpus" / name).write_bytes(seed)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
