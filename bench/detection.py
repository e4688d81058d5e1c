"""`detect` from Python, beside SAHI running the same model on ONNX Runtime."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.measure import CORES, WORK, Check, Result
from bench.objects import race
from bench.slide import public_file

SIDE = 4000
SCORE = 0.5

Pixels = NDArray[Any]
Decoder = Callable[[Pixels], tuple[Pixels, Pixels, float]]
"""From one window's output to its boxes' centres and sizes, their scores by class, and an IoU."""


def scene() -> Pixels:
    """A mosaic of photographs, which no window's edge follows."""
    from PIL import Image

    folder = public_file("tonic/imagenet")
    pictures = [Image.open(path).convert("RGB") for path in sorted(folder.glob("*.jpg"))]
    mosaic = Image.new("RGB", (SIDE, SIDE))
    for i, (y, x) in enumerate(np.ndindex(SIDE // 230 + 1, SIDE // 300 + 1)):
        mosaic.paste(pictures[i % len(pictures)].resize((300, 230)), (300 * x, 230 * y))
    return np.asarray(mosaic)


def decode_yolo(output: Pixels) -> tuple[Pixels, Pixels, float]:
    return output[:4].T, output[4:].T, 0.7


def decode_fastestdet(output: Pixels) -> tuple[Pixels, Pixels, float]:
    centres = 16 * (np.indices(output.shape[1:])[::-1] + np.tanh(output[1:3]))
    boxes = np.concatenate([centres, 352 / (1 + np.exp(-output[3:5]))]).reshape(4, -1).T
    return boxes, (output[:1] ** 0.6 * output[5:] ** 0.4).reshape(len(output) - 5, -1).T, 0.45


def sahi_on(path: Path, decode: Decoder, is_bgr: bool, image: Pixels) -> Callable[[], Any]:
    import cv2
    import onnxruntime
    from sahi.models.base import DetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.prediction import ObjectPrediction

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(path, options)
    (given,) = session.get_inputs()

    class OnnxModel(DetectionModel):  # type: ignore[misc]
        def perform_inference(self, window: Pixels) -> None:
            batch = cv2.dnn.blobFromImage(window, 1 / 255, swapRB=is_bgr)
            self._original_predictions = session.run(None, {given.name: batch})[0][0]

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any, full_shape_list: Any
        ) -> None:
            boxes, scores, iou = decode(self._original_predictions)
            passes = scores.max(1) > SCORE
            boxes, labels, scores = boxes[passes], scores[passes].argmax(1), scores[passes].max(1)
            boxes[:, :2] -= boxes[:, 2:] / 2
            kept = cv2.dnn.NMSBoxesBatched(boxes, scores, labels, SCORE, iou)
            boxes[:, 2:] += boxes[:, :2]
            shift, whole = (
                np.ravel(each).tolist() for each in (shift_amount_list, full_shape_list)
            )
            corners = boxes.clip(0, given.shape[-1]).tolist()
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(corners[i], int(labels[i]), "", None, scores[i], shift, whole)
                    for i in kept
                ]
            ]

    model, side = OnnxModel(load_at_init=False, confidence_threshold=SCORE), given.shape[-1]
    return lambda: (
        get_sliced_prediction(
            image, model, side, side, perform_standard_pred=False, verbose=0
        ).object_prediction_list
    )


def export_yolo(path: Path, image: Pixels) -> None:
    """Its weights are random, with a bias that gives a window some tens of boxes."""
    import torch

    from bench.torch_models import fitted
    from bench.zoo_models import YoloV8n

    torch.manual_seed(0)
    windows = (
        torch.from_numpy(np.stack([image[:640, :640], image[-640:, -640:]])).movedim(-1, 1) / 255
    )
    module = fitted(YoloV8n(), windows)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        level = module(windows)[:, 4:].amax(1).logit().quantile(0.995)
        for head in module.classes:
            head[-1].bias -= level
        torch.onnx.export(module, (windows[:1],), path, dynamo=False)


def run() -> Result:
    import tilewise

    image, checks = scene(), []
    export_yolo(yolo := WORK / "yolov8n.onnx", image)
    fastestdet = public_file("models/fastestdet/FastestDet.onnx")
    for path, decode in ((yolo, decode_yolo), (fastestdet, decode_fastestdet)):
        model = tilewise.load_model(path)
        ratio, ours, theirs = race(
            lambda model=model: model.detect(image, score=SCORE),  # type: ignore[misc]
            sahi_on(path, decode, path == fastestdet, image),
        )
        # Every one of SAHI's boxes should hold the centre of one of ours, of the same score.
        found = [
            np.any(
                (np.abs(ours["score"] - each.score.value) < 1e-3)
                & (ours["centre_x"].clip(each.bbox.minx, each.bbox.maxx) == ours["centre_x"])
                & (ours["centre_y"].clip(each.bbox.miny, each.bbox.maxy) == ours["centre_y"])
            )
            for each in theirs
        ]
        checks += [
            Check(f"{path.stem}: speed, over SAHI", ratio, 1.5, goal=3),
            Check("  share of SAHI's boxes that are found", float(np.mean(found)), 0.98),
            Check("  boxes, over SAHI's", len(ours["id"]) / len(theirs)),
        ]
    return Result([], checks)
