"""A result lies where its input does, in the readers that its users have."""

import json
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import rasterio
import shapely
import SimpleITK
import tifffile
import zarr
from networks import Net
from scipy import ndimage
from scipy.spatial.transform import Rotation


def mean_filter(net, x, kernel, stride=1, pad=0):
    weights = np.full((1, 1, *[kernel] * net.rank), kernel**-net.rank)
    return net("Conv", x, weights, strides=[stride] * net.rank, pads=[pad] * 2 * net.rank)


def decoded(net, skip, halvings):
    """As a trained U-Net: its deep branch is resized to the skip, whose position it has learnt."""
    deep = skip
    for _ in range(halvings):
        deep = mean_filter(net, deep, 3, 2, 1)
    deep = net("Resize", deep, "", "", net("Shape", skip), mode="linear")
    both = net("Concat", deep, skip, axis=1)
    return net("Conv", both, np.reshape([0.0, 1.0], (1, 2, *[1] * net.rank)))


def save_random_network(rng, rank):
    """Each layer keeps a spot's centre. The first makes the stride, and the others any order."""
    net = Net(1, rank=rank)
    two = [2] * rank
    x = [
        lambda x: net("Identity", x),
        lambda x: mean_filter(net, x, 4, 2, 1),
        lambda x: net("AveragePool", x, kernel_shape=two, strides=two),
    ][rng.integers(3)]("x")
    layers = [
        lambda x: mean_filter(net, x, 3),
        lambda x: mean_filter(net, x, 3, pad=1),
        lambda x: decoded(net, x, rng.integers(2, 5)),
        lambda x: net(
            "ConvTranspose", mean_filter(net, x, 2, 2), np.ones((1, 1, *two)), strides=two
        ),
    ]
    for number in rng.permutation(len(layers))[: rng.integers(2, 4)]:
        x = layers[number](x)
    net.save()


def centre_of(pixels):
    """As x, y and perhaps z."""
    return np.array(ndimage.center_of_mass(pixels)[::-1])


def through(affine, point):
    return affine[:-1, :-1] @ point + affine[:-1, -1]


class Map:
    rank, name, turns, orders = 2, ".tif", True, [""]

    def write(self, rng, path, pixels):
        place = rasterio.Affine(10, 0, 500_000, 0, -rng.choice([10, 15]), 4_000_000)
        options = {"count": 1, "dtype": "float32", "crs": "EPSG:32633", "transform": place}
        with rasterio.open(path, "w", "GTiff", *pixels.shape[::-1], **options) as file:
            file.write(pixels, 1)

    def readings(self, path):
        with rasterio.open(path) as file:
            centres = file.transform @ rasterio.Affine.translation(0.5, 0.5)
            yield file.read(1), np.reshape(centres, (3, 3))

    def outline_to_world(self, point, _affine):
        return point


class Scan:
    rank, name, turns, orders = 3, ".nii.gz", True, ["", "--axes xyz", "--axes yzx"]

    def write(self, rng, path, pixels):
        affine = np.eye(4)
        affine[:3, :3] = Rotation.random(rng=rng).as_matrix() * [-0.8, 0.8, 1.2]
        affine[:3, 3] = rng.uniform(-90, 90, 3)
        nibabel.Nifti1Image(pixels.T, affine).to_filename(path)

    def readings(self, path):
        image = nibabel.load(path)
        yield image.get_fdata().T, image.affine
        image = SimpleITK.ReadImage(path)
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
        affine[:3, 3] = image.GetOrigin()
        yield SimpleITK.GetArrayFromImage(image), affine


class Micrograph:
    rank, name, turns, orders = 2, ".ome.tif", False, [""]

    def write(self, rng, path, pixels):
        place = {f"Position{axis}": [rng.uniform(100, 900)] for axis in "XY"}
        place |= {f"Position{axis}Unit": ["µm"] for axis in "XY"}
        sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
        tifffile.imwrite(path, pixels, metadata={"axes": "YX", "Plane": place, **sizes})

    def readings(self, path):
        with tifffile.TiffFile(path) as file:
            described = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            affine = np.diag([described["PhysicalSizeX"], described["PhysicalSizeY"], 1.0])
            affine[:2, 2] = [described["Plane"][f"Position{axis}"] for axis in "XY"]
            yield file.asarray(), affine

    def outline_to_world(self, point, affine):
        return through(affine, point - 0.5)


