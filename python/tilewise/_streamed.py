"""A PyTorch module whose forward and backward passes run within a memory budget."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data._utils.collate import default_collate_fn_map

from tilewise import _native
from tilewise._array import Array, asarray
from tilewise._options import Resources, as_options
from tilewise._tracing import BatchNorm, settings_of, tensors_of, trace

MOST_TRACES = 8
FULL_AXES = 5  # Samples, channels, z, y and x.

Moments = list[tuple[str, str, list[float], list[float]]]

# A DataLoader's batch of lazy arrays stays a list of them. PyTorch documents this table.
default_collate_fn_map[Array] = lambda batch, **_: list(batch)


class Streamed(torch.nn.Module):  # type: ignore[misc]
    """Runs a CNN on images of any size, with exact gradients, within `memory`.

    It gives what the module would give, and autograd fills the module's own `.grad`. Batch norm and
    dropout follow each layer's mode. With `freeze_batch_norm`, batch norm always uses its running
    statistics, which is several times faster; its scale and shift still learn.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        *,
        freeze_batch_norm: bool = False,
        **resources: Unpack[Resources],
    ) -> None:
        super().__init__()
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"module: give a torch.nn.Module, not {type(module).__name__}")
        _native.check_resources(as_options(resources))
        self.module = module
        self.freeze_batch_norm = freeze_batch_norm
        self.training = module.training
        self._resources = resources
        self._traces: dict[object, _native.Network] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_traces": {}}

    def forward(self, image: Any, mask: Any = None, *, inputs: Sequence[Any] = ()) -> Any:
        """Runs on a tensor of (N, C, H, W) or (N, C, D, H, W), a lazy array, or a list of arrays.

        `mask` is a coarse 2-D array whose square cells cover the image, such as its `tissue()`.
        Where it is 0 the output is 0, and nothing enters a pool or a statistic. `inputs` are the
        module's further arguments, which have the image's size.
        """
        device = self._resources.get("device") or "cpu"
        image, channels = _joined([image, *inputs], device)
        samples = _samples_of(image, device)
        tensors = tensors_of(self.module)
        learning = {
            name: tensor
            for name, tensor in tensors.items()
            if tensor.requires_grad and torch.is_grad_enabled()
        }
        network = self._trace_for((len(samples), *_shape_of(samples[0])), channels)
        tape = network.record(
            [sample._image for sample in samples],
            {name: _as_floats(tensor) for name, tensor in tensors.items()},
            set(learning),
            self._seed(),
            *_cells_of(mask, samples[0], self._resources),
        )
        call = _Call(network, tape, len(samples), list(learning), as_options(self._resources))
        pixels = image if isinstance(image, torch.Tensor) else None
        output = _arranged(_Function.apply(call, pixels, *learning.values()), tape.output_axes)
        _follow_moments(self.module, call.moments or [])
        like = next((t for t in (pixels, *tensors.values()) if _is_real(t)), output)
        return output.to(like.device, like.dtype)

    def _trace_for(self, shape: tuple[int, ...], channels: list[int]) -> _native.Network:
        key = (shape, *channels, self.freeze_batch_norm, *settings_of(self.module))
        if key not in self._traces:
            if len(self._traces) == MOST_TRACES:
                del self._traces[next(iter(self._traces))]
            self._traces[key] = trace(self.module, shape, channels, self.freeze_batch_norm)
        return self._traces[key]

    def _seed(self) -> int:
        """For dropout. It comes from PyTorch's generator, so `torch.manual_seed` decides it."""
        trains = any(layer.training for layer in self.module.modules())
        return int(torch.randint(2**62, ())) if trains else 0


@dataclass
class _Call:
    network: _native.Network
    tape: _native.Tape
    samples: int
    names: list[str]
    options: dict[str, bytes]
    moments: Moments | None = None


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: _Call, image: Any, *parameters: Any) -> Any:
        channels, extent = call.tape.output
        output = torch.zeros(call.samples, channels, *extent)
        call.moments = call.network.forward(call.tape, output.numpy(), call.options)
        context.call = call
        context.save_for_backward(image, *parameters)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, by_output: Any) -> tuple[Any, ...]:
        call: _Call = context.call
        image, *parameters = context.saved_tensors
        by_image = torch.zeros(image.shape) if context.needs_input_grad[1] else None
        gradients = [torch.zeros(parameter.shape) for parameter in parameters]
        reached = call.network.backward(
            call.tape,
            by_output.to("cpu", torch.float32).contiguous().numpy(),
            {name: sums.numpy() for name, sums in zip(call.names, gradients, strict=True)},
            _with_all_axes(by_image),
            call.options,
        )
        by_parameters = (
            sums.to(parameter) if name in reached else None
            for name, sums, parameter in zip(call.names, gradients, parameters, strict=True)
        )
        return None, None if by_image is None else by_image.to(image), *by_parameters


