"""The dialects of TIFF that give pages axes."""

import shutil

import numpy as np
import pytest
import tifffile
from files import assert_same, read
from reference import random_image

STACK = random_image(1, (2, 4, 3, 40, 50), np.uint16)  # t, z, c, y, x


def zyxc(time):
    return np.moveaxis(STACK[time], 1, -1)


def rewrite(path, old, new):
    description = tifffile.tiffcomment(path)
    assert old in description
    tifffile.tiffcomment(path, description.replace(old, new).encode())


@pytest.mark.parametrize("order", ["TZC", "TCZ", "ZTC", "ZCT", "CTZ", "CZT"])
@pytest.mark.parametrize("ome", [True, False])
def test_any_order_of_pages(tilewise, order, ome):
    stored = STACK.transpose(*["TZC".index(axis) for axis in order], 3, 4)
    metadata = {"axes": order + "YX"}
    tifffile.imwrite("in.tif", stored, ome=ome, photometric="minisblack", metadata=metadata)
    assert_same(read(tilewise, "in.tif", "--time 1"), zyxc(1))


def test_ome_metadata_and_choices(tilewise):
    metadata = {
        "axes": "TZCYX",
        "PhysicalSizeX": 250,
        "PhysicalSizeXUnit": "nm",
        "PhysicalSizeY": 0.5,
        "PhysicalSizeZ": 0.002,
        "PhysicalSizeZUnit": "mm",
        "Channel": {"Name": ["DAPI", "0", "λ, β"]},
    }
    with tifffile.TiffWriter("in.tif", ome=True) as tiff:
        options = {"tile": (16, 32), "compression": "zlib", "photometric": "minisblack"}
        tiff.write(STACK, metadata=metadata, subifds=1, **options)
        tiff.write(STACK[..., ::2, ::2], subfiletype=1, **options)
        tiff.write(label := random_image(2, (9, 8, 3)))
    expected = {
        "format": "ome-tiff",
        "axes": "zyxc",
        "mpp": [0.25, 0.5, 2],
        "tile": [1, 16, 32],
        "codec": "deflate",
        "channel_names": ["DAPI", "0", "λ, β"],
        "series": 2,
        "time_points": 2,
    }
    assert expected.items() <= tilewise("info in.tif").items()
    shown = tilewise.run("info in.tif").stdout
    assert all(
        word in shown
        for word in ("zyxc", "250 x 500 x 2000 nm", "1 x 16 x 32", "deflate", "DAPI", "level 1")
    )

    assert len(tilewise("transform in.tif out.h5")["warnings"]) == 1
    assert not tilewise("transform in.tif out.npy --series 0 --time 0")["warnings"]
    assert_same(read(tilewise, "in.tif", "--time 1 --level 1"), zyxc(1)[:, ::2, ::2])
    assert_same(read(tilewise, "in.tif", "--series 1"), label)
    assert_same(read(tilewise, "in.tif", "--channels DAPI --time 0"), zyxc(0)[..., 0])
    assert_same(read(tilewise, "in.tif", "--channels 2,0 --time 0"), zyxc(0)[..., [2, 1]])
    assert "named DAPI" in tilewise.fails("info in.tif --channels 3", status=2)
    assert "0 to 1" in tilewise.fails("info in.tif --time 2", status=2)


def test_channels_that_are_not_chosen_are_not_decoded(tilewise):
    tifffile.imwrite("in.tif", STACK[0, 0], ome=True, compression="zlib", metadata={"axes": "CYX"})
    with tifffile.TiffFile("in.tif") as tiff:
        offset = tiff.pages[1].dataoffsets[0]
    with open("in.tif", "r+b") as file:
        file.seek(offset)
        file.write(bytes(20))
    assert_same(read(tilewise, "in.tif", "--channels 2,0"), zyxc(0)[0][..., [2, 0]])
    assert "damaged" in tilewise.fails("transform in.tif new.npy")


def ome_xml(uuid, blocks, prefix=""):
    body = (
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuid}"><Image>'
        '<Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="50" SizeY="40" SizeZ="4" SizeC="3"'
        f' SizeT="1">{blocks}</Pixels></Image></OME>'
    )
    return body.replace("<", "<" + prefix).replace(f"<{prefix}/", "</" + prefix)


