"""Rewrites the calls of a module being traced, where ONNX would lose their meaning."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

DETACHES = (torch.detach, torch.Tensor.detach, torch.Tensor.data.__get__)
RESHAPES = (torch.reshape, torch.Tensor.reshape, torch.Tensor.view)
CHANNEL_DROPOUTS = (functional.dropout2d, functional.dropout3d)
ADAPTIVE_POOLS = {
    functional.adaptive_avg_pool2d: "Average",
    functional.adaptive_avg_pool3d: "Average",
    functional.adaptive_max_pool2d: "Max",
    functional.adaptive_max_pool3d: "Max",
}


class _Detach(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_context: Any, tensor: Any) -> Any:
        return tensor.clone()

    @staticmethod
    def symbolic(graph: Any, tensor: Any) -> Any:
        return graph.op("tilewise::Detach", tensor).setType(tensor.type())


class _AdaptivePool(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_context: Any, tensor: Any, kind: str, bins: list[int]) -> Any:
        name = f"adaptive_{'max' if kind == 'Max' else 'avg'}_pool{len(bins)}d"
        sizes = [count or int(size) for count, size in zip(bins, tensor.shape[2:], strict=True)]
        return getattr(functional, name)(tensor, sizes)

    @staticmethod
    def symbolic(graph: Any, tensor: Any, kind: str, bins: list[int]) -> Any:
        pooled = graph.op(f"tilewise::Adaptive{kind}Pool", tensor, bins_i=bins)
        return pooled.setType(tensor.type().with_sizes([None] * (2 + len(bins))))


class AdaptivePools(TorchFunctionMode):  # type: ignore[misc]
    """ONNX has no adaptive pooling, and PyTorch would write the windows of one size."""

    def __torch_function__(self, call: Any, _types: Any, given: Any = (), named: Any = None) -> Any:
        named = named or {}
        is_area = call is functional.interpolate and named.get("mode") == "area"
        if (is_area or call in ADAPTIVE_POOLS) and given[0].ndim > 3:
            size = given[1] if len(given) > 1 else named["size" if is_area else "output_size"]
            sizes = size if isinstance(size, tuple | list) else [size] * (given[0].ndim - 2)
            bins = [0 if count is None else count for count in sizes]  # 0 keeps the axis.
            if all(isinstance(count, int) for count in bins) and set(bins) not in ({0}, {1}):
                return _AdaptivePool.apply(given[0], ADAPTIVE_POOLS.get(call, "Average"), bins)
        return call(*given, **named)


def _each_tensor(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value) if value.is_floating_point() else value
    if type(value) in (tuple, list):
        return type(value)(_each_tensor(change, item) for item in value)
    if type(value) is dict:
        return {key: _each_tensor(change, item) for key, item in value.items()}
    return value


def _is_empty_batch(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim > 0 and int(value.shape[0]) == 0


def _instance_norm(tensor: Any, named: dict[str, Any]) -> Any:
    """PyTorch's own fails on an empty batch."""
    mean, variance, *affine = (
        named[key] for key in ("running_mean", "running_var", "weight", "bias")
    )
    if mean is None:
        return functional.group_norm(tensor, int(tensor.shape[1]), *affine, named["eps"])
    if named["use_input_stats"]:
        raise ValueError("an instance norm cannot track running statistics; turn that off")
    return functional.batch_norm(tensor, mean, variance, *affine, eps=named["eps"])


class Rewrites(TorchFunctionMode):  # type: ignore[misc]
    """An empty batch stands for one of `samples`."""

    def __init__(self, samples: int) -> None:
        super().__init__()
        self._samples = samples
        self._untracked: dict[int, Any] = {}  # What was made under `no_grad`, by its id.

    def tracked(self, tensor: Any) -> Any:
        """The tensor, as a call outside `no_grad` sees it."""
        return _Detach.apply(tensor) if id(tensor) in self._untracked else tensor

    def __torch_function__(self, call: Any, _types: Any, given: Any = (), named: Any = None) -> Any:
        named = named or {}
        if not torch.is_grad_enabled():
            result = self._rewritten(call, given, named)
            _each_tensor(lambda tensor: self._untracked.setdefault(id(tensor), tensor), result)
            return result
        return self._rewritten(call, *_each_tensor(self.tracked, (given, named)))

    def _rewritten(self, call: Any, given: Any, named: dict[str, Any]) -> Any:
        if call in DETACHES:
            return _each_tensor(_Detach.apply, given[0])
        if call is torch.Tensor.__len__ and _is_empty_batch(given[0]):
            return self._samples
        if call in RESHAPES and _is_empty_batch(given[0]) and len(given) > 1:
            return self._reshaped(*given)
        if call in CHANNEL_DROPOUTS and named["training"]:
            space = tuple(range(2, given[0].ndim))
            ones = _Detach.apply(given[0]).mean(space, keepdim=True) * 0 + 1
            return given[0] * functional.dropout(ones, named["p"])
        if call is functional.batch_norm and given[1] is None:
            channels = int(given[0].shape[1])
            given = given[0], torch.tensor([0.0] * channels), torch.tensor([1.0] * channels)
        if call is functional.instance_norm:
            return _instance_norm(given[0], named)
        return call(*given, **named)

    def _reshaped(self, tensor: Any, *dims: Any) -> Any:
        """PyTorch cannot tell what -1 stands for in an empty tensor."""
        first, *rest = dims[0] if isinstance(dims[0], tuple | list) else dims
        if int(first) not in (0, self._samples):
            return tensor.reshape(first, *rest)
        size = math.prod(map(int, tensor.shape[1:]))
        free = size // abs(math.prod(map(int, rest)))
        return tensor.reshape(tensor.size(0), *(free if int(dim) < 0 else dim for dim in rest))
