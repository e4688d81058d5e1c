"""Sees other libraries' arrays as NumPy's, without copying them."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewise import _native

DLPACK_CUDA = 2
WIDEST_BYTES = 8


class OnGpu:
    """A CUDA tensor."""

    def __init__(self, tensor: Any) -> None:
        if getattr(tensor, "requires_grad", False):
            raise TypeError("this tensor requires a gradient; detach it")
        self.tensor = tensor
        address, dtype, shape, strides = _native.layout_of(tensor)
        self.shape, self.ndim, self.dtype = tuple(shape), len(shape), np.dtype(dtype)
        self._interface = {
            "data": (address, False),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": tuple(strides),
            "version": 3,
        }

    def outline(self) -> NDArray[Any]:
        """An array with its addresses, to compare with others. Reading it would crash."""
        return np.asarray(SimpleNamespace(__array_interface__=self._interface))

    def __reduce__(self) -> tuple[Any, ...]:
        return OnGpu, (self.tensor,)


def on_gpu(given: Any) -> OnGpu | None:
    if isinstance(given, OnGpu):
        return given
    is_there = hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] == DLPACK_CUDA
    return OnGpu(given) if is_there else None


def view_of(name: str, given: Any) -> NDArray[Any]:
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack__"):
        return np.asarray(given)
    try:
        return np.from_dlpack(given)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name}: NumPy cannot share this tensor's memory: {error}") from error


def input_of(name: str, given: Any) -> NDArray[Any] | OnGpu:
    """Booleans become 0 and 1, and masked values NaN. Only an unusual array is copied."""
    if tensor := on_gpu(given):
        return tensor
    if np.ma.is_masked(given):
        wide = np.promote_types(given.dtype, np.float32)
        given = given.astype(wide).filled(np.nan)
    array = view_of(name, given)
    if array.dtype == np.bool_:
        return array.view(np.uint8)
    native = array.dtype.newbyteorder("=")
    if native.kind not in "uif" or native.itemsize > WIDEST_BYTES:
        raise TypeError(f"{name}: its dtype is {array.dtype}; convert it to integers or floats")
    return np.require(array, native, "A")


def output_of(
    given: Any,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    inputs: tuple[NDArray[Any] | OnGpu, ...],
) -> Any:
    if not isinstance(given, np.ndarray) and not hasattr(given, "__dlpack__"):
        raise TypeError(f"out: give an array or a tensor, not {type(given).__name__}")
    tensor = on_gpu(given)
    out = tensor.outline() if tensor else view_of("out", given)
    if out.dtype != dtype:
        raise TypeError(f"out: its dtype is {out.dtype}; give one of {dtype}")
    if out.shape != shape:
        raise ValueError(f"out: its shape is {out.shape}; give one of {shape}")
    repeats = any(stride == 0 and n > 1 for stride, n in zip(out.strides, shape, strict=True))
    if not out.flags.writeable or not out.flags.aligned or repeats:
        raise ValueError("out: it is read-only, misaligned or broadcast; give a plain array")
    sources = (source.outline() if isinstance(source, OnGpu) else source for source in inputs)
    if any(np.shares_memory(out, source) for source in sources):
        raise ValueError("out: it shares memory with the input; give another array")
    return given if tensor else out