def random_flags(rng, kind):
    flags = [rng.choice(kind.orders), rng.choice(["", "--scale 0.8", "--scale 1.3"])]
    flags.append(rng.choice(["", "--step pad:3:after=6", "--step shift:2.4"]))
    if kind.turns:
        flags.append(rng.choice(["", "--flip x", f"--rotate {rng.uniform(-180, 180):.1f}"]))
        flags.append(rng.choice(["", "--step rotate:20:axis=x"]) if kind.rank == 3 else "")
    if rng.random() < 0.4:
        flags.append(f"--window {rng.choice([28, 32, 36])} --overlap 0.55 --blend gaussian")
    return " ".join(flags)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("kind", [Map(), Scan(), Micrograph()], ids=lambda kind: kind.name)
def test_a_spot_keeps_its_place(tilewise, kind, seed):
    rng = np.random.default_rng([seed, len(kind.name)])
    shape = rng.integers(*((90, 160) if kind.rank == 2 else (45, 60)), kind.rank)
    spot = shape * rng.uniform(*((0.3, 0.7) if kind.rank == 2 else (0.45, 0.55)), kind.rank)
    distances = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - spot, axis=-1)
    source, result = "in" + kind.name, "out" + kind.name
    kind.write(rng, source, np.exp(-((distances / (9 - kind.rank * 1.5)) ** 2)).astype("f4"))
    save_random_network(rng, kind.rank)
    flags = random_flags(rng, kind)
    tilewise("infer net.onnx", source, result, flags)

    for (given, to_world), (found, from_result) in zip(
        kind.readings(source), kind.readings(result), strict=True
    ):
        place = through(to_world, centre_of(given))
        to_result = np.linalg.inv(from_result)
        assert np.abs(through(to_result, place) - centre_of(found)).max() < 0.5, flags
    if kind.rank == 3:
        return
    tilewise("infer net.onnx", source, "mask.zarr --threshold 0.1 --outlines o.geojson", flags)
    (feature,) = json.loads(Path("o.geojson").read_text())["features"]
    middle = np.array(shapely.geometry.shape(feature["geometry"]).centroid.coords[0])
    outlined = kind.outline_to_world(middle, to_world)
    assert np.abs(through(to_result, outlined) - through(to_result, place)).max() < 0.5, flags


def test_a_decoder_gives_the_grid_of_its_input(tilewise):
    net = Net(1)
    decoded(net, "x", 5)
    net.save()
    Map().write(np.random.default_rng(0), "in.tif", np.ones((203, 277), np.float32))
    tilewise("infer net.onnx in.tif out.tif")
    with rasterio.open("in.tif") as source, rasterio.open("out.tif") as result:
        assert (result.transform, result.shape) == (source.transform, source.shape)


@pytest.mark.parametrize("kernel", [3, 4, 5, 7])
@pytest.mark.parametrize("skips", [False, True])
def test_padding_in_a_node_of_its_own_counts_as_the_layers(tilewise, kernel, skips):
    """As EfficientNet and Keras spell it. With a skip, the deep branch may even lie elsewhere."""
    net, pad, x = Net(1), (kernel - 1) // 2, "x"
    for _ in range(2):
        before = pad + skips
        x = net("Pad", x, [0, 0, before, before, 0, 0, pad - skips, pad - skips])
        x = mean_filter(net, x, kernel, 2)
    for side in (32, 64):
        x = net("ConvTranspose", x, np.ones((1, 1, kernel, kernel)), strides=[2, 2])
        x = net("Slice", x, [pad, pad], [pad + side, pad + side], [2, 3])
    net("Add", x, "x" if skips else x)
    net.save()
    Map().write(np.random.default_rng(0), "in.tif", np.ones((64, 64), np.float32))
    tilewise("infer net.onnx in.tif out.tif")
    with rasterio.open("in.tif") as source, rasterio.open("out.tif") as result:
        assert (result.transform, result.shape) == (source.transform, source.shape)


