"""Formats that are built on HDF5, and NIfTI's relatives, are read rightly or refused by name."""

from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK
from dialects import COLOURS, NAMES, read_all, write_imaris, write_netcdf
from files import assert_same, read
from reference import random_image

STACK = random_image(1, (3, 5, 2, 36, 50), np.uint16)  # t, z, c, y, x
VOLUME = STACK[0, :, 0]


def test_imaris_padding(tilewise):
    write_imaris("a.ims", STACK, levels=2)
    assert_same(read_all(tilewise, "a.ims"), np.moveaxis(STACK, 2, -1))
    assert_same(read_all(tilewise, "a.ims", "--level 1 --channels ChS1"), STACK[:, :, 1, ::2, ::2])
    expected = {
        "format": "imaris",
        "mpp": [0.5, 0.25, 2],
        "bounds": [[10, 35], [20, 29], [-4, 6]],
        "time_step": 1.5,
        "channel_names": NAMES[:2],
        "channel_colours": [bytes(colour).hex().upper() for colour in COLOURS[:2]],
    }
    info = tilewise("info a.ims")
    assert {key: info[key] for key in expected} == expected


def test_one_dataset_of_an_imaris_file(tilewise):
    write_imaris("a.ims", STACK, levels=2)
    path = Path("a.ims:/DataSet/ResolutionLevel 1/TimePoint 2/Channel 1/Data")
    assert_same(read(tilewise, path), STACK[2, :, 1, ::2, ::2])
    info = tilewise("info", path)
    assert (info["mpp"], info["channel_names"]) == ([1, 0.5, 2], [NAMES[1]])
    assert info["bounds"] == tilewise("info a.ims")["bounds"]


def test_an_imaris_file_of_two_flat_images(tilewise):
    write_imaris("a.ims", STACK[:1, :1, :1])
    write_imaris("a.ims", STACK[1:2, :1], suffix="1")
    assert_same(read(tilewise, "a.ims", "--series 0"), VOLUME[0])
    assert_same(read(tilewise, "a.ims", "--series 1"), np.moveaxis(STACK[1, 0], 0, -1))


def test_imaris_with_a_dataset_missing(tilewise):
    write_imaris("a.ims", STACK)
    with h5py.File("a.ims", "a") as file:
        del file["DataSet/ResolutionLevel 0/TimePoint 2/Channel 1"]
    assert "TimePoint 2/Channel 1/Data is missing" in tilewise.fails("transform a.ims out.h5:/all")


def test_netcdf_on_a_grid_of_degrees(tilewise):
    stored = VOLUME.view(np.int16)
    attributes = {"_FillValue": np.int16(-1), "scale_factor": 0.5, "add_offset": 273, "units": "K"}
    write_netcdf("a.nc", stored, **attributes)
    assert_same(read(tilewise, "a.nc", "--time 3"), stored[3])
    expected = {
        "no_data": -1,
        "scales": [0.5],
        "offsets": [273],
        "units": ["K"],
        "time_points": 5,
        "time_step": 6,
        "time_unit": "hour",
        "crs": "EPSG:4326",
        "affine": [[0.5, 0, 7], [0, -0.25, 50]],
    }
    info = tilewise("info a.nc")
    assert {key: info[key] for key in expected} == expected

    write_netcdf("a.nc", stored, _Unsigned="true", **attributes)
    assert_same(read(tilewise, "a.nc", "--time 3"), VOLUME[3])
    assert tilewise("info a.nc")["no_data"] == 65535


def test_netcdf_dimensions_name_the_axes(tilewise):
    x, y = ("x", np.arange(36) * 2.0, "mm"), ("y", np.arange(50) * 3.0, "mm")
    write_netcdf("a.nc", VOLUME, [("band", np.arange(5), ""), x, y])
    assert_same(read(tilewise, "a.nc"), VOLUME.T)
    assert tilewise("info a.nc")["mpp"] == [2000, 3000]
    write_netcdf("a.nc", VOLUME, [("member", np.arange(5), ""), x, y])
    assert "--axes" in tilewise.fails("info a.nc")
    assert tilewise("info a.nc --axes txy")["mpp"] == [2000, 3000]


