"""Exports PyTorch modules for tilewise."""

import contextlib
import copy
import inspect
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import onnx
import torch

from tilewise._adaptive_pool import adaptive_pool_function
from tilewise._array import Array, asarray
from tilewise._model import load_model
from tilewise._options import Integers, Lengths, Numbers, Path, as_options, names
from tilewise._rewrites import AdaptivePools
from tilewise._streamed import Streamed
from tilewise._tracing import OPSET

FIRST_VERSION_KEYS = {"mpp", "normalize", "mean", "std", "classes", "dtype"}
USUAL_SIZES = {2: 128, 3: 32}
TOLERANCE = 1e-3  # Of the largest value. Both sides round to float32, each in its own way.

Shape = Sequence[int]
Examples = dict[str, Any]


class _SizeError(ValueError):
    """The module, or its export, takes only one size."""


def export(
    module: torch.nn.Module,
    path: Path,
    *,
    mpp: Lengths | None = None,
    normalize: str | Mapping[str, str] | None = None,
    mean: Numbers | Mapping[str, Numbers] | None = None,
    std: Numbers | Mapping[str, Numbers] | None = None,
    dtype: str | Mapping[str, str] | None = None,
    preprocess: str | Mapping[str, str] | None = None,
    activation: str | Mapping[str, str] | None = None,
    postprocess: str | Mapping[str, str] | None = None,
    classes: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    objects: str | None = None,
    axes: str | None = None,
    orientation: str | None = None,
    window: Integers | Literal["whole"] | None = None,
    overlap: float | None = None,
    blend: Literal["constant", "gaussian"] | None = None,
    shape: Shape | Mapping[str, Shape] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes an ONNX file that says how to run it. It appears only if it agrees with the module.

    The file takes images of any size, and is checked at three sizes. A module that needs one size,
    or has attention, is exported at `window` or else at `shape`, and runs in sliding windows.

    Options that concern a tensor also take a mapping, with a value for each input or output name.

    Args:
        mpp: The micrometres per pixel that the module was trained at.
        normalize: How to scale the input, with `mean` and `std`, as in `Array.normalize`.
        dtype: The pixel type that the module was trained on.
        preprocess: Steps to apply before normalising, as `--step` takes them, with spaces between.
        activation: "sigmoid" or "softmax", to apply to the output.
        postprocess: Further steps to apply to the output.
        classes: The names of the output's channels.
        objects: The method that turns the output into instance labels, as `--objects` takes it.
        axes: The axes of the input tensor, such as "bcxyz".
        orientation: The orientation of a scan that the module expects, such as "RAS".
        window: The size of the sliding windows to run in, or "whole".
        overlap: The fraction of a window that the next one covers too.
        blend: The weights where windows overlap.
        shape: The shape of an input, less its batch axis. It defaults to what the first convolution
            suggests. Several inputs need a mapping, by the arguments' names or in their order.
        overwrite: Replace the file if it exists.
    """
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{os.fsdecode(path)}: it exists; pass overwrite=True")
    module = _unwrapped(copy.deepcopy(module)).float().cpu().eval()
    shapes = dict(shape) if isinstance(shape, Mapping) else {"image": shape or _guess_shape(module)}
    shapes = _in_order_of_arguments(shapes, module)
    if window is not None and not isinstance(window, str):
        shapes = {name: _with_window(own, window, axes) for name, own in shapes.items()}
    description = _description(
        {"mpp": mpp, "normalize": normalize, "mean": mean, "std": std, "dtype": dtype}
        | {"preprocess": preprocess, "activation": activation, "postprocess": postprocess}
        | {"classes": classes, "objects": objects, "axes": axes, "orientation": orientation}
        | {"window": window, "overlap": overlap, "blend": blend}
    )
    small, large = _examples(shapes, 1), _examples(shapes, 2)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(path))) as folder:
        draft = os.path.join(folder, os.path.basename(path))
        try:
            _write(module, small, draft, is_free=True)
            for examples in (small, large):
                _check(module, examples, draft, "whole")
            if window is None:
                _check_odd_size(module, shapes, draft)
        except _SizeError as error:
            if isinstance(window, str) or (window is None and not _has_size(module, shape)):
                raise ValueError(f"{error}; give the window that it was trained on") from error
            _check_runs(module, small)
            _write(module, small, draft, is_free=False)
            _check(module, small, draft, None)
            dims = _in_order_of_window(next(iter(shapes.values()))[1:], axes)
            description |= {"version": "2", "window": ",".join(map(str, dims))}
        _describe(draft, description)
        os.replace(draft, path)


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """With each `Streamed` replaced by what it wraps."""
    for name, child in module.named_children():
        setattr(module, name, _unwrapped(child))
    if not isinstance(module, Streamed):
        return module
    module.module.register_forward_pre_hook(
        lambda _, given, named: ((*given, *named.pop("inputs", ())), named), with_kwargs=True
    )
    return module.module


def _in_order_of_arguments(shapes: dict[str, Shape], module: torch.nn.Module) -> dict[str, Shape]:
    arguments = list(inspect.signature(module.forward).parameters)[: len(shapes)]
    if set(arguments) == set(shapes):
        return {name: shapes[name] for name in arguments}
    for name, argument in zip(shapes, arguments, strict=False):
        if name != argument and name in arguments:
            raise ValueError(f"shape: name the inputs as the arguments are: {', '.join(arguments)}")
    return shapes


def _own_shape(module: torch.nn.Module) -> Shape | None:
    """timm's models know theirs."""
    shape: Shape | None = getattr(module, "pretrained_cfg", {}).get("input_size")
    return shape


def _has_size(module: torch.nn.Module, shape: object) -> bool:
    """Whether the size is more than our guess."""
    return shape is not None or _own_shape(module) is not None


def _guess_shape(module: torch.nn.Module) -> Shape:
    arguments = inspect.signature(module.forward).parameters.values()
    needed = [a.name for a in arguments if a.default is a.empty and a.kind < a.VAR_POSITIONAL]
    if len(needed) > 1:
        raise ValueError(f"shape: give a mapping with one for each of {', '.join(needed)}")
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Conv3d):
            rank = len(layer.kernel_size)
            _, *dims = _own_shape(module) or [USUAL_SIZES[rank]] * (rank + 1)
            return (layer.in_channels, *dims)
    raise ValueError(
        "shape: the module has no convolution to tell it; give (C, H, W) or (C, D, H, W)"
    )


