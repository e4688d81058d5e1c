"""The steps, as methods of an array."""

import os
from abc import ABC, abstractmethod
from typing import Any, Literal, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from tilewise._options import Axis, Border, Integers, Lengths, Numbers, Resources, Sampling


class Steps(ABC):
    """The transforms of `Array`. Each method returns a new lazy array."""

    @property
    @abstractmethod
    def axes(self) -> str: ...

    @abstractmethod
    def fit_stain(
        self, method: Literal["macenko", "reinhard"], **resources: Unpack[Resources]
    ) -> tuple[float, ...]: ...

    @abstractmethod
    def _step(self, name: str, /, **arguments: Any) -> Self: ...

    def crop(
        self,
        size: Integers,
        origin: Integers | None = None,
        *,
        place: Numbers | None = None,
        border: Border | None = None,
        fill: Numbers | None = None,
    ) -> Self:
        """Keeps a box, which may reach past the image.

        It starts at `origin`, or lies at a `place` between the image's start (0) and its end (1).
        By default it is centred.
        """
        return self._step("crop", size=size, origin=origin, place=place, border=border, fill=fill)

    def pad(
        self,
        width: Integers,
        after: Integers | None = None,
        *,
        border: Border | None = None,
        fill: Numbers | None = None,
    ) -> Self:
        """Adds `width` pixels at the start of each axis, and `after` (or `width`) at its end."""
        return self._step("pad", width=width, after=after, border=border, fill=fill)

    def scale(
        self,
        factor: Numbers | None = None,
        *,
        mpp: Lengths | None = None,
        size: Integers | None = None,
        **sampling: Unpack[Sampling],
    ) -> Self:
        """Resizes by a factor, to a size, or to `mpp` micrometres per pixel (or "1.5mm")."""
        return self._step("scale", factor=factor, mpp=mpp, size=size, **sampling)

    def flip(self, axes: str) -> Self:
        """Mirrors along the named axes, such as "x" or "xy"."""
        return self._step("flip", axes=axes)

    def rotate(
        self,
        angle: float,
        *,
        axis: Axis | None = None,
        expand: bool = False,
        **sampling: Unpack[Sampling],
    ) -> Self:
        """Rotates by degrees about the centre, anticlockwise when looking along `axis`.

        The axis defaults to z. `expand` grows the result to hold the corners.
        """
        return self._step("rotate", angle=angle, axis=axis, expand=expand, **sampling)

    def turn(self, quarters: int = 1, *, axis: Axis | None = None) -> Self:
        """Rotates by right angles, as `numpy.rot90` does."""
        return self._step("turn", quarters=quarters, axis=axis)

    def zoom(self, factor: Numbers, **sampling: Unpack[Sampling]) -> Self:
        """Magnifies about the centre, and keeps the size."""
        return self._step("zoom", factor=factor, **sampling)

    def shear(self, angle: Numbers, *, expand: bool = False, **sampling: Unpack[Sampling]) -> Self:
        """Shears by degrees about the centre: along x, and with a second angle then along y."""
        return self._step("shear", angle=angle, expand=expand, **sampling)

    def shift(
        self, offset: Numbers, *, relative: bool = False, **sampling: Unpack[Sampling]
    ) -> Self:
        """Translates by pixels, or with `relative` by fractions of the image's size.

        A 2-D image ignores a value for z.
        """
        return self._step("shift", offset=offset, relative=relative, **sampling)

    def affine(
        self,
        matrix: ArrayLike,
        *,
        size: Integers | None = None,
        expand: bool = False,
        mpp: Lengths | None = None,
        **sampling: Unpack[Sampling],
    ) -> Self:
        """Moves the pixel at (x, y[, z], 1) to `matrix` times that, as OpenCV's warpAffine does.

        For n axes the matrix is n x n, n x (n + 1), or (n + 1) x (n + 1). `expand` replaces its
        translation and the size by those that hold the whole image. With `mpp` the result is
        axis-aligned, and has that spacing, as after a deskew.
        """
        rank = len(self.axes.strip("tc"))
        shapes = [(rank, rank), (rank, rank + 1), (rank + 1, rank + 1)]
        try:
            values = np.asarray(matrix, np.float64)
        except (TypeError, ValueError):
            raise TypeError(f"matrix: give rows of numbers, not {matrix!r}") from None
        if values.shape not in shapes:
            raise ValueError(f"matrix: its shape is {values.shape}; give one of {shapes}")
        return self._step(
            "affine", matrix=values.ravel(), size=size, expand=expand, mpp=mpp, **sampling
        )

    def elastic(
        self,
        strength: float,
        *,
        grid: float | None = None,
        seed: int = 0,
        **sampling: Unpack[Sampling],
    ) -> Self:
        """Deforms by a smooth random field of at most `strength` pixels along each axis.

        Its control points are `grid` (64) pixels apart. `strength` may be up to 0.4 of that.
        """
        return self._step("elastic", strength=strength, grid=grid, seed=seed, **sampling)

    def brightness(self, factor: float) -> Self:
        """Multiplies intensities."""
        return self._step("brightness", factor=factor)

    def contrast(self, factor: float, *, centre: float | None = None) -> Self:
        """Multiplies the differences from the intensity `centre` (0.5)."""
        return self._step("contrast", factor=factor, centre=centre)

    def gamma(self, exponent: float) -> Self:
        """Raises intensities to a power. Negative ones keep their sign."""
        return self._step("gamma", exponent=exponent)

    def hue(self, turns: float) -> Self:
        """Rotates the hue of HSV: a third of a turn makes red green."""
        return self._step("hue", turns=turns)

    def saturation(self, factor: float) -> Self:
        """Multiplies the differences from grey."""
        return self._step("saturation", factor=factor)

    def stain_jitter(self, gain: Numbers | None = None, bias: Numbers | None = None) -> Self:
        """Multiplies the amounts of haematoxylin, eosin and the rest by `gain`, and adds `bias`."""
        return self._step("stain_jitter", gain=gain, bias=bias)

    def blur(self, sigma: Numbers, *, border: Border | None = None) -> Self:
        """Applies a Gaussian filter of `sigma` pixels. The border defaults to "reflect"."""
        return self._step("blur", sigma=sigma, border=border)

    def noise(self, sigma: float, *, seed: int = 0) -> Self:
        """Adds Gaussian noise that depends only on the seed and each pixel's position."""
        return self._step("noise", sigma=sigma, seed=seed)

    def skip_glass(self, threshold: float | None = None, *, fill: Numbers | None = None) -> Self:
        """Makes a slide's blank glass, away from `tissue()`, white or `fill`.

        That part is then neither decoded nor computed by the steps that follow.
        """
        return self._step("skip_glass", threshold=threshold, fill=fill)

    def macenko(self, target: Any = None) -> Self:
        """Normalises H&E stains by Macenko's method, to match `target` or a standard reference.

        `target` is an image, or the result of its `fit_stain`. The stains are fitted once to the
        whole of this array. Blank glass stays as it is.
        """
        return self._step("macenko", target=stain_target(target, "macenko"))

    def reinhard(self, target: Any = None) -> Self:
        """Normalises the tissue's colours by Reinhard's method. `target` is as for `macenko`."""
        return self._step("reinhard", target=stain_target(target, "reinhard"))

    def deconvolve(
        self,
        stain: Literal["all", "haematoxylin", "hematoxylin", "eosin", "dab"] = "all",
        *,
        vectors: Numbers | None = None,
    ) -> Self:
        """Returns a stain's optical density as float32, by colour deconvolution.

        "all" gives two stains and the residual. `vectors` has the density in red, green and blue of
        haematoxylin, and then of the second stain.
        """
        return self._step("deconvolve", stain=stain, vectors=vectors)

    def channels(self, indices: Integers) -> Self:
        """Keeps these channels, in this order."""
        return self._step("channels", indices=indices)

    def grey(self) -> Self:
        """Converts RGB to its luma, with no channel axis."""
        return self._step("grey")

    def normalize(
        self, mode: str = "unit", *, mean: Numbers | None = None, std: Numbers | None = None
    ) -> Self:
        """Scales to float32, and then subtracts `mean` and divides by `std`.

        The mode is "none", "unit", "imagenet", "standard" or "percentile:LO,HI". The last two
        measure the whole of this array, once.
        """
        return self._step("normalize", mode=mode, mean=mean, std=std)

    def argmax(self) -> Self:
        """Labels each pixel with its largest channel. A network's scores are never stored."""
        return self._step("argmax")

    def threshold(self, level: float | Literal["otsu"], *, above: float | None = None) -> Self:
        """Labels each value that is above `level` 1, and the others 0.

        "otsu" finds the level by Otsu's method, from all values or from those over `above`.
        """
        return self._step("threshold", level=level, above=above)


def stain_target(target: Any, method: Literal["macenko", "reinhard"]) -> Any:
    """The numbers of a fit, from those or from an image in any form."""
    from tilewise._array import as_lazy  # That module needs this one first.

    if isinstance(target, Steps | str | os.PathLike) or np.ndim(target) > 1:
        target = as_lazy("target", target)
    return target.fit_stain(method) if isinstance(target, Steps) else target