def test_netcdf_grids_that_cannot_be_placed(tilewise):
    x = ("x", np.arange(50) * 30.0, "m")
    write_netcdf("a.nc", VOLUME[0], [("y", np.arange(36) ** 2, "m"), x])
    assert "uneven" in tilewise.fails("info a.nc")
    write_netcdf("a.nc", VOLUME[0], [("y", np.arange(36), "m"), x], grid_mapping="crs")
    with h5py.File("a.nc", "a") as file:
        file.create_dataset("crs", data=0).attrs["grid_mapping_name"] = "polar_stereographic"
    assert "crs_wkt" in tilewise.fails("info a.nc")
    assert_same(read(tilewise, "a.nc", "--raw"), VOLUME[0])


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3), (20, 30, 25)])
def test_matlab_is_column_major(tilewise, shape):
    array = random_image(2, shape)
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file.create_dataset("a", data=array.T).attrs["MATLAB_class"] = np.bytes_("uint8")
        file.create_dataset("b", data=STACK[0]).attrs["MATLAB_class"] = np.bytes_("uint16")
    expected = np.moveaxis(array, -1, 0) if shape[-1] == 25 else array
    assert_same(read(tilewise, "a.mat:/a"), expected)
    assert "MATLAB" in tilewise.fails("info a.mat:/b")


def test_nexus(tilewise):
    with h5py.File("a.nxs", "w") as file:
        group = file.create_group("entry/data")
        group.attrs.update(NX_class="NXdata", signal="counts", axes=["angle", "y", "x"])
        group["counts"] = VOLUME
        for name, side, unit in zip(
            ["angle", "y", "x"], VOLUME.shape, ["deg", "um", "nm"], strict=True
        ):
            group.create_dataset(name, data=np.arange(side) * 2).attrs["units"] = unit
    assert "NeXus" in tilewise.fails("info a.nxs")
    assert tilewise("info a.nxs --axes tyx")["mpp"] == [0.002, 2]


def test_the_hdf5_image_specification(tilewise):
    planes = random_image(3, (3, 9, 4))
    with h5py.File("a.h5", "w") as file:
        file["rgb"], file["indices"], file["palette"] = planes, planes[0], planes[1, :, :3]
        file["rgb"].attrs.update(CLASS="IMAGE", INTERLACE_MODE="INTERLACE_PLANE")
        file["indices"].attrs.update(CLASS="IMAGE", PALETTE=file["palette"].ref)
    assert_same(read(tilewise, "a.h5:/rgb"), np.moveaxis(planes, 0, -1))
    assert "palette" in tilewise.fails("info a.h5:/indices")
    assert_same(read(tilewise, "a.h5:/indices", "--raw"), planes[0])


@pytest.mark.parametrize(
    ("name", "path", "dataset"),
    [
        ("BigDataViewer", "a.h5", "t00000/s00/0/cells"),
        ("CellH5", "a.ch5", "sample/0/plate/p/experiment/e/position/1/image/channel"),
        ("Luxendo", "a.lux.h5", "Data"),
        ("MINC2", "a.mnc", "minc-2.0/image/0/image"),
        ("Velox", "a.emd", "Data/Image/0/Data"),
        ("HDF-EOS", "a.he5", "HDFEOS/GRIDS/g/Fields/v"),
    ],
)
def test_layouts_that_are_refused(tilewise, name, path, dataset):
    with h5py.File(path, "w") as file:
        file[dataset] = VOLUME
    for given in (path, f"{path}:/{dataset}"):
        assert name in tilewise.fails("info", given)
    assert_same(read(tilewise, f"{path}:/{dataset}", "--raw --axes zyx"), VOLUME)


