"""Whole networks: random ones, public ones, and those that defeat tiling."""

import itertools

import nibabel
import numpy as np
import onnx
import pytest
from networks import Net, assert_exact, check, random_network, unet, whole_array
from onnx import TensorProto, helper
from reference import random_image


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("seed", range(20))
def test_random_graphs(tilewise, seed, rank):
    check(tilewise, *random_network(seed, rank))


def test_the_halo_of_vgg_comes_from_its_graph(tilewise):
    net, x = Net(4), "x"
    for count in (2, 2, 4, 4, 4):
        for _ in range(count):
            x = net("Relu", net.conv(x, 4, 4))
        x = net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    check(tilewise, net, (333, 1500))


@pytest.mark.parametrize("shape", [(1, 20, 30), (20, 1, 30), (20, 30, 1)])
def test_every_voxel_of_a_flat_volume_is_computed(tilewise, shape):
    net = Net(8, rank=3)
    net.conv(net.conv("x", 8, 8), 8, 2)
    check(tilewise, net, shape)


def test_scores_that_only_become_labels_are_never_stored(tilewise):
    net = Net(1, rank=3)
    net.conv("x", 1, 100)
    net.save()
    np.save("in.npy", image := random_image(0, (64, 96, 96, 1), np.float32))
    report = tilewise("infer net.onnx in.npy out.npy --argmax --memory 48M")  # Scores: 225 MiB.
    assert report["scratch_bytes"] == 0
    scores = whole_array(image[:5])[:4]
    chosen = np.take_along_axis(scores, np.load("out.npy")[:4, ..., None].astype(int), -1)
    assert_exact(chosen[..., 0], scores.max(-1))


def test_tensors_spill_between_passes_only_where_they_can(tilewise):
    net, x = Net(16), "x"
    for _ in range(6):
        x = net("InstanceNormalization", net.conv(x, 16, 16, 5), np.ones(16), np.zeros(16))
    net.save()
    np.save("in.npy", image := random_image(1, (300, 500, 16), np.float32))
    expected, command = whole_array(image), "infer net.onnx in.npy out.npy --axes yxc"
    for flags, spills in (("200M", False), ("40M", True), ("40M --scratch /absent", False)):
        report = tilewise(command, "--memory", flags)
        assert (report["scratch_bytes"] > 0) == spills
        assert_exact(np.load("out.npy"), expected)


def test_a_classifier_is_not_told_of_windows(tilewise):
    net = Net(3)
    net("Flatten", net("GlobalAveragePool", net.conv("x", 3, 4)))
    net.save()
    np.save("in.npy", random_image(1, (30, 50, 3), np.float32))
    assert tilewise("infer net.onnx in.npy out.npy")["warnings"] == []


def over_flips(image, run):
    axes = range(image.ndim - 1)
    flips = [c for count in range(image.ndim) for c in itertools.combinations(axes, count)]
    return np.mean([np.flip(run(np.flip(image, flip)), flip) for flip in flips], 0)


@pytest.mark.parametrize(("seed", "rank"), [(s, 2) for s in range(8)] + [(1, 3), (2, 3)])
def test_tta_is_the_mean_over_flips(tilewise, seed, rank):
    net, shape = random_network(seed, rank)
    x = net.conv(net.nodes[-1].name, 8, 8, 2, strides=[2] * rank, pads=[0] * rank + [1] * rank)
    if rank == 2:
        net("DepthToSpace", net("Pad", x, [0, 0, 1, 0, 0, 0, 2, 3], mode="reflect"), blocksize=2)
    net.save()
    np.save("in.npy", image := random_image(seed, (*shape, 8), np.float32))
    tilewise("infer net.onnx in.npy out.npy --tta --axes", "zyxc"[-image.ndim :])
    assert_exact(np.load("out.npy"), over_flips(image, whole_array))


def test_tta_pads_each_flip_as_its_own_run_would(tilewise):
    unet(width=4).save()

    def run(image, *flags):
        np.save("in.npy", image)
        tilewise("infer net.onnx in.npy out.npy", *flags)
        return np.load("out.npy")

    image = random_image(2, (37, 50, 3), np.float32)
    assert_exact(
        run(image, "--tta --activation sigmoid"), 1 / (1 + np.exp(-over_flips(image, run)))
    )


def test_several_inputs(tilewise):
    net = Net(3)
    net.conv(net("Concat", "x", "mask", axis=1), 4, 2)
    net.save("joined.onnx")
    model = onnx.load("joined.onnx")
    mask = helper.make_tensor_value_info("mask", TensorProto.FLOAT, [1, 1, "h", "w"])
    model.graph.input.append(mask)
    onnx.save(model, "two.onnx")
    alone = Net(4)
    alone.conv("x", 4, 2)
    alone.save()
    image = random_image(3, (40, 60, 4))
    np.save("rgb.npy", image[..., :3])
    np.save("mask.npy", image[..., 3])
    expected = whole_array(image[:, ::-1] / 255)
    for given in ("rgb.npy out.npy --input mask=mask.npy", "mask.npy out.npy --input x=rgb.npy"):
        tilewise("infer two.onnx", given, "--flip x --normalize unit")
        assert_exact(np.load("out.npy"), expected)

    command = "infer two.onnx rgb.npy new.npy"
    assert "x, mask; give all but one" in tilewise.fails(command, status=2)
    assert "x, mask" in tilewise.fails(command, "--input other=mask.npy", status=2)
    assert "NAME=FILE" in tilewise.fails(command, "--input mask.npy", status=2)
    assert "mask.npy" in tilewise.fails(
        "infer two.onnx rgb.npy mask.npy --overwrite --input mask=mask.npy", status=2
    )
    np.save("mask.npy", image[1:, :, 3])
    assert "one extent" in tilewise.fails(command, "--input mask=mask.npy", status=2)


def test_brainchop(tilewise, data):
    model, scan = data / "models/brainchop_3d/model.onnx", data / "volumes/t1_crop.nii.gz"
    tilewise("infer", model, scan, "out.npy --crop 90,100,110,70,60,50 --std 255 --memory 64M")
    voxels = np.asarray(nibabel.load(scan).dataobj).T[110:160, 100:160, 90:160, None]
    assert_exact(np.load("out.npy"), whole_array(voxels / 255, model))


def test_super_resolution(tilewise, data):
    model = data / "models/super_resolution/super_resolution.onnx"
    np.save("in.npy", image := random_image(4, (224, 224, 1), np.float32))
    tilewise("infer", model, "in.npy out.npy --crop 0,0,224,301")
    assert np.load("out.npy").shape == (903, 672, 1)
    assert_exact(np.load("out.npy")[:600], whole_array(image, model)[:600])


def test_yunet_keeps_the_rows_that_it_flattens(tilewise, data):
    model = data / "models/yunet/yunet_s_dynamic.onnx"
    np.save("in.npy", image := random_image(5, (96, 160, 3)))
    tilewise("infer", model, "in.npy out.npy --normalize none")
    assert_exact(np.load("out.npy"), whole_array(image, model).reshape(12, 20, 1))
