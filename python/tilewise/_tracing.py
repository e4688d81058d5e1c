"""Finds the layers of a PyTorch module by tracing it."""

import contextlib
import copy
import io
import os
import tempfile
import warnings
from typing import Any

import onnx
import torch

from tilewise import _native
from tilewise._rewrites import AdaptivePools, Rewrites

OPSET = 18
IMAGE = "the image"  # No parameter can have this name.
# By rank. A stand-in's size differs from the image's by a multiple of this, so both round alike.
PERIODS = {2: 64, 3: 32}

BatchNorm = torch.nn.modules.batchnorm._BatchNorm


def first_tensor(result: Any) -> Any:
    """A module may give several tensors, in a tuple or a dictionary."""
    while not isinstance(result, torch.Tensor):
        result = next(iter(result.values() if isinstance(result, dict) else result))
    return result


def tensors_of(module: torch.nn.Module) -> dict[str, Any]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def settings_of(module: torch.nn.Module) -> list[object]:
    """What may change the layers: their modes, and such attributes as a dropout's share."""
    plain = bool | int | float | str | None
    return [
        (id(layer), *(value for value in vars(layer).values() if isinstance(value, plain)))
        for layer in module.modules()
    ]


def trace(
    module: torch.nn.Module, shape: tuple[int, ...], channels: list[int], freeze: bool
) -> _native.Network:
    """The module's layers for an input of this shape. Its parameters and buffers are inputs.

    `channels` divides that input among the module's arguments. An empty batch has the true shape,
    and takes no memory.
    """
    twin = _twin(module, freeze)
    if len(channels) > 1:
        twin.register_forward_pre_hook(lambda _, given: given[0].split(channels, 1), prepend=True)
    try:
        content = _record(twin, (0, *shape[1:]), shape[0], range(1))
    except (IndexError, RuntimeError, ValueError):
        content = _record_small(twin, shape)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(content)
        file.flush()
        return _native.Network(os.fsencode(file.name), type(module).__name__)


def _twin(module: torch.nn.Module, freeze_batch_norm: bool) -> torch.nn.Module:
    """A copy that shares the weights, so that tracing changes nothing in the module."""
    copies = {}
    for tensor in tensors_of(module).values():
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        moved = tensor.detach().to("cpu", dtype, copy=not is_parameter)
        copies[id(tensor)] = torch.nn.Parameter(moved, False) if is_parameter else moved
    twin = copy.deepcopy(module, copies)
    for layer in twin.modules():
        layer._non_persistent_buffers_set.clear()
        if isinstance(layer, BatchNorm):
            layer.training = layer.training and not freeze_batch_norm
            layer.momentum = layer.momentum or 0.0  # None would read the count of batches.
    return twin


def _record_small(twin: torch.nn.Module, shape: tuple[int, ...]) -> bytes:
    """Small images stand in, if the layers are the same for two sizes."""
    period = PERIODS[len(shape) - 2]
    sizes = {tuple(min(dim, n * period + dim % period) for dim in shape[2:]) for n in (1, 2)}
    dynamic = range(0) if shape[2:] in sizes else range(2, len(shape))
    try:
        first, *others = (
            _record(twin, (*shape[:2], *dims), shape[0], dynamic)
            for dims in (sizes if dynamic else [shape[2:]])
        )
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"module: it cannot be traced: {str(error).splitlines()[0]}") from error
    if any(_nodes_of(other) != _nodes_of(first) for other in others):
        raise ValueError(
            "module: its layers depend on the image's size; make it run on an empty batch, which "
            "is how they are found"
        )
    return first


def _nodes_of(content: bytes) -> Any:
    return onnx.load_from_string(content).graph.node


def _record(twin: torch.nn.Module, shape: tuple[int, ...], samples: int, dynamic: range) -> bytes:
    """An ONNX file whose input has dynamic sizes along these axes."""
    rewrites, during = Rewrites(samples), contextlib.ExitStack()

    def begin(_module: Any, _inputs: Any) -> None:
        during.enter_context(torch.enable_grad())
        during.enter_context(AdaptivePools())
        during.enter_context(rewrites)

    def keep_first(_module: Any, _inputs: Any, result: Any) -> Any:
        during.close()
        return rewrites.tracked(first_tensor(result))

    file = io.BytesIO()
    with (
        during,
        twin.register_forward_pre_hook(begin, prepend=True),
        twin.register_forward_hook(keep_first),
        warnings.catch_warnings(action="ignore"),
        torch.random.fork_rng(devices=[]),
    ):
        torch.onnx.export(
            twin,
            (torch.zeros(shape),),
            file,
            input_names=[IMAGE],
            dynamic_axes={IMAGE: list(dynamic)},
            opset_version=OPSET,
            dynamo=False,
            export_params=False,
            keep_initializers_as_inputs=True,
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.PRESERVE,
        )
    return file.getvalue()
