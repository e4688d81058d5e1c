"""Each vendor's TIFF is read as tifffile reads it, or is refused by its name."""

import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from dialects import COLOURS, NAMES, append, overwrite, read_all, write_lsm, write_stk
from files import assert_same, read, write_tiff
from reference import random_image

FIELDS = random_image(1, (2 * 3, 4, 3, 20, 30), np.uint16).reshape(2, 3, 4, 3, 20, 30)
STACK = FIELDS[0]  # t, z, c, y, x
PLANES = STACK[0, :, 0]
HEX = [bytes(colour).hex().upper() for colour in COLOURS]


def reference(path, kind):
    with tifffile.TiffFile(path) as tiff:
        assert tiff.series[0].kind == kind
        return tiff.series[0].asarray()


def write_pages(path, pages, tags=(), **options):
    options = {"metadata": None, "photometric": "minisblack"} | options
    tifffile.imwrite(path, pages, extratags=[(*tag, True) for tag in tags], **options)


def facts(tilewise, command, *keys):
    info = tilewise("info", command)
    return [info[key] for key in keys]


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_lsm_stack(tilewise, compression, channels):
    write_lsm("a.lsm", FIELDS[:, :, :, :channels], compression)
    expected = reference("a.lsm", "lsm")
    assert_same(expected, FIELDS[:, :, :, :channels].squeeze())
    expected = np.moveaxis(expected, 3, -1) if channels > 1 else expected
    for series in (0, 1):
        assert_same(read_all(tilewise, "a.lsm", f"--series {series}"), expected[series])
    keys = "format", "series", "mpp", "time_step", "channel_names", "channel_colours"
    stated = ["lsm", 2, [0.2, 0.3, 1.5], 2.5, NAMES[:channels], HEX[:channels]]
    assert facts(tilewise, "a.lsm", *keys) == stated


def test_lsm_with_large_compressed_strips(tilewise):
    image = np.tile(random_image(2, (1, 2100), np.uint16), (1100, 1))
    write_lsm("a.lsm", image[None, None, None, None], "lzw")
    assert_same(read(tilewise, "a.lsm"), image)


def test_lsm_offsets_wrap_at_4_gib(tilewise):
    """The file is sparse. Its planes lie 1.5 GiB apart, in the order of their acquisition."""
    data = FIELDS[:, :2, :1, :1]
    write_lsm("a.lsm", np.zeros_like(data))
    with tifffile.TiffFile("a.lsm", is_lsm=False) as tiff:
        places = np.reshape([page.tags[273].valueoffset for page in tiff.pages], (2, 2, 2))
    for i, (time, position) in enumerate(np.ndindex(2, 2)):
        offset = (1 << 20) + i * (3 << 29)
        plane = data[position, time].tobytes()
        overwrite("a.lsm", offset, plane + bytes(48))
        thumbnail = offset + len(plane) + np.arange(3) * 16
        overwrite("a.lsm", places[position, time, 0], struct.pack("<I", offset % 2**32))
        overwrite("a.lsm", places[position, time, 1], thumbnail.astype("<u4").tobytes())
    assert_same(reference("a.lsm", "lsm"), data.squeeze())
    for series in (0, 1):
        assert_same(read_all(tilewise, "a.lsm", f"--series {series}"), data[series].squeeze())
    Path("a.lsm").unlink()


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"ScanType": 2}, "line or point scan"), ({"DimensionZ": 9}, "only 12 of the planes")],
)
def test_lsm_that_is_not_read(tilewise, fields, words):
    write_lsm("a.lsm", FIELDS[:1], **fields)
    assert words in tilewise.fails("info a.lsm")


def test_stk(tilewise):
    write_stk("z.stk", PLANES)
    assert_same(read(tilewise, "z.stk"), reference("z.stk", "stk"))
    assert facts(tilewise, "z.stk", "shape", "mpp") == [[4, 20, 30], [0.25, 0.5, 2]]
    write_stk("t.stk", PLANES, z_step=0)
    assert_same(read(tilewise, "t.stk", "--time 3"), PLANES[3])
    assert facts(tilewise, "t.stk", "time_points", "time_step") == [4, 0.5]
    write_stk("c.stk", PLANES, wavelengths=[405, 488, 561, 640])
    assert "MetaMorph STK" in tilewise.fails("info c.stk")
    assert_same(read(tilewise, "c.stk", "--axes cyx"), np.moveaxis(PLANES, 0, -1))


