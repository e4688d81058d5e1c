"""Tables of objects and detections."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Table: TypeAlias = dict[str, NDArray[Any]]
"""Columns of one length, by their names, as `pandas.DataFrame` takes them."""

COUNTS = ("time", "pixels", "ring_pixels", "pixel_begin_", "pixel_end_")


def table_of(columns: Table, class_names: Mapping[int, str], unit: str) -> Table:
    """Gives the engine's columns their types. Classes are text if any of them has a name."""
    table = {
        name: values.astype(np.int64) if name.startswith(COUNTS) else values
        for name, values in columns.items()
    }
    if class_names:
        numbers, places = np.unique(table["class"], return_inverse=True)
        names = [class_names.get(number, str(number)) for number in numbers.tolist()]
        table["class"] = np.array(names, object)[places]
    if unit:
        table["unit"] = np.full(len(table["id"]), unit, object)
    return table
