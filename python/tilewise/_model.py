"""Networks."""

import os
from typing import Any, Literal

from tilewise import _native
from tilewise._array import Array, as_lazy
from tilewise._options import Numbers, Path, as_options, path_bytes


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
    ) -> Array:
        """The lazy result of the network on the whole image, as if it saw all of it at once.

        `output` names one of the model's outputs, and defaults to the first.
        `normalize`, `mean` and `std` are as for `Array.normalize`, and default to what the model's
        metadata says. Unless `rescale` is False, the image is scaled to the spacing named there.
        """
        options = {"normalize": normalize, "mean": mean, "std": std, "activation": activation}
        choices = {"output": output, "scale": None if rescale else 1}
        return Array(_infer, self, as_lazy("image", image), as_options({**options, **choices}))


def load_model(path: Path) -> Model:
    """Reads an ONNX file, and the defaults in its metadata or in a bioimageio.yaml beside it."""
    return Model(path)


def _infer(model: Model, image: _native.Image, options: dict[str, bytes]) -> _native.Image:
    return model._model.infer(image, options)
