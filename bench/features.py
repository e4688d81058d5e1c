"""Each transform, statistic and picture format from Python, beside the library that people use."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.measure import WORK, Check, Result
from bench.slide import real_slide

SIZES = {"small": (517, 701), "large": (5003, 7001)}
ROUNDS = 5
LEAST_SECONDS = 0.02

Pixels = NDArray[Any]


class Case(NamedTuple):
    name: str
    ours: Callable[[], object]
    peer_name: str
    peer: Callable[[], object]
    tolerance: float | None = None
    """The most by which the results may differ on average. None: they are defined differently."""


def geometry(rgb: Pixels) -> Iterator[Case]:
    import cv2

    import tilewise

    image, (height, width) = tilewise.asarray(rgb), rgb.shape[:2]

    def resize(factor: float, ours: Any, theirs: int) -> Case:
        scaled = image.scale(factor, interp=ours)
        size = scaled.shape[1], scaled.shape[0]
        return Case(
            f"scale {factor}, {ours}",
            scaled.numpy,
            "OpenCV",
            lambda: cv2.resize(rgb, size, interpolation=theirs),
            None if theirs == cv2.INTER_AREA else 4,  # It averages a box, and tilewise a triangle.
        )

    yield resize(0.37, "linear", cv2.INTER_AREA)
    yield resize(0.5, "linear", cv2.INTER_AREA)
    yield resize(1.3, "linear", cv2.INTER_LINEAR)
    yield resize(1.3, "cubic", cv2.INTER_CUBIC)
    yield resize(1.3, "lanczos", cv2.INTER_LANCZOS4)
    yield resize(1.3, "nearest", cv2.INTER_NEAREST_EXACT)
    yield Case("flip", image.flip("x").numpy, "OpenCV", lambda: cv2.flip(rgb, 1), 0)
    turn = cv2.ROTATE_90_COUNTERCLOCKWISE
    yield Case("turn", image.turn().numpy, "OpenCV", lambda: cv2.rotate(rgb, turn), 0)
    yield Case(
        "pad",
        image.pad(40, border="reflect").numpy,
        "OpenCV",
        lambda: cv2.copyMakeBorder(rgb, 40, 40, 40, 40, cv2.BORDER_REFLECT),
        0,
    )

    def elastic() -> Pixels:
        coarse = np.random.default_rng(0).normal(0, 5, (height // 64, width // 64, 2))
        moves = cv2.resize(
            coarse.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
        return np.asarray(cv2.remap(rgb, moves, np.empty(0), flags))

    yield Case("elastic", image.elastic(5, grid=64).numpy, "OpenCV", elastic)
    for sigma in (1, 5):
        yield Case(
            f"blur {sigma}",
            image.blur(sigma).numpy,
            "OpenCV",
            lambda sigma=sigma: cv2.GaussianBlur(rgb, (0, 0), sigma),  # type: ignore[misc]
            0.5,
        )


def colours(rgb: Pixels) -> Iterator[Case]:
    import albumentations
    import cv2
    from albumentations.augmentations.pixel import functional

    import tilewise

    image = tilewise.asarray(rgb)
    peer = "Albumentations"
    yield Case(
        "gamma", image.gamma(0.7).numpy, peer, lambda: functional.gamma_transform(rgb, 0.7), 1
    )
    yield Case(
        "brightness",
        image.brightness(0.8).numpy,
        peer,
        lambda: functional.adjust_brightness_torchvision(rgb, 0.8),
        1,
    )
    yield Case(
        "hue", image.hue(0.1).numpy, peer, lambda: functional.adjust_hue_torchvision(rgb, 0.1), 2
    )
    yield Case(
        "saturation",
        image.saturation(0.6).numpy,
        peer,
        lambda: functional.adjust_saturation_torchvision(rgb, 0.6),
        1,
    )
    yield Case(
        "grey", image.grey().numpy, "OpenCV", lambda: cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 1
    )
    noise = albumentations.GaussNoise((0.05, 0.05), p=1)
    yield Case("noise", image.noise(0.05).numpy, peer, lambda: noise(image=rgb)["image"])
    imagenet = albumentations.Normalize()
    ours = image.normalize("imagenet").numpy
    yield Case("normalize imagenet", ours, peer, lambda: imagenet(image=rgb)["image"], 1e-5)
    stains = albumentations.HEStain(method="macenko", p=1)
    yield Case("macenko", lambda: image.macenko().numpy(), peer, lambda: stains(image=rgb)["image"])


def statistics_and_labels(rgb: Pixels) -> Iterator[Case]:
    import albumentations

    import tilewise

    wide = rgb[..., 0].astype(np.uint16) * 200 + rgb[..., 1]
    standard = albumentations.Normalize(normalization="image_per_channel")
    yield Case(
        "normalize standard",
        lambda: tilewise.asarray(rgb).normalize("standard").numpy(),
        "Albumentations",
        lambda: standard(image=rgb)["image"],
        1e-2,
    )

    def by_percentiles(plane: Pixels) -> Case:
        def theirs() -> Pixels:
            low, high = np.percentile(plane, (1, 99.8)).astype(np.float32)
            return np.asarray((plane - low) / (high - low))

        return Case(
            f"normalize percentile, {plane.dtype}",
            lambda: tilewise.asarray(plane).normalize("percentile:1,99.8").numpy(),
            "NumPy",
            theirs,
            1e-5,
        )

    yield by_percentiles(wide)
    yield by_percentiles(floats := wide.astype(np.float32))
    scores = rgb.astype(np.float32)
    yield Case(
        "argmax", tilewise.asarray(scores).argmax().numpy, "NumPy", lambda: scores.argmax(-1), 0
    )
    yield Case(
        "threshold", tilewise.asarray(floats).threshold(3e4).numpy, "NumPy", lambda: floats > 3e4, 0
    )


def files(rgb: Pixels) -> Iterator[Case]:
    import cv2

    import tilewise

    bgr = np.ascontiguousarray(rgb[..., ::-1])

    def both_ways(extension: str, options: list[int], tolerance: float) -> Iterator[Case]:
        ours, theirs = (str(WORK / f"feature-{side}.{extension}") for side in ("ours", "peer"))
        yield Case(
            f"write {extension}",
            lambda: tilewise.asarray(rgb).save(ours, overwrite=True),
            "OpenCV",
            lambda: cv2.imwrite(theirs, bgr, options),
        )
        yield Case(
            f"read {extension}",
            lambda: tilewise.open(theirs).numpy(),
            "OpenCV",
            lambda: cv2.imread(theirs, cv2.IMREAD_COLOR_RGB),
            tolerance,
        )

    yield from both_ways("png", [], 0)
    yield from both_ways("jpg", [cv2.IMWRITE_JPEG_QUALITY, 85], 0.5)


def seconds_of(call: Callable[[], object]) -> float:
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < LEAST_SECONDS:
        call()
        calls += 1
    return (time.perf_counter() - start) / calls


def checks_of(case: Case, size: str) -> Iterator[Check]:
    results = case.peer(), case.ours()
    ratio = statistics.median(seconds_of(case.peer) / seconds_of(case.ours) for _ in range(ROUNDS))
    yield Check(f"{case.name}, {size}: speed, over {case.peer_name}", ratio, 1, goal=2)
    if case.tolerance is not None and size == "small":
        theirs, ours = (np.asarray(result, np.float64).squeeze() for result in results)
        yield Check("  mean difference", float(np.abs(ours - theirs).mean()), most=case.tolerance)


def tissue_of(shape: tuple[int, int]) -> Pixels:
    tissue = real_slide()[800:2400, 700:1700]
    more = [(0, max(side - has, 0)) for side, has in zip(shape, tissue.shape, strict=False)]
    return np.pad(tissue, [*more, (0, 0)], "symmetric")[: shape[0], : shape[1]].copy()


def cases_at(shape: tuple[int, int]) -> Iterator[Case]:
    rgb = tissue_of(shape)
    for family in (geometry, colours, statistics_and_labels, files):
        yield from family(rgb)


def run() -> Result:
    cases = ((case, size) for size, shape in SIZES.items() for case in cases_at(shape))
    return Result([], [check for case, size in cases for check in checks_of(case, size)])
