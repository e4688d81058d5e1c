"""What GDAL knows of a raster, with rasterio as the reference."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer
from rasterio.warp import transform as reproject
from reference import random_image
from shapely.geometry import shape

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

GRID = rasterio.Affine(10, 0, 500000, 0, -10, 4000000)
UTM = {"crs": "EPSG:32633", "transform": GRID}
PIXELS = random_image(1, (1, 48, 64))
WORLD_FILE = "0.2\n0\n0\n-0.2\n400000.1\n5799999.9\n"
CARRIERS = ["b.zarr", "b.h5", "b.nii", "b.png", "b.jpg", "b.ome.tif"]
LAEA = "+proj=laea +lat_0=40 +lon_0=10 +x_0=100 +ellps=GRS80 +units=us-ft"
MOVES = ["--crop 5,7,40,30", "--scale 0.5", "--flip x", "--rotate 90", "--rotate 30 --scale 1.5"]


def write(path, pixels=PIXELS, mask=None, overviews=(), **profile):
    count, height, width = pixels.shape
    size = {"count": count, "height": height, "width": width, "dtype": pixels.dtype}
    with rasterio.open(path, "w", **size, **profile) as file:
        file.write(pixels)
        if mask is not None:
            file.write_mask(mask)
        if overviews:
            file.build_overviews(overviews)


def points(side=4):
    """On a curved grid."""
    grid = [(y, x) for y in np.linspace(0, 48, side) for x in np.linspace(0, 64, side)]
    return [
        GroundControlPoint(y, x, 10 + x / 1e3 + y * y / 1e6, 50 - y / 1e3 + x * y / 1e6, x + y)
        for y, x in grid
    ]


def sensor(shares_denominator=False):
    noise = np.random.default_rng(2).normal(0, 0.003, (4, 20))
    noise[0, 2], noise[1, 1], noise[2:, 0] = -1, 1, 1
    return RPC(
        **{"height_off": 100, "height_scale": 500, "lat_off": 50, "lat_scale": 0.01},
        **{"long_off": 10, "long_scale": 0.02, "line_off": 24, "line_scale": 24},
        **{"samp_off": 32, "samp_scale": 32},
        line_num_coeff=list(noise[0]),
        samp_num_coeff=list(noise[1]),
        line_den_coeff=list(noise[2]),
        samp_den_coeff=list(noise[2 if shares_denominator else 3]),
    )


def position(path):
    with rasterio.open(path) as file:
        gcps, crs = file.gcps
        table = np.array([(p.col, p.row, p.x, p.y, p.z) for p in gcps])
        return np.array(file.transform), crs or file.crs, table


def assert_placed_alike(path, reference):
    (grid, crs, gcps), (wanted_grid, wanted_crs, wanted_gcps) = position(path), position(reference)
    np.testing.assert_allclose(grid, wanted_grid, rtol=1e-14, atol=1e-9)
    np.testing.assert_allclose(gcps, wanted_gcps, rtol=1e-14, atol=1e-9)
    assert crs == wanted_crs


def way_back(tilewise, flags):
    """From the pixels that these flags make to those of their input, counted from corners."""
    write("plain.tif", **UTM)
    tilewise("transform plain.tif moved.tif", flags)
    with rasterio.open("moved.tif") as file:
        return ~GRID @ file.transform


def loads_proj(tilewise, *args):
    done = tilewise.run(*args, env={"LD_DEBUG": "files"})
    assert done.returncode == 0
    return "libproj" in done.stderr


@pytest.mark.parametrize(
    ("name", "sidecar"),
    [("a.tif", end) for end in ("tfw", "TFW", "tifw", "wld")]
    + [("a.png", "pgw"), ("a.png", "wld"), ("a.jpg", "jgw"), ("a.jpeg", "JPEGW")],
)
def test_world_file(tilewise, name, sidecar):
    Image.fromarray(PIXELS[0]).save(name, dpi=(635, 635))
    Path("a.wld").write_text("1\n0\n0\n-1\n5\n5\n")
    Path(f"a.{sidecar}").write_text(WORLD_FILE.replace("\n0\n0\n", "\r\n0,01\r\n\r\n0.02\r\n"))
    Path("a.prj").write_text(CRS.from_epsg(32633).to_wkt())  # GDAL does not read it.
    tilewise(f"transform {name} b.tif")
    assert position(name)[0][2] > 1e5
    assert_placed_alike("b.tif", name)
    assert tilewise("info", name)["mpp"] is None


def test_a_given_spacing_stands(tilewise):
    Image.fromarray(PIXELS[0]).save("a.tif")
    tilewise("transform a.tif later.png --source-mpp 0.2m")
    for name in ("a.tfw", "later.pgw"):
        Path(name).write_text(WORLD_FILE)
    assert tilewise("info later.png")["mpp"] == pytest.approx([2e5, 2e5])
    write("utm.tif", **UTM)
    for source in ("a.tif", "utm.tif"):
        for name in ["b.tif", *CARRIERS]:
            tilewise(f"transform {source} {name} --source-mpp 3m")
            assert tilewise("info", name)["mpp"] == pytest.approx([3e6, 3e6]), name
    # GDAL keeps our record where it changes the position.
    tilewise("transform utm.tif b.tif")
    with rasterio.open("b.tif", "r+") as file:
        file.transform = GRID @ GRID.scale(2)
    assert tilewise("info b.tif")["mpp"] == [2e7, 2e7]
    with rasterio.open("b.tif", "r+") as file:
        file.crs = "EPSG:4326"
    assert tilewise("info b.tif")["mpp"] is None


AUX_GRID = "<GeoTransform>1, 2, 0.5, 3, 0.25, -2</GeoTransform>"
AUX_POINTS = '<GCPList Projection="EPSG:4326">{}</GCPList>'.format(
    "".join(f'<GCP Pixel="{p.col}" Line="{p.row}" X="{p.x}" Y="{p.y}"/>' for p in points(2))
)
AUX_ESRI = f"""<Metadata domain="xml:ESRI" format="xml"><GeodataXform>
<PolynomialOrder>1</PolynomialOrder>
<SpatialReference><WKT>{CRS.from_epsg(32632).to_wkt(version="WKT1_ESRI")}</WKT></SpatialReference>
<CoeffX><Double>7</Double><Double>2</Double><Double>0.5</Double></CoeffX>
<CoeffY><Double>9</Double><Double>0.25</Double><Double>3</Double></CoeffY>
</GeodataXform></Metadata>"""
TABLE = """!table
Definition Table
  File "a.tif"
  Type "RASTER"
  (400000,1300000) (0,0) Label "Pt 1",
  (400640,1300000) (64,0) Label "Pt 2",
  (400000,1299520) (0,48) Label "Pt 3"
  CoordSys Earth Projection 8, 104, "m", 15, 0, 0.9996, 500000, 0