def write_fluoview(path, pages, *axes):
    header = np.zeros(1, tifffile.TIFF.MM_HEADER)
    for i, axis in enumerate([("X", 30, 0, 0.5, "um"), ("Y", 20, 0, 0.25, "um"), *axes]):
        header["Dimensions"][0, i] = axis
    tags = [(34361, "B", header.itemsize, header.tobytes()), (34362, "d", 8, [0] * 8)]
    write_pages(path, pages, tags)


def test_fluoview(tilewise):
    axes = [("Ch", 3, 0, 1, ""), ("Z", 4, 0, 2, "um"), ("Time", 3, 0, 250, "ms")]
    write_fluoview("a.tif", STACK, *axes)
    assert_same(read_all(tilewise, "a.tif"), np.moveaxis(reference("a.tif", "fluoview"), 2, -1))
    assert facts(tilewise, "a.tif", "mpp", "time_step") == [[0.5, 0.25, 2], 0.25]
    write_fluoview("a.tif", PLANES, ("XY", 4, 0, 1, ""))
    assert "FluoView" in tilewise.fails("info a.tif")


def write_scanimage(path, pages, **settings):
    lines = "\n".join(f"SI.{key.replace('_', '.')} = {value}" for key, value in settings.items())
    write_pages(path, pages, software=lines + "\nSI.hChannels.channelSave = [1;2;4]\n")


def test_scanimage(tilewise):
    write_scanimage("a.tif", STACK[0], hRoiManager_scanFramePeriod=0.125)
    assert_same(read_all(tilewise, "a.tif"), np.moveaxis(STACK[0], 1, -1))
    assert facts(tilewise, "a.tif", "time_points", "time_step") == [4, 0.125]
    stack = {"hStackManager_numSlices": 4, "hStackManager_framesPerSlice": 3}
    write_scanimage("a.tif", STACK.swapaxes(0, 1), hStackManager_stackZStepSize=-2, **stack)
    assert_same(read_all(tilewise, "a.tif"), np.moveaxis(STACK, 2, -1))
    assert tilewise("info a.tif")["mpp"][2] == 2
    for setting in ("hFastZ_enable", "hRoiManager_mroiEnable"):
        write_scanimage("a.tif", STACK, **stack, **{setting: "true"})
        assert "ScanImage" in tilewise.fails("info a.tif")


CENTIMETRES = {"resolution": (4e4, 4e4), "resolutionunit": 3}
SLIDES = {
    "svs": {"description": "Aperio Image Library|MPP = 0.25"},
    "motic": {"description": "Motic V1.0.0 64x64 RAW|AppMag = 40|MPP = 0.250000"},
    "mikroscan": {"description": "Mikroscan Image Structure\n64x64|MPP=0.25"},
    "huron": {"extratags": [(271, "s", 0, "Huron LE")], **CENTIMETRES},
    "avs": {"extratags": [(65000, "s", 0, "<Argos><ZRange>3</ZRange></Argos>")], **CENTIMETRES},
}


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("kind", SLIDES)
def test_motic_svs_and_its_relatives(tilewise, kind, depth):
    planes = random_image(3, (depth, 64, 96, 3))
    with tifffile.TiffWriter("a.svs") as tiff:
        for i, plane in enumerate([*planes, *planes[:, ::2, ::2]]):
            tiff.write(plane, tile=(16, 16), metadata=None, **SLIDES[kind])
            if i == 0 and kind != "avs":
                tiff.write(plane[::4, ::4], metadata=None)
    assert_same(read(tilewise, "a.svs"), reference("a.svs", kind))
    assert_same(read(tilewise, "a.svs", "--level 1"), planes[:, ::2, ::2].squeeze())
    series, mpp = facts(tilewise, "a.svs", "series", "mpp")
    assert (series, mpp[:2]) == (1, [0.25, 0.25])
    assert kind != "avs" or depth == 1 or mpp[2] == 1.5