def test_a_heat_map_lies_on_its_grid_and_overhangs_into_the_background(tilewise):
    net = Net(1)
    net("Flatten", net("GlobalAveragePool", "x"))
    net.save()
    ramp = np.tile(np.arange(50, dtype=np.uint8), (20, 1))
    np.save("in.npy", ramp)
    tilewise("infer net.onnx in.npy out.h5 --window 20 --source-mpp 1 --fill 200 --mean 100")
    with h5py.File("out.h5") as file:
        means = file["data"][0, :, 0]
        row = json.loads(file["data"].attrs["tilewise"])["world"]["affine"][2]
    np.testing.assert_allclose(means + 100, [9.5, 29.5, (44.5 + 200) / 2], rtol=1e-5)
    assert row == [0, 0, 20, 9.5]


def test_outlines_count_from_the_bounds_of_a_slide(tilewise):
    pixels = np.zeros((512, 512, 3), np.uint8)
    pixels[100:200, 150:200] = 200
    description = (
        '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        '<collection sizeX="1024000" sizeY="1024000"><barcode>AA==</barcode><image>'
        '<device model="m" version="1"/>'
        '<pixels sizeX="512" sizeY="512">'
        '<dimension sizeX="512" sizeY="512" r="0" ifd="0"/></pixels>'
        '<view sizeX="256000" sizeY="256000" offsetX="300000" offsetY="450000"/>'
        "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
        "<illuminationSettings><illuminationSource>brightfield</illuminationSource>"
        "</illuminationSettings></scanSettings></image></collection></scn>"
    )
    tifffile.imwrite("in.scn", pixels, tile=(256, 256), description=description, metadata=None)
    assert tilewise("info in.scn")["shape"] == [2048, 2048, 3]
    steps = "--crop 600,900,512,512 --step grey --step threshold:100"
    tilewise("transform in.scn out.tif --outlines out.geojson", steps)
    (feature,) = json.loads(Path("out.geojson").read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).bounds == (150, 100, 200, 200)


def affine_of(steps, origin):
    return nibabel.affines.from_matvec(np.diag(steps), origin)


def test_both_forms_of_a_nifti_follow_its_voxels_in_its_unit(tilewise):
    image = nibabel.Nifti1Image(np.ones((12, 14, 10), np.uint8), None)
    image.set_qform(affine_of([-1, 1, 2], [90, -100, -70]), "scanner")
    image.set_sform(affine_of([1, 1, 2], [-20, 5, 8]), "mni")
    image.header.set_xyzt_units("micron")
    image.to_filename("in.nii")
    tilewise("transform in.nii between.zarr --crop 1,2,3,8,8,4")
    tilewise("transform between.zarr out.nii --flip x")
    result = nibabel.load("out.nii").header
    back = affine_of([-1, 1, 1], [8, 2, 3])
    np.testing.assert_allclose(result.get_qform(), image.get_qform() @ back, atol=1e-5)
    np.testing.assert_allclose(result.get_sform(), image.get_sform() @ back, atol=1e-5)
    assert (result["qform_code"], result["sform_code"]) == (1, 4)
    assert result.get_xyzt_units()[0] == "micron"


def test_a_record_does_not_outlive_a_new_affine(tilewise):
    np.save("in.npy", np.ones((20, 21, 22), np.uint8))
    tilewise("transform in.npy ours.nii --source-mpp 1mm --crop 2,2,2,8,8,8")
    image = nibabel.load("ours.nii")
    moved = nibabel.Nifti1Image(image.dataobj, affine_of([2, 2, 2], [5, 6, 7]), image.header)
    moved.to_filename("theirs.nii")
    assert tilewise("info theirs.nii")["affine"] == moved.affine[:3].tolist()


def test_a_turn_of_oblong_voxels_is_rigid(tilewise):
    nibabel.Nifti1Image(np.ones((20, 20, 10), np.int16), np.diag([0.8, 0.8, 3, 1])).to_filename(
        "in.nii"
    )
    tilewise("transform in.nii out.nii --step rotate:15:axis=x")
    image = SimpleITK.ReadImage("out.nii")
    np.testing.assert_allclose(image.GetSpacing(), [0.8, 0.8, 3], rtol=1e-6)
    turn = np.diag([-1, -1, 1]) @ np.reshape(image.GetDirection(), (3, 3))
    assert np.degrees(Rotation.from_matrix(turn).magnitude()) == pytest.approx(15, abs=1e-3)