"""


@pytest.mark.parametrize(
    "inside", [{}, UTM, {"crs": "EPSG:32633"}, {"gcps": points(), "crs": "EPSG:4326"}]
)
@pytest.mark.parametrize(
    "aux",
    ["", AUX_GRID, AUX_POINTS, AUX_ESRI, "<SRS>EPSG:25832</SRS>", "<broken"],
    ids=["none", "transform", "gcps", "esri", "crs", "broken"],
)
def test_priority(tilewise, inside, aux):
    write("a.tif", **inside)
    Path("a.tfw").write_text(WORLD_FILE)
    if aux:
        Path("a.tif.aux.xml").write_text(f"<PAMDataset>{aux}</PAMDataset>")
    tilewise("transform a.tif b.tif")
    if aux == AUX_POINTS:  # gdalinfo and gdalwarp drop the transform that rasterio still shows.
        np.testing.assert_array_equal(position("b.tif")[2], position("a.tif")[2])
        assert position("b.tif")[1] == "EPSG:4326"
    else:
        assert_placed_alike("b.tif", "a.tif")


@pytest.mark.parametrize(("name", "up"), [("a.tif", 1), ("a.png", -1), ("a.png", 1)])
def test_control_points_of_arcgis(tilewise, name, up):
    Image.fromarray(PIXELS[0]).save(name, dpi=(10, 20))
    lists = {"Source": [1, up, 5, up, 1, 2 * up], "Target": [0, 0, 40, 0, 0, 10]}
    pairs = "".join(
        f"<{side}GCPs>{''.join(f'<Double>{v}</Double>' for v in values)}</{side}GCPs>"
        for side, values in lists.items()
    )
    xml = AUX_ESRI.split("<CoeffX>")[0] + pairs + "</GeodataXform></Metadata>"
    Path(f"{name}.aux.xml").write_text(f"<PAMDataset>{xml}</PAMDataset>")
    tilewise("transform", name, "b.tif")
    assert len(position(name)[2]) == 3
    np.testing.assert_allclose(position("b.tif")[2], position(name)[2], atol=1e-9)
    assert position("b.tif")[1] == "EPSG:32632"


def test_mapinfo_table(tilewise):
    write("a.tif")
    Path("a.tab").write_text(TABLE)
    Path("a.tfw").write_text(WORLD_FILE)
    tilewise("transform a.tif b.tif")
    np.testing.assert_allclose(position("b.tif")[0], position("a.tif")[0], atol=1e-6)
    assert tilewise("info a.tif")["crs"] == "EPSG:32633"


@pytest.mark.parametrize("kind", ["Area", "Point"])
@pytest.mark.parametrize("flags", MOVES)
def test_gcps_follow_steps(tilewise, flags, kind):
    write("a.tif", gcps=points(), crs="EPSG:4326")
    with rasterio.open("a.tif", "r+") as file:
        file.update_tags(AREA_OR_POINT=kind)
    _, crs, wanted = position("a.tif")
    wanted[:, :2] = np.transpose(~way_back(tilewise, flags) @ wanted[:, :2].T)
    for name in ("b.tif", "b.png"):
        tilewise("transform a.tif", name, flags)
        assert position(name)[1] == crs
        np.testing.assert_allclose(position(name)[2], wanted, atol=1e-6)


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize(
    "profile",
    [UTM, UTM | {"crs": LAEA}, {"gcps": points(), "crs": "EPSG:4326"}, {"rpcs": sensor()}],
)
def test_round_trip(tilewise, carrier, profile):
    write("a.tif", **profile)
    tilewise("transform a.tif", carrier)
    for _ in ("with the sidecar", "from the record alone"):
        tilewise("transform", carrier, "c.tif")
        assert_placed_alike("c.tif", "a.tif")
        with rasterio.open("a.tif") as before, rasterio.open("c.tif") as after:
            assert before.rpcs == after.rpcs
        Path(f"{carrier}.aux.xml").unlink(missing_ok=True)


def test_a_record_without_a_unit(tilewise):
    keys = [1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633]
    affine = [[1, 0, 0, 0], [0, -10, 0, 3999995], [0, 0, 10, 500005]]
    world = {"kind": "map", "affine": affine, "geo_keys": keys}
    with h5py.File("a.h5", "w") as file:
        record = {"tilewise": 1, "spacing": [0, 3e6, 3e6], "world": world}
        file.create_dataset("data", data=PIXELS[0]).attrs["tilewise"] = json.dumps(record)
    write("a.tif", **UTM)
    tilewise("transform a.h5 b.tif")
    assert_placed_alike("b.tif", "a.tif")
    assert tilewise("info b.tif")["mpp"] == [3e6, 3e6]


def test_more_points_than_a_jpeg_holds(tilewise):
    write("a.tif", gcps=points(60), crs="EPSG:4326")
    tilewise("transform a.tif b.jpg")
    assert tilewise("info b.jpg")["gcps"] == len(position("b.jpg")[2]) == 3600
    os.remove("b.jpg.aux.xml")
    assert 100 < tilewise("info b.jpg")["gcps"] < 3600


@pytest.mark.parametrize("shares_denominator", [False, True])
@pytest.mark.parametrize("flags", MOVES)
def test_rpcs_follow_steps(tilewise, flags, shares_denominator):
    write("a.tif", rpcs=sensor(shares_denominator))
    back = way_back(tilewise, flags)

    def pixels_of(model, x, y, z):
        with RPCTransformer(model) as transformer:
            return np.array(transformer.rowcol(x, y, z, op=float))[::-1]

    for name in ("b.tif", "b.png"):
        tilewise("transform a.tif", name, flags)
        with rasterio.open(name) as file:
            model = file.rpcs
        assert (model is None) == (flags == MOVES[-1] and not shares_denominator)
        if model is None:
            _, crs, table = position(name)
            pixels, places = table.T[:2], table.T[2:]
            assert crs == "EPSG:4326"
        else:
            places = [[10.01, 9.99], [50.002, 49.995], [0, 400]]
            pixels = pixels_of(model, *places)
        wanted = pixels_of(sensor(shares_denominator), *places)
        np.testing.assert_allclose(back @ pixels, wanted, atol=1e-4)


@pytest.mark.parametrize("option", ["RPB", "RPCTXT"])
def test_rpc_sidecars(tilewise, option):
    write("a.tif", rpcs=sensor(), profile="BASELINE", **{"RPB": "NO", option: "YES"})
    Path("a.tif.aux.xml").unlink(missing_ok=True)
    tilewise("transform a.tif b.tif")
    with rasterio.open("a.tif") as before, rasterio.open("b.tif") as after:
        for key, value in sensor().to_dict().items():
            if value is not None:
                assert getattr(after.rpcs, key) == pytest.approx(getattr(before.rpcs, key))


@pytest.mark.parametrize(
    ("crs", "version", "name", "unit", "metres", "needs_proj"),
    [
        ("EPSG:32733", "1.1", "WGS 84 / UTM zone 33S", "meter", 1, False),
        ("EPSG:3857", "1.1", "WGS 84 / Pseudo-Mercator", "meter", 1, False),
        ("EPSG:4326", "1.1", "WGS 84", "degree", None, False),
        (
            "EPSG:2263",
            "1.0",
            "NAD83 / New York Long Island (ftUS)",
            "US survey foot",
            0.3048006,
            False,
        ),
        ("EPSG:2222", "1.1", "NAD83 / Arizona East (ft)", "foot", 0.3048, True),
        ("EPSG:27700", "1.1", "OSGB36 / British National Grid", "meter", 1, True),
        ("EPSG:4269", "1.1", "NAD83", "degree", None, True),
    ],
)
def test_coded_systems(tilewise, crs, version, name, unit, metres, needs_proj):
    write("a.tif", crs=crs, transform=GRID, geotiff_version=version)
    write("a.png", crs=crs, transform=GRID)
    Image.fromarray(PIXELS[0]).save("esri.png")
    wkt = CRS.from_user_input(crs).to_wkt(version="WKT1_ESRI")
    Path("esri.png.aux.xml").write_text(f"<PAMDataset><SRS>{wkt}</SRS>{AUX_GRID}</PAMDataset>")
    for path in ("esri.png", "a.png", "a.tif"):
        facts = tilewise("info", path)
        assert (facts["crs"], facts["crs_name"], facts["unit"]) == (crs, name, unit)
        tilewise("transform", path, "b.tif")
        assert position("b.tif")[1] == crs
    assert facts["mpp"] == (metres and pytest.approx([metres * 1e7] * 2))
    assert f"{crs} ({name})" in tilewise.run("info a.tif").stdout
    assert loads_proj(tilewise, "transform a.tif b.png") == needs_proj
    assert position("b.png")[1] == crs


@pytest.mark.parametrize(
    "crs",
    [
        LAEA,
        "ESRI:54009",
        "ESRI:102003",
        "+proj=utm +zone=52 +ellps=WGS84",
        "+proj=tmerc +lon_0=9 +k=0.99 +x_0=35e5 +ellps=bessel +towgs84=598,73,418,0.2,0.1,-2.4,6.7",
        "+proj=lcc +lat_0=39 +lon_0=-96 +lat_1=33 +lat_2=45 +y_0=70 +datum=NAD83",
        "+proj=stere +lat_0=-90 +lat_ts=-70 +lon_0=12 +datum=WGS84",
        "+proj=merc +lat_ts=20 +lon_0=5 +datum=WGS84",
        "+proj=sinu +R=6371007.181",
        "+proj=omerc +lat_0=4 +lonc=115 +alpha=53 +gamma=52 +k=0.9998 +x_0=9 +datum=WGS84",
    ],
)
def test_systems_without_a_code(tilewise, crs):
    write("a.tif", crs=crs, transform=GRID)
    write("a.png", crs=crs, transform=GRID)
    assert tilewise("info a.tif")["crs"] == tilewise("info a.png")["crs"] is not None
    wanted = reproject(position("a.tif")[1], "EPSG:4326", [5e5], [4e6])
    for source, name in (("a.tif", "b.png"), ("a.png", "b.tif")):
        tilewise("transform", source, name)
        found = reproject(position(name)[1], "EPSG:4326", [5e5], [4e6])
        np.testing.assert_allclose(found, wanted, atol=1e-8)


def test_proj_within_the_budget(tilewise):
    write("a.tif", crs=LAEA, transform=GRID)
    least = tilewise.least_mib("transform a.tif b.png")
    tilewise(f"transform a.tif b.png --memory {least}M", env={"PROJ_DATA": "/nowhere"})


@pytest.mark.parametrize(
    "profile",
    [
        UTM,
        UTM | {"crs": LAEA},
        {"transform": rasterio.Affine(2, 0, 7, 0, 2, 9)},
        {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-7, 0, 10, 0, -1e-7, 50)},
        {"crs": "EPSG:4326", "gcps": points(2)},
        {"crs": "EPSG:4326", "gcps": points()},
        {"rpcs": sensor()},
    ],
)
@pytest.mark.parametrize("flags", ["", "--flip x --crop 2,2,60,40"])
def test_outlines(tilewise, profile, flags):
    labels = np.zeros_like(PIXELS)
    labels[0, 10:20, 34:44] = 1
    labels[0, 12:14, 36:38] = 0
    write("a.tif", labels, **profile)
    tilewise("transform a.tif b.tif --labels --outlines b.geojson", flags)
    (feature,) = json.loads(Path("b.geojson").read_text())["features"]
    polygon = shape(feature["geometry"])
    assert polygon.is_valid
    assert polygon.exterior.is_ccw
    assert not polygon.interiors[0].is_ccw

    rows, columns = [10, 10, 20, 20], [34, 44, 34, 44]
    if "transform" in profile:
        corners = profile["transform"] @ np.array([columns, rows])
    else:
        exact = {"RPC_PIXEL_ERROR_THRESHOLD": 1e-5}
        gcps = profile.get("gcps")
        with GCPTransformer(gcps) if gcps else RPCTransformer(sensor(), **exact) as transformer:
            corners = transformer.xy(rows, columns, offset="ul")
    for corner in np.transpose(corners):
        misses = np.linalg.norm(np.array(polygon.exterior.coords) - corner, axis=1)
        assert misses.min() < polygon.length * 1e-5

    ogrinfo = Path(sys.executable).with_name("ogrinfo")
    environment = os.environ | {"PROJ_DATA": str(Path(sys.prefix, "share", "proj"))}
    report = json.loads(subprocess.check_output([ogrinfo, "-json", "b.geojson"], env=environment))
    found = CRS.from_wkt(report["layers"][0]["geometryFields"][0]["coordinateSystem"]["wkt"])
    wanted = "EPSG:4326" if "rpcs" in profile else position("a.tif")[1]
    assert found == wanted if wanted else not found.is_geographic


@pytest.mark.parametrize("name", ["b.png", "b.jpg", "b.tif"])
def test_stale_sidecars(tilewise, name):
    write("map.tif", **UTM)
    write("plain.tif")
    tilewise("transform map.tif", name)
    assert_placed_alike(name, "map.tif")
    Path(f"{name}.aux.xml").write_text(f"<PAMDataset>{AUX_GRID}</PAMDataset>")
    tilewise("transform map.tif", name)
    assert_placed_alike(name, "map.tif")
    Path(name + "w").write_text(WORLD_FILE)
    tilewise("transform plain.tif", name)
    assert_placed_alike(name, "plain.tif")
    Path("b.wld").write_text(WORLD_FILE)  # Another raster may need it.
    assert "b.wld" in tilewise.fails("transform plain.tif", name, "--overwrite", status=2)


@pytest.mark.parametrize("profile", [UTM, {}])
def test_bands(tilewise, profile):
    write("a.tif", np.full((4, 32, 32), 3000, np.uint16), **profile)
    said = {
        "scales": (1e-4, 1, 2, 1),
        "offsets": (-0.1, 0, 0, 5),
        "descriptions": ("B02", "a & <b>", "é", "NIR"),
        "units": ("W/m²", "m", "K", "K"),
        "colorinterp": (ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.nir),
    }
    with rasterio.open("a.tif", "r+") as file:
        for key, value in said.items():
            setattr(file, key, value)
    assert tilewise("info a.tif")["channel_names"] == list(said["descriptions"])
    tilewise("transform a.tif b.tif --crop 0,0,16,16")
    tilewise("transform a.tif c.tif --channels 2,0")
    with rasterio.open("b.tif") as crop, rasterio.open("c.tif") as fewer:
        for key, value in said.items():
            assert getattr(crop, key) == value
            assert getattr(fewer, key) == (value[2], value[0])


def test_bands_in_aux_xml(tilewise):
    write("a.tif", nodata=9, **UTM)
    with rasterio.open("a.tif", "r+") as file:
        file.scales, file.offsets, file.descriptions = (2,), (3,), ("height",)
    rasterio.shutil.copy("a.tif", "a.jpg", driver="JPEG")
    for name in ("b.tif", "b.jpg", "b.png"):
        tilewise("transform a.jpg", name)
        with rasterio.open(name) as file:
            assert (file.scales[0], file.offsets[0], file.descriptions[0]) == (2, 3, "height")
            assert file.nodata == 9


def test_a_fourth_band_is_not_alpha(tilewise):
    pixels = np.full((4, 32, 32), 100, np.uint8)
    write("a.tif", pixels, photometric="RGB", alpha="UNSPECIFIED", **UTM)
    tilewise("transform a.tif b.tif --step brightness:2")
    with rasterio.open("b.tif") as file:
        assert [each.name for each in file.colorinterp] == ["red", "green", "blue", "undefined"]
        assert (file.read() == 200).all()


def test_no_data_of_32_bits(tilewise):
    pixels = np.where(PIXELS > 99, np.uint32(2**32 - 1), PIXELS)
    write("a.tif", pixels, nodata=2**32 - 1, **UTM)
    tilewise("transform a.tif b.tif")
    with rasterio.open("b.tif") as file:
        assert file.nodata == 2**32 - 1
        np.testing.assert_array_equal(file.read(), pixels)


def blocks(height, width):
    return np.kron(random_image(3, (height // 20, width // 20)) > 80, np.ones((20, 20), bool))


@pytest.mark.parametrize("internal", [True, False])
@pytest.mark.parametrize(
    ("count", "dtype", "layout"),
    [
        (3, np.uint8, {"tiled": True, "compress": "deflate"}),
        (1, np.float32, {}),
        (2, np.int16, {"compress": "lzw", "interleave": "band"}),
    ],
)
def test_masks(tilewise, internal, count, dtype, layout):
    pixels, mask = random_image(4, (count, 300, 540)).astype(dtype), blocks(300, 540)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        write("a.tif", pixels, mask, overviews=[2], **layout, **UTM)
    facts = tilewise("info a.tif")
    assert facts["mask"]
    assert len(facts["levels"]) == 2
    assert facts["shape"] == [300, 540, count][: 2 + (count > 1)]
    for name in ("a.zarr", "a.ome.tif"):
        tilewise("transform a.tif", name)
    for source in ("a.tif", "a.zarr", "a.ome.tif"):
        tilewise("transform", source, "b.tif --crop 20,40,520,260")
        with rasterio.open("b.tif") as file, rasterio.open("b.tif", overview_level=0) as half:
            assert file.mask_flag_enums == ([MaskFlags.per_dataset],) * count
            np.testing.assert_array_equal(file.read(), pixels[:, 40:, 20:])
            np.testing.assert_array_equal(file.dataset_mask() > 0, mask[40:, 20:])
            np.testing.assert_array_equal(half.dataset_mask() > 0, mask[40::2, 20::2])
    tilewise("transform a.tif b.tif --channels 0 --scale 0.5")
    with rasterio.open("b.tif") as file:
        np.testing.assert_array_equal(file.dataset_mask() > 0, mask[::2, ::2])
    tilewise("transform a.tif b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), np.moveaxis(pixels, 0, -1).squeeze())


def test_a_mask_beside_a_png_goes_with_jpeg_tiles(tilewise):
    mask = blocks(300, 540)
    write("a.png", np.full((3, 300, 540), 90, np.uint8), mask)
    tilewise("transform a.png b.tif --compression jpeg")
    with rasterio.open("b.tif") as file:
        assert file.count == 3
        np.testing.assert_array_equal(file.dataset_mask() > 0, mask)
    with tifffile.TiffFile("b.tif") as file:
        assert [page.bitspersample for page in file.pages] == [8, 8, 8, 1, 1, 1]


@pytest.mark.parametrize("size", [(301, 541), (40, 3)])
def test_the_mask_within_a_jpeg(tilewise, size):
    mask = np.random.default_rng(6).random(size) < 0.9
    write("a.tif", random_image(6, (3, *size)), mask)
    rasterio.shutil.copy("a.tif", "a.jpg", driver="JPEG", quality=99)
    tilewise("transform a.jpg b.tif")
    with rasterio.open("b.tif") as file:
        np.testing.assert_array_equal(file.dataset_mask() > 0, mask)


def test_a_mask_that_does_not_fit_is_an_error(tilewise):
    write("small.png", PIXELS[:, :20], np.ones((20, 64), bool))
    write("a.png")
    Path("small.png.msk").rename("a.png.msk")
    assert "--raw" in tilewise.fails("transform a.png b.npy")
    tilewise("transform a.png b.npy --raw")
    np.testing.assert_array_equal(np.load("b.npy"), PIXELS[0])


def test_damaged_sidecars(tilewise):
    write("a.png", gcps=points(3), rpcs=sensor(), crs=LAEA, nodata=1)
    sound = {"a.png.aux.xml": Path("a.png.aux.xml").read_bytes(), "a.pgw": WORLD_FILE.encode()}
    random = np.random.default_rng(5)
    for name, content in sound.items():
        for _ in range(10):
            start = random.integers(len(content))
            word = random.choice([b"", b"nan", b"1e308", b"0", b"-", b"\xff"])
            Path(name).write_bytes(content[:start] + word + content[start + 3 :])
            done = tilewise.run("transform a.png b.tif --labels --outlines b.json --overwrite")
            assert done.returncode in (0, 1)
            assert "internal" not in done.stderr
        os.remove(name)


def test_public_maps(tilewise, data):
    for path in sorted((data / "maps").glob("*.tif")):
        tilewise("transform", path, "b.tif")
        assert_placed_alike("b.tif", path)
        with rasterio.open(path) as before, rasterio.open("b.tif") as after:
            for key in ("scales", "offsets", "descriptions", "nodata", "mask_flag_enums"):
                assert getattr(after, key) == getattr(before, key)
            np.testing.assert_array_equal(after.read(), before.read())
            np.testing.assert_array_equal(after.read_masks(), before.read_masks())