def test_indica(tilewise):
    pages = "".join(
        f'<dimension ifd="{3 * level + c}" channel="{c}" level="{level}"/>'
        for level, c in np.ndindex(2, 3)
    )
    names = "".join(f'<channel name="{name}"/>' for name in NAMES[:3])
    xml = f"<indica><image><pixels>{pages}</pixels><channels>{names}</channels></image></indica>"
    with tifffile.TiffWriter("a.tif") as tiff:
        for plane in [*STACK[0, 0], *STACK[0, 0, :, ::2, ::2]]:
            tiff.write(plane, description=xml, software="IndicaLabsImageWriter v1", metadata=None)
    assert_same(read(tilewise, "a.tif"), np.moveaxis(reference("a.tif", "indica"), 0, -1))
    names, levels = facts(tilewise, "a.tif", "channel_names", "levels")
    assert (names, len(levels)) == (NAMES[:3], 2)


def test_qptiff_colours(tilewise):
    root = "PerkinElmer-QPI-ImageDescription"
    with tifffile.TiffWriter("a.qptiff") as tiff:
        for plane, (red, green, blue) in zip(PLANES, COLOURS, strict=True):
            body = f"<ImageType>FullResolution</ImageType><Color>{red},{green},{blue}</Color>"
            tiff.write(plane, description=f"<{root}>{body}</{root}>", metadata=None)
    assert facts(tilewise, "a.qptiff", "channel_colours") == [HEX]


def text_tag(code, text):
    return (code, "B", len(text), text.encode("latin-1"))


def nih_header():
    header = np.zeros(1, np.dtype(tifffile.TIFF.NIH_IMAGE_HEADER))
    header["XScale"], header["UnitsID"], header["PixelAspectRatio"] = 500, 1, 2
    return (43314, "B", header.itemsize, header.tobytes())


METASERIES = "".join(
    f'<prop id="spatial-calibration-{key}" type="string" value="{value}"/>\n'
    for key, value in {"state": "on", "x": 2, "y": 4, "units": "nm"}.items()
)
ZEISS = "0\r\nAP_PIXEL_SIZE\r\nPixel Size = 0.06 \xb5m\r\n"
FEI = "[Scan]\r\nPixelWidth=2e-009\r\nPixelHeight=4e-009\r\n"


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({"tags": [text_tag(34682, FEI)]}, [0.002, 0.004]),
        ({"tags": [text_tag(34118, ZEISS)]}, [2.048, 2.048]),
        (
            {"tags": [text_tag(34118, ZEISS + "AP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 2 nm")]},
            [0.002, 0.002],
        ),
        ({"tags": [nih_header()]}, [0.002, 0.004]),
        ({"software": "MetaSeries", "description": METASERIES}, [0.002, 0.004]),
    ],
)
def test_the_spacing_in_an_instruments_header(tilewise, options, mpp):
    write_pages("a.tif", PLANES[0], **options)
    assert facts(tilewise, "a.tif", "mpp") == [mpp]


def test_olympus_sis(tilewise):
    write_pages("a.tif", PLANES[0], [(33560, "B", 68, b"SIS0" + bytes(64))])
    general = append("a.tif", struct.pack("<10xhdd84x", -9, 2, 4))
    start = Path("a.tif").read_bytes().index(b"SIS0")
    overwrite("a.tif", start + 58, struct.pack("<HhhI", 1, 1, 1, general))
    with tifffile.TiffFile("a.tif") as tiff:
        assert tiff.sis_metadata["pixelsizey"] == pytest.approx(4e-9)
    assert facts(tilewise, "a.tif", "mpp") == [[0.002, 0.004]]


def test_md_gel(tilewise):
    scale = (33446, "2I", 1, (1, 4))
    write_pages("a.gel", PLANES[0], [(33445, "I", 1, 128), scale], photometric="miniswhite")
    assert facts(tilewise, "a.gel", "scales") == [[0.25]]
    assert np.array_equal(read(tilewise, "a.gel") * 0.25, reference("a.gel", "mdgel"))
    write_pages("a.gel", PLANES[0], [(33445, "I", 1, 2), scale])
    assert "MD Gel" in tilewise.fails("info a.gel")
    assert_same(read(tilewise, "a.gel", "--raw"), PLANES[0])