def _arranged(output: Any, axes: list[list[tuple[int, int]]]) -> Any:
    """From samples, channels, z, y and x to the module's own axes."""
    factors = [(len(output), output.stride(0)), *(factor for axis in axes for factor in axis)]
    shape = [math.prod(count for count, _ in axis) for axis in axes]
    shape[:1] = [len(output) * dim for dim in shape[:1]]
    return output.as_strided(*zip(*factors, strict=True)).reshape(shape)


def _is_real(tensor: Any) -> bool:
    return tensor is not None and bool(tensor.is_floating_point())


def _as_floats(tensor: Any) -> NDArray[Any]:
    return np.asarray(tensor.detach().to("cpu", torch.float32).numpy(), order="C")


def _with_all_axes(images: Any) -> NDArray[Any]:
    if images is None:
        return np.empty((0,) * FULL_AXES, np.float32)
    return np.asarray((images if images.ndim == FULL_AXES else images.unsqueeze(2)).numpy())


def _shape_of(sample: Array) -> tuple[int, ...]:
    dims = dict(zip(sample.axes, sample.shape, strict=True))
    return dims.pop("c", 1), *dims.values()


def _samples_of(image: Any, device: str) -> list[Array]:
    if isinstance(image, torch.Tensor):
        if image.ndim not in (4, 5) or len(image) == 0:
            raise ValueError(
                f"image: its shape is {tuple(image.shape)}; give (N, C, H, W) or (N, C, D, H, W)"
            )
        is_there = str(image.device) == ("cuda:0" if device == "cuda" else device)
        pixels = image.detach() if is_there else image.detach().cpu()
        if pixels.is_floating_point():
            pixels = pixels.float()
        return [asarray(sample, axes="c" + "zyx"[2 - image.ndim :]) for sample in pixels]
    samples = list(image) if isinstance(image, Sequence) else [image]
    if not samples or not all(isinstance(sample, Array) for sample in samples):
        raise TypeError(
            f"image: give a tensor, or an array from open or asarray, not {type(image).__name__}"
        )
    if samples[0].dtype.kind != "f":
        raw = f"the module gets raw {samples[0].dtype} values; call normalize if it expects others"
        warnings.warn(raw, stacklevel=1)
    if len({_shape_of(sample) for sample in samples}) > 1:
        raise ValueError("image: the arrays differ in shape; call the module on each in turn")
    return samples


def _joined(inputs: list[Any], device: str) -> tuple[Any, list[int]]:
    """One input with the channels of all, and how many each has."""
    if len(inputs) == 1:
        return inputs[0], []
    batches = [_samples_of(each, device) for each in inputs]
    if len({(len(batch), *_shape_of(batch[0])[1:]) for batch in batches}) > 1:
        raise ValueError("inputs: give each the image's size, and as many samples")
    channels = [_shape_of(batch[0])[0] for batch in batches]
    if all(isinstance(each, torch.Tensor) for each in inputs):
        return torch.cat(inputs, 1), channels
    if any(isinstance(each, torch.Tensor) and each.requires_grad for each in inputs):
        raise ValueError("inputs: one needs a gradient, so give all of them as tensors")
    return [Array(_join_channels, *parts) for parts in zip(*batches, strict=True)], channels


def _join_channels(*images: _native.Image) -> _native.Image:
    return _native.join_channels(list(images))


def _cells_of(mask: Any, image: Array, resources: Resources) -> tuple[NDArray[Any] | None, int]:
    """The mask as bytes, and the size of its cells."""
    if mask is None:
        return None, 1
    cells = mask.numpy(**resources) if isinstance(mask, Array) else np.asarray(mask)
    dims = np.array(_shape_of(image)[1:])
    if cells.ndim == dims.size == 2 and cells.size > 0:
        least = int(np.ceil(dims / cells.shape).max())
        divides = not isinstance(mask, Array) and np.array_equal(dims / least, cells.shape)
        for cell in (least if divides else 1 << (least - 1).bit_length(), least):
            if tuple(np.ceil(dims / cell)) == cells.shape:
                return np.ascontiguousarray(cells != 0).view(np.uint8), cell
    raise ValueError(
        f"mask: its shape is {cells.shape}, and the image's {tuple(dims.tolist())}; give a 2-D "
        "image, and a mask of its size divided by an integer, rounded up"
    )


def _follow_moments(module: torch.nn.Module, moments: Moments) -> None:
    """Moves the running statistics of batch norms, as PyTorch does in training."""
    for mean_name, _, mean, variance in moments:
        if not mean_name.endswith("running_mean"):
            continue
        layer = module.get_submodule(mean_name.rpartition(".")[0])
        if not isinstance(layer, BatchNorm):
            continue
        layer.num_batches_tracked += 1
        share = layer.momentum if layer.momentum is not None else 1 / int(layer.num_batches_tracked)
        for running, values in ((layer.running_mean, mean), (layer.running_var, variance)):
            running.lerp_(torch.tensor(values).to(running), share)
