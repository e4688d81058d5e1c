from collections.abc import Mapping

import numpy as np

from tilewise_apps.basics import Array

DAMPING = 4


class Gallery:
    """Finds the nearest person, once the ways in which one person's photos differ are damped."""

    def __init__(self, people: Mapping[str, Array]) -> None:
        """Each has a row for each photo."""
        self.names = list(people)
        changes = np.concatenate([rows - rows.mean(0) for rows in people.values()])
        _, sizes, self.ways = np.linalg.svd(changes, full_matrices=False)
        self.removed = 1 - (1 + DAMPING * sizes**2 / (np.mean(sizes**2) or 1)) ** -0.5
        self.centres = np.array([self.steadied(rows.mean(0)) for rows in people.values()])

    def steadied(self, vector: Array) -> Array:
        return unit(vector - (self.ways @ vector * self.removed) @ self.ways)

    def nearest(self, vector: Array) -> tuple[str, float]:
        similarities = self.centres @ self.steadied(vector)
        return self.names[similarities.argmax()], float(similarities.max())


def unit(vector: Array) -> Array:
    return np.asarray(vector / (np.linalg.norm(vector) or 1))