UNNAMED_PAGES = {
    "ScanImage": {"software": "SI.LINE_FORMAT_VERSION = 1"},
    "MetaSeries": {"software": "MetaSeries"},
    "Micro-Manager": {"tags": [(51123, "s", 0, "{}")]},
    "NIH Image": {"tags": [nih_header()]},
    "Olympus SIS": {"tags": [(33471, "s", 0, "[Dimension]")]},
    "Andor": {"tags": [(4864, "I", 1, 1)]},
    "Agilent": {"tags": [(37701, "I", 1, 1), (33445, "I", 1, 2)]},
    "TVIPS": {"tags": [(37706, "I", 1, 8)]},
    "Flex": {"tags": [(65200, "s", 0, "<Root/>")]},
    "Nikon Elements": {"tags": [(65332, "s", 0, "<variant/>")]},
    "Leica TCS": {"software": "TCSNTV"},
    "SimplePCI": {"description": "Created by Hamamatsu Inc."},
    "MIBI": {"software": "IonpathMIBIv1.0"},
}


@pytest.mark.parametrize("name", UNNAMED_PAGES)
def test_pages_of_unknown_meaning_need_axes(tilewise, name):
    write_pages("a.tif", PLANES, **UNNAMED_PAGES[name])
    line = tilewise.fails("info a.tif")
    assert name in line
    assert "--axes" in line
    assert_same(read(tilewise, "a.tif", "--axes tyx --time 2"), PLANES[2])
    write_pages("a.tif", PLANES[0], **UNNAMED_PAGES[name])
    assert_same(read(tilewise, "a.tif"), PLANES[0])


@pytest.mark.parametrize(("name", "magic"), [("MMStack", 54773648), ("NDTiff", 483729)])
def test_micro_manager_without_ome_xml(tilewise, name, magic):
    write_pages("a.tif", PLANES)
    content = Path("a.tif").read_bytes()
    first = append("a.tif", content[8 : 8 + 2 + 12 * content[8] + 4])
    overwrite("a.tif", 4, struct.pack("<II", first, magic))
    assert name in tilewise.fails("info a.tif")
    assert_same(read(tilewise, "a.tif", "--axes zyx"), PLANES)


@pytest.mark.parametrize(
    ("name", "path", "options"),
    [
        ("DNG", "a.tif", {"tags": [(50706, "B", 4, b"\1\4\0\0")]}),
        ("VSI", "a.vsi", {}),
        ("Imaris", "a.ims", {}),
        ("EER", "a.tif", {"tags": [(65001, 7, 10, b"<metadata>")], "bigtiff": True}),
        ("FLIMage", "a.tif", {"description": "FLIMimage parameters"}),
        ("SGI", "a.tif", {"volumetric": True}),
    ],
)
def test_dialects_that_are_refused(tilewise, name, path, options):
    write_pages(path, PLANES, **options)
    assert name in tilewise.fails("info", path)


def test_a_colour_filter_array(tilewise):
    write_tiff("a.tif", bytes(16), (4, 4), {258: 8, 262: 32803})
    assert "camera's raw" in tilewise.fails("info a.tif")


def test_a_raw_files_preview_is_not_taken_for_the_image(tilewise):
    with tifffile.TiffWriter("a.nef") as tiff:
        tiff.write(PLANES[0, ::2], subfiletype=1, subifds=1, extratags=[(271, "s", 0, "NIKON")])
        tiff.write(PLANES[0])
    assert "camera raw" in tilewise.fails("info a.nef")


@pytest.mark.parametrize("order", "<>")
def test_imagej_names_colours_and_calibration(tilewise, order):
    names = ["DAPI", "λ 𝛃", "红"]
    luts = [np.outer(colour, np.arange(256) / 255).astype(np.uint8) for colour in COLOURS[:3]]
    luts[2] = luts[2][:, ::-1]
    metadata = {"axes": "TZCYX", "Info": "x", "Labels": names * 12, "LUTs": luts}
    metadata |= {"cf": 0, "c0": -3.5, "c1": 0.25, "vunit": "HU"}
    tifffile.imwrite("a.tif", STACK, imagej=True, byteorder=order, metadata=metadata)
    keys = "channel_names", "channel_colours", "scales", "offsets", "units"
    stated = [names, [*HEX[:2], ""], [0.25] * 3, [-3.5] * 3, ["HU"] * 3]
    assert facts(tilewise, "a.tif", *keys) == stated

    metadata["Labels"] = [f"plane {i}" for i in range(36)]
    tifffile.imwrite("a.tif", STACK, imagej=True, metadata=metadata | {"cf": 1})
    assert "ImageJ's calibration" in tilewise.fails("info a.tif")
    assert not any(tilewise("info a.tif --raw")["channel_names"])