def _spatial_letters(rank: int, axes: str | None) -> str:
    return "".join(letter for letter in axes if letter in "zyx") if axes else "zyx"[-rank:]


def _with_window(shape: Shape, window: Integers, axes: str | None) -> Shape:
    channels, *dims = shape
    by_letter = dict(zip("xyz", np.broadcast_to(window, len(dims)).tolist(), strict=False))
    return (channels, *(by_letter[letter] for letter in _spatial_letters(len(dims), axes)))


def _in_order_of_window(dims: Shape, axes: str | None) -> list[int]:
    by_letter = zip(_spatial_letters(len(dims), axes), dims, strict=True)
    return [dim for _, dim in sorted(by_letter)]


def _description(given: Mapping[str, Any]) -> dict[str, str]:
    values = {}
    for key, value in given.items():
        each = value.items() if isinstance(value, Mapping) else [("", value)]
        for tensor, own in each:
            values[f"{key}.{tensor}".rstrip(".")] = names(key, own) if key == "classes" else own
    entries = {key: text.decode() for key, text in as_options(values).items()}
    return entries | {"version": "1" if entries.keys() <= FIRST_VERSION_KEYS else "2"}


def _examples(shapes: Mapping[str, Shape], zoom: int) -> Examples:
    """When zoomed, the axes grow by different factors."""
    random = torch.Generator().manual_seed(0)
    examples = {}
    for name, (channels, *dims) in shapes.items():
        size = [dim * (1 + (zoom - 1) * (1 + i % 2)) for i, dim in enumerate(dims)]
        examples[name] = torch.randn(1, channels, *size, generator=random)
    return examples


def _named_tensors(result: Any, name: str = "output") -> dict[str, Any]:
    """A module may give several tensors, in tuples and dictionaries."""
    if isinstance(result, torch.Tensor):
        return {name: result}
    parts = result.items() if isinstance(result, Mapping) else enumerate(result or ())
    found: dict[str, Any] = {}
    for key, part in parts:
        is_plain = name == "output" and isinstance(key, str)
        found |= _named_tensors(part, str(key) if is_plain else f"{name}_{key}")
    return found


def _size_of(examples: Examples) -> str:
    return " x ".join(map(str, next(iter(examples.values())).shape[2:]))


def _run(module: torch.nn.Module, examples: Examples) -> dict[str, Any]:
    try:
        with torch.no_grad():
            return _named_tensors(module(*examples.values()))
    except (RuntimeError, AssertionError) as error:
        raise _SizeError(
            f"the module does not run on {_size_of(examples)} pixels: {error}"
        ) from error


