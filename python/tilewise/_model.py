"""Networks, and timings for their planner."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from tilewise import _native
from tilewise._array import Array, as_lazy
from tilewise._options import Integers, Numbers, Path, Resources, as_options, names, path_bytes
from tilewise._table import Table, table_of

Precision = Literal["fp32", "fast", "bf16", "tf32", "fp16"]
Head = Literal["yolov5", "yolov8", "obb", "nms-free", "nms-free-obb", "fastestdet"]


class Model:
    """A convolutional network, from `load_model`. A pickle holds its file's path."""

    def __init__(self, path: Path) -> None:
        self._path = os.path.join(os.getcwdb(), path_bytes("path", path))
        self._model = _native.Model(self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._path,)

    def __repr__(self) -> str:
        facts = self.info
        parts = [
            os.fsdecode(self._path),
            *_stated(facts, "orientation", "mpp", "scale", "window", "objects"),
        ]
        for tensor in facts["inputs"]:
            stated = _stated(tensor, "axes", "preprocess", "normalize", "mean", "std")
            parts.append(f"input {tensor['name']}({', '.join(stated)})")
        for tensor in facts["outputs"]:
            stated = _stated(tensor, "postprocess", "classes")
            parts.append(f"output {tensor['name']}({', '.join(stated)})")
        return f"<tilewise.Model {' '.join(parts)}>"

    @property
    def info(self) -> dict[str, Any]:
        """The inputs, outputs and preprocessing, as `tilewise info --json` gives them."""
        facts: dict[str, Any] = json.loads(self._model.info)
        return facts

    def __call__(
        self,
        image: Any,
        *,
        output: str | Sequence[str] | None = None,
        normalize: str | None = None,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        activation: Literal["sigmoid", "softmax", "none"] | None = None,
        rescale: bool = True,
        inputs: Mapping[str, Any] | None = None,
        tissue: bool = False,
        tta: bool = False,
        window: Integers | Literal["whole"] | None = None,
        overlap: float | None = None,
        blend: Literal["constant", "gaussian"] | None = None,
        planes: bool = False,
        precision: Precision = "fp32",
        saliency: int | None = None,
        orientation: str | None = None,
        model_axes: str | None = None,
        objects: str | None = None,
    ) -> Array:
        """Returns the network's lazy output, as if it saw the whole image at once.

        Each option that is not given follows the description in the model's file.

        Args:
            image: A lazy array, a path, or pixels.
            output: The name of an output, or of several of one size to concatenate.
            normalize: How to scale the input, with `mean` and `std`, as in `Array.normalize`.
            activation: Replaces the model's postprocessing.
            rescale: Resize the image to the pixel spacing that the model states.
            inputs: The model's other inputs, by name.
            tissue: Skip a slide's blank glass, where the output is 0.
            tta: Average the output over all flips of the input.
            window: Run in sliding windows of this size, or never if it is "whole".
            overlap: The fraction of a window that the next one covers too.
            blend: The weights where windows overlap.
            planes: Run a 2-D model on each plane of a volume, which may be a batch of images.
            precision: The type that convolutions may round their operands to.
            saliency: Return the gradient of this output channel's sum with respect to the input.
            orientation: The orientation of a scan that the model expects, such as "RAS".
            model_axes: The axes of the model's input, such as "bcxyz".
            objects: A method of `Array.objects`, as `--objects` takes it, or "none" for the
                network's own output where its description names a method.
        """
        if output is not None and not isinstance(output, str):
            output = ",".join(output)
        options = as_options(
            {"orientation": orientation, "model_axes": model_axes, "objects": objects}
            | {"normalize": normalize, "mean": mean, "std": std, "activation": activation}
            | {"output": output, "scale": None if rescale else 1, "tissue": tissue, "tta": tta}
            | {"window": window, "overlap": overlap, "blend": blend}
            | {"planes": planes, "precision": precision, "saliency": saliency}
        )
        others = dict(inputs or {})
        arrays = [as_lazy(f"inputs[{name!r}]", other) for name, other in others.items()]
        return Array(_infer, self, options, list(others), as_lazy("image", image), *arrays)

    def detect(
        self,
        image: Any,
        path: Path | None = None,
        *,
        head: Head | None = None,
        score: float | None = None,
        iou: float | None = None,
        merge: float | None = None,
        classes: Sequence[str] | None = None,
        pixels: bool = False,
        window: Integers | None = None,
        overlap: float | None = None,
        normalize: str | None = None,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        output: str | None = None,
        precision: Precision = "fp32",
        tissue: bool = False,
        overwrite: bool = False,
        **resources: Unpack[Resources],
    ) -> Table:
        """Runs a detector in overlapping windows now, and returns its merged boxes as columns.

        Args:
            image: A lazy array, a path, or pixels.
            path: A .geojson, a .csv or a COCO .json to write the boxes to as well.
            head: The layout of the model's output. By default its shape tells.
            score: Keep the boxes that score above this.
            iou: Suppress boxes of one window whose overlap is above this.
            merge: Merge boxes of different windows that share more than this of the smaller one.
            classes: The names of classes 0, 1 and so on.
            pixels: Give pixels, and not a map's coordinates.
            window: The size of the windows. By default it is the model's own, or 640.
            overlap: The fraction of a window that the next one covers too. The default is 0.2.
            normalize: How to scale the input, with `mean` and `std`. The default is "unit".
            output: The name of the output that holds the boxes.
            precision: The type that convolutions may round their operands to.
            tissue: Skip a slide's blank glass.
            overwrite: Replace the file if it exists.
        """
        options = as_options(
            {"head": head, "score": score, "iou": iou, "merge": merge, "pixels": bool(pixels)}
            | {"classes": names("classes", classes), "window": window, "overlap": overlap}
            | {"normalize": normalize, "mean": mean, "std": std, "output": output}
            | {"precision": precision, "tissue": bool(tissue), "overwrite": bool(overwrite)}
        )
        file = b"" if path is None else path_bytes("path", path)
        given = as_lazy("image", image)._image
        return table_of(*self._model.detect(given, file, options, as_options(resources)))


def load_model(path: Path) -> Model:
    """Reads an ONNX file, or a bioimage.io package: a zip, a folder or its YAML file."""
    if hasattr(path, "state_dict"):
        raise TypeError("path: give an ONNX file; tilewise.torch.export writes one from a module")
    return Model(path)


def tune(result: Array | None = None, **resources: Unpack[Resources]) -> int:
    """Calibrates the planner for this machine, or times the layers behind a network's result.

    Later runs plan from what it stores, and layers' timings serve only runs with as many threads.
    Returns the number of new timings.
    """
    image = None if result is None else as_lazy("result", result)._image
    return _native.tune(image, as_options(resources))


def _stated(facts: Mapping[str, Any], *keys: str) -> list[str]:
    return [f"{key}={facts[key]}" for key in keys if facts[key]]


def _infer(
    model: Model,
    options: dict[str, bytes],
    inputs: list[str],
    image: _native.Image,
    *others: _native.Image,
) -> _native.Image:
    return model._model.infer(image, options, dict(zip(inputs, others, strict=True)))
