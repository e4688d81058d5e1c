import json
import os
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
from files import assert_same, read
from reference import random_image

VOLUME = random_image(1, (9, 40, 50), np.uint16)


@pytest.mark.parametrize("file_options", [{}, {"libver": "latest", "userblock_size": 512}])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (">i2", {}),
        ("f2", {"chunks": (4, 16, 32)}),
        ("?", {"compression": "gzip"}),
        (">f4", {"compression": "gzip", "shuffle": True, "fletcher32": True}),
        ("i8", {"compression": "lzf", "chunks": (2, 7, 50)}),
        ("u1", {"compression": "lzf"}),
        ("u2", {"compression": "szip"}),
        ("u2", {"compression": "gzip", "chunks": (4, 16, 16), "maxshape": (9, 40, None)}),
        ("u2", {"chunks": (4, 16, 16), "maxshape": (None, 99, 99)}),
        ("u2", {"chunks": (4, 16, 16), "maxshape": (None, None, 99)}),
        ("u2", {"chunks": (4, 16, 16), "maxshape": (20, 99, 99)}),
        ("i4", {"scaleoffset": 0, "maxshape": (None, 40, 50)}),
    ],
)
def test_reads(tilewise, file_options, dtype, options):
    volume = (VOLUME % 251).astype(dtype)
    with h5py.File("in.h5", "w", **file_options) as file:
        file.create_dataset("a group/ü", data=volume, **options)
    assert np.array_equal(read(tilewise, "in.h5:/a group/ü"), volume)
    assert np.array_equal(read(tilewise, "in.h5", "--crop 5,6,3,30,20,4"), volume[3:7, 6:26, 5:35])


@pytest.mark.parametrize(
    ("number", "encode"), [(32015, imagecodecs.zstd_encode), (32001, imagecodecs.blosc_encode)]
)
def test_zstd_and_blosc_need_no_plugin(tilewise, number, encode):
    with h5py.File("in.h5", "w") as file:
        options = {"chunks": VOLUME.shape, "compression": number, "allow_unknown_filter": True}
        dataset = file.create_dataset("x", VOLUME.shape, VOLUME.dtype, **options)
        dataset.id.write_direct_chunk((0, 0, 0), encode(VOLUME))
    assert_same(read(tilewise, "in.h5"), VOLUME)


def test_unwritten_virtual_and_linked_datasets(tilewise):
    with h5py.File("other.h5", "w") as file:
        file.create_dataset("x", data=VOLUME, chunks=True)
    with h5py.File("in.h5", "w", userblock_size=512) as file:
        file.create_dataset("sparse", VOLUME.shape, "u2", chunks=(4, 16, 16), fillvalue=7)[5] = 1
        file.create_dataset("empty", (20, 30), "u2", fillvalue=9)
        file["linked"] = h5py.ExternalLink("other.h5", "x")
        layout = h5py.VirtualLayout((10, 40, 50), "u2")
        layout[1:] = h5py.VirtualSource("other.h5", "x", VOLUME.shape)
        file.create_virtual_dataset("virtual", layout, fillvalue=3)
    with h5py.File("in.h5") as file:
        for name, dataset in file.items():
            assert_same(read(tilewise, f"in.h5:{name}"), dataset[:])


def test_axes_and_spacing_from_attributes(tilewise):
    movie = random_image(2, (2, 3, 6, 20, 30))
    with h5py.File("in.h5", "w") as file:
        for name in ("labelled", "ilastik", "bare"):
            file.create_dataset(name, data=movie).attrs["element_size_um"] = np.float32(
                [2, 0.5, 0.3]
            )
        for dimension, label in zip(file["labelled"].dims, "tczyx", strict=True):
            dimension.label = label
        file["ilastik"].attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "tczyx"]})
    for source in ("labelled", "ilastik", "bare --axes tczyx"):
        assert tilewise(f"transform in.h5:/{source} out.npy --time 1")["mpp"] == [0.3, 0.5, 2]
        assert_same(np.load("out.npy"), np.moveaxis(movie[1], 0, -1))


def test_a_wrong_name_lists_the_right_ones(tilewise):
    with h5py.File("in.h5", "w") as file:
        file["raw"] = file["g/label"] = VOLUME
        file["words"] = [[b"a"]]
    for name in ("in.h5", "in.h5:/absent/x", "in.h5:/g"):
        assert "/g/label, /raw" in tilewise.fails("info", name, status=2)
    assert "not supported" in tilewise.fails("info in.h5:/words")
    np.save("in.npy", VOLUME)
    assert "only HDF5" in tilewise.fails("info in.npy:/x", status=2)


def test_a_checksum_finds_a_damaged_chunk(tilewise):
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("x", data=VOLUME, chunks=(9, 20, 50), fletcher32=True)
        offset = dataset.id.get_chunk_info(1).byte_offset
    with open("in.h5", "r+b") as file:
        file.seek(offset)
        file.write(b"changed")
    assert "in.h5:/x: the chunk at x 0, y 20, z 0" in tilewise.fails("transform in.h5 out.npy")


