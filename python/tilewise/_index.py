"""NumPy's basic indexing."""

import operator
from typing import Any


def expand(key: Any, shape: tuple[int, ...]) -> list[int | range]:
    """For each axis, the one index that removes it or the indices that it keeps."""
    items = list(key) if isinstance(key, tuple) else [key]
    dots = [at for at, item in enumerate(items) if item is Ellipsis]
    missing = len(shape) - len(items) + len(dots)
    if len(dots) > 1 or missing < 0:
        raise IndexError(f"too many indices or ellipses for the shape {shape}")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * missing
    return [_along(item, size) for item, size in zip(items, shape, strict=True)]


def as_key(indices: int | range) -> int | slice:
    """The index or the slice that keeps these."""
    if isinstance(indices, int):
        return indices
    return slice(indices.start, indices.stop if indices.stop >= 0 else None, indices.step)


def _along(item: Any, size: int) -> int | range:
    if isinstance(item, slice):
        indices = range(size)[item]
        return range(indices.start, indices.start + 1) if len(indices) == 1 else indices
    try:
        if isinstance(item, bool):
            raise TypeError
        index = operator.index(item)
    except TypeError:
        raise IndexError(
            f"a lazy array takes integers, slices and ..., not {type(item).__name__}; "
            "call numpy() first"
        ) from None
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for an axis of size {size}")
    return index % size
