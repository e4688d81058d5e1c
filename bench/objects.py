"""Instance labels and their tables from Python, beside the packages that define each method."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import unet
from bench.measure import TILEWISE, WORK, Check, Contender, Result, alternate
from bench.slide import public_file
from bench.unet_model import write_unet

ROUNDS = 3
FIELD_SIDE = 2048
PROPERTIES = (
    *("label", "area", "centroid", "bbox", "perimeter", "solidity"),
    *("axis_major_length", "axis_minor_length", "intensity_mean", "intensity_min", "intensity_max"),
)

Pixels = NDArray[Any]


def race(ours: Callable[[], Any], *others: Callable[[], Any]) -> tuple[float, Any, Any]:
    """The fastest peer's median time over ours, with our result and the first peer's."""
    seconds: list[list[float]] = [[] for _ in (ours, *others)]
    results: list[Any] = []
    for _ in range(ROUNDS):
        results.clear()
        for times, call in zip(seconds, (ours, *others), strict=True):
            start = time.perf_counter()
            results.append(call())
            times.append(time.perf_counter() - start)
            del results[2:]
    own, *theirs = map(statistics.median, seconds)
    print(f"  tilewise {own:.2f} s, peers {', '.join(f'{s:.2f}' for s in theirs)} s", flush=True)
    return min(theirs) / own, results[0], results[1]


def nuclei(side: int) -> Pixels:
    """Mirror images of the labelled nuclei of a fluorescence image, each with its own number."""
    import tifffile

    labels = tifffile.imread(public_file("slides/he_tiles/dsb2018_fluorescence_mask2d.tif"))
    places = np.pad(np.arange(len(labels)), (0, side), "symmetric")[:side]
    copies = np.arange(side, dtype=np.int32) // len(labels)
    whole = labels[places][:, places].astype(np.int32)
    offsets = (copies[:, None] * (copies[-1] + 1) + copies) * np.int32(labels.max())
    return np.asarray(np.where(whole > 0, whole + offsets, 0))


def smooth_noise(shape: tuple[int, ...], sigma: float, seed: int = 0) -> Pixels:
    """Its standard deviation is 1."""
    import tilewise

    noise = np.random.default_rng(seed).standard_normal(shape, np.float32)
    if sigma == 0:
        return noise
    smooth = tilewise.asarray(noise, axes="zyx"[-len(shape) :]).blur(sigma)
    return smooth.normalize("standard").numpy()


def f1_check(name: str, ours: Pixels, theirs: Pixels, least: float) -> Check:
    from stardist.matching import matching

    return Check(
        f"{name}: F1 at an IoU of 0.9", float(matching(theirs, ours, thresh=0.9).f1), least
    )


def component_masks() -> Iterator[tuple[str, Pixels]]:
    yield "nuclei, 20000 x 20000", nuclei(20000) > 0
    yield "smooth noise, 20000 x 20000", smooth_noise((20000, 20000), 2) > 0.5
    yield "smooth noise, 768 cubed", smooth_noise((768, 768, 768), 3) > 1
    yield "white noise, 10000 x 10000", smooth_noise((10000, 10000), 0) > 0


def component_checks(name: str, mask: Pixels) -> list[Check]:
    import cc3d
    from scipy import ndimage

    import tilewise

    labels = tilewise.asarray(mask.view(np.uint8), axes="zyx"[-mask.ndim :]).objects("components")
    ratio, ours, theirs = race(
        lambda: labels.numpy(memory="256M"),
        lambda: ndimage.label(mask)[0],
        lambda: cc3d.connected_components(mask, connectivity=2 * mask.ndim, binary_image=True),
    )
    return [
        Check(f"{name}: speed, over the faster of SciPy and cc3d", ratio, 1.5, goal=3),
        Check("  pixels that differ from SciPy's", float(np.count_nonzero(ours != theirs)), most=0),
    ]


def run_components() -> Result:
    return Result([], [check for case in component_masks() for check in component_checks(*case)])


def run_watershed() -> Result:
    from scipy import ndimage
    from skimage import feature, measure, segmentation

    import tilewise

    mask = nuclei(2 * FIELD_SIDE) > 0
    image = smooth_noise(mask.shape, 2)

    def theirs() -> Any:
        distances = ndimage.distance_transform_edt(mask)
        peaks = feature.peak_local_max(distances, 7, exclude_border=False)
        markers = np.zeros(mask.shape, np.int32)
        markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
        labels = segmentation.watershed(-distances, markers, mask=mask)
        return measure.regionprops_table(labels, image, PROPERTIES)

    def ours() -> Any:
        labels = tilewise.asarray(mask.view(np.uint8)).objects("watershed")
        return labels.numpy(), labels.table(intensity=image)

    ratio, (_, table), expected = race(ours, theirs)
    return Result(
        [],
        [
            Check("speed, over scikit-image", ratio, 5, goal=15),
            Check(
                "objects, over scikit-image's", len(table["id"]) / len(expected["label"]), 0.8, 1.2
            ),
        ],
    )


def run_stardist() -> Result:
    import stardist

    import tilewise

    # As a network's, the fields are smooth, and off by a tenth or so.
    labels, checks = stardist.matching.relabel_sequential(nuclei(FIELD_SIDE))[0], []
    errors = np.stack([smooth_noise(labels.shape, 3, seed) for seed in range(33)], -1)
    exact = np.dstack([stardist.edt_prob(labels), stardist.star_dist(labels, 32)])
    for grid in (1, 2):
        fields = np.ascontiguousarray((exact * (0.9 + 0.1 * np.tanh(errors)))[::grid, ::grid])

        def theirs(fields: Pixels = fields, grid: int = grid) -> Any:
            points, scores, rays = stardist.non_maximum_suppression(
                fields[..., 1:], fields[..., 0], (grid, grid), prob_thresh=0.5, nms_thresh=0.4
            )
            return stardist.polygons_to_label(rays, points, labels.shape, scores)

        ours = tilewise.asarray(fields, axes="yxc").objects("stardist", grid=grid).numpy
        ratio, found, expected = race(ours, theirs)
        checks += [
            Check(f"grid {grid}: speed, over StarDist", ratio, 5, goal=20),
            f1_check(f"grid {grid}", found, expected, 0.995),
        ]
    return Result([], checks)


def run_cellpose() -> Result:
    from cellpose import dynamics
    from stardist.matching import relabel_sequential

    import tilewise

    labels = relabel_sequential(nuclei(FIELD_SIDE // 2 + 100))[0]
    exact = np.dstack([*5 * dynamics.masks_to_flows_gpu(labels)[0], np.where(labels > 0, 4, -4)])
    errors = np.stack([smooth_noise(labels.shape, 2, seed) for seed in range(3)], -1)
    fields = (tilewise.asarray(exact.astype(np.float32)).blur(0.7).numpy() + errors).astype(
        np.float32
    )
    flows = np.ascontiguousarray(np.moveaxis(fields[..., :2], -1, 0))
    ratio, found, expected = race(
        tilewise.asarray(fields).objects("cellpose").numpy,
        lambda: dynamics.resize_and_compute_masks(flows, fields[..., 2]),
    )
    speed = Check("speed, over Cellpose", ratio, 5, goal=20)
    return Result([], [speed, f1_check("its masks", found, expected, 0.98)])


def added_time(name: str, files: list[Path], flags: str, mask: str, method: str) -> list[Check]:
    def command(output: str, options: str) -> Contender:
        words = f"{flags} {options} --memory {unet.BUDGET_MIB}M --overwrite".split()
        return Contender(output, [TILEWISE, "infer", *files, WORK / output, *words], unet.SIDE**2)

    alone = command("mask.tif", mask)
    objects = command("cells.tif", f"--objects {method} --table {WORK / 'cells.csv'}")
    alternate([alone, objects], 2 * ROUNDS - 1)
    added = objects.median / alone.median - 1
    return [
        Check(f"{name}: time that objects and a table add", added, most=0.15, goal=0.05),
        Check("  objects", len((WORK / "cells.csv").read_text().splitlines()) - 1),
    ]


def write_nuclei_unet(path: Path) -> None:
    """The benchmark's U-Net, whose random scores are added as noise to the first channel."""
    import onnx
    from onnx import helper, numpy_helper

    write_unet(path)
    model = onnx.load(path)
    graph, output = model.graph, model.graph.output[0]
    channels = output.type.tensor_type.shape.dim[1].dim_value
    weights = np.array([1, 0, 0, *[0.01] * channels], np.float32).reshape(1, -1, 1, 1)
    graph.initializer.append(numpy_helper.from_array(weights, "mix"))
    graph.node.append(helper.make_node("Concat", ["image", output.name], ["both"], axis=1))
    graph.node.append(helper.make_node("Conv", ["both", "mix"], ["nuclei"]))
    output.name, output.type.tensor_type.shape.dim[1].dim_value = "nuclei", 1
    onnx.save(model, path)


def run_overhead() -> Result:
    """Both networks give the labelled nuclei of a fluorescence image, mirrored to 4096 x 4096."""
    import tifffile

    files = [WORK / "unet-nuclei.onnx", WORK / "nuclei.npy"]
    write_nuclei_unet(files[0])
    np.save(files[1], np.dstack([np.where(nuclei(unet.SIDE) > 0, 200, 50).astype(np.uint8)] * 3))
    checks = added_time("the U-Net", files, "--normalize unit", "--threshold 0.5", "watershed")

    image = tifffile.imread(public_file("slides/he_tiles/dsb2018_fluorescence_img2d.tif"))
    tifffile.imwrite(
        WORK / "nuclei.tif",
        np.pad(image, (0, unet.SIDE - len(image)), "symmetric"),
        tile=(256, 256),
    )
    files = [public_file("models/unet2d_nuclei/bioimageio.yaml"), WORK / "nuclei.tif"]
    return Result(
        [], checks + added_time("the nuclei model", files, "", "--threshold 0.5", "watershed")
    )
