"""Finds the layers of a PyTorch module by tracing it."""

import contextlib
import copy
import io
import math
import os
import tempfile
import warnings
from typing import Any, NamedTuple

import onnx
import torch

from tilewise import _native

OPSET = 18
IMAGE = "the image"  # No parameter can have this name.
MOST_TRACED_PIXELS = 1 << 16
# By rank. A stand-in's side differs from the image's by a multiple of this, so both round alike.
PERIODS = {2: 64, 3: 32}

BatchNorm = torch.nn.modules.batchnorm._BatchNorm


class Trace(NamedTuple):
    network: _native.Network
    output_axes: int


def first_tensor(result: Any) -> Any:
    """A module may give several tensors, in a tuple or a dictionary."""
    while not isinstance(result, torch.Tensor):
        result = next(iter(result.values() if isinstance(result, dict) else result))
    return result


def tensors_of(module: torch.nn.Module) -> dict[str, Any]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def trace(module: torch.nn.Module, shape: tuple[int, ...], freeze_batch_norm: bool) -> Trace:
    """The module's layers for an input of this shape. Its parameters and buffers are inputs."""
    twin = _twin(module, freeze_batch_norm)
    is_small = math.prod(shape[2:]) <= MOST_TRACED_PIXELS
    content, axes = _record(twin, shape, range(0)) if is_small else _record_large(twin, shape)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(content)
        file.flush()
        return Trace(_native.Network(os.fsencode(file.name), type(module).__name__), axes)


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


def _record_large(twin: torch.nn.Module, shape: tuple[int, ...]) -> tuple[bytes, int]:
    """Small images stand in if the layers are the same for two sizes. Else an empty batch does."""
    period = PERIODS[len(shape) - 2]

    def stand_in(periods: int) -> tuple[int, ...]:
        return *shape[:2], *(min(side, periods * period + side % period) for side in shape[2:])

    with contextlib.suppress(RuntimeError, ValueError):
        first, second = (_record(twin, stand_in(n), range(2, len(shape))) for n in (1, 2))
        if _nodes_of(first[0]) == _nodes_of(second[0]):
            return first
    try:
        return _record(twin, (0, *shape[1:]), range(1))
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"module: it depends on the image's size, and does not run on an empty batch of "
            f"{shape[1:]}, which is how its layers are found: {str(error).splitlines()[0]}"
        ) from error


def _nodes_of(content: bytes) -> Any:
    return onnx.load_from_string(content).graph.node


def _record(twin: torch.nn.Module, shape: tuple[int, ...], free: range) -> tuple[bytes, int]:
    """An ONNX file whose input has these axes free, and how many axes its output has."""
    axes: list[int] = []

    def keep_first(_module: Any, _inputs: Any, result: Any) -> Any:
        axes.append(first_tensor(result).ndim)
        return first_tensor(result)

    file = io.BytesIO()
    with (
        twin.register_forward_hook(keep_first),
        warnings.catch_warnings(action="ignore"),
        torch.random.fork_rng(devices=[]),
        torch.no_grad(),
    ):
        torch.onnx.export(
            twin,
            (torch.zeros(shape),),
            file,
            input_names=[IMAGE],
            dynamic_axes={IMAGE: list(free)},
            opset_version=OPSET,
            dynamo=False,
            export_params=False,
            keep_initializers_as_inputs=True,
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.PRESERVE,
        )
    return file.getvalue(), axes[0]