def test_other_axes_keep_the_places_of_a_zarr(tilewise):
    pixels = np.zeros((20, 22, 24), np.uint8)
    pixels[3, 5, 7] = 1
    np.save("in.npy", pixels)
    tilewise("transform in.npy in.zarr --source-mpp 1,2,3mm")
    tilewise("transform in.zarr out.nii --axes xyz")
    image = nibabel.load("out.nii")
    assert through(image.affine, np.argwhere(image.get_fdata())[0]).tolist() == [7, 10, 9]


def test_lengths_take_units(tilewise):
    nibabel.Nifti1Image(
        np.ones((30, 30, 10), np.int16), affine_of([-1, 1, 3], [9, 0, 0])
    ).to_filename("in.nii")
    facts = tilewise("info in.nii")
    assert (facts["unit"], facts["orientation"], facts["space"]) == ("millimeter", "LAS", "patient")
    assert facts["bounds"] == [[-20.5, 9.5], [-0.5, 29.5], [-1.5, 28.5]]
    assert "1 x 1 x 3 mm per pixel" in tilewise.run("info in.nii").stdout
    for flag in ("--mpp 1.5mm", "--mpp 1.5,1.5,1.5mm", "--step scale:mpp=0.15cm", "--mpp 1500"):
        assert tilewise("transform in.nii out.nii", flag)["shape"] == [20, 20, 20]
    assert "1.5mm" in tilewise.fails("transform in.nii o.nii --mpp 1.5", status=2)
    assert "'px' is not a unit" in tilewise.fails("transform in.nii o.nii --mpp 1px", status=2)
    Map().write(np.random.default_rng(0), "map.tif", np.ones((60, 80), np.float32))
    tilewise("transform map.tif out.tif --mpp 20m")
    with rasterio.open("out.tif") as file:
        assert file.res == (20, 20)


def test_a_shear_is_not_filtered_and_can_state_its_spacing(tilewise):
    bead = np.zeros((41, 60, 21), np.float32)
    bead[20, 30, 8] = 1
    np.save("in.npy", bead)
    deskew = "--source-mpp 1 --step affine:1,0,0,0,1,2,0,0,1:expand=true:mpp=0.1,0.1,0.25"
    assert tilewise("transform in.npy out.zarr", deskew)["mpp"] == [0.1, 0.1, 0.25]
    assert zarr.open("out.zarr")["0"][:].max() == 1


def save_difference():
    from onnx import TensorProto, helper, save

    shape = [1, 1, "d", "h", "w"]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "ab"]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node("Sub", "ab", "y")], "net", inputs, [result])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "net.onnx")


def save_ramp(name, shape, affine):
    """Each voxel holds a linear function of its place."""
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    nibabel.Nifti1Image((places @ [1, 10, 100]).astype(np.float32), affine).to_filename(name)


def test_further_inputs_are_matched_in_the_world(tilewise):
    save_difference()
    save_ramp("a.nii", (20, 22, 24), affine_of([1, 1, 1], [5, 6, 7]))
    swapped = np.array([[0, -1, 0, 24], [1, 0, 0, 6], [0, 0, 1, 7], [0, 0, 0, 1]], float)
    save_ramp("swapped.nii", (22, 20, 24), swapped)
    save_ramp("coarse.nii", (20, 20, 20), affine_of([2, 2, -2], [0, 0, 36]))
    for other, error in (("swapped.nii", 0), ("coarse.nii", 1e-3)):
        tilewise("infer net.onnx a.nii out.npy --flip y --input", f"b={other}")
        assert np.abs(np.load("out.npy")).max() <= error
    save_ramp("part.nii", (10, 22, 24), affine_of([1, 1, 1], [5, 6, 7]))
    save_ramp("far.nii", (20, 22, 24), affine_of([1, 1, 1], [500, 6, 7]))
    assert "only a part" in tilewise.fails(
        "infer net.onnx a.nii o.npy --input b=part.nii", status=2
    )
    assert "elsewhere" in tilewise.fails("infer net.onnx a.nii o.npy --input b=far.nii", status=2)
