"""Batches for training."""

import ctypes
import multiprocessing
import multiprocessing.context
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from tilewise import _native
from tilewise._array import Array, as_lazy, as_lazy_mask
from tilewise._options import (
    Integers,
    Lengths,
    Numbers,
    Resources,
    as_options,
    integer,
    lengths,
    numbers,
)
from tilewise._pipeline import Transform
from tilewise.augment import Compose

Batch: TypeAlias = dict[str, NDArray[Any]]


class Loader:
    """Yields batches of augmented whole images, or of random patches of them.

    Iterating prefetches on threads, within `memory`. With `len` and indexing it is also a PyTorch
    Dataset. Either way, a sample depends only on the seed, the epoch and its index.

    A batch is a dict of NumPy arrays: "image", "mask" if there are masks, "source" (which image),
    "index" (which draw), and for patches "origin" (x, y[, z] in level 0, before augmenting).

    Args:
        images: Paths, lazy arrays or pixels.
        masks: One for each image. It is aligned by world coordinates, or else corner to corner.
        augment: A transform from `tilewise.augment`.
        patch: The size of a patch. None yields whole images, each once in an epoch.
        length: The patches in an epoch. Each comes from an image that is drawn uniformly.
        mpp: The patches' micrometres per pixel. None keeps each image's.
        tissue: Centre patches on tissue. A number is the threshold of `Array.tissue`.
        batch_size: None yields single samples, with no batch axis.
        shuffle: Take whole images in a new order in each epoch.
        drop_last: Leave out a last batch that is short.
        channels_first: View images with their channel axis before the spatial ones.
        mask_fill: What lies outside the masks, such as a label to ignore.
        seed: Decides the order, the patches and the augmentations.
        prepare: Find each image's tissue and fit its stains now, so that a blank slide is refused
            at once and forked workers inherit the results. False leaves it to each first use.
    """

    def __init__(
        self,
        images: Sequence[Any],
        masks: Sequence[Any] | None = None,
        *,
        augment: Transform | None = None,
        patch: Integers | None = None,
        length: int | None = None,
        mpp: Lengths | None = None,
        tissue: bool | float = True,
        batch_size: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        channels_first: bool = False,
        mask_fill: Numbers | None = None,
        seed: int = 0,
        prepare: bool = True,
        **resources: Unpack[Resources],
    ) -> None:
        if augment is not None and not isinstance(augment, Transform):
            raise TypeError(f"augment: {augment!r} is not from tilewise.augment")
        self._images = [as_lazy(name, each) for name, each in _named("images", images)]
        named = [] if masks is None else _named("masks", masks)
        if named and len(named) != len(self._images):
            raise ValueError(f"masks: give one for each of the {len(self._images)} images")
        self._masks = [
            as_lazy_mask(*mask, image) for mask, image in zip(named, self._images, strict=False)
        ]
        self._augment = augment or Compose([])
        self._patches = _patches(patch, length, mpp, tissue)
        self._mask_fill = [] if mask_fill is None else numbers("mask_fill", mask_fill)
        self._seed = integer("seed", seed, bits=64)
        self._shuffle = bool(shuffle)
        self._batched = batch_size is not None
        self._batch_size = 1 if batch_size is None else integer("batch_size", batch_size, 1, 31)
        self._drop_last = drop_last
        self._channels_first = channels_first
        self._resources = as_options(resources)
        # In shared memory, so that persistent workers follow it.
        self._epoch = multiprocessing.RawValue(ctypes.c_int64)
        self._data = self._data_set()
        self._data.prepare(bool(prepare), self._resources)

    def _data_set(self) -> _native.DataSet:
        return _native.DataSet(
            [image._image for image in self._images],
            [mask._image for mask in self._masks],
            self._mask_fill,
            self._augment._pipeline,
            _native.Patches(*self._patches) if self._patches else None,
            self._seed,
            self._shuffle,
        )

    def __getstate__(self) -> dict[str, Any]:
        for_worker = multiprocessing.context.get_spawning_popen() is not None
        return vars(self) | {"_data": None, "_epoch": self._epoch if for_worker else self.epoch}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_epoch"], int):
            self._epoch = multiprocessing.RawValue(ctypes.c_int64, state["_epoch"])
        self._data = self._data_set()

    @property
    def epoch(self) -> int:
        """The epoch whose draws are made. It starts at 0, and only `set_epoch` changes it."""
        return int(self._epoch.value)

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch, or every epoch is the same."""
        self._epoch.value = integer("epoch", epoch)

    def __len__(self) -> int:
        """Returns the number of batches in an epoch."""
        full, rest = divmod(self._data.size, self._batch_size)
        return full + (rest > 0 and not self._drop_last)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(self.epoch, 0, len(self))

    def __getitem__(self, number: int) -> Batch:
        """Returns the batch that iterating gives at this index."""
        place = integer("index", number, -(2**63))
        if not -len(self) <= place < len(self):
            raise IndexError(f"index {place} is out of range for {len(self)} batches")
        place %= len(self)
        (batch,) = self._batches(self.epoch, place, place + 1)
        return batch

    def _batches(self, epoch: int, first: int, end: int) -> Iterator[Batch]:
        size = self._batch_size
        places = first * size, min(end * size, self._data.size)
        batches = _native.Batches(self._data, epoch, *places, size, self._resources)
        # The threads must end before the process does, even if the iterator is left unfinished.
        close = weakref.finalize(self, batches.close)
        try:
            while batch := batches.next():
                yield self._finished(batch)
                del batch  # Or it would stay in memory beside the next.
        finally:
            close()

    def _finished(self, raw: dict[str, Any]) -> Batch:
        batch = {key: np.asarray(value) for key, value in raw.items()}
        rank = batch["origin"].shape[-1]
        if not self._patches:
            del batch["origin"]
        if self._channels_first:
            image = batch["image"]
            has_channels = image.ndim == rank + 2
            batch["image"] = np.moveaxis(image, -1, 1) if has_channels else image[:, np.newaxis]
        return batch if self._batched else {key: value[0] for key, value in batch.items()}


def _named(name: str, given: Sequence[Any]) -> list[tuple[str, Any]]:
    if isinstance(given, str | os.PathLike | Array) or hasattr(given, "__dlpack__"):
        raise TypeError(f"{name}: give a list, even of one")
    named = [(f"{name}[{i}]", each) for i, each in enumerate(given)]
    if not named:
        raise ValueError(f"{name}: give at least one")
    return named


def _patches(
    size: Integers | None, length: int | None, mpp: Lengths | None, tissue: bool | float
) -> tuple[list[int], list[float], int, float | None] | None:
    if size is None:
        if length is not None or mpp is not None:
            raise ValueError("length and mpp are for patches; give patch too")
        return None
    if length is None:
        raise ValueError("length: give the number of patches in an epoch")
    threshold = None
    if isinstance(tissue, bool | np.bool_):
        threshold = _native.tissue_threshold if tissue else None
    elif not 0 <= (threshold := float(tissue)) <= 1:
        raise ValueError(f"tissue {tissue}: give True, False, or a threshold from 0 to 1")
    dims = [integer("patch", dim, 1, 40) for dim in np.ravel(size)]
    return (
        dims,
        [] if mpp is None else lengths("mpp", mpp),
        integer("length", length, 1),
        threshold,
    )