@pytest.mark.parametrize("compression", ["none", "deflate"])
@pytest.mark.parametrize(
    ("axes", "shape", "dtype"),
    [
        ("yx", (301, 530), np.float32),
        ("yxc", (301, 530, 7), np.uint8),
        ("zyx", (35, 70, 3), np.int32),
        ("zyxc", (3, 70, 140, 2), np.int16),
    ],
)
def test_writes(tilewise, compression, axes, shape, dtype):
    np.save("in.npy", image := random_image(3, shape, dtype))
    tilewise(f"transform in.npy out.h5 --axes {axes} --source-mpp 0.5 --compression {compression}")
    with h5py.File("out.h5") as file:
        assert_same(file["data"][:], image)
        assert "".join(dimension.label for dimension in file["data"].dims) == axes
        assert list(file["data"].attrs["element_size_um"]) == [0.5 if "z" in axes else 1, 0.5, 0.5]
        assert file["data"].compression == (None if compression == "none" else "gzip")
    assert_same(read(tilewise, "out.h5"), image)


def test_other_datasets_survive(tilewise):
    with h5py.File("all.h5", "w") as file:
        file["raw"], file["alias"] = VOLUME, h5py.SoftLink("/raw")
        file.attrs["owner"] = "lab"
    os.chmod("all.h5", 0o600)
    assert tilewise.run("transform all.h5:/raw all.h5:/results/a --flip x").returncode == 0
    assert "--overwrite" in tilewise.fails("transform all.h5:/raw all.h5:/results/a")
    assert "--overwrite" in tilewise.fails("transform all.h5:/raw all.h5")
    tilewise("transform all.h5:/raw all.h5:/results/a --flip y")
    for source in ("raw", "alias"):
        assert "input" in tilewise.fails(
            f"transform all.h5:/{source} all.h5:raw --overwrite", status=2
        )
    assert "group" in tilewise.fails("transform all.h5:/raw all.h5:/results --overwrite", status=2)
    with h5py.File("all.h5", "r+") as file:
        assert_same(file["raw"][:], VOLUME)
        assert_same(file["results/a"][:], VOLUME[:, ::-1])
        assert file.attrs["owner"] == "lab"
        np.save("in.npy", VOLUME)
        assert "another program" in tilewise.fails("transform in.npy all.h5:/b")
    assert Path("all.h5").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"scaleoffset": 0}])
def test_from_hdf5_to_hdf5_in_the_least_budget(tilewise, options):
    volume = np.tile(random_image(4, (64, 8, 1024)), (1, 128, 1))
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", data=volume, **options)
    for command in ("transform in.h5 out.npy", "transform in.h5 out.h5"):
        tilewise(command, f"--memory {tilewise.least_mib(command)}M")
    with h5py.File("out.h5") as file:
        assert np.array_equal(file["data"][:], volume)


def test_links_never_lead_a_write_astray(tilewise):
    with h5py.File("real.h5", "w") as file:
        file["g/raw"] = VOLUME
    with h5py.File("master.h5", "w") as file:
        file["g"] = h5py.ExternalLink("real.h5", "/g")
        file["dangling"] = h5py.SoftLink("/absent")
        layout = h5py.VirtualLayout(VOLUME.shape, "u2")
        layout[:] = h5py.VirtualSource("real.h5", "g/raw", VOLUME.shape)
        file.create_virtual_dataset("virtual", layout)
    for name in ("g/raw", "g/new", "virtual/x", "dangling/x"):
        assert "not a group" in tilewise.fails(
            f"transform real.h5 master.h5:/{name} --overwrite", status=2
        )
    assert "input" in tilewise.fails(
        "transform master.h5:/virtual real.h5:/g/raw --overwrite", status=2
    )
    tilewise("transform real.h5 master.h5:/dangling")
    os.symlink("real.h5", "link.h5")
    tilewise("transform link.h5 link.h5:/new")
    assert Path("link.h5").is_symlink()
    with h5py.File("real.h5") as file:
        assert_same(file["g/raw"][:], VOLUME)
        assert_same(file["new"][:], VOLUME)


def test_the_chunks_behind_a_virtual_dataset_count_against_the_budget(tilewise):
    image = np.tile(random_image(5, (10, 5000)), (500, 1))
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", data=image, chunks=image.shape, compression="gzip")
        layout = h5py.VirtualLayout(image.shape, "u1")
        layout[:] = h5py.VirtualSource(".", "x", image.shape)
        file.create_virtual_dataset("v", layout)
    least = tilewise.least_mib("transform in.h5:/v out.npy")
    assert tilewise(f"transform in.h5:/v out.npy --memory {least}M")["tiles_decoded"] == 1
    assert np.array_equal(np.load("out.npy"), image)
