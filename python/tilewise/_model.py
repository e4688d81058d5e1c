"""Networks."""

import os
from collections.abc import Mapping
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
        return f"<tilewise.Model {os.fsdecode(self._path)}>"

    def __call__(
        self,
        image: Any,
        *,
        output: str | None = None,
        normalize: str | None = None,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        activation: Literal["sigmoid", "softmax"] | None = None,
        rescale: bool = True,
        inputs: Mapping[str, Any] | None = None,
        tissue: bool = False,
        tta: bool = False,
        window: Integers | None = None,
        overlap: float | None = None,
        blend: Literal["constant", "gaussian"] | None = None,
        planes: bool = False,
        precision: Literal["fp32", "bf16", "tf32", "fp16"] = "fp32",
        saliency: int | None = None,
    ) -> Array:
        """The lazy result of the network on the whole image, as if it saw all of it at once.

        `output` names one of the model's outputs, and defaults to the first.
        `normalize`, `mean` and `std` are as for `Array.normalize`, and default to what the model's
        metadata says. Unless `rescale` is False, the image is scaled to the spacing named there.
        `inputs` has a model's other inputs by name, which are prepared as the image is.

        `tissue` skips blank glass, whose outputs are 0. `tta` averages over all flips. With
        `window`, the model sees patches of that size, which `overlap` and are joined by `blend`.
        With `planes`, a 2-D model sees each plane of a volume, which may be a batch of images.
        `saliency` gives the gradient of that output channel by the network's input.
        """
        options = as_options(
            {"normalize": normalize, "mean": mean, "std": std, "activation": activation}
            | {"output": output, "scale": None if rescale else 1, "tissue": tissue, "tta": tta}
            | {"window": window, "overlap": overlap, "blend": blend}
            | {"planes": planes, "precision": precision, "saliency": saliency}
        )
        others = dict(inputs or {})
        arrays = [as_lazy(f"inputs[{name!r}]", other) for name, other in others.items()]
        return Array(_infer, self, options, list(others), as_lazy("image", image), *arrays)


def load_model(path: Path) -> Model:
    """Reads an ONNX file, and the defaults in its metadata or in a bioimageio.yaml beside it."""
    if hasattr(path, "state_dict"):
        raise TypeError("path: give an ONNX file; tilewise.torch.export writes one from a module")
    return Model(path)


def _infer(
    model: Model,
    options: dict[str, bytes],
    names: list[str],
    image: _native.Image,
    *others: _native.Image,
) -> _native.Image:
    return model._model.infer(image, options, dict(zip(names, others, strict=True)))
