"""3-D networks on a 256 x 256 x 256 scan of a head."""

import sys
from pathlib import Path

import nibabel
import numpy as np

from bench import rooflines
from bench.measure import (
    MIB,
    TILEWISE,
    WORK,
    Check,
    Contender,
    Result,
    alternate,
    difference,
    speed_check,
)
from bench.slide import public_file
from bench.unet import whole_array_peer

SCAN = "volumes/t1_crop.nii.gz"
SIDES = (256,) * 3
VOXELS = 256**3
SCORES = WORK / "scores.npy"


def scaled_scan() -> Path:
    voxels = np.asarray(nibabel.Nifti1Image.load(public_file(SCAN)).get_fdata(dtype=np.float32)).T
    path = WORK / "scan.npy"
    np.save(path, np.ascontiguousarray((voxels - voxels.min()) / np.ptp(voxels))[..., None])
    return path


def tilewise_on(model: Path, budget_mib: int) -> Contender:
    options = f"--normalize percentile:0,100 --memory {budget_mib}M --overwrite --quiet"
    files = [model, public_file(SCAN), SCORES]
    return Contender("tilewise", [TILEWISE, "infer", *files, *options.split()], VOXELS)


def run_unet() -> Result:
    from bench.torch_models import export

    budget_mib, corner, reach = 2048, 128, 56
    model, scan, windows = WORK / "unet3d.onnx", scaled_scan(), WORK / "monai.npy"
    export("unet3d", model)
    command: list[str | Path] = [sys.executable, "-m", "bench.monai_peer", scan, windows]
    peer = Contender("MONAI", command, VOXELS, prints_seconds=True)
    ours = tilewise_on(model, budget_mib)
    alternate([peer, ours], 1)

    # A whole corner is the reference, but for what its far faces reach.
    np.save(WORK / "corner.npy", np.load(scan)[:corner, :corner, :corner])
    whole_array_peer("openvino", model, WORK / "corner.npy", 0).run()
    scores, shared = np.load(SCORES), (slice(corner - reach),) * 3
    error = difference(scores[shared], np.load(WORK / "peer.npy")[shared])
    changed = np.mean(np.load(windows).argmax(-1) != scores.argmax(-1))
    return Result(
        [peer, ours],
        [
            speed_check(
                "speed, over MONAI", ours, peer, 3, 5, rooflines.network_rate(model, SIDES)
            ),
            Check("difference from a whole array, of its largest", error, most=1e-4),
            Check("MONAI's difference, of the largest", difference(np.load(windows), scores)),
            Check("MONAI's share of changed labels", float(changed)),
            Check("peak memory, MiB", ours.peak_bytes / MIB, most=budget_mib),
        ],
    )


def run_brainchop() -> Result:
    budget_mib = 512
    model = public_file("models/brainchop_3d/model.onnx")
    peer = whole_array_peer("onnxruntime", model, scaled_scan(), 0)
    ours = tilewise_on(model, budget_mib)
    alternate([peer, ours], 3)
    error = difference(np.load(SCORES), np.load(WORK / "peer.npy"))
    return Result(
        [peer, ours],
        [
            speed_check(
                "speed, over ONNX Runtime", ours, peer, 1.5, 3, rooflines.network_rate(model, SIDES)
            ),
            Check("difference from it, of its largest", error, most=1e-4),
            Check("peak memory, MiB", ours.peak_bytes / MIB, most=budget_mib),
        ],
    )
