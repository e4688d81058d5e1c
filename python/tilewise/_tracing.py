"""Finds the layers of a PyTorch module by tracing it."""

import copy
import os
import tempfile
import warnings
from typing import Any, NamedTuple

import torch

from tilewise import _native

OPSET = 18
IMAGE = "the image"  # No parameter can have this name.
LONGEST_REAL_SIDES = {2: 256, 3: 64}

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
    """The module's layers for an input of this shape. Its parameters and buffers are inputs.

    Tensors without data let the trace run at the true size. A module that needs data is traced on
    a small image instead.
    """
    try:
        return _trace_on("meta", module, shape, freeze_batch_norm)
    except (RuntimeError, NotImplementedError):
        longest = LONGEST_REAL_SIDES[len(shape) - 2]
        small = (*shape[:2], *(min(side, longest) for side in shape[2:]))
        return _trace_on("cpu", module, small, freeze_batch_norm)


def _twin(module: torch.nn.Module, device: str, freeze_batch_norm: bool) -> torch.nn.Module:
    """A copy whose tensors are on the device, so that tracing changes nothing in the module."""
    copies = {}
    for tensor in tensors_of(module).values():
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
        moved = tensor.detach().to(device, dtype, copy=True)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        copies[id(tensor)] = torch.nn.Parameter(moved, False) if is_parameter else moved
    twin = copy.deepcopy(module, copies)
    for layer in twin.modules():
        layer._non_persistent_buffers_set.clear()
        if isinstance(layer, BatchNorm):
            layer.training = layer.training and not freeze_batch_norm
            layer.momentum = layer.momentum or 0.0  # None would read the count of batches.
    return twin


def _trace_on(
    device: str, module: torch.nn.Module, shape: tuple[int, ...], freeze_batch_norm: bool
) -> Trace:
    twin = _twin(module, device, freeze_batch_norm)
    axes: list[int] = []

    def keep_first(_module: Any, _inputs: Any, result: Any) -> Any:
        axes.append(len(first_tensor(result).shape))
        return first_tensor(result)

    twin.register_forward_hook(keep_first)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        path = os.path.join(folder, "layers.onnx")
        with torch.random.fork_rng(devices=[]):
            torch.onnx.export(
                twin,
                (torch.zeros(shape, device=device),),
                path,
                input_names=[IMAGE],
                opset_version=OPSET,
                dynamo=False,
                export_params=False,
                keep_initializers_as_inputs=True,
                do_constant_folding=False,
                training=torch.onnx.TrainingMode.PRESERVE,
            )
        return Trace(_native.Network(os.fsencode(path), type(module).__name__), axes[0])
