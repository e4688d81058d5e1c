"""Networks."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from tilewise import _native
from tilewise._array import Array, as_lazy
from tilewise._options import Integers, Numbers, Path, as_options, path_bytes


class Model:
    """A convolutional network, from `load_model`. A pickle holds its file's path."""

    def __init__(self, path: Path) -> None:
        self._path = os.path.join(os.getcwdb(), path_bytes("path", path))
        self._model = _native.Model(self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._path,)

    def __repr__(self) -> str:
        facts = self.info
        parts = [os.fsdecode(self._path), *_stated(facts, "orientation", "mpp", "scale", "window")]
        for tensor in facts["inputs"]:
            stated = _stated(tensor, "axes", "preprocess", "normalize", "mean", "std")
            parts.append(f"input {tensor['name']}({', '.join(stated)})")
        for tensor in facts["outputs"]:
            stated = _stated(tensor, "postprocess", "classes")
            parts.append(f"output {tensor['name']}({', '.join(stated)})")
        return f"<tilewise.Model {' '.join(parts)}>"

    @property
    def info(self) -> dict[str, Any]:
        """Its description, as `tilewise info --json` gives it."""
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
        precision: Literal["fp32", "bf16", "tf32", "fp16"] = "fp32",
        saliency: int | None = None,
        orientation: str | None = None,
        model_axes: str | None = None,
    ) -> Array:
        """The lazy result of the network on the whole image, as if it saw all of it at once.

        Each option that is not given follows the model's description. `output` names one of its
        outputs, or several of one size, whose channels are joined. `normalize`, `mean` and `std`
        are as for `Array.normalize`. Unless `rescale` is False, the image is scaled to the model's
        spacing. `inputs` has a model's other inputs by name. A scan is turned to `orientation`,
        such as "RAS", and `model_axes` are those of the model's input, such as "bcxyz".

        `tissue` skips blank glass, whose outputs are 0. `tta` averages over all flips. With
        `window`, the model sees patches of that size, which `overlap` and are joined by `blend`.
        With `planes`, a 2-D model sees each plane of a volume, which may be a batch of images.
        `saliency` gives the gradient of that output channel by the network's input.
        """
        if output is not None and not isinstance(output, str):
            output = ",".join(output)
        options = as_options(
            {"orientation": orientation, "model_axes": model_axes}
            | {"normalize": normalize, "mean": mean, "std": std, "activation": activation}
            | {"output": output, "scale": None if rescale else 1, "tissue": tissue, "tta": tta}
            | {"window": window, "overlap": overlap, "blend": blend}
            | {"planes": planes, "precision": precision, "saliency": saliency}
        )
        others = dict(inputs or {})
        arrays = [as_lazy(f"inputs[{name!r}]", other) for name, other in others.items()]
        return Array(_infer, self, options, list(others), as_lazy("image", image), *arrays)


def load_model(path: Path) -> Model:
    """Reads an ONNX file, or a bioimage.io package: a zip, a folder or its YAML file."""
    if hasattr(path, "state_dict"):
        raise TypeError("path: give an ONNX file; tilewise.torch.export writes one from a module")
    return Model(path)


def _stated(facts: Mapping[str, Any], *keys: str) -> list[str]:
    return [f"{key}={facts[key]}" for key in keys if facts[key]]


def _infer(
    model: Model,
    options: dict[str, bytes],
    names: list[str],
    image: _native.Image,
    *others: _native.Image,
) -> _native.Image:
    return model._model.infer(image, options, dict(zip(names, others, strict=True)))
