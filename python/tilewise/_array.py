"""The lazy array."""

import json
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from tilewise import _index, _memory, _native
from tilewise._options import (
    Integers,
    Lengths,
    Numbers,
    Path,
    Resources,
    as_arguments,
    as_options,
    names,
    numbers,
    path_bytes,
)
from tilewise._steps import Steps
from tilewise._table import Table, table_of

THUMBNAIL_SIDE = 512
THUMBNAIL_SECONDS = 5.0
# Shrinking before these looks the same as shrinking after them, and can read a coarse level.
TINTS = frozenset(
    {"brightness", "contrast", "gamma", "hue", "saturation", "stain_jitter"}
    | {"macenko", "reinhard", "channels", "grey", "normalize"}
)
DLPACK_CPU = (1, 0)
EXACT_INTEGERS = 2**53


class Level(NamedTuple):
    """One resolution of a pyramid."""

    shape: tuple[int, ...]  #: The size of each axis at this level.
    downsample: float  #: How many times coarser than level 0 it is.


class Storage(NamedTuple):
    """How a file holds its pixels, and how many series and time points it has."""

    format: str  #: A name such as "svs" or "ome-zarr".
    codec: str  #: The compression of level 0, such as "jpeg".
    tile: tuple[int, ...] | None  #: The spatial shape of a tile, strip or chunk.
    series: int  #: The number of images in the file.
    time_points: int  #: The number of time points in this image.


class Report(NamedTuple):
    """What a run was allowed, and counts of the work that it did."""

    memory_bytes: int  #: The memory budget.
    threads: int  #: The threads used, which a tight budget can lower.
    tiles_decoded: int  #: The tiles decoded from the inputs.
    tiles_encoded: int  #: The tiles encoded for the output.
    tiles_resumed: int  #: The tiles taken over from an interrupted run.
    scratch_bytes: int  #: The size of the temporary files.
    strips: int  #: The vertical strips that networks ran on, over all passes.
    objects: int  #: The objects that were found or measured.