def _check_runs(module: torch.nn.Module, examples: Examples) -> None:
    try:
        _run(module, examples)
    except _SizeError as error:
        raise ValueError(f"{error}; give its size as shape or window") from error


def _write(module: torch.nn.Module, examples: Examples, path: str, is_free: bool) -> None:
    rank = next(iter(examples.values())).ndim - 2
    free = dict(enumerate("zyx"[-rank:], start=2)) if is_free else {}
    outputs, during = list(_run(module, examples)), contextlib.ExitStack()

    def begin(_module: Any, _inputs: Any) -> None:
        during.enter_context(AdaptivePools())

    with (
        during,
        module.register_forward_pre_hook(begin),
        module.register_forward_hook(lambda *_: during.close()),
        warnings.catch_warnings(action="ignore"),  # What tracing warns of, the check finds.
    ):
        try:
            torch.onnx.export(
                module,
                tuple(examples.values()),
                path,
                dynamo=False,
                input_names=list(examples),
                output_names=outputs,
                dynamic_axes=dict.fromkeys(examples, {0: "batch"} | free),
                opset_version=OPSET,
            )
        except RuntimeError as error:
            raise _SizeError(f"PyTorch cannot export it: {str(error).splitlines()[0]}") from error
    model = onnx.load(path)
    if pools := {node.op_type for node in model.graph.node if node.domain == "tilewise"}:
        model.functions.extend(adaptive_pool_function(name, rank, OPSET) for name in sorted(pools))
        onnx.save(model, path)


def _describe(path: str, description: Mapping[str, str]) -> None:
    model = onnx.load(path)
    tensors = {tensor.name for tensor in (*model.graph.input, *model.graph.output)}
    for key, _, tensor in (key.partition(".") for key in description):
        if tensor and tensor not in tensors:
            raise ValueError(f"{key}: {tensor!r} is none of {', '.join(sorted(tensors))}")
    onnx.helper.set_model_props(model, {f"tilewise.{k}": text for k, text in description.items()})
    onnx.save(model, path)
    try:
        problem = next(
            filter(None, (own["problem"] for own in load_model(path).info["inputs"])), ""
        )
    except OSError as error:
        problem = vars(error)["problem"]
    if problem:
        raise ValueError(f"the exported model: {problem}")


def _lazy(example: Any) -> Array:
    return asarray(example[0], axes="c" + "zyx"[2 - example.ndim :])


def _check(
    module: torch.nn.Module, examples: Examples, path: str, window: Literal["whole"] | None
) -> None:
    (_, image), *others = ((name, _lazy(example)) for name, example in examples.items())
    model = load_model(path)
    for name, result in _run(module, examples).items():
        try:
            with warnings.catch_warnings(action="ignore"):
                actual = model(image, inputs=dict(others), output=name, window=window).numpy()
        except OSError as error:
            raise _SizeError(f"the exported model: {vars(error)['problem']}") from error
        if not _agrees(actual, result[0].numpy()):
            raise _SizeError(
                f"the export differs from the module on {_size_of(examples)} pixels, so it has "
                "frozen something that depends on the size"
            )


def _check_odd_size(module: torch.nn.Module, shapes: Mapping[str, Shape], path: str) -> None:
    """Tracing freezes branches such as "pad if the size is odd". A module may refuse that size."""
    odd = {name: (own[0], *(dim + 5 for dim in own[1:])) for name, own in shapes.items()}
    examples = _examples(odd, 1)
    try:
        _run(module, examples)
    except (_SizeError, ValueError):
        return
    _check(module, examples, path, "whole")


def _agrees(actual: Any, result: Any) -> bool:
    """A map has its channels last in one and first in the other. Tokens are flattened."""
    # Rounding may turn a near tie between labels.
    wrong_share = 0 if result.dtype.kind == "f" else TOLERANCE
    limit = TOLERANCE * np.abs(result).max()
    if result.ndim == actual.ndim > 2:  # Rows that a model rounds up are cropped.
        pairs = zip(result.shape[1:], actual.shape[:-1], strict=True)
        result = result[:, *(slice(own if made < 2 * own else None) for made, own in pairs)]
    actual = actual.squeeze()
    return any(
        actual.shape == expected.shape
        and np.mean(~np.isclose(actual, expected, 0, limit)) <= wrong_share
        for expected in (
            np.moveaxis(np.atleast_1d(result), 0, -1).squeeze(),
            result.squeeze(),
            result.ravel(),
        )
    )