@pytest.mark.parametrize("prefix", ["", "OME:"])
def test_ome_in_several_files_with_planes_missing(tilewise, prefix):
    blocks = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="4"><UUID FileName="{c}.tif">u{c}</UUID></TiffData>'
        for c in (0, 2)
    )
    for c in (0, 2):
        text = ome_xml(f"u{c}", blocks, prefix)
        tifffile.imwrite(f"{c}.tif", STACK[0, :, c], description=text, metadata=None, photometric=1)
    shutil.move("0.tif", "renamed.tif")
    assert "4 of its planes" in tilewise.fails("transform renamed.tif out.npy")
    tilewise("transform renamed.tif out.npy --skip-damaged")
    assert_same(np.load("out.npy"), zyxc(0) * np.uint16([1, 0, 1]))
    assert "input" in tilewise.fails(
        "transform renamed.tif 2.tif --overwrite --skip-damaged", status=2
    )
    assert "0.tif" in tilewise.fails("info 2.tif")


def test_ome_xml_in_a_companion_file(tilewise):
    with open("all.companion.ome", "w") as file:
        file.write(ome_xml("other", '<TiffData><UUID FileName="in.tif">own</UUID></TiffData>'))
    text = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="own">'
        '<BinaryOnly MetadataFile="all.companion.ome" UUID="other"/></OME>'
    )
    tifffile.imwrite(
        "in.tif", STACK[0].swapaxes(0, 1), description=text, metadata=None, photometric=1
    )
    assert_same(read(tilewise, "in.tif"), zyxc(0))


@pytest.mark.parametrize("change", [('SizeX="50"', 'SizeX="99"'), ("</OME>", "")])
def test_ome_xml_that_does_not_hold_is_not_believed(tilewise, change):
    tifffile.imwrite("in.tif", STACK[0, 0], ome=True, metadata={"axes": "CYX"})
    rewrite("in.tif", *change)
    assert "XML does not describe" in tilewise.fails("transform in.tif out.npy")
    assert_same(read(tilewise, "in.tif", "--axes cyx"), zyxc(0)[0])


@pytest.mark.parametrize(
    "options", [{}, {"truncate": True}, {"byteorder": ">", "compression": "zlib"}]
)
def test_imagej_hyperstacks(tilewise, options):
    metadata = {"axes": "TZCYX", "unit": "um", "spacing": 3.5}
    tifffile.imwrite("in.tif", STACK, imagej=True, resolution=(4, 2), metadata=metadata, **options)
    assert tilewise("transform in.tif out.npy --time 1")["mpp"] == [0.25, 0.5, 3.5]
    assert_same(np.load("out.npy"), zyxc(1))


def test_an_imagej_lookup_table_leaves_the_values(tilewise):
    image, table = random_image(3, (9, 9)), random_image(4, (3, 256), np.uint16)
    tifffile.imwrite("in.tif", image, imagej=True, colormap=table)
    assert_same(read(tilewise, "in.tif"), image)


def test_the_user_names_axes_that_the_file_does_not(tilewise):
    tifffile.imwrite("in.tif", STACK[0], photometric="minisblack")
    assert "--axes" in tilewise.fails("info in.tif")
    assert_same(read(tilewise, "in.tif", "--axes zcyx"), zyxc(0))
    tifffile.imwrite("in.tif", planes := STACK[0, :, 0], photometric="minisblack", metadata=None)
    assert "--axes" in tilewise.fails("transform in.tif new.npy --flip z", status=2)
    assert_same(read(tilewise, "in.tif", "--flip z --axes zyx"), planes[::-1])
    assert_same(read(tilewise, "in.tif", "--axes cyx"), np.moveaxis(planes, 0, -1))
    assert_same(read(tilewise, "in.tif", "--axes tyx --time 3"), planes[3])
    assert "last" in tilewise.fails("info in.tif --axes yxz", status=2)


