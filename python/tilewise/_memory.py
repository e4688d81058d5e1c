"""Sees other libraries' arrays as NumPy's, without copying them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPES = tuple(np.dtype(name) for name in ("uint8", "uint16", "int16", "int32", "float32"))


def view_of(name: str, given: Any) -> NDArray[Any]:
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack__"):
        return np.asarray(given)
    try:
        return np.from_dlpack(given)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name}: NumPy cannot share this tensor's memory: {error}") from error


def input_of(name: str, given: Any) -> NDArray[Any]:
    """Booleans become 0 and 1. Only misaligned or byte-swapped elements are copied."""
    array = view_of(name, given)
    if array.dtype == np.bool_:
        return array.view(np.uint8)
    native = array.dtype.newbyteorder("=")
    if native not in DTYPES:
        choices = ", ".join(dtype.name for dtype in DTYPES)
        raise TypeError(f"{name}: its dtype is {array.dtype}; convert it to one of {choices}")
    return np.require(array, native, "A")


def output_of(
    given: Any, shape: tuple[int, ...], dtype: np.dtype[Any], inputs: tuple[NDArray[Any], ...]
) -> NDArray[Any]:
    if not isinstance(given, np.ndarray) and not hasattr(given, "__dlpack__"):
        raise TypeError(f"out: give an array or a tensor, not {type(given).__name__}")
    out = view_of("out", given)
    if out.dtype != dtype:
        raise TypeError(f"out: its dtype is {out.dtype}; give one of {dtype}")
    if out.shape != shape:
        raise ValueError(f"out: its shape is {out.shape}; give one of {shape}")
    repeats = any(step == 0 and side > 1 for step, side in zip(out.strides, shape, strict=True))
    if not out.flags.writeable or not out.flags.aligned or repeats:
        raise ValueError("out: it is read-only, misaligned or broadcast; give a plain array")
    if any(np.shares_memory(out, source) for source in inputs):
        raise ValueError("out: it shares memory with the input; give another array")
    return out