class Array(Steps):
    """An image or a volume of any size, from `open`, `asarray`, a step or a model.

    It is lazy and immutable: only `numpy`, `save` and `tiles` compute pixels. Threads and forked
    children may share it. A pickle holds the steps and the file's path, or the wrapped pixels.
    Per-axis arguments go x, y, z. Intensities are fractions of white: the dtype's maximum, or 1.0.
    """

    def __init__(self, make: Callable[..., _native.Image], *arguments: Any) -> None:
        """For tilewise's own use. An array among the arguments is passed as its native image."""
        self._recipe = (make, *arguments)
        native = (a._image if isinstance(a, Array) else a for a in arguments)
        self._image: _native.Image = make(*native)
        parent = arguments[0] if make in (_pick, _channel, _at_time, _time_points) else None
        self._is_boolean: bool = make is _compare or (parent is not None and parent._is_boolean)
        self._inputs: dict[int, NDArray[Any] | _memory.OnGpu] = {}  # The memory behind it, by id.
        for argument in arguments:
            if isinstance(argument, Array):
                self._inputs |= argument._inputs
            elif isinstance(argument, np.ndarray | _memory.OnGpu):
                self._inputs[id(argument)] = argument

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, self._recipe

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis, in the order of `axes`."""
        return tuple(self._image.shape)

    @property
    def axes(self) -> str:
        """One of "yx", "yxc", "zyx" and "zyxc", or "c" for scores. A time series has "t" first."""
        return self._image.axes

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.axes)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values. A comparison, such as `mask == 1`, has bool."""
        return np.dtype(bool if self._is_boolean else self._image.dtype)

    @property
    def mpp(self) -> tuple[float, ...] | None:
        """Micrometres per pixel along x, y and, for a volume, z. None if that is unknown."""
        return tuple(self._image.mpp) or None

    @property
    def levels(self) -> tuple[Level, ...]:
        """The pyramid, finest first."""
        return tuple(Level(tuple(shape), downsample) for shape, downsample in self._image.levels)

    @property
    def channel_names(self) -> tuple[str, ...] | None:
        """A name for each channel, or None."""
        return tuple(self._image.channel_names) or None

    @property
    def storage(self) -> Storage | None:
        """How the file stores the image. None unless the array comes straight from `open`."""
        format_, codec, tile, series, times = self._image.storage
        return Storage(format_, codec, tuple(tile) or None, series, times) if format_ else None

    @property
    def info(self) -> dict[str, Any]:
        """The position, units, no-data value and channels, as `tilewise info --json` gives them."""
        facts: dict[str, Any] = json.loads(self._image.info)
        return facts

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return self._compare(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compare(operator.ne, other)

    def __lt__(self, other: object) -> Any:
        return self._compare(operator.lt, other)

    def __le__(self, other: object) -> Any:
        return self._compare(operator.le, other)

    def __gt__(self, other: object) -> Any:
        return self._compare(operator.gt, other)

    def __ge__(self, other: object) -> Any:
        return self._compare(operator.ge, other)

    def _compare(self, relation: Callable[[Any, Any], Any], other: object) -> Any:
        """Lazy with a number. With an array, both are computed, and the result is NumPy's."""
        if isinstance(other, int | np.integer | np.bool_):
            is_exact = abs(int(other)) < EXACT_INTEGERS
        else:
            is_exact = isinstance(other, float | np.floating)
        if is_exact:
            below, equal, above = (relation(sign, 0) for sign in (-1, 0, 1))
            return Array(_compare, self, *numbers("other", other), below, equal, above)
        if isinstance(other, int | np.integer | list | tuple) or hasattr(other, "__array__"):
            return relation(self.numpy(), np.asarray(other))
        return NotImplemented

    def __bool__(self) -> bool:
        if self._is_boolean:
            raise ValueError("a comparison has a value for each pixel; use np.any or np.all")
        return True

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        spacing = f", {' x '.join(f'{m:g}' for m in self.mpp)} µm" if self.mpp else ""
        return f"<tilewise.Array {self.shape} {self.axes} {self.dtype}{spacing}>"

    def _step(self, name: str, /, **arguments: Any) -> Self:
        return type(self)(_apply, self, name, as_arguments(arguments))

    def level(self, number: int) -> "Array":
        """Returns one level of the pyramid. Shrinking that reads no other level."""
        return Array(_transform, self, as_options({"level": number}))

    def as_labels(self, fill: Numbers | None = None) -> "Array":
        """Marks the pixels as class numbers, which are never blended. `fill` lies outside them."""
        return Array(_transform, self, as_options({"labels": True, "fill": fill}))

    def tissue(self, threshold: float = _native.tissue_threshold) -> "Array":
        """Returns a small mask of a brightfield slide: 1 for tissue, and 0 for glass.

        Tissue is darker than the glass by the fraction `threshold`, in some channel. Each pixel
        covers a square of the slide: 16 pixels a side, doubled until the mask has at most 1024.
        """
        return Array(_tissue, self, *numbers("threshold", threshold))

    def fit_stain(
        self, method: Literal["macenko", "reinhard"], **resources: Unpack[Resources]
    ) -> tuple[float, ...]:
        """Measures the staining now, for use as another image's `target`."""
        if method not in ("macenko", "reinhard"):
            raise ValueError(f"method {method!r}: choose from macenko, reinhard")
        return tuple(self._image.fit_stain(method == "macenko", as_options(resources)))

    def objects(
        self,
        method: Literal["components", "watershed", "stardist", "cellpose", "labels"] = "components",
        **arguments: Numbers | str | None,
    ) -> "Array":
        """Returns int32 instance labels for a mask or a network's output, from 1 in raster order.

        Every method takes `min_size` and `max_size`, in pixels or as text such as "20um2", and
        `fill_holes`. The manual's page on objects lists each method's other arguments. Any run that
        reads the result finds all of the image's objects first.
        """
        return Array(_objects, self, method, as_arguments(arguments))

    def table(
        self,
        *,
        intensity: Any = None,
        ring: float | str | None = None,
        **resources: Unpack[Resources],
    ) -> Table:
        """Measures the result of `objects`, or any labels. `pandas.DataFrame` takes the columns.

        The channels are those of `intensity`, or else of the image that the labels were computed
        from. `ring` is the width of a ring round each object to measure: pixels, or as in "2um".
        """
        image = self._measuring(intensity)._image
        return table_of(*image.table("" if ring is None else str(ring), as_options(resources)))

    def _measuring(self, intensity: Any) -> "Array":
        if intensity is None:
            return self
        return Array(_with_intensity, self, as_lazy_mask("intensity", intensity, self))

    def __getitem__(self, key: Any) -> Any:
        """Slices as NumPy does.

        The result is lazy, unless it is empty or has fewer than two spatial axes.
        """
        selection = _index.expand(key, self.shape)
        shape = tuple(len(indices) for indices in selection if isinstance(indices, range))
        if 0 in shape:
            return np.empty(shape, self.dtype)
        if self.axes.startswith("t"):
            return self._slice_in_time(selection[0], tuple(map(_index.as_key, selection[1:])))
        rank = len(self.axes.removesuffix("c"))
        if rank == 0:
            return self.numpy()[key]
        result = self._slice_in_space(selection)
        stays_lazy = sum(isinstance(indices, range) for indices in selection[:rank]) >= 2
        return result if stays_lazy else result.numpy().reshape(shape)[()]

    def _slice_in_space(self, selection: list[int | range]) -> "Array":
        """An axis that is indexed keeps a length of 1, unless two spatial axes are left."""
        rank = len(self.axes.strip("tc"))
        spatial = [0] * (3 - rank) + selection[:rank]
        ranges = [i if isinstance(i, range) else range(i, i + 1) for i in spatial]
        dropped = [axis for axis in range(3 - rank, 3) if isinstance(spatial[axis], int)]
        result = Array(_pick, self, ranges, dropped[0] if rank == 3 and len(dropped) == 1 else None)
        for channels in selection[rank:]:
            if isinstance(channels, int):
                result = Array(_channel, result, channels)
            elif channels != range(self.shape[-1]):
                result = result.channels(channels)
        return result

    def _slice_in_time(self, times: int | range, rest: tuple[int | slice, ...]) -> Any:
        if isinstance(times, int):
            return Array(_at_time, self, times)[rest]
        spatial = zip(self.axes[1:], rest, strict=True)
        if len(times) > 1 and sum(a != "c" and isinstance(k, slice) for a, k in spatial) >= 2:
            whole = times == range(len(self))
            series = self if whole else Array(_time_points, self, times)
            return series._slice_in_space(_index.expand(rest, self.shape[1:]))
        return np.stack([np.asarray(Array(_at_time, self, time)[rest]) for time in times])

    def numpy(
        self, out: Any = None, *, trace: Path | None = None, **resources: Unpack[Resources]
    ) -> NDArray[Any]:
        """Computes all pixels, straight into `out` (an array or a tensor) or a new array.

        A CUDA `out` is returned as it is, with all work on it finished. An array straight from
        `asarray` returns the wrapped memory itself. `trace` names a file for a timeline of the run.
        """
        make, *arguments = self._recipe
        is_wrapped = make is _wrap and isinstance(arguments[0], np.ndarray)
        if out is None and trace is None and is_wrapped and arguments[0].shape == self.shape:
            wrapped: NDArray[Any] = arguments[0]
            if arguments[1].get("axes", self.axes.encode()).decode() == self.axes:
                _native.check_resources(as_options(resources))
                return wrapped
        if out is None:
            out = np.empty(self.shape, self.dtype)
        pixels: NDArray[Any] = _memory.output_of(
            out, self.shape, self.dtype, tuple(self._inputs.values())
        )
        stored = pixels.view(np.uint8) if self._is_boolean else pixels
        self._image.read(stored, as_options({**resources, "trace": trace}))
        return self._with_no_data_false(pixels)

    def _with_no_data_false(self, pixels: NDArray[Any]) -> NDArray[Any]:
        if self._is_boolean:
            np.equal(pixels.view(np.uint8), 1, out=pixels)
        return pixels

    def save(
        self,
        path: Path,
        *,
        compression: Literal["none", "jpeg", "deflate", "zstd", "lzw"] | None = None,
        quality: int | None = None,
        preview: Path | None = None,
        outlines: Path | None = None,
        classes: str | Sequence[str] | None = None,
        table: Path | None = None,
        ring: float | str | None = None,
        intensity: Any = None,
        overwrite: bool = False,
        resume: bool = False,
        trace: Path | None = None,
        **resources: Unpack[Resources],
    ) -> Report:
        """Writes .tif, .ome.tif, .zarr, "file.h5:/dataset", .nii, .nii.gz, .png, .jpg or .npy.

        The output appears only when it is complete. `quality` is JPEG's, from 1 to 100. `preview`
        names a small PNG to write too, `outlines` a GeoJSON of the labels, and `trace` a timeline.
        `classes` names the labels, from 0. `resume` continues an interrupted run to Zarr. `table`
        names a CSV for what `Array.table` gives, with its `ring` and `intensity`.
        """
        how = as_options(
            {
                "compression": compression,
                "quality": quality,
                "preview": preview,
                "outlines": outlines,
                "classes": names("classes", classes),
                "table": table,
                "ring": ring,
                "overwrite": bool(overwrite),
                "resume": bool(resume),
            }
        )
        run = as_options({**resources, "trace": trace})
        return Report(*self._measuring(intensity)._image.save(path_bytes("path", path), how, run))

    def plan(
        self,
        path: Path = "result.npy",
        *,
        compression: Literal["none", "jpeg", "deflate", "zstd", "lzw"] | None = None,
        plot: Path | None = None,
        overwrite: bool = False,
        **resources: Unpack[Resources],
    ) -> dict[str, Any]:
        """Predicts the time and memory of `save`, as `tilewise plan --json` does.

        It reads no pixel, and only the extension of `path` counts. `plot` names an SVG file for a
        plot of the time against the budget.
        """
        how = as_options({"compression": compression, "plot": plot, "overwrite": bool(overwrite)})
        plan: dict[str, Any] = json.loads(
            self._image.plan(path_bytes("path", path), how, as_options(resources))
        )
        return plan

    def tiles(
        self, size: Integers = 512, **resources: Unpack[Resources]
    ) -> Iterator[tuple[tuple[slice, ...], NDArray[Any]]]:
        """Yields `(where, pixels)` for each tile, such that `self[where]` has those pixels.

        Tiles come in the order that costs least. Those at the far edges may be smaller.
        """
        if self.axes.startswith("t"):
            for time in range(len(self)):
                for where, pixels in Array(_at_time, self, time).tiles(size, **resources):
                    yield (slice(time, time + 1), *where), pixels[None]
            return
        rank = len(self.axes.removesuffix("c"))
        if rank == 0:
            raise ValueError("this result has no spatial axes; call numpy()")
        walk = _native.Tiles(self._image, numbers("size", size), as_options(resources))
        while box := walk.next():
            where = tuple(slice(begin, end) for begin, end in zip(*box, strict=True))[-rank:]
            tile_shape = tuple(span.stop - span.start for span in where)
            pixels = np.empty(tile_shape + self.shape[rank:], self.dtype)
            walk.read(pixels.view(self._image.dtype))
            yield where, self._with_no_data_false(pixels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self._recipe[0] is not _wrap:
            raise ValueError("copy=False: a lazy array has no pixels to share")
        return np.array(self.numpy(), dtype, copy=copy if self._recipe[0] is _wrap else None)

    def __dlpack__(self, **options: Any) -> Any:
        pixels = self.numpy()
        if min(pixels.strides) < 0 and options.get("copy") is not False:
            pixels = pixels.copy()  # PyTorch would abort the process.
        return pixels.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def _repr_png_(self) -> bytes | None:
        """A thumbnail, of a volume's middle plane. None if it would take more than seconds."""
        if self.axes.startswith("t"):
            return Array(_at_time, self, 0)._repr_png_()
        if self.axes == "c":
            return None
        plane: Array = self[len(self) // 2] if self.axes.startswith("z") else self
        factor = min(THUMBNAIL_SIDE / max(plane.shape[:2]), 1)
        try:
            return plane._shrunk(factor)._image.preview(THUMBNAIL_SECONDS)
        except (OSError, MemoryError):  # A timeout is one. Any other shows when pixels are wanted.
            return None

    def _shrunk(self, factor: float) -> "Array":
        make, *arguments = self._recipe
        if make is _apply and arguments[1] in TINTS:
            return Array(_apply, arguments[0]._shrunk(factor), *arguments[1:])
        return self.scale(factor)


def open(
    path: Path,
    *,
    axes: str | None = None,
    series: int | None = None,
    time: int | None = None,
    channels: int | str | Sequence[int | str] | None = None,
    source_mpp: Lengths | None = None,
    raw: bool = False,
    skip_damaged: bool = False,
) -> Array:
    """Reads the header of an image file, a slide, a Zarr folder or "file.h5:/dataset".

    `axes`, such as "cyx", is for a file that does not state them. `series` picks one of the file's
    images and `time` one time point, both from 0. `channels` are names or numbers. `source_mpp`
    replaces the file's micrometres per pixel. `raw` applies no palette, inversion or scaling.
    `skip_damaged` fills tiles that cannot be decoded with the background, and warns.
    """
    options = {
        "axes": axes,
        "series": series,
        "time": time,
        "channels": names("channels", channels),
        "source_mpp": source_mpp,
        "raw": bool(raw),
        "skip_damaged": bool(skip_damaged),
    }
    return Array(_open, os.path.join(os.getcwdb(), path_bytes("path", path)), as_options(options))


def asarray(array: Any, *, axes: str | None = None, source_mpp: Lengths | None = None) -> Array:
    """Wraps a NumPy array, or a DLPack tensor on the CPU or a GPU, with any strides and no copy.

    Without `axes`, three dimensions are "yxc" if the last is at most 4, and else "zyx". If another
    could as well be channels, a model decides, and a transform raises ValueError. Statistics,
    stains and tissue are measured once for each wrapping, so wrap the memory again if it changes.
    """
    options = as_options({"axes": axes, "source_mpp": source_mpp})
    if isinstance(array, Array) and not options:
        return array
    if isinstance(array, Array):
        raise TypeError("array: it is lazy already; give axes and source_mpp where it is made")
    return Array(_wrap, _memory.input_of("array", array), options)


def as_lazy(name: str, given: Any) -> Array:
    """An argument that may be a lazy array, a path, or pixels."""
    if isinstance(given, str | os.PathLike):
        return open(given)
    return given if isinstance(given, Array) else asarray(_memory.input_of(name, given))


def as_lazy_mask(name: str, given: Any, image: Array) -> Array:
    """As `as_lazy`. Plain pixels have the image's spatial axes, and perhaps channels after them."""
    if isinstance(given, str | os.PathLike | Array):
        return as_lazy(name, given)
    pixels, spatial = _memory.input_of(name, given), image.axes.removesuffix("c")
    fits = pixels.shape[: len(spatial)] == image.shape[: len(spatial)]
    return asarray(pixels, axes=(spatial + "c")[: pixels.ndim] if fits else None)


# A recipe names one of these, which pickle can find again.


def _open(path: bytes, options: dict[str, bytes]) -> _native.Image:
    return _native.open(path, options)


def _wrap(array: Any, options: dict[str, bytes]) -> _native.Image:
    return _native.wrap(array.tensor if isinstance(array, _memory.OnGpu) else array, options)


def _apply(image: _native.Image, name: str, arguments: Any) -> _native.Image:
    return image.apply((name, arguments))


def _objects(image: _native.Image, method: str, arguments: Any) -> _native.Image:
    return image.objects((method, arguments))


def _with_intensity(image: _native.Image, intensity: _native.Image) -> _native.Image:
    return image.with_intensity(intensity)


def _transform(image: _native.Image, options: dict[str, bytes]) -> _native.Image:
    return image.transform(options)


def _pick(image: _native.Image, ranges: list[range], dropped: int | None) -> _native.Image:
    first, step, count = zip(*((r.start, r.step, len(r)) for r in ranges), strict=True)
    return image.pick(first, step, count, dropped)


def _channel(image: _native.Image, index: int) -> _native.Image:
    return image.channel(index)


def _at_time(image: _native.Image, time: int) -> _native.Image:
    return image.at_time(time)


def _time_points(image: _native.Image, times: range) -> _native.Image:
    return image.time_points(times.start, times.step, len(times))


def _compare(
    image: _native.Image, value: float, below: bool, equal: bool, above: bool
) -> _native.Image:
    return image.compare(value, below, equal, above)


def _tissue(image: _native.Image, threshold: float) -> _native.Image:
    return image.tissue(threshold)