def test_qptiff(tilewise):
    def write(page, kind, name="", **options):
        text = (
            '<?xml version="1.0" encoding="utf-16"?><PerkinElmer-QPI-ImageDescription>'
            f"<ImageType>{kind}</ImageType><Name>{name}</Name></PerkinElmer-QPI-ImageDescription>"
        )
        tiff.write(page, description=text, metadata=None, software="PerkinElmer-QPI", **options)

    names, planes = ["DAPI", "Opal 520", "Opal 690"], STACK[0, 0]
    with tifffile.TiffWriter("in.qptiff") as tiff:
        for plane, name in zip(planes, names, strict=True):
            write(
                plane,
                "FullResolution",
                name,
                tile=(16, 16),
                resolution=(2e4, 2e4),
                resolutionunit=3,
            )
        write(random_image(5, (8, 10, 3)), "Thumbnail")
        for plane in planes:
            write(plane[::2, ::2], "ReducedResolution", subfiletype=1)
        write(random_image(6, (30, 10, 3)), "Label")
    info = tilewise("info in.qptiff")
    assert (info["format"], info["channel_names"], info["mpp"]) == ("qptiff", names, [0.5, 0.5])
    for level in (0, 1):
        expected = np.moveaxis(tifffile.imread("in.qptiff", level=level), 0, -1)
        assert_same(read(tilewise, "in.qptiff", f"--level {level}"), expected)


def test_a_plane_stack_larger_than_the_budget_rotates(tilewise):
    volume = np.tile(random_image(7, (60, 10, 1000)), (1, 100, 1))
    tifffile.imwrite("in.tif", volume, compression="zstd", rowsperstrip=1000)
    report = tilewise("transform in.tif out.npy --rotate 90 --memory 48M")
    assert report["tiles_decoded"] == 60
    assert np.array_equal(np.load("out.npy"), np.rot90(volume, axes=(1, 2)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize(
    ("axes", "shape", "options"),
    [
        ("zyx", (3, 40, 50), {"photometric": "rgb", "planarconfig": "separate"}),
        ("czyx", (2, 3, 40, 50), {"photometric": "rgb", "planarconfig": "separate"}),
        ("yxc", (40, 50, 5), {"byteorder": ">", "compression": "zlib", "rowsperstrip": 7}),
        ("zyxc", (6, 40, 50, 2), {}),
    ],
)
def test_tifffile_s_pages_need_not_be_planes(tilewise, stated, axes, shape, options):
    array = random_image(8, shape, np.uint16)
    tifffile.imwrite("in.tif", array, metadata={"axes": axes.upper()} if stated else {}, **options)
    expected = np.moveaxis(array, 0, -1) if axes == "czyx" else array
    assert_same(read(tilewise, "in.tif", "" if stated else f"--axes {axes}"), expected)


def test_positions_in_files_of_their_own(tilewise):
    images = "".join(
        f'<Image><Pixels SizeX="50" SizeY="40"><TiffData><UUID FileName="{i}.tif">u{i}</UUID>'
        "</TiffData></Pixels></Image>"
        for i in (0, 1)
    )
    text = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{images}</OME>'
    for i in (0, 1):
        tifffile.imwrite(f"{i}.tif", STACK[i, 0, 0], description=text, metadata=None)
    assert_same(read(tilewise, "0.tif", "--series 1"), STACK[1, 0, 0])


def test_imagej_s_signed_values(tilewise):
    text = "ImageJ=1.54f\ncf=0\nc0=-32768.0\nc1=1.0\nvunit=Gray Value\n"
    tifffile.imwrite(
        "in.tif", stored := STACK[0, 0, 0], description=text, metadata=None, byteorder=">"
    )
    assert_same(read(tilewise, "in.tif"), (stored.astype(int) - 32768).astype(np.int16))


def test_parsing_vast_metadata_counts_against_the_budget(tilewise):
    tifffile.imwrite("in.tif", STACK[0, 0, 0], ome=True)
    rewrite("in.tif", "</OME>", '<A b="1"/>' * 500_000 + "</OME>")
    least = tilewise.least_mib("transform in.tif out.npy")
    assert_same(read(tilewise, "in.tif", f"--memory {least}M"), STACK[0, 0, 0])