def test_imagej_with_another_order(tilewise):
    description = "ImageJ=1.54\nimages=12\nchannels=3\nslices=4\norder=zct\n"
    write_pages("a.tif", STACK[0].swapaxes(0, 1), description=description)
    assert_same(read(tilewise, "a.tif"), np.moveaxis(reference("a.tif", "imagej"), 0, -1))


@pytest.mark.parametrize(("stamps", "step"), [([5, 1505, 3010, 4505], 1.5), ([0, 1, 2, 9], None)])
def test_ome_time_step_from_the_planes(tilewise, stamps, step):
    metadata = {"axes": "TYX", "Plane": {"DeltaT": stamps, "DeltaTUnit": ["ms"] * 4}}
    write_pages("a.ome.tif", PLANES, metadata=metadata)
    assert facts(tilewise, "a.ome.tif", "time_step") == [step]


@pytest.mark.parametrize("axes", ["ZAYX", "THYX"])
def test_ome_modulo(tilewise, axes):
    write_pages("a.ome.tif", STACK[:, :, 0], metadata={"axes": axes})
    assert "Modulo" in tilewise.fails("info a.ome.tif")
    planes = read_all(tilewise, "a.ome.tif", "--axes", axes[0].lower() + "yx")
    assert_same(planes, STACK[:, :, 0].reshape(12, 20, 30))


def test_ome_modulo_along_channels_gives_channels(tilewise):
    write_pages("a.ome.tif", STACK[0], metadata={"axes": "CEYX"})
    assert_same(read(tilewise, "a.ome.tif"), np.moveaxis(STACK[0].reshape(12, 20, 30), 0, -1))


def test_an_ome_tiff_that_was_cut_short(tilewise):
    write_pages("a.ome.tif", STACK[:, :, 0], metadata={"axes": "TZYX"})
    with tifffile.TiffFile("a.ome.tif") as tiff:
        last = tiff.pages[5]
        end = last.offset + 2 + 12 * len(last.tags)
    overwrite("a.ome.tif", end, bytes(4))
    assert "6 of its planes" in tilewise.fails("transform a.ome.tif out.npy")
    assert_same(read(tilewise, "a.ome.tif", "--time 0"), PLANES)
    expected = STACK[:, :, 0].copy()
    expected.reshape(12, -1)[6:] = 0
    assert_same(read_all(tilewise, "a.ome.tif", "--skip-damaged"), expected)


def test_one_page_needs_no_ome_xml(tilewise):
    write_pages("a.ome.tif", PLANES[0], metadata={"axes": "YX"})
    tifffile.tiffcomment("a.ome.tif", tifffile.tiffcomment("a.ome.tif").replace('"30"', '"31"'))
    assert not tilewise("transform a.ome.tif out.npy")["warnings"]
    assert_same(np.load("out.npy"), PLANES[0])


def test_ome_companion(tilewise):
    head = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
    pixels = '<Pixels DimensionOrder="XYZCT" SizeX="30" SizeY="20" SizeZ="2" SizeT="2">'
    blocks = ""
    Path("set").mkdir()
    for i, plane in enumerate(PLANES):
        description = head + '<BinaryOnly MetadataFile="a.companion.ome"/></OME>'
        write_pages(f"set/{i}.ome.tif", plane, description=description)
        blocks += f'<TiffData FirstZ="{i % 2}" FirstT="{i // 2}" IFD="0">'
        blocks += f'<UUID FileName="{i}.ome.tif"/></TiffData>'
    companion = Path("set/a.companion.ome")
    companion.write_text(f"{head}<Image>{pixels}{blocks}</Pixels></Image></OME>")
    for path in (companion, "set/2.ome.tif"):
        assert_same(read_all(tilewise, path), PLANES.reshape(2, 2, 20, 30))
    assert "input" in tilewise.fails("transform", companion, "set/3.ome.tif --overwrite", status=2)
    companion.write_text(f"{head}<Image>{pixels}<BinData/></Pixels></Image></OME>")
    assert "names no TIFF" in tilewise.fails("info", companion)
