"""`--precision fast` and quantised models, beside OpenVINO as users would run it."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench import peers, unet, zoo
from bench.measure import TILEWISE, WORK, Check, Contender, Result, alternate
from bench.slide import public_file
from bench.unet_model import write_unet
from bench.volumes import SCAN, corner_of_scan

ROUNDS = 3
PROMISE = 5e-3
ON_AVX2 = ("env", "TILEWISE_SIMD=avx2", f"{TILEWISE}_with_hooks")


class Work(NamedTuple):
    model: Path
    image: Path
    pixels: int
    flags: str
    peer_images: list[Path]

    def ours(self, precision: str, program: tuple[str | Path, ...] = (TILEWISE,)) -> Contender:
        flags = f"{self.flags} --precision {precision} --overwrite --quiet".split()
        command = [*program, "infer", self.model, self.image, zoo.OUTPUT, *flags]
        return Contender(f"{self.model.stem}: {precision}", command, self.pixels)

    def openvino(self) -> Contender:
        return peers.at_its_best("openvino-default", self.model, self.peer_images)


def work_of(name: str, shrinking: int = 1) -> Work:
    """A row of the zoo, or the U-Net, with the image's sides divided by `shrinking`."""
    from bench.torch_models import export

    model, budget = WORK / f"{name}.onnx", unet.BUDGET_MIB if name == "unet" else zoo.BUDGET_MIB
    write_unet(model) if name == "unet" else export(name, model)
    if name == "nnunet3d":
        flags = (
            f"--axes zyxc --window {zoo.WINDOW} --overlap 0.5 --blend gaussian --memory {budget}M"
        )
        voxels = zoo.WINDOWS * zoo.WINDOW**3
        return Work(
            model, corner_of_scan(zoo.SCAN_SIDE), voxels, flags, [corner_of_scan(zoo.WINDOW)]
        )
    side = zoo.SIDES.get(name, unet.SIDE) // shrinking
    images = [peers.image_of(side) for side in peers.IMAGE_SIDES]
    return Work(
        model, peers.image_of(side), side**2, f"--normalize unit --memory {budget}M", images
    )


def run_fast() -> Result:
    result, over_peer, over_exact = Result([], []), {}, {}
    for name in (*zoo.SIDES, "nnunet3d", "unet"):
        work = work_of(name)
        alternate(sides := [work.openvino(), work.ours("fp32"), work.ours("fast")], ROUNDS)
        peer, exact, fast = sides
        over_peer[name], over_exact[name] = fast.rate / peer.rate, fast.rate / exact.rate
        least, goal = (1.5, 2.5) if name in ("unet", "nnunet3d") else (None, None)
        result.contenders += sides
        result.checks += [
            Check(f"{name}: over OpenVINO's default", over_peer[name], least, goal=goal),
            Check("  over float32", over_exact[name]),
        ]
    for label, ratios, least, goal in (
        ("OpenVINO's default", over_peer, 1.15, 2),
        ("float32", over_exact, 1.5, 1.8),
    ):
        mean = statistics.geometric_mean(ratio for name, ratio in ratios.items() if name != "unet")
        result.checks.append(
            Check(f"the zoo's geometric mean, over {label}", mean, least, goal=goal)
        )
    return result


def run_fast_on_avx2() -> Result:
    """On a quarter of the zoo's pixels, with the kernels held to AVX2."""
    checks = []
    for name in zoo.SIDES:
        work = work_of(name, 2)
        alternate(
            sides := [work.ours(precision, ON_AVX2) for precision in ("fp32", "fast")], ROUNDS
        )
        checks.append(Check(f"{name}: over float32", sides[1].rate / sides[0].rate))
    mean = statistics.geometric_mean(check.value for check in checks)
    return Result([], [*checks, Check("geometric mean", mean, 1.2, goal=1.6)])


def trained_models() -> Iterator[tuple[str, Path, Path, str]]:
    """Each model's name, its file, a real image, and its flags."""
    import timm
    from torch import nn

    from bench.torch_models import export_module

    for name in ("resnet18", "resnet50"):
        *trunk, _, linear = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval().children()
        head = nn.Conv2d(linear.in_features, linear.out_features, 1)
        head.load_state_dict({"weight": linear.weight[..., None, None], "bias": linear.bias})
        for part, layers in (("features", trunk), ("classes", [*trunk, head])):
            path = WORK / f"{name}-{part}.onnx"
            export_module(nn.Sequential(*layers).eval(), (1, 3, 224, 224), path, folds=True)
            yield (
                f"{name}, {part}",
                path,
                public_file("tonic/imagenet/african_elephants.jpg"),
                "--normalize imagenet",
            )
    nuclei = public_file("slides/he_tiles/dsb2018_fluorescence_img2d.tif")
    yield "nuclei", public_file("models/unet2d_nuclei/bioimageio.yaml"), nuclei, ""
    flags = "--normalize percentile:0,100 --crop 0,0,0,256,256,256"
    yield "brainchop", public_file("models/brainchop_3d/model.onnx"), public_file(SCAN), flags
    clouds = Path(
        str(metadata.distribution("ukis-csmask").locate_file("ukis_csmask/model_6b_l1c.onnx"))
    )
    mean, deviation = json.loads(clouds.with_suffix(".json").read_text())["data"][
        "dataset_statistics"
    ]["img"]
    np.save(
        scene := WORK / "landsat.npy",
        (np.load(public_file("maps/landsat5.npz"))["img"] - np.float32(mean))
        / np.float32(deviation),
    )
    yield "clouds", clouds, scene, "--axes yxc"


def run_accuracy() -> Result:
    """The ResNets give their last feature map, or the classes of each of its pixels."""
    checks = []
    for name, model, image, flags in trained_models():
        printed = subprocess.check_output(
            [TILEWISE, "compare", model, image, *flags.split(), "--json"]
        )
        for way in json.loads(printed)["ways"]:
            precision = way["flags"].removeprefix("--precision ")
            if precision in ("fast", "bf16") and way["refusal"] is None:
                checks += [
                    Check(
                        f"{name}, {precision}: error",
                        way["error"],
                        most=PROMISE if precision == "fast" else None,
                    ),
                    Check("  share of the labels that change", way["changed_share"]),
                ]
    return Result([], checks)


def quantized(model: Path) -> Path:
    """By ONNX Runtime's static quantiser, in QDQ form with a scale for each channel."""
    import onnx
    from onnxruntime import quantization

    from bench.torch_models import patches_of_tissue

    name = onnx.load(model).graph.input[0].name
    batches = ({name: patch[None].numpy()} for patch in patches_of_tissue())

    class Patches(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, NDArray[Any]] | None:
            return next(batches, None)

    path = model.with_stem(f"{model.stem}-int8")
    quantization.quantize_static(
        model, path, Patches(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    return path


def run_int8() -> Result:
    result = Result([], [])
    for name in ("resnet50", "mobilenet_v2", "unet"):
        work = work_of(name)
        work = work._replace(model=quantized(work.model))
        alternate(sides := [work.openvino(), work.ours("fp32"), work.ours("fast")], ROUNDS)
        result.contenders += sides
        result.checks += [
            Check(f"{name}: over OpenVINO's int8", sides[1].rate / sides[0].rate, 1, goal=1.5),
            Check("  with fast", sides[2].rate / sides[0].rate),
        ]
    return result
