"""Exports PyTorch modules for tilewise."""

import copy
import os
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch

from tilewise._array import asarray
from tilewise._model import load_model
from tilewise._options import Numbers, Path, as_options, names
from tilewise._streamed import Streamed
from tilewise._tracing import OPSET, first_tensor

METADATA_VERSION = "1"
USUAL_SIDES = {2: 128, 3: 32}
TOLERANCE = 1e-3  # Of the largest value. Both sides round to float32, each in its own way.


def export(
    module: torch.nn.Module,
    path: Path,
    *,
    mpp: Numbers | None = None,
    normalize: str | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    classes: Sequence[str] | None = None,
    shape: Sequence[int] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes an ONNX file that takes images of any size, and checks it against the module.

    `mpp`, `normalize`, `mean`, `std` and `classes` become the model's defaults. `shape` is that of
    an input that the module takes, less the batch: channels, then sides. It defaults to what the
    first convolution suggests. The check runs at that size and at a larger one, and the file
    appears only if both agree with PyTorch.
    """
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{os.fsdecode(path)}: it exists; pass overwrite=True")
    module = _unwrapped(copy.deepcopy(module)).float().cpu().eval()
    channels, *sides = shape or _guess_shape(module)
    given = {"mpp": mpp, "normalize": normalize, "mean": mean, "std": std}
    defaults = as_options(given | {"classes": names("classes", classes)})

    random = torch.Generator().manual_seed(0)
    larger = [side * (2 + i % 2) for i, side in enumerate(sides)]
    small, large = (torch.randn(1, channels, *size, generator=random) for size in (sides, larger))
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(path))) as folder:
        draft = os.path.join(folder, os.path.basename(path))
        _write(module, small, draft, {key: value.decode() for key, value in defaults.items()})
        _check_defaults(draft, small, mpp)
        for example in (small, large):
            _check(module, example, draft)
        os.replace(draft, path)


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """With each `Streamed` replaced by what it wraps."""
    for name, child in module.named_children():
        setattr(module, name, _unwrapped(child))
    return module.module if isinstance(module, Streamed) else module


def _guess_shape(module: torch.nn.Module) -> tuple[int, ...]:
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Conv3d):
            rank = len(layer.kernel_size)
            return (layer.in_channels, *[USUAL_SIDES[rank]] * rank)
    raise ValueError("shape: the module has no convolution to tell it; give (channels, *sides)")


def _write(module: torch.nn.Module, example: Any, path: str, defaults: dict[str, str]) -> None:
    free = {"image": dict(enumerate("zyx"[2 - example.ndim :], start=2))}
    options = {"input_names": ["image"], "dynamic_axes": free, "opset_version": OPSET}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # What tracing warns of, the check finds.
        torch.onnx.export(module, (example,), path, dynamo=False, **options)
    model = onnx.load(path)
    entries = defaults | {"version": METADATA_VERSION}
    onnx.helper.set_model_props(model, {f"tilewise.{key}": text for key, text in entries.items()})
    onnx.save(model, path)


def _lazy(example: Any, **options: Any) -> Any:
    return asarray(example[0], axes="c" + "zyx"[2 - example.ndim :], **options)


def _check_defaults(path: str, example: Any, mpp: Numbers | None) -> None:
    try:
        load_model(path)(_lazy(example, source_mpp=mpp))
    except OSError as error:
        raise ValueError(str(error).replace(path, "the exported model")) from None


def _check(module: torch.nn.Module, example: Any, path: str) -> None:
    size = " x ".join(map(str, example.shape[2:]))
    try:
        with torch.no_grad():
            result = first_tensor(module(example))[0].numpy()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            actual = load_model(path)(_lazy(example), normalize="none", rescale=False).numpy()
    except (RuntimeError, OSError) as error:
        raise ValueError(f"the module does not run on {size} pixels: {error}") from error
    expected = np.moveaxis(result, 0, -1) if result.ndim == example.ndim - 1 else result
    expected, actual = expected.squeeze(), actual.squeeze()
    # Rounding may turn a near tie between labels.
    wrong_share = 0 if expected.dtype.kind == "f" else TOLERANCE
    limit = TOLERANCE * np.abs(expected).max()
    if (
        actual.shape != expected.shape
        or np.mean(~np.isclose(actual, expected, 0, limit)) > wrong_share
    ):
        raise ValueError(
            f"the export differs from the module on {size} pixels, so it has frozen something that "
            "depends on the size, such as adaptive pooling to over one pixel; change that layer"
        )