def write_virtual(path, source, dataset):
    layout = h5py.VirtualLayout(VOLUME.shape, "u2")
    layout[:] = h5py.VirtualSource(source, dataset, VOLUME.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("v", layout, fillvalue=3)


@pytest.mark.parametrize("source", [("gone.h5", "x"), ("part.h5", "gone"), ("between.h5", "v")])
def test_a_virtual_dataset_whose_source_is_missing(tilewise, source):
    with h5py.File("part.h5", "w") as file:
        file["x"] = VOLUME
    write_virtual("between.h5", "gone.h5", "x")
    write_virtual("a.h5", *source)
    assert "gone" in tilewise.fails("transform a.h5 out.npy --axes zyx")
    assert_same(read(tilewise, "a.h5", "--skip-damaged --axes zyx"), np.full_like(VOLUME, 3))


def test_a_virtual_dataset_that_moved_with_its_source(tilewise):
    Path("moved").mkdir()
    with h5py.File("moved/part.h5", "w") as file:
        file["x"] = VOLUME
    write_virtual("moved/a.h5", str(Path("old/part.h5").absolute()), "x")
    assert_same(read(tilewise, "moved/a.h5", "--axes zyx"), VOLUME)


def test_a_virtual_dataset_that_is_its_own_source(tilewise):
    write_virtual("a.h5", "b.h5", "v")
    write_virtual("b.h5", "a.h5", "v")
    assert "its own source" in tilewise.fails("info a.h5")


@pytest.mark.parametrize("intent", ["label", "neuroname", "none"])
def test_nifti_intents_that_are_labels(tilewise, intent):
    image = nibabel.Nifti1Image(VOLUME, np.eye(4))
    image.header.set_intent(intent)
    image.to_filename("a.nii")
    assert tilewise("info a.nii")["labels"] == (intent != "none")


def with_nibabel(kind):
    return lambda path: kind(VOLUME.astype(np.int16), np.eye(4)).to_filename(path)


def with_itk(path):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOLUME), path)


def with_bytes(content):
    return lambda path: Path(path).write_bytes(content + bytes(400))


def cifti(path):
    brain = nibabel.cifti2.BrainModelAxis.from_mask(np.ones(50, bool), name="cortex_left")
    axes = nibabel.cifti2.SeriesAxis(0, 1, 36), brain
    nibabel.Cifti2Image(VOLUME[0], axes).to_filename(path)


@pytest.mark.parametrize(
    ("name", "path", "write"),
    [
        ("CIFTI-2", "a.dtseries.nii", cifti),
        ("Analyze 7.5", "a.hdr", with_nibabel(nibabel.AnalyzeImage)),
        ("MGH", "a.mgh", with_nibabel(nibabel.MGHImage)),
        ("MGZ", "a.mgz", with_nibabel(nibabel.MGHImage)),
        ("GIFTI", "a.gii", lambda path: nibabel.GiftiImage().to_filename(path)),
        ("NRRD", "a.nrrd", with_itk),
        ("MetaImage", "a.mha", with_itk),
        ("MRC", "a.mrc", with_itk),
        ("DICOM", "a.dcm", with_itk),
        ("MINC1", "a.mnc", with_bytes(b"CDF\1")),
        ("netCDF-3", "a.nc", with_bytes(b"CDF\1")),
        ("PAR/REC", "a.PAR", with_bytes(b"# === DATA DESCRIPTION FILE ===")),
        ("AFNI", "a+orig.HEAD", with_bytes(b"\ntype = string-attribute\n")),
        ("ECAT", "a.v", with_bytes(b"MATRIX72v")),
        ("CZI", "a.czi", with_bytes(b"ZISRAWFILE")),
        ("ND2", "a.nd2", with_bytes(b"\xda\xce\xbe\x0a")),
        ("LIF", "a.lif", with_bytes(b"\x70\0\0\0")),
    ],
)
def test_other_formats_are_refused_by_name(tilewise, name, path, write):
    write(path)
    assert name in tilewise.fails("info", path)
