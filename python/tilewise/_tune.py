"""Timings for the planner."""

from typing import Unpack

from tilewise import _native
from tilewise._array import Array, as_lazy
from tilewise._options import Resources, as_options


def tune(result: Array | None = None, **resources: Unpack[Resources]) -> int:
    """Calibrates the planner for this machine, or times the layers behind a network's result.

    Later runs plan from what it stores, and layers' timings serve only runs with as many threads.
    Returns the number of new timings.
    """
    image = None if result is None else as_lazy("result", result)._image
    return _native.tune(image, as_options(resources))
