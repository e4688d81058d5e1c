"""Overwriting keeps permissions, and deletes nothing but the output."""

import os
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from reference import random_image

ACL = "system.posix_acl_access"
AUX = "<PAMDataset><GeoTransform>5, 2, 0, 9, 0, -2</GeoTransform></PAMDataset>"


@pytest.fixture(autouse=True)
def image(tilewise):
    before = os.umask(0o022)
    np.save("in.npy", random_image(1, (20, 30)))
    yield
    os.umask(before)


def mode(path):
    return os.stat(path).st_mode & 0o7777


def acl_for(user):
    """The owner may write, that user may read, and nobody else may do anything."""
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize("name", ["o.tif", "o.h5", "o.nii.gz", "o.npy"])
def test_files_keep_their_modes(tilewise, name):
    command = ("transform in.npy", name, "--labels --preview p.png --outlines o.geojson")
    tilewise(*command)
    modes = {name: 0o440, "p.png": 0o600, "o.geojson": 0o666}
    for path, wanted in modes.items():
        assert mode(path) == 0o644
        os.chmod(path, wanted)
    tilewise(*command)
    assert {path: mode(path) for path in modes} == modes


def test_the_group_and_the_acl_are_kept_and_none_is_inherited(tilewise):
    for name in ("a.tif", "b.tif"):
        tilewise("transform in.npy", name)
    group = 1234 if os.getuid() == 0 else max(os.getgroups(), default=os.getgid())
    os.chown("a.tif", -1, group)
    try:
        os.setxattr("a.tif", ACL, acl_for(77))
        os.setxattr(".", "system.posix_acl_default", acl_for(88))
    except OSError:
        pytest.skip("this file system has no ACLs")
    for name in ("a.tif", "b.tif"):
        tilewise("transform in.npy", name)
    assert (os.stat("a.tif").st_gid, os.getxattr("a.tif", ACL)) == (group, acl_for(77))
    assert (mode("b.tif"), os.listxattr("b.tif").count(ACL)) == (0o644, 0)


def test_a_zarr_keeps_its_modes_and_new_chunks_are_no_more_open(tilewise):
    tilewise("transform in.npy o.zarr")
    modes = {"o.zarr": 0o2750, "o.zarr/0": 0o550, "o.zarr/.zattrs": 0o664, "o.zarr/0/0/0": 0o600}
    for path, wanted in modes.items():
        os.chmod(path, wanted)
    tilewise("transform in.npy o.zarr --scale 30")
    modes |= {"o.zarr/1": 0o550, "o.zarr/0/1/1": 0o600, "o.zarr/.zgroup": 0o644}
    assert {path: mode(path) for path in modes} == modes
    assert sorted(os.listdir()) == ["in.npy", "o.zarr"]


@pytest.mark.parametrize("name", ["o.tif", "o.zarr"])
def test_a_partial_output_is_private(tilewise, name):
    tilewise("transform in.npy", name)
    os.chmod(name, 0o700)
    partial = Path(name + ".partial")
    command = tilewise.command("transform in.npy", name, "--overwrite --scale 2000 --threads 1")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not partial.exists() and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    assert mode(partial) & 0o077 == 0


@pytest.mark.parametrize(
    "foreign", ["notes.txt", "0/notes.txt", "0/0/mine", "tables", "7", "labels/a"]
)
def test_what_else_is_in_a_zarr_is_not_deleted(tilewise, foreign):
    tilewise("transform in.npy o.zarr")
    path = Path("o.zarr", foreign)
    path.parent.mkdir(exist_ok=True)
    if foreign in ("tables", "7"):
        zarr.create_array(path, data=np.ones(3), zarr_format=2)
    else:
        path.write_text("mine")
    assert f": {foreign};" in tilewise.fails("transform in.npy o.zarr --overwrite", status=2)


def test_an_added_attribute_is_not_deleted(tilewise):
    tilewise("transform in.npy out.zarr")
    zarr.open_group("out.zarr").attrs["patient"] = 7
    assert "'patient'" in tilewise.fails("transform in.npy out.zarr --overwrite", status=2)
    assert zarr.open_group("out.zarr").attrs["patient"] == 7


def test_a_zarr_with_damaged_metadata_is_replaced(tilewise):
    tilewise("transform in.npy o.zarr")
    Path("o.zarr/.zattrs").write_text("{")
    tilewise("transform in.npy o.zarr")
    assert "multiscales" in zarr.open_group("o.zarr").attrs


def test_only_our_own_sidecars_are_deleted(tilewise):
    tilewise("transform in.npy map.png")
    Path("map.png.aux.xml").write_text(AUX)
    tilewise("transform in.npy o.png")
    os.chmod("o.png", 0o600)
    for _ in range(2):
        assert not tilewise("transform map.png o.png")["warnings"]
        assert mode("o.png.aux.xml") == 0o600
    tilewise("transform in.npy o.png")
    assert not list(Path().glob("o.png.*"))

    tilewise("transform map.png o.png")
    edited = Path("o.png.aux.xml").read_text().replace("<PAMDataset>", "<PAMDataset> ")
    theirs = {"o.png.aux.xml": edited, "o.pgw": "1\n0\n0\n-1\n0\n0\n", "o.png.ovr": "mine"}
    for ending in (".old", ".old2"):
        for name, content in theirs.items():
            Path(name).write_text(content)
        assert len(tilewise("transform in.npy o.png")["warnings"]) == len(theirs)
        assert {name: Path(name + ending).read_text() for name in theirs} == theirs
        assert not any(map(os.path.exists, theirs))
